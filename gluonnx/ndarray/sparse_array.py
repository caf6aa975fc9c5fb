"""Arrays that say they are sparse. They are held dense, and their entries are the non-zeros."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from gluonnx.base import UnsupportedError
from gluonnx.frontend.dispatch import Dispatcher
from gluonnx.ir.types import Array
from gluonnx.ndarray.ndarray import STORAGE_CLASSES, NDArray
from gluonnx.ops.registry import find

# Zeros stay zeros under these, so the result has the storage type that all operands share.
_KEEPING = """
    Cast Concat ElementWiseSum _copy _div_scalar _mul_scalar abs add_n arcsin arcsinh arctan arctanh
    broadcast_add broadcast_mul broadcast_sub cbrt ceil degrees elemwise_add elemwise_mul
    elemwise_sub expm1 fix floor log1p negative radians relu rint round sign sin sinh slice sqrt
    square tan tanh trunc zeros_like
"""
_KEEPS_STORAGE = frozenset(_KEEPING.split())
# Whether zeros stay zeros under these depends on their attributes.
_DEPENDING = """
    _equal_scalar _greater_equal_scalar _greater_scalar _lesser_equal_scalar _lesser_scalar
    _minus_scalar _not_equal_scalar _plus_scalar clip
"""
_MAY_KEEP_STORAGE = frozenset(_DEPENDING.split())


class _KeepingStorage(Dispatcher):
    def apply(self, op: str, args: Sequence[object], kwargs: dict[str, Any]) -> Any:
        """Apply an operator, and give its result the storage type that it has in MXNet."""
        result = super().apply(op, args, dict(kwargs))
        if kwargs.get("out") is not None or not isinstance(result, NDArray):
            return result
        stypes = [x.stype for x in (*args, *kwargs.values()) if isinstance(x, NDArray)]
        op = find(op).name
        if op in _MAY_KEEP_STORAGE:
            return result._stored_as(stypes[0] if _keeps_zeros(op, args, kwargs) else "default")
        return result._stored_as(_result_stype(op, stypes, kwargs))


call = _KeepingStorage(lambda: NDArray)


def _keeps_zeros(op: str, args: Sequence[object], kwargs: dict[str, Any]) -> bool:
    def zeroed(x: Any) -> Any:
        return NDArray._wrap(np.zeros(1, x.dtype), x.context) if isinstance(x, NDArray) else x

    return not NDArray._call(op, *map(zeroed, args), **{k: zeroed(x) for k, x in kwargs.items()})


def _result_stype(op: str, stypes: list[str], attrs: dict[str, Any]) -> str:
    sparse = set(stypes) - {"default"}
    if op == "dot":
        by_csr = stypes[0] == "csr" and attrs.get("transpose_a")
        return attrs.get("forward_stype") or ("row_sparse" if by_csr else "default")
    if op == "_sparse_retain":
        return "row_sparse"
    shared = len(set(stypes)) == 1 or op == "elemwise_mul"
    return sparse.pop() if len(sparse) == 1 and shared and op in _KEEPS_STORAGE else "default"


class BaseSparseNDArray(NDArray):
    """The base of `CSRNDArray` and `RowSparseNDArray`. Every operator takes them."""

    __slots__ = ()
    _call = call
    _over, _wrap = NDArray._over, NDArray._wrap  # type: ignore[assignment]  # results start dense

    def _part(self, values: Array) -> NDArray:
        return NDArray._wrap(np.ascontiguousarray(values), self._ctx)

    def __repr__(self) -> str:
        return f"\n<{type(self).__name__} {'x'.join(map(str, self.shape))} @{self._ctx}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return NDArray.tostype, (self._part(self._data), self.stype)

    def detach(self) -> Self:
        return super().detach()._stored_as(self.stype)

    def check_format(self, full_check: bool = True) -> None:
        """Return at once: the indices were checked when the array was made."""


class RowSparseNDArray(BaseSparseNDArray):
    """An array of which most rows are zero. Make one with `row_sparse_array` or `tostype`."""

    __slots__ = ()
    stype, _num_aux = "row_sparse", 1

    def _rows(self) -> Array:
        return np.flatnonzero(self._data.any(axis=tuple(range(1, self.ndim)))).astype(np.int64)

    @property
    def indices(self) -> NDArray:
        """The numbers of the rows that are not all zero."""
        return self._part(self._rows())

    @property
    def data(self) -> NDArray:
        """A copy of those rows."""
        return self._part(self._data[self._rows()])

    def retain(self, indices: NDArray) -> RowSparseNDArray:
        """A copy in which all rows but these are zero."""
        return call("_sparse_retain", self, indices)

    def __getitem__(self, key: Any) -> Any:
        return self if isinstance(key, slice) and key == slice(None) else super().__getitem__(key)


class CSRNDArray(BaseSparseNDArray):
    """A matrix of which most elements are zero. Make one with `csr_matrix` or `tostype`."""

    __slots__ = ()
    stype, _num_aux = "csr", 2

    @property
    def indices(self) -> NDArray:
        """The column of each element that is not zero, row by row."""
        return self._part(np.nonzero(self._data)[1].astype(np.int64))

    @property
    def indptr(self) -> NDArray:
        """Where each row starts in `indices` and `data`, and where the last one ends."""
        counts = np.count_nonzero(self._data, axis=1)
        return self._part(np.cumsum([0, *counts], dtype=np.int64))

    @property
    def data(self) -> NDArray:
        """A copy of the elements that are not zero."""
        return self._part(self._data[self._data != 0])

    def asscipy(self) -> Any:
        """A copy as a `scipy.sparse.csr_matrix`."""
        try:
            from scipy.sparse import csr_matrix
        except ImportError:
            raise UnsupportedError("asscipy needs the scipy package: pip install scipy") from None
        return csr_matrix(self._data)

    def __getitem__(self, key: Any) -> Any:
        """A number selects a matrix of one row, as in MXNet."""
        if isinstance(key, int | np.integer):
            return super().__getitem__(key).reshape(1, -1).tostype("csr")
        selected = super().__getitem__(key)
        return selected.tostype("csr") if isinstance(key, slice) else selected


STORAGE_CLASSES.update(row_sparse=RowSparseNDArray, csr=CSRNDArray)
