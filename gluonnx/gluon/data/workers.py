"""Worker processes, behind the part of `multiprocessing.Pool`'s interface that a loader uses.

Unlike that pool, this one notices when a worker dies, and can always be shut down: each worker has
a pipe of its own and shares no lock. A thread for each worker waits for its answers.
"""

from __future__ import annotations

import functools
import gc
import multiprocessing
import pickle
import queue
import random
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.pool import ThreadPool
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np

from gluonnx.base import MXNetError
from gluonnx.primitives import random as draws


def _portable(error: Exception) -> Exception:
    """The error with its traceback as a note, in a form that survives the pipe."""
    trace = "".join(traceback.format_exception(error))
    try:
        error = pickle.loads(ForkingPickler.dumps(error))  # noqa: S301 (our own bytes)
    except Exception:
        error = MXNetError(f"{type(error).__name__}: {error}")
    error.add_note(f"It was raised in a worker process:\n{trace}")
    return error


def _locks_of_other_threads() -> list[Any]:
    """The locks that another thread may hold unknown to the program: those of numpy's generators
    and, in Python 3.11, of cached properties. Searching in a worker would copy the whole heap.
    """
    if threading.active_count() == 1:
        return []
    kinds = np.random.BitGenerator, functools.cached_property
    return [x.lock for x in gc.get_objects() if issubclass(type(x), kinds) and hasattr(x, "lock")]


def _serve(
    pipe: Any, other_end: Any, locks: list[Any], initializer: Callable[..., None], initargs: Any
) -> None:
    for lock in locks:
        lock._at_fork_reinit()
    other_end.close()  # so that the pipe ends when the parent does
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    initializer(*initargs)
    with suppress(EOFError, OSError):
        while True:
            seed, function, args = pipe.recv()
            words = np.random.SeedSequence(seed).generate_state(3).tolist()
            random.seed(words[0])
            np.random.seed(words[1])
            draws.seed(words[2])
            try:
                answer: tuple[Any, Any] = None, function(*args)
            except Exception as error:
                answer = _portable(error), None
            pipe.send(answer)


def _context() -> Any:
    """Forking where MXNet forked, since its programs need not guard their main module."""
    chosen = multiprocessing.get_start_method(allow_none=True)
    return multiprocessing.get_context(chosen or ("fork" if sys.platform == "linux" else None))


class ProcessPool:
    """Runs each task with new seeds, which are drawn from `mx.random`'s generator."""

    def __init__(self, count: int, initializer: Callable[..., None], initargs: Any) -> None:
        context = _context()
        self._idle: queue.SimpleQueue[tuple[Any, Any]] = queue.SimpleQueue()
        self._processes = []
        locks = _locks_of_other_threads() if context.get_start_method() == "fork" else []
        for _ in range(count):
            ours, theirs = context.Pipe()
            arguments = theirs, ours, locks, initializer, initargs
            process = context.Process(target=_serve, args=arguments, daemon=True)
            process.start()
            theirs.close()
            self._processes.append(process)
            self._idle.put((process, ours))
        self._threads = ThreadPool(count)

    def apply_async(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        seed = int(draws.generator().integers(2**63))
        return self._threads.apply_async(self._ask, ((seed, function, args),))

    def _ask(self, task: tuple[Any, ...]) -> Any:
        process, pipe = self._idle.get()
        try:
            pipe.send(task)
            error, result = pipe.recv()
        except (EOFError, OSError):
            process.join(1)
            raise MXNetError(
                f"a worker process died with exit code {process.exitcode}, perhaps out of memory; "
                "use fewer workers, or num_workers=0 to see the cause"
            ) from None
        finally:
            self._idle.put((process, pipe))
        if error is not None:
            raise error
        return result

    def terminate(self) -> None:
        self._threads.terminate()
        for process in self._processes:
            process.kill()
        for process in self._processes:
            process.join()
