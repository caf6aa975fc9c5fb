"""`DataLoader`: batches from a data set, made in this process or by workers."""

from __future__ import annotations

import multiprocessing
import os
import pickle
import weakref
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.pool import ThreadPool
from multiprocessing.reduction import ForkingPickler
from typing import Any, Self

import numpy as np

from gluonnx.base import ArgumentError, MXNetError, ShapeError, refusing
from gluonnx.context import Context, cpu_pinned, current_context
from gluonnx.gluon.data.fetching import fetch
from gluonnx.gluon.data.sampler import BatchSampler, RandomSampler, SequentialSampler
from gluonnx.gluon.data.workers import ProcessPool
from gluonnx.ir.mode import mode
from gluonnx.ir.types import as_dtype
from gluonnx.ndarray.ndarray import NDArray, array_class

__all__ = ["DataLoader", "default_batchify_fn", "default_mp_batchify_fn"]
__getattr__ = refusing(__name__)

Batchify = Callable[[list[Any]], Any]


class WorkerTimeout(MXNetError, multiprocessing.TimeoutError):
    """A batch that took longer than the loader's `timeout`."""


def default_batchify_fn(data: Sequence[Any]) -> Any:
    """Stack the samples into an array, or samples that are tuples into a list of arrays."""
    first = data[0]
    if isinstance(first, tuple):
        return [default_batchify_fn(column) for column in zip(*data)]
    rows = [x._data if isinstance(x, NDArray) else x for x in data]
    try:
        stacked = np.array(rows, order="C")
    except ValueError as error:
        raise ShapeError(
            f"the samples of a batch differ in shape ({error}); resize them, or give a batchify_fn"
        ) from None
    if stacked.dtype.kind not in "biuf":
        raise ArgumentError(f"cannot stack samples like {first!r:.60}; give a batchify_fn")
    ctx = first.context if isinstance(first, NDArray) else current_context()
    return array_class()._wrap(stacked.astype(as_dtype(stacked.dtype), copy=False), ctx)


def default_mp_batchify_fn(data: Sequence[Any]) -> Any:
    """The same as `default_batchify_fn`: batches leave a worker by pipe, not in shared memory."""
    return default_batchify_fn(data)


def _as_in_context(data: Any, ctx: Context) -> Any:
    """An array, or nested lists of arrays, on `ctx`."""
    if isinstance(data, list | tuple):
        return [_as_in_context(item, ctx) for item in data]
    return data.as_in_context(ctx) if isinstance(data, NDArray) else data


def _load(
    indices: Sequence[Any], batchify_fn: Batchify, dataset: Any, threaded: bool = False
) -> Any:
    try:
        return batchify_fn(fetch(dataset, indices, threaded))
    except (StopIteration, RuntimeError) as error:
        # A StopIteration would pass for the end of the epoch. A generator wraps it.
        if not isinstance(error, StopIteration) and not isinstance(error.__cause__, StopIteration):
            raise
        raise MXNetError("the data set or batchify_fn raised StopIteration") from error


_in_this_process: list[Any] = []  # in a worker process, its batchify_fn and data set


def _start_worker(np_shape: bool, np_array: bool, *own: Any) -> None:
    mode.np_shape, mode.np_array, mode.recording, mode.training = np_shape, np_array, False, False
    if own:
        _in_this_process[:] = own


def _load_pickled(indices: Sequence[Any], *_: None) -> bytes:
    return bytes(ForkingPickler.dumps(_load(indices, *_in_this_process), pickle.HIGHEST_PROTOCOL))


class _MultiWorkerIter:
    """One pass, with `prefetch` batches under way. GluonCV subclasses it and uses its attributes.

    Without a `dataset`, the workers have their own and `worker_fn` returns a pickled batch.
    """

    def __init__(
        self,
        worker_pool: Any,
        batchify_fn: Batchify | None,
        batch_sampler: Any,
        pin_memory: bool = False,
        pin_device_id: int = 0,
        worker_fn: Callable[..., Any] = _load_pickled,
        prefetch: int = 0,
        dataset: Any = None,
        data_loader: Any = None,
        timeout: float = 120,
    ) -> None:
        self._worker_pool, self._worker_fn, self._timeout = worker_pool, worker_fn, timeout
        self._batchify_fn, self._dataset = batchify_fn, dataset
        self._batch_sampler, self._iter = batch_sampler, iter(batch_sampler)
        self._pinned = cpu_pinned(pin_device_id) if pin_memory else None
        self._data_loader = data_loader  # whose workers must outlive this pass
        self._data_buffer: dict[int, Any] = {}
        self._sent_idx = 0
        for _ in range(prefetch):
            self._push_next()

    def _push_next(self) -> None:
        if (indices := next(self._iter, None)) is not None:
            task = indices, self._batchify_fn, self._dataset
            self._data_buffer[self._sent_idx] = self._worker_pool.apply_async(self._worker_fn, task)
            self._sent_idx += 1

    def __len__(self) -> int:
        return len(self._batch_sampler)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        self._push_next()
        if not self._data_buffer:
            raise StopIteration
        try:
            batch = self._data_buffer.pop(min(self._data_buffer)).get(self._timeout)
        except multiprocessing.TimeoutError:
            raise WorkerTimeout(
                f"no batch came within {self._timeout} seconds; if loading is that slow, "
                "raise the DataLoader's timeout"
            ) from None
        if self._dataset is None:
            batch = pickle.loads(batch)  # noqa: S301 (from our own worker)
        return batch if self._pinned is None else _as_in_context(batch, self._pinned)

    next = __next__


def _batch_sampler(
    dataset: Any, batch_size: int | None, shuffle: bool, sampler: Any, last_batch: str | None
) -> BatchSampler:
    if batch_size is None:
        raise ArgumentError("give a batch_size or a batch_sampler")
    if sampler is None:
        sampler = (RandomSampler if shuffle else SequentialSampler)(len(dataset))
    elif shuffle:
        raise ArgumentError("a sampler decides the order; leave out shuffle")
    return BatchSampler(sampler, batch_size, last_batch or "keep")


def _stop(pool: Any, process: int) -> None:
    if process == os.getpid():
        pool.terminate()


class DataLoader:
    """Iterates over a data set in batches.

    Args:
        last_batch: "keep" a short last batch, "discard" it, or "rollover" to the next pass.
        batch_sampler: gives lists of indices, in place of the four arguments before it.
        batchify_fn: makes a batch of a list of samples; by default it stacks them.
        num_workers: how many processes load batches, or with `thread_pool` how many threads.
            Processes get new seeds for every batch, which `mx.random.seed` makes repeatable.
        prefetch: how many batches are under way; by default two for each worker.
        timeout: how many seconds to wait for a worker's batch.
        auto_reload: whether workers start on the next pass as soon as one ends.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = None,
        shuffle: bool = False,
        sampler: Any = None,
        last_batch: str | None = None,
        batch_sampler: Any = None,
        batchify_fn: Batchify | None = None,
        num_workers: int = 0,
        pin_memory: bool = False,
        pin_device_id: int = 0,
        prefetch: int | None = None,
        thread_pool: bool = False,
        timeout: float = 120,
        auto_reload: bool = False,
    ) -> None:
        if timeout <= 0:
            raise ArgumentError(f"timeout is {timeout}, but must be positive")
        if batch_sampler is None:
            batch_sampler = _batch_sampler(dataset, batch_size, shuffle, sampler, last_batch)
        elif shuffle or any(x is not None for x in (batch_size, sampler, last_batch)):
            raise ArgumentError(
                "batch_sampler replaces batch_size, shuffle, sampler and last_batch"
            )
        self._dataset, self._batch_sampler = dataset, batch_sampler
        self._batchify_fn = default_batchify_fn if batchify_fn is None else batchify_fn
        self._pin_memory, self._pin_device_id = pin_memory, pin_device_id
        self._num_workers, self._thread_pool = max(num_workers, 0), thread_pool
        self._prefetch = 2 * self._num_workers if prefetch is None else max(int(prefetch), 0)
        self._timeout, self.auto_reload = timeout, auto_reload
        self._worker_pool = self._start_workers() if self._num_workers else None
        self._iter: Iterator[Any] | None = self._begin_pass() if auto_reload else None

    def _start_workers(self) -> Any:
        modes = mode.np_shape, mode.np_array
        if self._thread_pool:
            pool: Any = ThreadPool(self._num_workers, _start_worker, modes)
        else:
            own = self._batchify_fn, self._dataset
            pool = ProcessPool(self._num_workers, _start_worker, (*modes, *own))
        weakref.finalize(self, _stop, pool, os.getpid())
        return pool

    def _begin_pass(self) -> Iterator[Any]:
        if self._worker_pool is None:
            return self._load_here()
        shared = self._thread_pool
        return _MultiWorkerIter(
            self._worker_pool,
            self._batchify_fn if shared else None,
            self._batch_sampler,
            self._pin_memory,
            self._pin_device_id,
            _load if shared else _load_pickled,
            self._prefetch,
            self._dataset if shared else None,
            timeout=self._timeout,
        )

    def _load_here(self) -> Iterator[Any]:
        pinned = cpu_pinned(self._pin_device_id)
        for indices in self._batch_sampler:
            batch = _load(indices, self._batchify_fn, self._dataset, threaded=True)
            yield _as_in_context(batch, pinned) if self._pin_memory else batch

    def __iter__(self) -> Iterator[Any]:
        batches, self._iter = self._iter, None
        yield from self._begin_pass() if batches is None else batches
        if self.auto_reload and self._iter is None:
            self.refresh()

    def __len__(self) -> int:
        return len(self._batch_sampler)

    def refresh(self) -> None:
        """Let the workers start on the next pass now."""
        self._iter = self._begin_pass()

    def clean(self) -> None:
        """Drop the batches that have been loaded ahead for the next pass."""
        self._iter = None
