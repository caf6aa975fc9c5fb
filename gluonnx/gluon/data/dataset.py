"""Data sets: sequences of samples."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from gluonnx.base import ArgumentError
from gluonnx.converters.files import PathLike
from gluonnx.gluon.data.sampler import FilterSampler, Sampler
from gluonnx.gluon.downloading import make_folder
from gluonnx.ndarray.ndarray import NDArray
from gluonnx.recordio import MXIndexedRecordIO

__all__ = ["ArrayDataset", "Dataset", "RecordFileDataset", "SimpleDataset"]

Transform = Callable[..., Any]


class Dataset:
    """The base of the data sets, which define `__getitem__` and `__len__`."""

    def __getitem__(self, idx: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__")

    def filter(self, fn: Callable[[Any], Any]) -> Dataset:
        """The samples for which `fn(sample)` is true."""
        return _SampledDataset(self, FilterSampler(fn, self))

    def shard(self, num_shards: int, index: int) -> Dataset:
        """One of `num_shards` consecutive parts. The first ones may have one sample more."""
        if not 0 <= index < num_shards:
            raise ArgumentError(f"index is {index}, but must be from 0 to {num_shards - 1}")
        size, longer = divmod(len(self), num_shards)
        start, end = (i * size + min(i, longer) for i in (index, index + 1))
        return _SampledDataset(self, range(start, end))

    def take(self, count: int | None) -> Dataset:
        """The first `count` samples, or all if there are fewer or `count` is None."""
        return _SampledDataset(self, range(len(self) if count is None else min(count, len(self))))

    def sample(self, sampler: Sampler) -> Dataset:
        """The samples that one pass of `sampler` picks."""
        if not isinstance(sampler, Sampler):
            raise ArgumentError(f"sampler must be a Sampler, not {type(sampler).__name__}")
        return _SampledDataset(self, sampler)

    def transform(self, fn: Transform, lazy: bool = True) -> Dataset:
        """`fn` of each sample, computed on every access or else now. Tuples are unpacked."""
        changed = _LazyTransformDataset(self, fn)
        return changed if lazy else SimpleDataset([changed[i] for i in range(len(changed))])

    def transform_first(self, fn: Transform, lazy: bool = True) -> Dataset:
        """As `transform`, for the first element of each sample only: the data, not the label."""
        return self.transform(functools.partial(_on_first, fn), lazy)


def _on_first(fn: Transform, first: Any, *others: Any) -> Any:
    return (fn(first), *others) if others else fn(first)


class SimpleDataset(Dataset):
    """The items of a list, or of anything else that has a length and can be indexed."""

    def __init__(self, data: Any) -> None:
        self._data = data

    def __getitem__(self, idx: Any) -> Any:
        return self._data[idx]

    def __len__(self) -> int:
        return len(self._data)


class _LazyTransformDataset(SimpleDataset):
    def __init__(self, data: Any, fn: Transform) -> None:
        super().__init__(data)
        self._fn = fn

    def __getitem__(self, idx: Any) -> Any:
        return self._changed(self._data[idx])

    def _changed(self, sample: Any) -> Any:
        return self._fn(*sample) if isinstance(sample, tuple) else self._fn(sample)


class _SampledDataset(Dataset):
    def __init__(self, dataset: Dataset, indices: Iterable[Any]) -> None:
        self._dataset, self._indices = dataset, list(iter(indices))

    def __getitem__(self, idx: Any) -> Any:
        return self._dataset[self._indices[idx]]

    def __len__(self) -> int:
        return len(self._indices)


class ArrayDataset(Dataset):
    """Tuples with an item of each array, list or data set; with only one, just its items."""

    def __init__(self, *args: Any) -> None:
        lengths = [len(x) for x in args]
        if len(set(lengths)) != 1:
            raise ArgumentError(f"give one or more arrays of one length, not of lengths {lengths}")
        self._length = lengths[0]
        # The items of a flat NDArray would be arrays of shape (1,), and not numbers.
        self._data = [x.asnumpy() if isinstance(x, NDArray) and x.ndim == 1 else x for x in args]

    def __getitem__(self, idx: Any) -> Any:
        items = tuple(column[idx] for column in self._data)
        return items if len(items) > 1 else items[0]

    def __len__(self) -> int:
        return self._length


class RecordFileDataset(Dataset):
    """The records of a `.rec` file, as bytes. Its index is the `.idx` file of the same name."""

    def __init__(self, filename: PathLike) -> None:
        self.filename = os.fspath(filename)
        self.idx_file = f"{os.path.splitext(self.filename)[0]}.idx"
        self._record = MXIndexedRecordIO(self.idx_file, self.filename, "r")

    def __getitem__(self, idx: Any) -> Any:
        return self._record.read_idx(self._record.keys[idx])

    def __len__(self) -> int:
        return len(self._record.keys)


def transformed(transform: Transform | None, data: Any, label: Any) -> Any:
    return (data, label) if transform is None else transform(data, label)


class _DownloadedDataset(Dataset):
    """A data set with files under `root`, from which `_get_data` sets `_data` and `_label`."""

    _data: Any = None
    _label: Any = None

    def __init__(self, root: PathLike, transform: Transform | None) -> None:
        self._root, self._transform = os.path.expanduser(root), transform
        make_folder(Path(self._root))
        self._get_data()

    def _get_data(self) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define _get_data")

    def __getitem__(self, idx: Any) -> Any:
        return transformed(self._transform, self._data[idx], self._label[idx])

    def __len__(self) -> int:
        return len(self._label)
