"""The CUDA backend, whose inputs and outputs stay on the device."""

from __future__ import annotations

import contextlib
import functools
import importlib.metadata
import io
import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnxruntime

from gluonnx.backends.backend import Stage
from gluonnx.backends.buffer import Buffer, DeviceValue
from gluonnx.backends.provider import Provider
from gluonnx.backends.session import Session
from gluonnx.base import MXNetError
from gluonnx.ir.dims import Size
from gluonnx.ir.types import FLOAT32, Array, Type
from gluonnx.primitives.program import Program

PROVIDER, DEVICE = "CUDAExecutionProvider", "cuda"


@dataclass(frozen=True)
class _Memory:
    """The memory of one GPU."""

    gpu: int

    def upload(self, values: Array) -> DeviceValue:
        values = np.asarray(values, order="C")
        return onnxruntime.OrtValue.ortvalue_from_numpy(values, DEVICE, self.gpu)


class CUDA(Provider):
    def __init__(self, gpu: int) -> None:
        """onnxruntime's own default is TF32, which keeps 10 bits of each float32 factor."""
        tf32 = int(os.environ.get("GLUONNX_TF32") == "1")
        super().__init__(PROVIDER, device_id=gpu, use_tf32=tf32)
        self._memory = _Memory(gpu)

    def load(self, program: Program) -> Stage:
        session, memory = Session(program, self.open), self._memory
        dtypes = [x.dtype for x in program.outputs]

        def run(buffers: Sequence[Buffer], sizes: Mapping[str, Size]) -> list[Buffer]:
            values = session.run_bound((x.on(memory) for x in buffers), DEVICE, memory.gpu)
            return [Buffer.on_device(memory, x, dtype) for x, dtype in zip(values, dtypes)]

        return run

    def unavailable(self) -> str:
        cause = "the CPU build of onnxruntime is installed"
        if PROVIDER in onnxruntime.get_available_providers():
            cause = "onnxruntime finds no such device, or no working CUDA and cuDNN libraries"
        elif _installed("onnxruntime-gpu"):
            cause = "the CPU build of onnxruntime has overwritten the GPU build"
        return (
            f"gpu({self._memory.gpu}) is not available: {cause}. Use mx.cpu(), or run "
            "`pip uninstall -y onnxruntime onnxruntime-gpu` and then "
            "`pip install 'onnxruntime-gpu[cuda,cudnn]'`. The two wheels overwrite each other's "
            "files, so only one may be installed"
        )


@functools.cache
def device_count() -> int:
    """The number of devices on which a session can be created."""
    if PROVIDER not in onnxruntime.get_available_providers():
        return 0
    probe = Program.trace(lambda x: [-x], [Type((1,), FLOAT32)])

    def works(gpu: int) -> bool:
        try:
            CUDA(gpu).load(probe)
        except MXNetError:
            return False
        return True

    with contextlib.redirect_stdout(io.StringIO()):  # onnxruntime prints what it cannot load
        getattr(onnxruntime, "preload_dlls", tuple)()  # finds CUDA libraries that pip installed
        return sum(1 for _ in itertools.takewhile(works, itertools.count()))


def _installed(package: str) -> bool:
    try:
        return bool(importlib.metadata.version(package))
    except importlib.metadata.PackageNotFoundError:
        return False
