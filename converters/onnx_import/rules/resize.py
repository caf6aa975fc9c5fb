"""Resizing: MXNet's own operators where they fit, and weighted sums of taps where they do not."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gluonnx import primitives as prim
from gluonnx.converters.onnx_import import sizes as folding
from gluonnx.converters.onnx_import.table import Site, require, rule
from gluonnx.converters.raising.layers import layer
from gluonnx.ir.dims import Dim, Size, exact_quotient, is_static
from gluonnx.ir.types import FLOAT32, INT64
from gluonnx.primitives import Tensor

_FURTHEST = 256  # each tap is a step of its own
_HALF_PIXEL = ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric")
_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "round_prefer_floor": lambda x: prim.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: prim.floor(x + 0.5),
    "floor": prim.floor,
    "ceil": prim.ceil,
}


@dataclass
class _Axis:
    index: int
    before: Size
    after: Size
    given_scale: float | None
    region: tuple[float, float] = (0.0, 1.0)

    @property
    def scale(self) -> Tensor:
        return _number(self.given_scale) if self.given_scale else _number(self.after) / self.before

    @property
    def factor(self) -> int | None:
        """The whole number that the axis is enlarged by, if it is."""
        factor = exact_quotient(self.after, self.before)
        return factor if isinstance(factor, int) and self.given_scale in (None, factor) else None

    @property
    def is_exact(self) -> bool:
        """Whether the scale is the ratio of the sizes."""
        if self.given_scale is None or self.factor:
            return True
        return isinstance(self.before, int) and self.before * self.given_scale == self.after

    def coordinates(self, kind: str) -> Tensor:
        """Where each result lies in the input, in float32 as onnxruntime has it."""
        before, after, scale = self.before, self.after, self.scale
        places, (low, high) = prim.cast(prim.arange(after), FLOAT32), self.region
        gaps = prim.maximum(_number(after - 1), 1)
        if kind == "align_corners":
            return places * (before - 1) / gaps
        if kind == "tf_crop_and_resize":
            if int(after) == 1:
                return places + _number(before - 1) * (0.5 * (low + high))
            return _number(before - 1) * low + places * (high - low) * (before - 1) / gaps
        if kind in ("asymmetric", "tf_half_pixel_for_nn"):
            return (places if kind == "asymmetric" else places + 0.5) / scale
        require(kind in _HALF_PIXEL, f"coordinate_transformation_mode={kind!r:.40}")
        centers = (places + 0.5) / scale
        if kind == "pytorch_half_pixel":
            return prim.where(_number(after) > 1, centers - 0.5, 0)
        if kind == "half_pixel_symmetric":
            centers = _number(before) / 2 * (1 - _number(after) / (scale * before)) + centers
        return centers - 0.5

    def spread(self, vector: Tensor, x: Tensor) -> Tensor:
        return prim.reshape(vector, (self.after, *[1] * (x.ndim - 1 - self.index)))

    def holds(self, places: Tensor) -> Tensor:
        return (places >= 0) & (places <= self.before - 1)

    def read(self, x: Tensor, places: Tensor) -> Tensor:
        inside = prim.cast(prim.clip(places, 0, self.before - 1), INT64)
        return prim.gather(x, inside, axis=self.index)


def _number(value: float | Dim) -> Tensor:
    return prim.scalar(value, FLOAT32)


def _scaled(size: Size, scale: float) -> Size:
    if isinstance(size, Dim):
        numerator, denominator = scale.as_integer_ratio()
        return size * numerator // denominator if denominator <= 1024 else size.__index__()
    return int(np.float32(size) * np.float32(scale))


def _axes(x: Tensor, chosen: Sequence[int], scales: Any, sizes: Any, policy: str) -> list[_Axis]:
    before = [x.shape[axis] for axis in chosen]
    if sizes is None or sizes.size == 0:
        factors: Sequence[Any] = folding.floats(scales)
        after = [_scaled(n, factor) for n, factor in zip(before, factors, strict=True)]
    else:
        after, factors = folding.sizes(sizes), [None] * len(before)
        if policy != "stretch":
            pick = {"not_larger": min, "not_smaller": max}[policy]
            common = float(pick(np.float32(int(b)) / int(a) for a, b in zip(before, after)))
            after, factors = (
                [math.floor(common * int(n) + 0.5) for n in before],
                [common] * len(after),
            )
    indices = [prim.normalize_axis(axis, x.ndim) for axis in chosen]
    return [_Axis(*each) for each in zip(indices, before, after, factors, strict=True)]


@rule("Upsample")
def upsample(x: Tensor, scales: Any, *, mode: str = "nearest") -> Tensor:
    """Also Resize before opset 11, which rounds up when it shrinks."""
    axes = _axes(x, range(x.ndim), scales, None, "stretch")
    shrunk = [axis for axis in axes if (axis.given_scale or 1) < 1]
    x = _Method(mode, "asymmetric", "ceil").apply(x, shrunk)
    return _Method(mode, "asymmetric", "floor").apply(x, [a for a in axes if a not in shrunk])


@rule("Resize", native=True, widen=True)
def resize(
    x: Tensor,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    site: Site,
) -> Tensor:
    if site.opset < 11:
        return upsample(x, roi, mode=mode)
    kind = coordinate_transformation_mode
    chosen = _axes(x, axes or range(x.ndim), scales, sizes, keep_aspect_ratio_policy)
    if kind == "tf_crop_and_resize":
        ends = folding.floats(roi)
        for axis, low, high in zip(chosen, ends, ends[len(chosen) :], strict=False):
            axis.region = low, high
    options = cubic_coeff_a, bool(antialias), bool(exclude_outside), extrapolation_value
    return _Method(mode, kind, nearest_mode, *options).apply(x, chosen)


@dataclass
class _Method:
    mode: str
    kind: str
    rounding: str
    cubic: float = -0.75
    antialias: bool = False
    exclude_outside: bool = False
    outside: float = 0.0

    def apply(self, x: Tensor, axes: Sequence[_Axis]) -> Tensor:
        require(self.mode == "nearest" or x.dtype.kind == "f", "interpolating integers")
        axes = [axis for axis in axes if axis.factor != 1 or axis.region != (0, 1)]
        images = x.ndim == 4 and x.dtype.kind == "f" and all(axis.index >= 2 for axis in axes)
        if images and axes and (out := self._by_layer(x, axes)) is not None:
            return out
        for axis in axes:
            x = self._along(x, axis)
        if self.kind != "tf_crop_and_resize":
            return x
        for axis in axes:
            inside = axis.holds(axis.coordinates(self.kind))
            x = prim.where(axis.spread(inside, x), x, self.outside)
        return x

    def _repeats(self, axis: _Axis) -> bool:
        centered = self.kind in _HALF_PIXEL and self.rounding.startswith("round")
        aligned = self.kind in ("asymmetric", "tf_half_pixel_for_nn") and self.rounding == "floor"
        return self.mode == "nearest" and bool(axis.factor) and (centered or aligned)

    def _by_layer(self, x: Tensor, axes: Sequence[_Axis]) -> Tensor | None:
        if len(axes) == 2 and axes[0].factor == axes[1].factor and self._repeats(axes[0]):
            return layer("UpSampling", x, scale=axes[0].factor, sample_type="nearest")
        corners = self.kind == "align_corners"
        centered = self.kind in _HALF_PIXEL and all(axis.is_exact for axis in axes)
        if self.mode != "linear" or self.antialias or not (corners or centered):
            return None
        sizes = dict(enumerate(x.shape)) | {axis.index: axis.after for axis in axes}
        if 1 in (sizes[2], sizes[3]):
            return None
        resize = "_contrib_BilinearResize2D"
        if is_static((sizes[2], sizes[3])):
            return layer(resize, x, height=sizes[2], width=sizes[3], align_corners=corners)
        like = prim.full((1, 1, sizes[2], sizes[3]), 0, x.dtype)
        return layer(resize, x, like, mode="like", align_corners=corners)

    def _along(self, x: Tensor, axis: _Axis) -> Tensor:
        index = axis.index
        if self._repeats(axis):
            copies = prim.with_size(x.shape, index, axis.before, axis.factor or 1)
            spread = prim.expand(prim.unsqueeze(x, index + 1), copies)
            return prim.reshape(spread, prim.with_size(x.shape, index, axis.after))
        places = axis.coordinates(self.kind)
        if self.mode == "nearest":
            return axis.read(x, _ROUNDINGS[self.rounding](places))
        terms = [
            axis.read(x, tap) * axis.spread(prim.cast(weight, x.dtype), x)
            for tap, weight in self._taps(places, axis)
            if weight.array is None or weight.array.any()
        ]
        return sum(terms[1:], terms[0])

    def _taps(self, places: Tensor, axis: _Axis) -> list[tuple[Tensor, Tensor]]:
        """For each tap, the position that every result reads, and its weight."""
        require(self.mode in ("linear", "cubic"), f"mode={self.mode!r:.40}")
        squeeze = 1.0
        if self.antialias:
            squeeze = min(axis.given_scale or int(axis.after) / int(axis.before), 1.0)
        reach = math.ceil((1 if self.mode == "linear" else 2) / squeeze)
        require(reach <= _FURTHEST, "shrinking so much with antialias")
        taps = [prim.floor(places) + offset for offset in range(1 - reach, reach + 1)]
        weights = [self._weight(prim.absolute(tap - places) * squeeze) for tap in taps]
        if self.exclude_outside:
            weights = [prim.where(axis.holds(tap), each, 0) for tap, each in zip(taps, weights)]
        if self.exclude_outside or self.antialias:
            total = sum(weights[1:], weights[0])
            weights = [each / prim.where(prim.equal(total, 0), 1, total) for each in weights]
        return [*zip(taps, weights)]

    def _weight(self, d: Tensor) -> Tensor:
        """That of a tap at the distance `d`."""
        if self.mode == "linear":
            return prim.maximum(1 - d, 0)
        a = self.cubic
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, ((d - 5) * d + 8) * d * a - 4 * a
        return prim.where(d <= 1, near, prim.where(d < 2, far, 0))
