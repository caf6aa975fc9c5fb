"""Long sums. A runtime adds one term after another, so its rounding errors grow with their number.

A sum of known length is taken in stages of short ones, which works where float64 is missing too.
A sum of dynamic length is taken in float64.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from gluonnx import primitives as prim
from gluonnx.ir.dims import Size, is_static, product
from gluonnx.ir.types import FLOAT16, FLOAT32, FLOAT64
from gluonnx.primitives import Tensor
from gluonnx.primitives.elementwise import widened
from gluonnx.primitives.length import reduce_l2
from gluonnx.primitives.normalization import (
    instance_normalization,
    layer_normalization,
    moments,
    per_channel,
)
from gluonnx.primitives.pooling import average_pool
from gluonnx.primitives.reduction import SHORT_ROW, SHORT_SUM, Axes, is_global_pooling
from gluonnx.primitives.tensor import PRIMITIVES, SINGLE, Primitive, Step
from gluonnx.primitives.twins import plain
from gluonnx.primitives.windows import Window
from gluonnx.transforms.safeguards.table import (
    Dataflow,
    holds_flags,
    may_exceed,
    name_of,
    safeguard,
)

_BLOCKS = range(64, 7, -1)  # the lengths into which a long axis is cut, the best first
_MOST_FLAGS = 2**24  # float32 counts so many exactly
_TO_PRODUCT = ("Cast", "Expand", "Mul", "Reshape", "Transpose", "Where")


def _count(x: Tensor, axes: Sequence[int]) -> Size:
    return product(x.shape[axis] for axis in axes)


def _is_short(x: Tensor, axes: Sequence[int]) -> bool:
    in_a_row = not axes or product(x.shape[min(axes) :]) == _count(x, axes)
    return not may_exceed(_count(x, axes), SHORT_ROW if in_a_row else SHORT_SUM)


def _is_long_sum(step: Step, flow: Dataflow) -> bool:
    (x,), axes = step.inputs, step.attrs["axes"]
    if x.dtype != FLOAT32:
        return x.dtype == FLOAT16
    if holds_flags(x) and not may_exceed(_count(x, axes), _MOST_FLAGS):
        return False
    if name_of(step) == "ReduceMean" and is_global_pooling(x, **step.attrs):
        return may_exceed(_count(x, axes), SHORT_SUM)
    return not _is_short(x, axes)


def _in_blocks(x: Tensor, axis: int) -> Tensor:
    """Partial sums along an axis. Either way round, the runtime adds long runs of memory."""
    size = int(x.shape[axis])
    block = next((each for each in _BLOCKS if size % each == 0), _BLOCKS[0])
    x, count = prim.pad(x, {axis: (0, -size % block)}), math.ceil(size / block)
    is_last = product(x.shape[axis + 1 :]) == 1
    sizes = (count, block) if is_last else (block, count)
    return prim.reduce_sum(prim.reshape(x, prim.with_size(x.shape, axis, *sizes)), [axis + is_last])


def _over_fixed_axes(x: Tensor, axes: Sequence[int]) -> Tensor:
    """The sum with its axes kept, begun at the end of the shape that they touch."""
    order = axes[::-1] if x.ndim - 1 in axes else axes
    while pending := [axis for axis in order if x.shape[axis] != 1]:
        runs = (pending[:count] for count in range(len(pending), 0, -1))
        short = next((run for run in runs if _is_short(x, run)), None)
        x = prim.reduce_sum(x, short, True) if short else _in_blocks(x, pending[0])
    return x


@safeguard(prim.reduce_sum.primitive, prim.reduce_mean.primitive, when=_is_long_sum)
def _in_stages(reduce: Primitive, x: Tensor, *, axes: Axes, keepdims: bool) -> Tensor:
    if x.dtype == FLOAT16:
        return widened(lambda x: reduce(x, axes=axes, keepdims=keepdims), x)
    fixed = [axis for axis in axes if is_static(x.shape[axis])]
    total = _over_fixed_axes(x, fixed)
    if len(fixed) < len(axes):
        total = prim.cast(reduce(prim.cast(total, FLOAT64), axes=axes, keepdims=keepdims), FLOAT32)
    elif not keepdims:
        total = prim.squeeze(total, *axes)
    return total / _count(x, fixed) if fixed and reduce.name == "ReduceMean" else total


@safeguard(reduce_l2.primitive, when=lambda step, flow: step.inputs[0].dtype in SINGLE)
def _length(reduce: Primitive, x: Tensor, *, axes: Axes, keepdims: bool) -> Tensor:
    """At any length, since squares overflow and vanish in float32."""
    wide = prim.cast(x, FLOAT64)
    return prim.cast(prim.sqrt(prim.reduce_sum(wide * wide, axes, keepdims)), x.dtype)


def _is_long_cumsum(step: Step, flow: Dataflow) -> bool:
    (x,) = step.inputs
    most = _MOST_FLAGS if holds_flags(x) else SHORT_SUM
    return x.dtype == FLOAT32 and may_exceed(x.shape[step.attrs["axis"]], most)


@safeguard(prim.cumsum, when=_is_long_cumsum)
def _cumsum(cumsum: Primitive, x: Tensor, **attrs: Any) -> Tensor:
    return prim.cast(cumsum(prim.cast(x, FLOAT64), **attrs), FLOAT32)


def _is_long_softmax(step: Step, flow: Dataflow) -> bool:
    """Attention is left out: the product that takes its weights adds them up no better."""
    (x,) = step.inputs
    if x.dtype not in SINGLE or not may_exceed(x.shape[step.attrs["axis"]], SHORT_ROW):
        return False
    return not {*map(name_of, flow.readers(step, _TO_PRODUCT))} <= {"Gemm", "MatMul"}


@safeguard(prim.softmax, prim.log_softmax, when=_is_long_softmax)
def _renormalized(normalize: Primitive, x: Tensor, *, axis: int) -> Tensor:
    """The error of the denominator is a factor of the whole row, which the row's sum reveals."""

    def formula(x: Tensor) -> Tensor:
        if normalize is prim.softmax:
            rough = plain(normalize)(x, axis=axis)
            return rough / prim.reduce_sum(rough, [axis], True)
        # Any shift will do, so the maximum is taken as it comes; a NaN shows in the sum.
        shifted = x - plain(prim.reduce_max.primitive)(x, axes=(axis % x.ndim,), keepdims=True)
        return shifted - prim.log(prim.reduce_sum(prim.exp(shifted), [axis], True))

    return widened(formula, x)


def _has_long_statistics(step: Step, flow: Dataflow) -> bool:
    x = step.inputs[0]
    return x.dtype in SINGLE and may_exceed(
        product(x.shape[step.attrs.get("axis", 2) :]), SHORT_ROW
    )


@safeguard(layer_normalization, instance_normalization, when=_has_long_statistics)
def _spelled_out(normalize: Primitive, *inputs: Tensor, epsilon: float, axis: int = 2) -> Tensor:
    def formula(x: Tensor, *vectors: Tensor) -> Tensor:
        by_channel = normalize is instance_normalization
        scale, *bias = (per_channel(each, x) if by_channel else each for each in vectors)
        mean, variance = moments(x, range(axis % x.ndim, x.ndim))
        deviation = prim.sqrt(variance + epsilon)
        centered = x - mean
        return sum(
            bias, centered * (scale / deviation) if by_channel else centered / deviation * scale
        )

    return widened(formula, *inputs)


def _is_tiled(x: Tensor, window: Window) -> bool:
    """Whether no two windows overlap or leave a gap, and none is padded."""
    counts = window.counts(x.shape[2:])
    apart = all(n == 1 or a == b for n, a, b in zip(counts, window.kernel_shape, window.strides))
    return apart and not any(window.pads)


def _has_large_windows(step: Step, flow: Dataflow) -> bool:
    window = Window.of(**{k: x for k, x in step.attrs.items() if k != "count_include_pad"})
    splits = max(window.kernel_shape) < window.taps or _is_tiled(step.inputs[0], window)
    return step.inputs[0].dtype in SINGLE and window.taps > SHORT_SUM and splits


@safeguard(PRIMITIVES["AveragePool"], when=_has_large_windows)
def _pooled_by_axis(pool: Primitive, x: Tensor, *, count_include_pad: bool, **attrs: Any) -> Tensor:
    window = Window.of(**attrs)

    def formula(x: Tensor) -> Tensor:
        for index, size in enumerate(window.kernel_shape):
            line, axis = _along(window, index), index + 2
            if size > SHORT_SUM and _is_tiled(x, line):
                count = line.counts(x.shape[2:])[index]
                covered = prim.slice_axis(x, axis, 0, count * size)
                tiles = prim.reshape(covered, prim.with_size(x.shape, axis, count, size))
                x = prim.reduce_mean(tiles, [axis + 1])
            else:
                x = average_pool(x, line, count_include_pad)
        return x

    return widened(formula, x)


def _along(window: Window, index: int) -> Window:
    """The window's extent along one of its axes."""

    def only(values: Sequence[int], neutral: int) -> list[int]:
        return [each if i % window.rank == index else neutral for i, each in enumerate(values)]

    return Window.of(only(window.kernel_shape, 1), only(window.strides, 1), only(window.pads, 0))
