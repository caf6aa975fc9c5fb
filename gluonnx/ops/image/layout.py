"""Image operators that move or rescale pixels one by one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gluonnx import primitives as prim
from gluonnx.base import ArgumentError, ShapeError
from gluonnx.ir.dims import is_static, surely_less
from gluonnx.ir.equations import same_size
from gluonnx.ir.types import FLOAT32, DType
from gluonnx.ops.attributes import Floats, SizeAttr
from gluonnx.ops.dtypes import dtype_rule
from gluonnx.ops.registry import Body, operator
from gluonnx.primitives import Tensor


def image_operator(name: str, **options: Any) -> Callable[[Body], Body]:
    return operator(f"_image_{name}", f"_npx__image_{name}", **options)


def image_axes(data: Tensor) -> tuple[int, int, int]:
    """The last three axes, of an image or a batch of images."""
    if data.ndim not in (3, 4):
        raise ShapeError(f"an image has 3 axes and a batch of them 4, but data has {data.ndim}")
    return data.ndim - 3, data.ndim - 2, data.ndim - 1


def saturated(x: Tensor, dtype: DType) -> Tensor:
    """Cast to `dtype`, limiting values to the range of an integer type narrower than int32."""
    if dtype.kind in "iu" and dtype.itemsize < 4:
        x = prim.clip(x, np.iinfo(dtype).min, np.iinfo(dtype).max)
    return prim.cast(x, dtype)


@image_operator("to_tensor", dtypes=dtype_rule(outputs=[FLOAT32]))
def to_tensor(data: Tensor) -> Tensor:
    """Move the channels before the height, and turn values of 0 to 255 into float32 of 0 to 1."""
    rows, _, channels = image_axes(data)
    return prim.cast(prim.move_axis(data, channels, rows), FLOAT32) / 255


@image_operator("normalize", same_shape=True)
def normalize(data: Tensor, *, mean: Floats = (0.0,), std: Floats = (1.0,)) -> Tensor:
    """`(data - mean) / std` for channels-first images, with one value for all channels or each."""
    channels = data.shape[image_axes(data)[0]]
    for name, values in (("mean", mean), ("std", std)):
        if len(values) != 1 and not same_size(channels, len(values)):
            raise ShapeError(
                f"{name} has {len(values)} values, but data has {channels} channels; "
                "if the channels come last, apply to_tensor first"
            )

    def scaled(x: Tensor) -> Tensor:
        shift, scale = (prim.constant(np.reshape(v, (-1, 1, 1)), x.dtype) for v in (mean, std))
        return (x - shift) / scale

    return prim.in_float(scaled, data)


@image_operator("crop")
def crop(data: Tensor, *, x: SizeAttr, y: SizeAttr, width: SizeAttr, height: SizeAttr) -> Tensor:
    """The rectangle whose top left corner is in column `x` and row `y`."""
    rows, columns, _ = image_axes(data)
    for axis, start, length in ((rows, y, height), (columns, x, width)):
        if surely_less(start, 0) or surely_less(length, 1):
            raise ArgumentError("x and y must be at least 0, and width and height at least 1")
        if surely_less(data.shape[axis], start + length):
            raise ShapeError(
                f"a crop of width {width} and height {height} at x={x}, y={y} leaves the image"
            )
        if is_static((data.shape[axis], start, length)):
            data = prim.slice_axis(data, axis, start, start + length)
        else:  # a slice would quietly shrink on an image that turns out too small
            data = prim.gather(data, prim.arange(length) + start, axis=axis)
    return data


@image_operator("flip_left_right", same_shape=True)
def flip_left_right(data: Tensor) -> Tensor:
    """Mirror the columns."""
    return prim.flip(data, image_axes(data)[1])


@image_operator("flip_top_bottom", same_shape=True)
def flip_top_bottom(data: Tensor) -> Tensor:
    """Mirror the rows."""
    return prim.flip(data, image_axes(data)[0])


def _flipped_at_random(data: Tensor, axis: int) -> Tensor:
    coins = prim.random_uniform((*data.shape[:-3], 1, 1, 1))
    if coins.array is not None and coins.size == 1:  # the side is known, so only that is computed
        return prim.flip(data, axis) if coins.array.item() < 0.5 else data
    return prim.where(coins < 0.5, prim.flip(data, axis), data)


@image_operator("random_flip_left_right", same_shape=True)
def random_flip_left_right(data: Tensor) -> Tensor:
    """Mirror the columns of each image with probability 1/2."""
    return _flipped_at_random(data, image_axes(data)[1])


@image_operator("random_flip_top_bottom", same_shape=True)
def random_flip_top_bottom(data: Tensor) -> Tensor:
    """Mirror the rows of each image with probability 1/2."""
    return _flipped_at_random(data, image_axes(data)[0])
