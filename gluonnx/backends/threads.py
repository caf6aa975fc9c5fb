"""How many threads onnxruntime gets."""

from __future__ import annotations

import os

from gluonnx.base import ArgumentError

_FOR_TWO, _FOR_EACH_FURTHER = 5e6, 4e7  # multiply-adds


def thread_count(work: float) -> int:
    """For a session of that many multiply-adds; 0 stands for onnxruntime's one for each core.

    Each session has a pool of its own, so a small one gets few threads.
    """
    allowed, useful = _allowed(), 1 if work < _FOR_TWO else 2 + work / _FOR_EACH_FURTHER
    return allowed if useful >= (allowed or max((os.cpu_count() or 0) / 2, 2)) else int(useful)


def _allowed() -> int:
    if asked := os.environ.get("GLUONNX_NUM_THREADS"):
        if not asked.isdecimal():
            raise ArgumentError(f"GLUONNX_NUM_THREADS is {asked!r}, but must be a whole number")
        return int(asked)
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if outermost.isdecimal():
        return int(outermost)
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0
    return allowed if allowed < (os.cpu_count() or 0) else 0
