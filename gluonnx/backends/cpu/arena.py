"""One arena for the sessions of imperative operators, which would each keep its peak otherwise."""

from __future__ import annotations

import contextlib
import functools
import time

import onnxruntime
from onnxruntime import InferenceSession, RunOptions, SessionOptions

from gluonnx.backends.backend import Stage
from gluonnx.backends.cpu.backend import CPU
from gluonnx.backends.session import Session
from gluonnx.primitives.program import Program

_AS_REQUESTED = 1  # it grows by regions that can be given back one by one
_SECONDS_BETWEEN_SHRINKING = 2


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
    """Now and then, a run gives back the regions that hold nothing."""

    def __init__(self) -> None:
        super().__init__()
        self._shrunk, self._shrinking = time.monotonic(), RunOptions()
        self._shrinking.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")

    def open(self, model: str | bytes, options: SessionOptions) -> InferenceSession:
        _register()
        options.add_session_config_entry("session.use_env_allocators", "1")
        options.enable_mem_pattern = False
        return super().open(model, options)

    def _run_options(self) -> RunOptions | None:
        if (now := time.monotonic()) - self._shrunk < _SECONDS_BETWEEN_SHRINKING:
            return None
        self._shrunk = now
        return self._shrinking

    def stage(self, program: Program) -> Stage:
        session = Session(program, self.open)
        return lambda buffers, sizes: session.run(buffers, sizes, self._run_options())


SHARING_CPU = SharingCPU()
