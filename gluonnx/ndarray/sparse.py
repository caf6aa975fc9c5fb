"""`mx.nd.sparse`: sparse arrays, which are held dense, and their operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gluonnx.base import ArgumentError, IndexingError, ShapeError, integer_types
from gluonnx.context import Context
from gluonnx.frontend.arithmetic import BINARY
from gluonnx.frontend.functions import basic
from gluonnx.frontend.namespace import namespace as _namespace
from gluonnx.ir.types import Array
from gluonnx.ndarray import ndarray as dense
from gluonnx.ndarray.sparse_array import BaseSparseNDArray, CSRNDArray, RowSparseNDArray
from gluonnx.ndarray.sparse_array import call as _call

Shape = tuple[int, ...] | None


def zeros(
    stype: str, shape: Any, ctx: Context | None = None, dtype: Any = None, **kwargs: Any
) -> Any:
    """Zeros of the storage type `csr`, `row_sparse` or `default`."""
    return basic.zeros(_call, shape, ctx, dtype, stype, **kwargs)


def empty(stype: str, shape: Any, ctx: Context | None = None, dtype: Any = None) -> Any:
    """A sparse array without entries."""
    return zeros(stype, shape, ctx, dtype)


def array(source_array: Any, ctx: Context | None = None, dtype: Any = None) -> Any:
    """A copy of a sparse array, or of a scipy matrix."""
    if not isinstance(source_array, BaseSparseNDArray) and not hasattr(source_array, "toarray"):
        found = type(source_array).__name__
        raise ArgumentError(f"a {found} is not sparse; use mx.nd.array, and then tostype")
    return dense.array(source_array, ctx, dtype)


def csr_matrix(arg1: Any, shape: Shape = None, ctx: Any = None, dtype: Any = None) -> CSRNDArray:
    """A sparse matrix.

    `arg1` is any matrix, a shape, `(data, indices, indptr)` or `(data, (rows, columns))`.
    """
    if not isinstance(arg1, tuple):
        values = arg1
    elif len(arg1) == 3:
        data, columns, starts = _values(arg1[0]), _positions(arg1[1]), _positions(arg1[2])
        counts = np.diff(starts)
        if not starts.size or starts[0] or (counts < 0).any() or starts[-1] != columns.size:
            raise ArgumentError(f"indptr must rise from 0 to {columns.size}, the number of indices")
        if shape is not None and shape[0] != counts.size:
            raise ShapeError(f"indptr describes {counts.size} rows, but the shape is {shape}")
        rows = np.repeat(np.arange(counts.size), counts)
        values = _scattered(data, (rows, columns), shape or (counts.size, _extent(columns)))
    elif len(arg1) != 2:
        raise ArgumentError(f"csr_matrix takes a tuple of 2 or 3 items, not {len(arg1)}")
    elif isinstance(arg1[1], tuple):
        places = tuple(map(_positions, arg1[1]))
        values = _scattered(_values(arg1[0]), places, shape or tuple(map(_extent, places)))
    else:
        values = np.zeros(arg1, np.float32)
    return _made("csr", values, shape, ctx, dtype)


def row_sparse_array(
    arg1: Any, shape: Shape = None, ctx: Any = None, dtype: Any = None
) -> RowSparseNDArray:
    """A row-sparse array. `arg1` is any array, a shape, or `(rows, indices)`."""
    if not isinstance(arg1, tuple):
        values = arg1
    elif len(arg1) > 1 and all(isinstance(size, integer_types) for size in arg1):
        values = np.zeros(arg1, np.float32)
    elif len(arg1) == 2:
        data, rows = _values(arg1[0]), _positions(arg1[1])
        values = _scattered(data, (rows,), shape or (_extent(rows), *data.shape[1:]))
    else:
        raise ArgumentError("row_sparse_array takes an array, a shape, or (rows, indices)")
    return _made("row_sparse", values, shape, ctx, dtype)


def _values(given: Any) -> Array:
    return np.asarray(given, None if hasattr(given, "dtype") else np.float32)


def _positions(given: Any) -> Array:
    positions = np.asarray(given).astype(np.int64)
    if positions.ndim != 1:
        raise ShapeError(f"indices must have one axis, not shape {positions.shape}")
    return positions


def _extent(positions: Array) -> int:
    if not positions.size:
        raise ShapeError("there are no indices to tell the shape from; give shape")
    return int(positions.max()) + 1


def _scattered(data: Array, places: tuple[Array, ...], shape: tuple[int, ...]) -> Array:
    """Zeros with `data` added at `places`, which give a position along each leading axis."""
    if any(data.shape != (len(each), *shape[len(places) :]) for each in places) and data.size:
        raise ShapeError(f"data of shape {data.shape} does not fit its indices and shape {shape}")
    if any(((each < 0) | (each >= size)).any() for each, size in zip(places, shape)):
        raise IndexingError(f"an index is out of range for the shape {shape}")
    values = np.zeros(shape, data.dtype)
    if data.size:
        np.add.at(values, places, data)
    return values


def _made(stype: str, values: Any, shape: Shape, ctx: Any, dtype: Any) -> Any:
    result = dense.array(values, ctx, getattr(values, "dtype", None) if dtype is None else dtype)
    if shape is not None and result.shape != tuple(shape):
        raise ShapeError(f"the values have shape {result.shape}, but shape is {shape}")
    return result._stored_as(stype)


def _arithmetic(name: str) -> Callable[[object, object], Any]:
    def function(lhs: object, rhs: object) -> Any:
        """Element by element. Either side may be a number. The storage type is that in MXNet."""
        return BINARY[name](_call, lhs, rhs)

    function.__name__ = function.__qualname__ = name
    return function


add, subtract, multiply, divide = map(_arithmetic, ("add", "subtract", "multiply", "divide"))

_OWN = """
    BaseSparseNDArray CSRNDArray RowSparseNDArray add array csr_matrix divide empty multiply
    row_sparse_array subtract zeros
"""
__getattr__, __dir__ = _namespace(__name__, _call, "_sparse_", own=_OWN.split())
