"""Access to OpenCV, which the `images` extra installs."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from gluonnx.base import MXNetError


class MissingOpenCV(MXNetError, ImportError):
    """OpenCV is needed and cannot be imported."""


def has_opencv() -> bool:
    try:
        with opencv("start", "install it again"):
            return True
    except MissingOpenCV:
        return False


@contextmanager
def opencv(task: str, remedy: str) -> Iterator[ModuleType]:
    """The module `cv2`. Its errors become an `MXNetError` that names `task` and `remedy`."""
    try:
        import cv2
    except ImportError as error:
        raise MissingOpenCV(
            f"images need OpenCV ({error}); run `pip install 'gluonnx[images]'`"
        ) from None
    # Intel's IPP, which MXNet's build lacks, rounds differently. The switch is this thread's own.
    with_ipp = cv2.ipp.useIPP()
    cv2.ipp.setUseIPP(False)
    try:
        yield cv2
    except cv2.error as error:
        cause = " ".join(str(error).rpartition("error: ")[2].split())
        raise MXNetError(f"OpenCV cannot {task}: {cause}; {remedy}") from None
    finally:
        cv2.ipp.setUseIPP(with_ipp)


def _bypass_thread_pool() -> None:
    """A forked process has none of the pool's threads, and may have inherited its lock held."""
    if set_threads := getattr(sys.modules.get("cv2"), "setNumThreads", None):
        set_threads(0)  # 1 would wait for those threads to end


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_bypass_thread_pool)
