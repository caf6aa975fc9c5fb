"""Layers that enlarge, resample or crop NCHW images."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from fractions import Fraction
from typing import Literal

import numpy as np

from gluonnx import primitives as prim
from gluonnx.base import ArgumentError, DynamicShapeError, ShapeError
from gluonnx.ir.dims import Dim, Shape, Size, surely_less
from gluonnx.ir.equations import same_size
from gluonnx.ops.attributes import Hint, Ints, SizeAttr, Sizes
from gluonnx.ops.checks import expect_float, expect_rank
from gluonnx.ops.dtypes import Attrs, dtype_rule
from gluonnx.ops.nn.convolution import deconvolution
from gluonnx.ops.registry import operator
from gluonnx.primitives import Tensor, expect_shape
from gluonnx.primitives.resize import enlarge, interpolate

_LARGEST_SIDE = 1 << 14  # up to which a dynamic size is checked to scale as a fixed one does


def _upsampling_inputs(attrs: Attrs) -> Sequence[str]:
    if attrs["sample_type"] == "bilinear":
        return "data", "weight"
    return [f"arg{i}" for i in range(attrs["num_args"])]


def _enlarged_to(x: Tensor, sizes: Shape) -> Tensor:
    expect_rank(x, "an input", 4, 4)
    factors = [new // old for new, old in zip(sizes, x.shape[2:])]
    if not all(same_size(old * f, new) for old, f, new in zip(x.shape[2:], factors, sizes)):
        raise ShapeError(f"an input of size {x.shape[2:]} does not divide the output size {sizes}")
    if any(isinstance(factor, Dim) for factor in factors):
        for axis, (new, old) in enumerate(zip(sizes, x.shape[2:]), 2):
            x = prim.gather(x, prim.arange(new) * old / new, axis=axis)
        return x
    return x if factors == [1, 1] else enlarge(x, factors=tuple(factors))


@operator("UpSampling", inputs=_upsampling_inputs, init={"weight": '["bilinear", {}]'})
def upsampling(
    *data: Tensor,
    scale: int,
    num_filter: int = 0,
    sample_type: Literal["bilinear", "nearest"],
    multi_input_mode: Literal["concat", "sum"] = "concat",
    num_args: int,
    workspace: Hint[int] = 512,
) -> Tensor:
    """Enlarge the height and the width by `scale`.

    `nearest` repeats pixels; further inputs are enlarged to the same size and then joined along
    the channels or summed. `bilinear` is a depthwise deconvolution of the first input, which has
    `num_filter` channels, by the second, a weight of size 2 * scale - scale % 2.
    """
    if scale < 1 or not data:
        raise ArgumentError(f"scale is {scale} for {len(data)} inputs; both must be at least 1")
    expect_rank(data[0], "data", 4, 4)
    if sample_type == "bilinear":
        channels = num_filter or data[0].shape[1].__index__()
        expect_shape(data[0], prim.with_size(data[0].shape, 1, channels), "data")
        return deconvolution(
            *data,
            kernel=(2 * scale - scale % 2,) * 2,
            stride=(scale, scale),
            pad=(scale // 2,) * 2,
            num_filter=channels,
            num_group=channels,
        )
    parts = [_enlarged_to(x, tuple(size * scale for size in data[0].shape[2:])) for x in data]
    for x in parts[1:]:
        channels_of = parts[0] if multi_input_mode == "sum" else x
        expect_shape(
            x, prim.with_size(parts[0].shape, 1, channels_of.shape[1]), "an enlarged input"
        )
    return functools.reduce(prim.add, parts) if multi_input_mode == "sum" else prim.concat(parts, 1)


def _scaled(size: Size, scale: float) -> Size:
    """The product in float32, rounded down. For a dynamic size, a fraction that gives the same."""
    if not 0 < scale < 2**24:
        raise ArgumentError(f"the scale is {scale}, but must be positive and below 2**24")
    if not isinstance(size, Dim):
        return int(np.float32(scale) * np.float32(size))
    sizes, exact = np.arange(_LARGEST_SIDE + 1), Fraction(float(np.float32(scale)))
    wanted = (np.float32(scale) * sizes.astype(np.float32)).astype(np.int64)
    for ratio in (exact.limit_denominator(_LARGEST_SIDE), exact):
        if np.array_equal(sizes * ratio.numerator // ratio.denominator, wanted):
            return size * ratio.numerator // ratio.denominator
    raise DynamicShapeError(
        f"the scale {scale} rounds too irregularly to follow the dynamic size {size}; "
        "give that axis a fixed size"
    )


def _resized(size: Size, mode: str, given: Size, scale: float | None) -> Size:
    odd = size % 2
    if mode == "size":
        return given if scale is None else _scaled(size, scale)
    if mode != "odd_scale":
        change = odd if "even" in mode else 1 - odd
        return size + change if mode.endswith("up") else size - change
    if scale is None:
        raise ArgumentError("the mode odd_scale needs both scale_height and scale_width")
    return _scaled(size // 2 * 2, scale) + odd


@operator(
    "_contrib_BilinearResize2D",
    uses={"like": lambda attrs: attrs["mode"] == "like"},
    dtypes=dtype_rule(free=("like",)),
)
def bilinear_resize(
    data: Tensor,
    like: Tensor | None = None,
    *,
    height: SizeAttr = 1,
    width: SizeAttr = 1,
    scale_height: float | None = None,
    scale_width: float | None = None,
    mode: Literal[
        "like", "odd_scale", "size", "to_even_down", "to_even_up", "to_odd_down", "to_odd_up"
    ] = "size",
    align_corners: bool = True,
) -> Tensor:
    """Resample the height and the width by bilinear interpolation.

    The mode `size` gives `height` and `width`, or the old sizes times the scales. `like` copies the
    sizes of the second input, `odd_scale` scales an odd size to (size - 1) * scale + 1, and the
    others move each size to the next even or odd number.
    """
    expect_float(data)
    expect_rank(data, "data", 4, 4)
    if like is not None:
        expect_rank(like, "like", 4, 4)
        sizes = like.shape[2:]
    else:
        if mode == "size" and scale_width is None:
            scale_width = scale_height
        wanted = zip(data.shape[2:], (height, width), (scale_height, scale_width))
        sizes = tuple(_resized(size, mode, given, scale) for size, given, scale in wanted)
    if any(surely_less(size, 1) for size in (*sizes, *data.shape[2:])):
        raise ShapeError(f"cannot resize {data.shape[2:]} to {sizes}; every size must be positive")
    return interpolate(data, sizes, "align_corners" if align_corners else "pytorch_half_pixel")


def _crop_inputs(attrs: Attrs) -> Sequence[str]:
    return ("data",) if attrs["num_args"] == 1 else ("arg0", "arg1")


@operator("Crop", inputs=_crop_inputs)
def crop(
    *data: Tensor,
    num_args: int,
    offset: Ints = (0, 0),
    h_w: Sizes = (0, 0),
    center_crop: bool = False,
) -> Tensor:
    """Cut the size `h_w`, or that of a second input, out of the height and the width.

    The cut starts at `offset`, or with `center_crop` lies in the middle.
    """
    for x in data:
        expect_rank(x, "data", 4, 4)
    image, sizes = data[0], data[1].shape[2:] if len(data) == 2 else h_w
    starts = [(a - b) // 2 for a, b in zip(image.shape[2:], sizes)] if center_crop else offset
    if len(sizes) != 2 or len(starts) != 2:
        raise ArgumentError(f"h_w is {h_w} and offset {offset}, but each must have two values")
    for whole, start, size in zip(image.shape[2:], starts, sizes):
        if surely_less(size, 1) or surely_less(start, 0) or surely_less(whole, start + size):
            raise ShapeError(f"cannot cut {sizes} at {tuple(starts)} out of {image.shape[2:]}")
    kept = {axis: slice(a, a + size) for axis, (a, size) in enumerate(zip(starts, sizes), 2)}
    return prim.reshape(prim.slice_axes(image, kept), (*image.shape[:2], *sizes))
