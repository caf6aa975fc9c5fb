"""One arena for the sessions of imperative operators, which would each keep its peak otherwise."""

from __future__ import annotations

import contextlib
import functools
import math
import time
from collections.abc import Sequence

import onnxruntime
from onnxruntime import InferenceSession, RunOptions, SessionOptions

from gluonnx.backends.backend import Stage
from gluonnx.backends.buffer import Buffer
from gluonnx.backends.cpu.backend import CPU
from gluonnx.backends.session import Session
from gluonnx.primitives.program import Program

_AS_REQUESTED = 1  # it grows by regions that can be given back one by one
_SECONDS_BETWEEN_SHRINKING = 2
_MOST_LEFT_BEHIND = 16  # times the largest input


@functools.cache
def _register() -> None:
    """Only sessions that ask for it use it. If the user has registered one, that serves."""
    kind, place = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, onnxruntime.OrtMemType.DEFAULT
    settings = onnxruntime.OrtArenaCfg({"arena_extend_strategy": _AS_REQUESTED})
    with contextlib.suppress(RuntimeError):
        onnxruntime.create_and_register_allocator(
            onnxruntime.OrtMemoryInfo("Cpu", kind, 0, place), settings
        )


class SharingCPU(CPU):
    """Now and then, a run gives back the regions that hold nothing.

    It does so early if the inputs have had many sizes, each of which may have left a region behind.
    """

    def __init__(self) -> None:
        super().__init__()
        self._shrunk, self._shrinking = time.monotonic(), RunOptions()
        self._sizes: frozenset[int] = frozenset()  # of the inputs since then
        self._shrinking.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")

    def open(self, model: str | bytes, options: SessionOptions) -> InferenceSession:
        _register()
        options.add_session_config_entry("session.use_env_allocators", "1")
        options.enable_mem_pattern = False
        return super().open(model, options)

    def _run_options(self, buffers: Sequence[Buffer]) -> RunOptions | None:
        now, is_scattered = time.monotonic(), False
        if buffers and (size := math.prod(buffers[0].shape)) not in self._sizes:
            self._sizes = sizes = self._sizes | {size}
            is_scattered = sum(sizes) > _MOST_LEFT_BEHIND * max(sizes)
        if now - self._shrunk < _SECONDS_BETWEEN_SHRINKING and not is_scattered:
            return None
        self._shrunk, self._sizes = now, frozenset()
        return self._shrinking

    def stage(self, program: Program) -> Stage:
        session = Session(program, self.open)
        return lambda buffers, sizes: session.run(buffers, sizes, self._run_options(buffers))


SHARING_CPU = SharingCPU()
