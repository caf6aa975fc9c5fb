"""Padding with an array's own elements."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

import numpy as np

from gluonnx.base import ShapeError
from gluonnx.ir.dims import Size, surely_less
from gluonnx.ir.types import Array, Type
from gluonnx.primitives.movement import flip, normalize_axis, pad, split
from gluonnx.primitives.reduction import reduce_sum
from gluonnx.primitives.tensor import NUMBERS, Tensor, Writer, primitive

Widths = tuple[tuple[Size, Size], ...]
Border = Literal["edge", "reflect"]


def _pad_border_type(x: Tensor, *, widths: Widths, mode: Border) -> Type:
    return Type(tuple(size + a + b for size, (a, b) in zip(x.shape, widths)), x.dtype)


@primitive("PadBorder", _pad_border_type, types=NUMBERS, standard=False, sized=True)
def _pad_border(x: Array, *, widths: tuple[tuple[int, int], ...], mode: Border) -> Array:
    return np.pad(x, widths, mode)


@_pad_border.vjp
def _pad_border_vjp(
    grad: Tensor, out: Tensor, x: Tensor, *, widths: Widths, mode: Border
) -> Tensor:
    for axis, (before, after) in enumerate(widths):
        if (before, after) == (0, 0):
            continue
        size = x.shape[axis]
        first, grad, last = split(grad, (before, size, after), axis)
        if mode == "edge":
            first, last = (reduce_sum(each, [axis], True) for each in (first, last))
            widths_of = (0, size - 1), (size - 1, 0)
        else:
            first, last = flip(first, axis), flip(last, axis)
            widths_of = (1, size - 1 - before), (size - 1 - after, 1)
        for width, border, around in zip((before, after), (first, last), widths_of):
            grad = grad if width == 0 else grad + pad(border, {axis: around})
    return grad


@_pad_border.onnx
def _pad_border_onnx(writer: Writer, x: Tensor, *, widths: Widths, mode: Border) -> str:
    pads = writer.sizes([pair[side] for side in (0, 1) for pair in widths])
    return writer.node("Pad", x, pads, mode=mode)


def pad_border(x: Tensor, widths: Mapping[int, tuple[Size, Size]], mode: Border) -> Tensor:
    """Extend the given axes with copies of their edge, or with one mirror image about it."""
    chosen = {normalize_axis(axis, x.ndim): pair for axis, pair in widths.items() if pair != (0, 0)}
    for axis, pair in chosen.items():
        if mode == "reflect" and any(surely_less(x.shape[axis] - 1, width) for width in pair):
            raise ShapeError(
                f"cannot reflect axis {axis} by {pair}; the widths must be below its size, "
                f"{x.shape[axis]}"
            )
    every = tuple(chosen.get(axis, (0, 0)) for axis in range(x.ndim))
    return _pad_border(x, widths=every, mode=mode) if chosen else x
