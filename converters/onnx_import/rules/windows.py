"""Convolution and pooling. MXNet pads both ends of an axis alike, and ONNX need not."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gluonnx import primitives as prim
from gluonnx.converters.onnx_import.table import Site, require, rule
from gluonnx.converters.raising.layers import layer, named_after
from gluonnx.ir import dims
from gluonnx.ir.dims import Size, is_static
from gluonnx.ir.types import FLOAT32, INT64
from gluonnx.primitives import Tensor

Ints = Sequence[int]
Pads = list[tuple[Size, Size]]
_MOST_TAPS = 512


class Window(NamedTuple):
    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    dilate: tuple[int, ...]

    @classmethod
    def of(cls, x: Tensor, kernel: Sequence[Size], strides: Ints, dilations: Ints) -> Window:
        require(1 <= len(kernel) == x.ndim - 2 <= 3, f"a window over {x.ndim - 2} axes")
        ones = (1,) * len(kernel)
        return cls(tuple(map(int, kernel)), tuple(strides or ones), tuple(dilations or ones))

    @property
    def spans(self) -> list[int]:
        return [(size - 1) * step + 1 for size, step in zip(self.kernel, self.dilate, strict=True)]

    def pads(self, x: Tensor, pads: Ints, auto_pad: str) -> Pads:
        count = len(self.kernel)
        if auto_pad in ("NOTSET", "", "VALID"):
            pads = pads if pads and auto_pad != "VALID" else [0] * 2 * count
            return [*zip(pads[:count], pads[count:], strict=True)]
        result = []
        for size, step, span in zip(x.shape[2:], self.stride, self.spans):
            total = (dims.ceil_div(size, step) - 1) * step + span - size
            result.append(_halves(total if span >= step else dims.maximum(total, 0), auto_pad))
        return result


def _halves(total: Size, auto_pad: str) -> tuple[Size, Size]:
    less = total // 2
    return (less, total - less) if auto_pad == "SAME_UPPER" else (total - less, less)


def _padded(x: Tensor, pads: Pads, value: float = 0) -> Tensor:
    return prim.pad(x, dict(enumerate(pads, 2)), value)


def _is_even(pads: Pads) -> bool:
    return is_static(pads) and all(before == after for before, after in pads)


@rule("Conv")
def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    window = Window.of(x, kernel_shape or weight.shape[2:], strides, dilations)
    widths = window.pads(x, pads, auto_pad)
    if not _is_even(widths):
        x, widths = _padded(x, widths), [(0, 0)] * len(widths)
    return layer(
        "Convolution",
        *(x, weight, bias),
        **window._asdict(),
        pad=tuple(before for before, _ in widths),
        num_filter=int(weight.shape[0]),
        num_group=group,
        no_bias=bias is None,
    )


@rule("ConvTranspose")
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    window = Window.of(x, kernel_shape or weight.shape[2:], strides, dilations)
    count = len(window.kernel)
    extra = output_padding or (0,) * count
    if output_shape or auto_pad.startswith("SAME"):
        sizes = x.shape[2:]
        same = [n * step for n, step in zip(sizes, window.stride)]
        wanted: Sequence[Size] = output_shape[-count:] if output_shape else same
        columns = zip(sizes, window.stride, window.spans, extra, wanted, strict=True)
        totals = [(n - 1) * step + span + more - goal for n, step, span, more, goal in columns]
        require(output_shape or min(totals) >= 0, "SAME padding with a stride beyond the kernel")
        cuts = [_halves(total, auto_pad) if total >= 0 else (0, total) for total in totals]
    else:
        cuts = window.pads(x, pads, auto_pad)
    cuts = [(before, after - more) for (before, after), more in zip(cuts, extra, strict=True)]
    return _deconvolution(x, weight, bias, window, cuts, group)


def _deconvolution(
    x: Tensor, weight: Tensor, bias: Tensor | None, window: Window, cuts: Pads, group: int
) -> Tensor:
    """`cuts` is taken off the ends of the full result. A negative one adds zeros."""
    attrs = {**window._asdict(), "num_filter": int(weight.shape[1]) * group, "num_group": group}
    adj = tuple(before - after for before, after in cuts)
    if is_static(cuts) and all(0 <= more < step for more, step in zip(adj, window.stride)):
        pad = tuple(before for before, _ in cuts)
        return layer(
            "Deconvolution", x, weight, bias, **attrs, pad=pad, adj=adj, no_bias=bias is None
        )
    out = layer("Deconvolution", x, weight, **attrs, no_bias=True)
    out = _padded(out, [(0, dims.maximum(-after, 0)) for _, after in cuts])
    kept = {a: slice(cut[0], -cut[1] if cut[1] > 0 else None) for a, cut in enumerate(cuts, 2)}
    out = prim.slice_axes(out, kept)
    if bias is None:
        return out
    return out + named_after(prim.reshape(bias, (bias.size, *[1] * len(cuts))), bias)


def _overhangs(x: Tensor, window: Window, pads: Pads, ceil_mode: int) -> list[Size]:
    """How far the last window reaches past the padding. None may start in the padding."""
    result = []
    for size, step, span, (before, after) in zip(x.shape[2:], window.stride, window.spans, pads):
        room = size + before + after - span
        last = dims.minimum(dims.ceil_div(room, step), (size + before - 1) // step)
        result.append(dims.maximum(last * step - room, 0) if ceil_mode else 0)
    return result


def _direct(x: Tensor, window: Window, pads: Pads, ceil_mode: int) -> dict[str, Any] | None:
    """The attributes with which MXNet's pooling has the same windows, if there are such."""
    if max(window.dilate) > 1 or not _is_even(pads):
        return None
    pad = tuple(before for before, _ in pads)
    if any(width >= size for width, size in zip(pad, window.kernel)):
        return None
    attrs = {"kernel": window.kernel, "stride": window.stride, "pad": pad}
    if all(overhang == 0 for overhang in _overhangs(x, window, pads, ceil_mode)):
        return attrs
    columns = zip(x.shape[2:], pad, window.stride, window.kernel)
    if all(
        width + step <= size
        or dims.surely_less(dims.ceil_div(n + 2 * width - size, step) * step, n + width)
        for n, width, step, size in columns
    ):
        return {**attrs, "pooling_convention": "full"}
    return None


def _pooled(x: Tensor, window: Window, kind: str) -> Tensor:
    """The maximum or the mean of whole windows."""
    if max(window.dilate) == 1:
        return layer("Pooling", x, pool_type=kind, kernel=window.kernel, stride=window.stride)
    taps = _taps(x, window)
    out = functools.reduce(prim.maximum if kind == "max" else prim.add, taps)
    return out if kind == "max" else out / len(taps)


def _taps(x: Tensor, window: Window) -> list[Tensor]:
    """For each place in the window, what every window has there."""
    require(math.prod(window.kernel) <= _MOST_TAPS, "so large a window")
    taps = []
    for offsets in itertools.product(*map(range, window.kernel)):
        columns = enumerate(zip(offsets, window.dilate, window.spans, window.stride), 2)
        slices = {a: slice(i * d, (i * d - span + 1) or None, s) for a, (i, d, span, s) in columns}
        taps.append(prim.slice_axes(x, slices))
    return taps


def _positions_of_maxima(x: Tensor, window: Window, pads: Pads) -> Tensor:
    """Where in the flattened `x` each window has its first maximum."""
    values = prim.stack(_taps(_padded(x, pads, -math.inf), window))
    strides = [dims.product(x.shape[axis + 1 :]) for axis in range(x.ndim)]
    ramps = (prim.arange(size) * stride for size, stride in zip(x.shape, strides))
    flat = functools.reduce(lambda a, b: prim.unsqueeze(a, -1) + b, ramps)
    places = prim.stack(_taps(_padded(flat, pads, -1), window))
    best = prim.equal(values, prim.reduce_max(values, [0], True)) & (places >= 0)
    return prim.reduce_min(prim.where(best, places, prim.scalar(x.size, INT64)), [0])


def _extended(x: Tensor, window: Window, pads: Pads, ceil_mode: int) -> Pads:
    overhangs = _overhangs(x, window, pads, ceil_mode)
    return [(before, after + more) for (before, after), more in zip(pads, overhangs)]


def _pooling(function: Any) -> Any:
    """Give a rule the attributes that all pooling operators have, as a window and its padding."""

    def pool(
        x: Tensor,
        *,
        kernel_shape: Ints,
        auto_pad: str = "NOTSET",
        ceil_mode: int = 0,
        dilations: Ints = (),
        pads: Ints = (),
        strides: Ints = (),
        count_include_pad: int = 0,
        p: int = 2,
        storage_order: int = 0,
        site: Site,
    ) -> Tensor | list[Tensor]:
        window = Window.of(x, kernel_shape, strides, dilations)
        explicit = auto_pad in ("NOTSET", "")
        require(explicit or not ceil_mode or auto_pad != "VALID", "VALID with ceil_mode")
        require(explicit or max(window.dilate) == 1, "auto_pad with dilations")
        widths = window.pads(x, pads, auto_pad)
        ceil_mode = ceil_mode and explicit
        out = function(x, window, widths, ceil_mode, count_include_pad, p)
        if 1 not in site.needed:
            return out
        require(not storage_order, "storage_order=1")
        wide = x if x.dtype.kind == "f" else prim.cast(x, FLOAT32)
        return [out, _positions_of_maxima(wide, window, _extended(x, window, widths, ceil_mode))]

    return pool


@rule("MaxPool", native=True)
@_pooling
def max_pool(x: Tensor, window: Window, pads: Pads, ceil_mode: int, *unused: int) -> Tensor:
    wide = x if x.dtype.kind == "f" else prim.cast(x, FLOAT32)
    if attrs := _direct(x, window, pads, ceil_mode):
        return prim.cast(layer("Pooling", wide, pool_type="max", **attrs), x.dtype)
    lowest = float(np.finfo(wide.dtype).min)
    padded = _padded(wide, _extended(x, window, pads, ceil_mode), lowest)
    return prim.cast(_pooled(padded, window, "max"), x.dtype)


@rule("AveragePool", native=True, widen=True)
@_pooling
def average_pool(
    x: Tensor, window: Window, pads: Pads, ceil_mode: int, count_pad: int, *unused: int
) -> Tensor:
    attrs = _direct(x, window, pads, ceil_mode)
    if attrs and "pooling_convention" not in attrs:
        return layer("Pooling", x, pool_type="avg", count_include_pad=bool(count_pad), **attrs)
    widths = _extended(x, window, pads, ceil_mode)
    if attrs and not is_static(widths):
        return layer("Pooling", x, pool_type="avg", count_include_pad=bool(count_pad), **attrs)
    counted = prim.full((1, 1, *x.shape[2:]), 1, x.dtype)
    counted = _padded(counted, pads, 1 if count_pad else 0)
    counted = _padded(counted, [(0, new[1] - old[1]) for old, new in zip(pads, widths)])
    return _pooled(_padded(x, widths), window, "avg") / _pooled(counted, window, "avg")


@rule("LpPool", native=True, widen=True)
@_pooling
def lp_pool(x: Tensor, window: Window, pads: Pads, ceil_mode: int, unused: int, p: int) -> Tensor:
    padded = _padded(prim.absolute(x) ** p, _extended(x, window, pads, ceil_mode))
    return (_pooled(padded, window, "avg") * math.prod(window.kernel)) ** (1 / p)


def _global_pool(x: Tensor, kind: str) -> Tensor:
    if 3 <= x.ndim <= 5:
        return layer("Pooling", x, pool_type=kind, global_pool=True, kernel=(1,) * (x.ndim - 2))
    return (prim.reduce_max if kind == "max" else prim.reduce_mean)(x, range(2, x.ndim), True)


rule("GlobalAveragePool")(lambda x: _global_pool(x, "avg"))
rule("GlobalMaxPool")(lambda x: _global_pool(x, "max"))


@rule("GlobalLpPool", native=True, widen=True)
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return prim.reduce_sum(prim.absolute(x) ** p, range(2, x.ndim), True) ** (1 / p)
