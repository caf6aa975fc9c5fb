"""Reshaping and broadcasting to shapes that may be dynamic."""

from __future__ import annotations

import functools

from gluonnx.converters.raising.builder import Builder, held_dtype, held_shape, nonempty, raises
from gluonnx.converters.raising.limits import MOST_AXES
from gluonnx.converters.raising.sizes import counter, holder
from gluonnx.ir.dims import Dim, Shape, is_static, product
from gluonnx.ir.graph import Entry
from gluonnx.ir.types import FLOAT32, DType
from gluonnx.primitives import Tensor

Codes = tuple[int, ...]


def reshape_codes(old: Shape, new: Shape) -> Codes | None:
    """MXNet's Reshape codes for this change, if there are any.

    Each code takes sizes from `old` in turn: 0 copies one, -3 merges two, -4 splits one, and a
    number or the single -1 passes one over. MXNet miscomputes a -1 that follows a -4.
    """

    @functools.cache
    def search(i: int, j: int, may_infer: bool) -> Codes | None:
        if j == len(new):
            return ()
        size, pair, ahead = new[j], new[j : j + 2], old[i : i + 2]
        options: list[tuple[Codes, int, int, bool]] = []
        if ahead[:1] == (size,) and (isinstance(size, Dim) or (i == j == 0 and size != 1)):
            options.append(((0,), 1, 1, may_infer))
        if isinstance(size, int):
            options.append(((0 if i == j == 0 and old[0] == size else size,), 1, 1, may_infer))
        if len(ahead) == 2 and product(ahead) == size:
            options.append(((-3,), 2, 1, may_infer))
        if isinstance(size, Dim) and may_infer:
            options.append(((-1,), 1, 1, False))
        fixed = [each for each in pair if isinstance(each, int)]
        if len(pair) == 2 and fixed and ahead[:1] == (product(pair),):
            parts = (each if isinstance(each, int) else -1 for each in pair)
            options.append(((-4, *parts), 1, 2, False))
        for codes, taken, given, still in options:
            if (rest := search(i + taken, j + given, still)) is not None:
                return codes + rest
        return None

    return search(0, 0, True)


def reshaped(builder: Builder, entry: Entry, old: Shape, new: Shape, dtype: DType) -> Entry:
    old, new = (tuple(map(nonempty, held_shape(shape))) for shape in (old, new))
    if old == new:
        return entry
    if len(old) > 2 and new == (old[0], product(old[1:])):
        return builder.op("Flatten", entry)
    if (codes := reshape_codes(old, new)) is not None:
        return builder.op("Reshape", entry, shape=codes)
    if [n for n in old if n != 1] == [n for n in new if n != 1]:
        if units := tuple(axis for axis, size in enumerate(old) if size == 1):
            entry = builder.op("squeeze", entry, axis=units)
        for axis in (axis for axis, size in enumerate(new) if size == 1):
            entry = builder.op("expand_dims", entry, axis=axis)
        return entry
    return _reshaped_like(builder, entry, old, new, dtype)


def _reshaped_like(builder: Builder, entry: Entry, old: Shape, new: Shape, dtype: DType) -> Entry:
    """The axes up to the last dynamic one take their shape from an array made to have it."""
    count = max(axis for axis, size in enumerate(new) if isinstance(size, Dim)) + 1
    head, tail = new[:count], new[count:]
    if ("like", head, dtype) not in builder.vectors:
        like = counter(builder, head[0])
        for axis, size in enumerate(head[1:], 1):
            column = builder.op("expand_dims", like, axis=axis)
            like = builder.op("broadcast_add", column, counter(builder, size))
        builder.vectors["like", head, dtype] = builder.cast(like, FLOAT32, held_dtype(dtype))
    rows = builder.op("Reshape", entry, shape=(-1, *tail))
    ranges = {"lhs_begin": 0, "lhs_end": 1, "rhs_begin": 0, "rhs_end": count}
    return builder.op("reshape_like", rows, builder.vectors["like", head, dtype], **ranges)


@raises("Reshape")
def _reshape(builder: Builder, out: Tensor, x: Tensor, *, shape: Shape) -> Entry:
    return reshaped(builder, builder[x], x.shape, shape, x.dtype)


@raises("Expand")
def _expand(builder: Builder, out: Tensor, x: Tensor, *, shape: Shape) -> Entry:
    have = (1,) * (out.ndim - x.ndim) + x.shape
    entry = reshaped(builder, builder[x], x.shape, have, x.dtype)
    growing = {a: size for a, (old, size) in enumerate(zip(have, out.shape)) if old != size}
    fixed = [axis for axis, size in growing.items() if is_static((have[axis], size))]
    for axes in [fixed] if fixed and out.ndim <= MOST_AXES else [[axis] for axis in fixed]:
        target = tuple(growing[axis] if axis in axes else 0 for axis in range(out.ndim))
        entry = builder.op("broadcast_to", entry, shape=target)
    for axis, size in growing.items():
        if isinstance(have[axis], Dim):  # it may be 1 or `size`; broadcast_like takes only 1
            zeros = builder.op("_mul_scalar", counter(builder, size), scalar=0)
            zeros = builder.op("Reshape", zeros, shape=(-1, *[1] * (out.ndim - 1 - axis)))
            entry = builder.op(
                "broadcast_add", entry, builder.cast(zeros, FLOAT32, held_dtype(x.dtype))
            )
        elif isinstance(size, Dim):
            like, position, dtype = holder(builder, size)
            if dtype != held_dtype(x.dtype):
                like = builder.cast(counter(builder, size), FLOAT32, held_dtype(x.dtype))
                position = 0
            entry = builder.op(
                "broadcast_like", entry, like, lhs_axes=(axis,), rhs_axes=(position,)
            )
    return entry
