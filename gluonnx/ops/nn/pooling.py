"""Pooling over sliding windows, whole images and adaptive cells."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Literal

from gluonnx import primitives as prim
from gluonnx.base import ArgumentError, ShapeError
from gluonnx.ir.dims import Dim, Shape, Size, is_static, product, surely_less
from gluonnx.ir.types import DType
from gluonnx.ops.attributes import Hint, Ints, Sizes
from gluonnx.ops.checks import expect_float, expect_rank
from gluonnx.ops.nn.arguments import channel_axis, window_of
from gluonnx.ops.registry import operator
from gluonnx.primitives import Tensor
from gluonnx.primitives.pooling import above_lowest, average_pool, coverage, lowest, max_pool
from gluonnx.primitives.windows import Window, fold, pad_for, unfold


def _extended(window: Window, sizes: Shape, convention: str) -> Window:
    """The window with the padding at the far ends that gives the convention's extra positions.

    For a dynamic size that is the most it could need, which never adds a position too many.
    """
    if convention != "same":
        window.counts(sizes)
    if convention == "valid":
        return window
    ends = []
    for size, kernel, stride, (_, end) in zip(
        window.padded(sizes), window.kernel_shape, window.strides, window.margins
    ):
        most = kernel - 1 if convention == "same" else stride - 1
        unread = (size + most - kernel) % stride
        ends.append(end + (most if isinstance(unread, Dim) else max(most - unread, 0)))
    return window._replace(pads=(*window.pads[: window.rank], *ends))


def _overhang(window: Window, extended: Window) -> Window:
    """`extended` for data that already has the padding of `window`."""
    return extended._replace(pads=tuple(a - b for a, b in zip(extended.pads, window.pads)))


def _average(data: Tensor, window: Window, extended: Window, count_include_pad: bool) -> Tensor:
    """The divisor may count the padding that was asked for, but never what `full` adds."""
    if extended == window:
        return average_pool(data, window, count_include_pad)
    if not (count_include_pad and any(window.pads)):
        return average_pool(data, extended, False)
    overhang = _overhang(window, extended)
    counted = coverage(overhang, window.padded(data.shape[2:]), data.dtype)
    return average_pool(data, extended, True) / (prim.maximum(counted, 1) / window.taps)


def _norm(data: Tensor, total: Callable[[Tensor], Tensor], p_value: int | None) -> Tensor:
    """MXNet takes no absolute values, so odd powers keep their sign."""
    if p_value == 1:
        return total(data)
    if p_value not in (2, 3):
        raise ArgumentError(f"p_value is {p_value}, but lp pooling needs 1, 2 or 3")
    sums = total(data * data if p_value == 2 else data * data * data)
    root = prim.sqrt(sums) if p_value == 2 else prim.sign(sums) * prim.absolute(sums) ** (1 / 3)

    def finite_at_zero(grad: Tensor, root: Tensor, sums: Tensor) -> Tensor:
        is_zero = prim.equal(root, 0)
        divisor = prim.where(is_zero, 1, root * 2 if p_value == 2 else root * root * 3)
        return prim.where(is_zero, 0, grad / divisor)

    return prim.with_gradient(root, [sums], finite_at_zero)


def _first_largest(grad: Tensor, out: Tensor, data: Tensor) -> Tensor:
    rows = prim.reshape(data, (*data.shape[:2], product(data.shape[2:])))
    first = prim.equal(prim.arg_max(rows, axis=2, keepdims=True), prim.arange(rows.shape[2]))
    return prim.where(prim.reshape(first, data.shape), grad, 0)


def _pool_globally(data: Tensor, pool_type: str, p_value: int | None) -> Tensor:
    axes = range(2, data.ndim)
    if pool_type == "max":
        data = above_lowest(data)
        return prim.with_gradient(prim.reduce_max(data, axes, True), [data], _first_largest)
    if pool_type == "avg":
        return prim.reduce_mean(data, axes, True)
    return _norm(data, lambda x: prim.reduce_sum(x, axes, True), p_value)


@operator("Pooling", "_npx_pooling")
def pooling(
    data: Tensor,
    *,
    kernel: Ints = (),
    pool_type: Literal["avg", "lp", "max", "sum"] = "max",
    global_pool: bool = False,
    cudnn_off: Hint[bool] = False,
    pooling_convention: Literal["full", "same", "valid"] = "valid",
    stride: Ints = (),
    pad: Ints = (),
    p_value: int | None = None,
    count_include_pad: bool | None = None,
    layout: Literal["NCDHW", "NCHW", "NCW", "NDHWC", "NHWC", "NWC"] | None = None,
) -> Tensor:
    """Reduce each window of one to three spatial axes, or with `global_pool` all of them.

    The number of windows is rounded down under `valid` and up under `full`. `same`, for one axis
    and no padding, gives the size divided by the stride, rounded up. Averages count `pad` in their
    divisor unless `count_include_pad` is False.
    """
    expect_float(data)
    expect_rank(data, "data", 3, 5)
    axis, power = channel_axis(data, layout), p_value if pool_type == "lp" else 1
    data = prim.move_axis(data, axis, 1)
    if global_pool:
        return prim.move_axis(_pool_globally(data, pool_type, power), 1, axis)
    if pooling_convention == "same" and (data.ndim != 3 or any(pad)):
        raise ArgumentError("the convention `same` needs one spatial axis and no pad; use full")
    # MXNet lets `stride` and `pad` have spare values, and `same` needs them.
    window = window_of(data, kernel, stride[: len(kernel)], (), pad[: len(kernel)])
    extended = _extended(window, data.shape[2:], pooling_convention)
    if pool_type == "max":
        out = max_pool(data, extended)
    elif pool_type == "avg":
        out = _average(data, window, extended, count_include_pad is not False)
    else:
        out = _norm(data, lambda x: average_pool(x, extended, True) * window.taps, power)
    return prim.move_axis(out, 1, axis)


@operator("Pooling_v1")
def pooling_v1(
    data: Tensor,
    *,
    kernel: Ints = (),
    pool_type: Literal["avg", "max", "sum"] = "max",
    global_pool: bool = False,
    pooling_convention: Literal["full", "valid"] = "valid",
    stride: Ints = (),
    pad: Ints = (),
) -> Tensor:
    """The early form of `Pooling`.

    It pads with zeros even for `max`, gives the gradient to every element that ties for the
    largest, and always divides an average by the whole size of the kernel.
    """
    expect_float(data)
    expect_rank(data, "data", 4, 5)
    if global_pool:
        reduce = {"avg": prim.reduce_mean, "max": prim.reduce_max, "sum": prim.reduce_sum}
        return reduce[pool_type](data, range(2, data.ndim), True)
    window = window_of(data, kernel, stride, (), pad)
    extended = _extended(window, data.shape[2:], pooling_convention)
    if pool_type != "max":
        out = average_pool(data, extended, True)
        return out if pool_type == "avg" else out * window.taps
    out = max_pool(data, extended)
    if any(window.pads):
        out = prim.maximum(out, _padding_floor(data, window, extended))
    overhang = _overhang(window, extended)
    if any(end >= size for (_, end), size in zip(overhang.margins, kernel)):
        counted = coverage(overhang, window.padded(data.shape[2:]), data.dtype)
        out = prim.where(counted > 0, out, -math.inf)

    def to_every_tie(grad: Tensor, out: Tensor, data: Tensor) -> Tensor:
        ties = prim.equal(unfold(data, window=extended), prim.unsqueeze(out, 2))
        shares = prim.where(ties, prim.unsqueeze(grad, 2), 0)
        return fold(shares, window=extended, sizes=data.shape[2:])

    return prim.with_gradient(out, [data], to_every_tie)


def _padding_floor(data: Tensor, window: Window, extended: Window) -> Tensor:
    """0 for the windows that reach into the padding, and the lowest value for the others."""
    border = pad_for(prim.full((1, 1, *data.shape[2:]), -1, data.dtype), window)
    overhang = _overhang(window, extended)
    reaches = prim.reduce_sum(unfold(border + 1, window=overhang), [2]) > 0
    return prim.where(reaches, 0, prim.scalar(lowest(data.dtype), data.dtype))


def _cell_weights(size: Size, cells: Size, dtype: DType) -> Tensor:
    """[cells, size]: the share that each position has in the average of each cell."""
    starts, edges = prim.unsqueeze(prim.arange(cells), 1) * size, prim.arange(size) * cells
    member = prim.cast((edges + cells > starts) & (edges < starts + size), dtype)
    return member / prim.reduce_sum(member, [1], True)


@operator("_contrib_AdaptiveAvgPooling2D")
def adaptive_average_pooling(data: Tensor, *, output_size: Sizes = ()) -> Tensor:
    """Average NCHW `data` over a grid of `output_size` cells, which is 1 by 1 if left empty."""
    expect_float(data)
    expect_rank(data, "data", 4, 4)
    if len(output_size) > 2 or any(surely_less(size, 1) for size in output_size):
        raise ShapeError(f"output_size is {output_size}, but must be one or two positive sizes")
    cells, sizes = (output_size * 2)[:2] or (1, 1), data.shape[2:]
    if cells == (1, 1):
        return prim.reduce_mean(data, (2, 3), True)
    if is_static((sizes, cells)) and not any(a % b for a, b in zip(sizes, cells)):
        kernel = [int(a // b) for a, b in zip(sizes, cells)]
        return average_pool(data, Window.of(kernel, kernel))
    rows, columns = (_cell_weights(a, b, data.dtype) for a, b in zip(sizes, cells))
    return prim.matmul(rows, prim.matmul(data, prim.swap_axes(columns, 0, 1)))
