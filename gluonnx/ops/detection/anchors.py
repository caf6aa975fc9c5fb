"""Anchor boxes, laid out over the cells of a feature map."""

from __future__ import annotations

import math

import numpy as np

from gluonnx import primitives as prim
from gluonnx.base import ArgumentError, ShapeError
from gluonnx.ops.attributes import Floats
from gluonnx.ops.detection.inputs import expect_length, working_dtype
from gluonnx.ops.detection.points import counting
from gluonnx.ops.registry import operator
from gluonnx.primitives import Tensor


def tile_anchors(anchors: Tensor, xs: Tensor, ys: Tensor) -> Tensor:
    """The corner boxes `anchors` moved to each point of a lattice, row by row: (1, boxes, 4)."""
    is_x = prim.constant([1, 0, 1, 0], anchors.dtype)
    row = prim.unsqueeze(xs, 1, 2) * is_x + anchors
    is_y = prim.reshape(prim.expand(1 - is_x, row.shape), [row.size])
    moved = prim.unsqueeze(ys, 1) * is_y + prim.reshape(row, [row.size])  # in long runs of memory
    return prim.reshape(moved, (1, ys.size * xs.size * anchors.shape[0], 4))


def expect_positive(**attrs: Floats) -> None:
    for name, values in attrs.items():
        if not values or not all(0 < value < math.inf for value in values):
            raise ArgumentError(f"{name} is {values}, but must hold one or more positive numbers")


@operator("_contrib_MultiBoxPrior", "_npx_multibox_prior")
def multibox_prior(
    data: Tensor,
    *,
    sizes: Floats = (1.0,),
    ratios: Floats = (1.0,),
    clip: bool = False,
    steps: Floats = (-1.0, -1.0),
    offsets: Floats = (0.5, 0.5),
) -> Tensor:
    """SSD's anchors for the feature map `data`, as corners in image fractions: (1, anchors, 4).

    Each cell has every size at the first ratio, then the first size at every other ratio.
    `steps` and `offsets` are (y, x); steps that are not positive spread the cells evenly.
    """
    if data.ndim < 4:
        raise ShapeError(f"data has shape {data.shape}, but must be (batch, channels, y, x)")
    expect_length(steps, 2, "steps")
    expect_length(offsets, 2, "offsets")
    expect_positive(ratios=ratios)
    if not sizes:
        raise ArgumentError("sizes is empty, but must hold at least one size")
    if steps[0] * steps[1] < 0:
        raise ArgumentError(f"steps is {steps}; give both steps or neither")
    if not all(0 <= offset <= 1 for offset in offsets):
        raise ArgumentError(f"offsets is {offsets}, but both must lie between 0 and 1")
    dtype, cells = working_dtype(data), data.shape[2:4]
    height, width = (prim.scalar(count, dtype) for count in cells)
    strides = steps if min(steps) > 0 else (1 / height, 1 / width)
    ys, xs = ((counting(cells[i], dtype) + offsets[i]) * strides[i] for i in (0, 1))

    kinds = [(size, ratios[0]) for size in sizes] + [(sizes[0], ratio) for ratio in ratios[1:]]
    sides, aspects = (prim.constant(column[:, None], dtype) for column in np.array(kinds).T)
    stretch = prim.sqrt(aspects)
    reach = prim.concat([sides * height / width * stretch, sides / stretch], 1) / 2
    anchors = tile_anchors(prim.concat([-reach, reach], 1), xs, ys)
    return prim.cast(prim.clip(anchors, 0, 1) if clip else anchors, data.dtype)
