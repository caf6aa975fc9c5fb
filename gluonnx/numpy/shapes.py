"""Functions that reshape, rearrange, join and split arrays. All of them copy."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from gluonnx.base import ArgumentError, ShapeError
from gluonnx.frontend.operand import ArrayOrSymbol, as_symbol, is_eager
from gluonnx.ir.dims import Dim, product
from gluonnx.ndarray.ndarray import NDArray
from gluonnx.numpy.creation import broadcast_together, full, zeros
from gluonnx.numpy.dispatch import (
    ArrayLike,
    Result,
    call,
    into,
    known_dtype,
    operand,
    require,
    sizes,
)
from gluonnx.primitives.movement import normalize_axis

__all__ = [
    "append",
    "array_split",
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "broadcast_arrays",
    "broadcast_to",
    "column_stack",
    "concat",
    "concatenate",
    "dsplit",
    "dstack",
    "expand_dims",
    "flip",
    "fliplr",
    "flipud",
    "hsplit",
    "hstack",
    "may_share_memory",
    "moveaxis",
    "ndim",
    "permute_dims",
    "ravel",
    "repeat",
    "reshape",
    "resize",
    "roll",
    "rollaxis",
    "rot90",
    "row_stack",
    "shape",
    "shares_memory",
    "size",
    "split",
    "squeeze",
    "stack",
    "swapaxes",
    "tile",
    "transpose",
    "vsplit",
    "vstack",
]


def shape(a: ArrayLike) -> tuple[int, ...]:
    """The size of each axis."""
    return a.shape if isinstance(a, ArrayOrSymbol) else np.shape(a)


def ndim(a: ArrayLike) -> int:
    """The number of axes."""
    return a.ndim if isinstance(a, ArrayOrSymbol) else np.ndim(a)


def size(a: ArrayLike, axis: int | None = None) -> Any:
    """The number of elements, in all or along `axis`."""
    return product(shape(a)) if axis is None else shape(a)[axis]


def shares_memory(a: NDArray, b: NDArray, max_work: int | None = None) -> bool:
    """Whether a write to one array would show in the other. The answer is always exact."""
    return a._buffer.base is b._buffer.base and np.shares_memory(a._data, b._data)


may_share_memory = shares_memory


def reshape(a: ArrayLike, newshape: Any, order: str = "C", out: Any = None) -> Result:
    """The same elements in another shape, in which one size may be -1."""
    require("reshape", order=(order, "C"))
    return into(out, call("_np_reshape", operand(a), newshape=sizes(newshape)))


def ravel(x: ArrayLike, order: str = "C") -> Result:
    """The elements as a vector."""
    return reshape(x, -1, order)


def resize(a: ArrayLike, new_shape: Any) -> Result:
    """An array of that shape, filled with the elements of `a` over and over."""
    flat, count = ravel(a), product(sizes(new_shape))
    if flat.size == 0:
        return zeros(new_shape, flat.dtype)
    return reshape(tile(flat, -(-count // flat.size))[:count], new_shape)


def expand_dims(a: ArrayLike, axis: int | Sequence[int]) -> Result:
    """Insert axes of size 1 at these positions of the result."""
    a, axes = operand(a), sizes(axis)
    if len(axes) > 1:
        axes = tuple(sorted(normalize_axis(each, a.ndim + len(axes)) for each in axes))
    for each in axes:
        a = call("_npi_expand_dims", a, axis=each)
    return a


def squeeze(a: ArrayLike, axis: Any = None, out: Any = None) -> Result:
    """Remove the given axes of size 1, or all such axes."""
    return into(out, call("_np_squeeze", operand(a), axis=axis))


def transpose(a: ArrayLike, axes: Any = None) -> Result:
    """Put the axes in the order `axes`, or reverse them."""
    return call("_np_transpose", operand(a), axes=None if axes is None else sizes(axes))


permute_dims = transpose


def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> Result:
    """Exchange two axes."""
    return call("_npi_swapaxes", operand(a), dim1=axis1, dim2=axis2)


def moveaxis(a: ArrayLike, source: Any, destination: Any) -> Result:
    """Move axes to new positions. The others keep their order."""
    return call("_np_moveaxis", operand(a), source=sizes(source), destination=sizes(destination))


def rollaxis(a: ArrayLike, axis: int, start: int = 0) -> Result:
    """Move an axis to before the one that is now at `start`."""
    return call("_npi_rollaxis", operand(a), axis=axis, start=start)


def flip(m: ArrayLike, axis: Any = None, out: Any = None) -> Result:
    """Reverse the order of the elements along `axis`, or along all axes."""
    return into(out, call("_npi_flip", operand(m), axis=axis))


def flipud(m: ArrayLike) -> Result:
    """Reverse the first axis."""
    return flip(m, 0)


def fliplr(m: ArrayLike) -> Result:
    """Reverse the second axis."""
    return flip(m, 1)


def roll(a: ArrayLike, shift: Any, axis: Any = None) -> Result:
    """Shift the elements along `axis`, or in flat order. Those that fall off come back in front."""
    return call("_np_roll", operand(a), shift=shift, axis=axis)


def rot90(m: ArrayLike, k: int = 1, axes: Sequence[int] = (0, 1)) -> Result:
    """Turn the array `k` times by 90 degrees, from the first of `axes` towards the second."""
    return call("_npi_rot90", operand(m), k=k, axes=tuple(axes))


def broadcast_to(array: ArrayLike, shape: Any) -> Result:
    """Broadcast to `shape`, in which -2 keeps the size of an axis."""
    if np.isscalar(array):
        return full(shape, array)
    return call("_npi_broadcast_to", operand(array), shape=sizes(shape))


def broadcast_arrays(*args: ArrayLike) -> list[Result]:
    """The arrays in their common shape."""
    return broadcast_together([*map(operand, args)])


def tile(A: ArrayLike, reps: Any) -> Result:
    """Lay copies of `A` side by side, `reps[i]` along each axis, aligned at the last axes."""
    return call("_npi_tile", operand(A), reps=sizes(reps))


def repeat(a: ArrayLike, repeats: Any, axis: int | None = None) -> Result:
    """Repeat each element along `axis`, or in flat order: equally often, or by its own count."""
    a = operand(a)
    counts = sizes(repeats.tolist() if isinstance(repeats, ArrayOrSymbol) else repeats)
    counts = tuple(int(n) if isinstance(n, float) and n.is_integer() else n for n in counts)
    if len(counts) == 1:
        return call("_np_repeat", a, repeats=counts[0], axis=axis)
    return call("_npi_repeats", a, repeats=counts, axis=axis)


def atleast_1d(*arys: ArrayLike) -> Result:
    """Each array with at least one axis."""
    return call("_np_atleast_1d", *map(operand, arys))


def atleast_2d(*arys: ArrayLike) -> Result:
    """Each array with at least two axes."""
    return call("_np_atleast_2d", *map(operand, arys))


def atleast_3d(*arys: ArrayLike) -> Result:
    """Each array with at least three axes."""
    return call("_np_atleast_3d", *map(operand, arys))


def _join(op: str, arrays: Iterable[ArrayLike], out: Any = None, **attrs: Any) -> Result:
    return into(out, call(op, *map(operand, arrays), **attrs))


def concatenate(seq: Iterable[ArrayLike], axis: int | None = 0, out: Any = None) -> Result:
    """Join arrays along `axis`, or join their flattened forms if it is None."""
    return _join("_npi_concatenate", seq, out, axis=axis)


concat = concatenate


def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> Result:
    """`values` after `arr` along `axis`, or after the flattened `arr`."""
    return concatenate([arr, values], axis)


def stack(arrays: Iterable[ArrayLike], axis: int = 0, out: Any = None) -> Result:
    """Join arrays of one shape along a new axis."""
    return _join("_npi_stack", arrays, out, axis=axis)


def vstack(arrays: Iterable[ArrayLike], out: Any = None) -> Result:
    """Join arrays along the first axis, with vectors as rows."""
    return _join("_npi_vstack", arrays, out)


row_stack = vstack


def hstack(arrays: Iterable[ArrayLike]) -> Result:
    """Join arrays along the second axis, or vectors end to end."""
    return _join("_npi_hstack", arrays)


def dstack(arrays: Iterable[ArrayLike]) -> Result:
    """Join arrays along the third axis, which is added to those that lack it."""
    return _join("_npi_dstack", arrays)


def column_stack(tup: Iterable[ArrayLike]) -> Result:
    """Join arrays along the second axis, with vectors as columns."""
    return _join("_npi_column_stack", tup)


def array_split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[Result]:
    """Split into that many parts, the first ones longer if need be, or before those indices."""
    ary = operand(ary)
    if isinstance(indices_or_sections, int | np.integer):
        if indices_or_sections < 1:
            raise ArgumentError(f"cannot split into {indices_or_sections} parts; give at least 1")
        parts = call("_npi_split", ary, indices=(), axis=axis, sections=indices_or_sections)
        return parts if isinstance(parts, list) else [parts]
    bounds = [None, *sizes(indices_or_sections), None]
    before = (slice(None),) * (axis if axis >= 0 else normalize_axis(axis, ary.ndim))
    ary = ary.as_np_ndarray()
    return [ary[(*before, slice(*pair))].copy() for pair in itertools.pairwise(bounds)]


def split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[Result]:
    """Split into that many equal parts, or before each of those indices."""
    ary = operand(ary)
    parts = array_split(ary, indices_or_sections, axis)
    if isinstance(indices_or_sections, int | np.integer) and known_dtype(ary) is not None:
        whole = ary.shape if is_eager(ary) else as_symbol(ary)._traced.type.shape
        if not isinstance(whole[axis], Dim) and whole[axis] % indices_or_sections:
            raise ShapeError(
                f"axis {axis} of {whole} does not split into {indices_or_sections} equal parts; "
                "array_split allows unequal ones"
            )
    return parts


def vsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Result]:
    """`split` along the first axis."""
    return split(ary, indices_or_sections, 0)


def hsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Result]:
    """`split` along the second axis, or along a vector."""
    return split(ary, indices_or_sections, int(getattr(operand(ary), "ndim", 2) > 1))


def dsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Result]:
    """`split` along the third axis."""
    return split(ary, indices_or_sections, 2)
