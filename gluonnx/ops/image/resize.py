"""Resizing images the way OpenCV does, one axis after the other.

Each method gives the taps of an axis: which source pixels every new pixel reads, and their weights.
They are tensors, so they fold into constants when the image's size is fixed and follow it when not.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

from gluonnx import primitives as prim
from gluonnx.base import ArgumentError
from gluonnx.ir import dims
from gluonnx.ir.dims import Size, ceil_div, surely_less
from gluonnx.ir.types import FLOAT32, FLOAT64, INT32, INT64, UINT8, DType
from gluonnx.ops.attributes import Sizes
from gluonnx.ops.image.layout import image_axes, image_operator, saturated
from gluonnx.primitives import Tensor

NEAREST, LINEAR, CUBIC, AREA, LANCZOS = range(5)
_ONE = 2048  # OpenCV's fixed-point weights for uint8 images have 11 bits
_CUBIC_SLOPE = -0.75


class Taps(NamedTuple):
    """New pixel `i` is the sum over `k` of `weights[k][i]` times source pixel `first[i] + k`."""

    first: Tensor
    weights: list[Tensor]


def _grid(old: Size, new: Size) -> tuple[Tensor, Tensor]:
    """The new pixels' numbers, and the step between them in source pixels, as OpenCV rounds it."""
    zoom = prim.scalar(new, FLOAT64) / prim.scalar(old, FLOAT64)
    return prim.cast(prim.arange(new), FLOAT64), 1 / zoom


def _centres(old: Size, new: Size) -> tuple[Tensor, Tensor]:
    """The source pixel at or before each new pixel's centre, and how far past it that lies."""
    numbers, step = _grid(old, new)
    position = prim.cast((numbers + 0.5) * step - 0.5, FLOAT32)
    return prim.floor(position), position - prim.floor(position)


def _linear(old: Size, new: Size) -> Taps:
    before, past = _centres(old, new)
    return Taps(before, [1 - past, past])


def _cubic(old: Size, new: Size) -> Taps:
    def near(t: Tensor) -> Tensor:
        return ((_CUBIC_SLOPE + 2) * t - (_CUBIC_SLOPE + 3)) * t * t + 1

    def far(t: Tensor) -> Tensor:
        return _CUBIC_SLOPE * (t - 1) * (t - 2) * (t - 2)

    before, past = _centres(old, new)
    return Taps(before - 1, [far(1 + past), near(past), near(1 - past), far(2 - past)])


def _lanczos(old: Size, new: Size) -> Taps:
    def window(t: Tensor) -> Tensor:
        angle = prim.where(prim.equal(t, 0), 1, t) * math.pi
        value = 4 * prim.sin(angle) * prim.sin(angle / 4) / (angle * angle)
        return prim.where(prim.equal(t, 0), 1, value)

    before, past = _centres(old, new)
    weights = [window(past - k) for k in range(-3, 5)]
    total = reduce(prim.add, weights)
    return Taps(before - 3, [weight / total for weight in weights])


def _shrinking_area(old: Size, new: Size) -> Taps:
    numbers, step = _grid(old, new)
    start, first = numbers * step, prim.floor(numbers * step)
    overlaps = [
        prim.minimum(start + step, first + (k + 1)) - prim.maximum(start, first + k)
        for k in range(ceil_div(old, new) + (old % new != 0))
    ]
    return Taps(first, [prim.where(x > 1e-3, x, 0) / step for x in overlaps])


def _growing_area(old: Size, new: Size) -> Taps:
    numbers, step = _grid(old, new)
    first = prim.floor(numbers * step)
    zoom = prim.scalar(new, FLOAT64) / prim.scalar(old, FLOAT64)
    past = prim.maximum(prim.cast(numbers + 1 - (first + 1) * zoom, FLOAT32), 0)
    past = past - prim.floor(past)
    return Taps(first, [1 - past, past])


def _read(image: Tensor, axis: int, positions: Tensor) -> Tensor:
    inside = prim.clip(prim.cast(positions, INT64), 0, image.shape[axis] - 1)
    return prim.gather(image, inside, axis=axis)


def _terms(image: Tensor, axis: int, taps: Taps, dtype: DType) -> list[Tensor]:
    """What each tap adds to the new pixels."""
    trailing = range(1, image.ndim - axis)
    return [
        prim.cast(_read(image, axis, taps.first + k), dtype)
        * prim.unsqueeze(prim.cast(weight, dtype), *trailing)
        for k, weight in enumerate(taps.weights)
    ]


def _in_fixed_point(taps: Taps) -> Taps:
    return Taps(taps.first, [prim.round_even(weight * _ONE) for weight in taps.weights])


def _blend_bytes(image: Tensor, down: Taps, across: Taps) -> Tensor:
    """Two taps on uint8, dropping the same low bits as OpenCV."""
    rows, columns, _ = image_axes(image)
    wide = reduce(prim.add, _terms(image, columns, _in_fixed_point(across), INT32)) / 16
    upper, lower = _terms(wide, rows, _in_fixed_point(down), INT32)
    return prim.cast((upper / 2**16 + lower / 2**16 + 2) / 4, UINT8)


def _blend(image: Tensor, down: Taps, across: Taps) -> Tensor:
    rows, columns, _ = image_axes(image)
    working = FLOAT32 if image.dtype == FLOAT32 or image.dtype.itemsize < 4 else FLOAT64
    wide = reduce(prim.add, _terms(image, columns, across, working))
    return reduce(prim.add, _terms(wide, rows, down, working))


def new_size(size: Sizes, keep_ratio: bool, height: Size, width: Size) -> tuple[Size, Size]:
    """The height and width that `resize` gives."""
    if len(size) not in (1, 2) or any(surely_less(x, 1) for x in size):
        raise ArgumentError(f"size is {size}, but must be one positive number or (width, height)")
    if surely_less(height, 1) or surely_less(width, 1):
        raise ArgumentError("the image has no pixels")
    if len(size) == 1 and keep_ratio:
        shorter = dims.minimum(height, width)
        return height * size[0] // shorter, width * size[0] // shorter
    return size[-1], size[0]


def _method(interp: int, old: Sizes, new: Sizes) -> Callable[[Size, Size], Taps]:
    if interp == AREA:
        shrinks = all(int(a) >= int(b) for a, b in zip(old, new))
        return _shrinking_area if shrinks else _growing_area
    if interp not in (LINEAR, CUBIC, LANCZOS):
        raise ArgumentError(
            f"interp is {interp}, but must be 0 (nearest), 1 (linear), 2 (cubic), 3 (area) "
            "or 4 (Lanczos)"
        )
    return {LINEAR: _linear, CUBIC: _cubic, LANCZOS: _lanczos}[interp]


@image_operator("resize")
def resize(data: Tensor, *, size: Sizes = (), keep_ratio: bool = False, interp: int = 1) -> Tensor:
    """Resize to `size`: (width, height), a square's side, or with `keep_ratio` the shorter side.

    `interp` is OpenCV's method: 0 nearest, 1 linear, 2 cubic, 3 area, 4 Lanczos.
    """
    axes = image_axes(data)[:2]
    old = data.shape[axes[0]], data.shape[axes[1]]
    new = new_size(size, keep_ratio, *old)
    if interp == NEAREST:
        for axis, before, after in zip(axes, old, new):
            data = _read(data, axis, prim.mul(*_grid(before, after)))
        return data
    method = _method(interp, old, new)
    if new == old:
        return data
    if method is _shrinking_area and old == (2 * new[0], 2 * new[1]):
        method = _linear  # the same weights, and OpenCV rounds halves the same way for both
    taps = [*map(method, old, new)]
    if data.dtype == UINT8 and method in (_linear, _growing_area):
        return _blend_bytes(data, *taps)
    if data.dtype == UINT8 and method is _lanczos:  # which OpenCV sums exactly, rounding halves up
        exact = _blend(prim.cast(data, FLOAT64), *map(_in_fixed_point, taps))
        result = prim.floor(exact / _ONE**2 + 0.5)
    elif data.dtype == UINT8 and method is not _shrinking_area:
        result = _blend(data, *map(_in_fixed_point, taps)) / _ONE**2
    else:
        result = _blend(data, *taps)
    return saturated(result if data.dtype.kind == "f" else prim.round_even(result), data.dtype)
