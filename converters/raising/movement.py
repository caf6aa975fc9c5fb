"""Transposing, joining, slicing and padding."""

from __future__ import annotations

import itertools
from typing import Any

from gluonnx import primitives as prim
from gluonnx.converters.raising.builder import Builder, held_dtype, raises
from gluonnx.converters.raising.limits import MOST_AXES, MOST_TRANSPOSED_AXES
from gluonnx.ir import dims
from gluonnx.ir.dims import Shape, Size, is_static
from gluonnx.ir.graph import Entry
from gluonnx.ir.types import FLOAT32, FLOAT64
from gluonnx.primitives import Tensor
from gluonnx.primitives.movement import Bounds


@raises("Transpose")
def _transpose(builder: Builder, out: Tensor, x: Tensor, *, perm: tuple[int, ...]) -> Entry:
    if x.ndim <= MOST_TRANSPOSED_AXES:
        return builder.op("transpose", x, axes=perm)
    entry, order = builder[x], list(range(x.ndim))
    for axis, wanted in enumerate(perm):
        if (found := order.index(wanted)) != axis:
            entry = builder.op("SwapAxis", entry, dim1=axis, dim2=found)
            order[axis], order[found] = wanted, order[axis]
    return entry


@raises("Concat")
def _concat(builder: Builder, out: Tensor, *parts: Tensor, axis: int) -> Entry:
    filled = [x for x in parts if 0 not in x.shape]
    return builder.op("Concat", *filled, dim=axis, num_args=len(filled))


@raises("Split")
def _split(builder: Builder, outs: Any, x: Tensor, *, sizes: Shape, axis: int) -> list[Any]:
    if len(set(sizes)) == 1:
        node = builder.op("SliceChannel", x, num_outputs=len(sizes), axis=axis).node
        return [Entry(node, i) for i in range(len(sizes))]
    ends = [*itertools.accumulate(sizes)]
    return [prim.slice_axis(x, axis, *pair) for pair in zip([0, *ends], [*ends[:-1], None])]


@raises("Slice")
def _slice(
    builder: Builder, out: Tensor, x: Tensor, *, axes: tuple[int, ...], bounds: tuple[Bounds, ...]
) -> Entry | Tensor:
    chosen = {axis: _within(x.shape[axis], each) for axis, each in zip(axes, bounds)}
    plain = not any(_may_start_early(x.shape[axis], each) for axis, each in chosen.items())
    if plain and is_static([*chosen.values()]) and x.ndim <= MOST_AXES and len(chosen) > 1:
        return _sliced(builder, x, chosen)
    axis, (start, stop, step) = chosen.popitem()
    x = prim.slice_axes(x, {other: slice(*each) for other, each in chosen.items()})
    if (start, stop, step) == (None, None, -1):
        return builder.op("reverse", x, axis=(axis,))
    if _may_start_early(x.shape[axis], (start, stop, step)):
        if x.ndim <= MOST_AXES and (stop is None or dims.surely_less(stop, 0)) and is_static(stop):
            backwards = _sliced(builder, x, {axis: ((stop or 0) - 1, (start or 0) - 1, -1)})
            return builder.op("reverse", backwards, axis=(axis,))
    elif is_static((start, stop)):
        if step == 1 and (is_static(x.shape[axis]) or x.ndim > MOST_AXES):
            return builder.op("slice_axis", x, axis=axis, begin=start or 0, end=stop)
        if x.ndim <= MOST_AXES:
            return _sliced(builder, x, {axis: (start, stop, step)})
    first, length = prim.slice_range(x.shape[axis], start, stop, step)
    places = prim.arange(length) if step == 1 else prim.arange(length) * step
    return prim.gather(x, places if first == 0 else places + first, axis=axis)


def _may_start_early(size: Size, bounds: Bounds) -> bool:
    """Whether a slice with step 1 may start before its axis, which MXNet does not clamp."""
    start, _, step = bounds
    return step == 1 and isinstance(start, int) and -start > max(dims.bounds(size)[0], 1)


def _within(size: Size, bounds: Bounds) -> Bounds:
    """Bounds that need no clamping, as far as the size is known."""
    if not isinstance(size, int) or not is_static(bounds) or bounds == (None, None, -1):
        return (bounds[0], None if bounds[1] == size else bounds[1], bounds[2])
    start, stop, step = slice(*bounds).indices(size)
    return start, None if stop in (-1, size) else stop, step


def _sliced(builder: Builder, x: Tensor, chosen: dict[int, Bounds]) -> Entry:
    begin, end, step = zip(*(chosen.get(axis, (None, None, 1)) for axis in range(max(chosen) + 1)))
    return builder.op("slice", x, begin=begin, end=end, step=step)


@raises("Pad")
def _pad(
    builder: Builder, out: Tensor, x: Tensor, *, widths: tuple[tuple[Size, Size], ...], value: float
) -> Entry | Tensor:
    spatial = x.ndim in (4, 5) and widths[:2] == ((0, 0), (0, 0)) and is_static(widths)
    if spatial and held_dtype(x.dtype) in (FLOAT32, FLOAT64):
        flat = tuple(itertools.chain(*widths))
        return builder.op("Pad", x, mode="constant", pad_width=flat, constant_value=value)
    for axis, pair in enumerate(widths):
        if any(width != 0 and dims.bounds(width)[0] < 1 for width in pair):
            x = padded_by_lookup(x, axis, *pair, value)
            continue
        before, after = (
            [] if width == 0 else [prim.full(prim.with_size(x.shape, axis, width), value, x.dtype)]
            for width in pair
        )
        x = prim.concat([*before, x, *after], axis)
    return x


def padded_by_lookup(x: Tensor, axis: int, before: Size, after: Size, value: float) -> Tensor:
    """For padding that may be empty or negative: all of it is read from one added element."""
    size = x.shape[axis]
    places = prim.arange(before + size + after) - before
    places = prim.where((places >= 0) & (places < size), places, -1)
    return prim.gather(prim.pad(x, {axis: (0, 1)}, value), places, axis=axis)
