"""Reading images at fractional positions."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from gluonnx import primitives as prim
from gluonnx.converters.onnx_import.table import Site, require, rule
from gluonnx.converters.raising.layers import layer
from gluonnx.ir.dims import Size, product
from gluonnx.ir.types import INT64
from gluonnx.primitives import Tensor

Tap = tuple[Tensor, Tensor]  # whole positions along one axis, and their weights


@rule("GridSample", native=True, widen=True)
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Tensor:
    require(mode in ("linear", "bilinear", "nearest"), f"mode={mode!r:.40}")
    batch, channels, *sizes = x.shape
    grid, count = prim.cast(grid, x.dtype), product(grid.shape[1:-1])
    if mode != "nearest" and padding_mode == "zeros" and align_corners and len(sizes) == 2:
        return layer("BilinearSampler", x, prim.move_axis(grid, 3, 1))
    columns = prim.split(prim.reshape(grid, (batch, 1, count, len(sizes))), [1] * len(sizes), 3)
    places = [
        _place(prim.squeeze(column, 3), size, bool(align_corners), padding_mode)
        for column, size in zip(reversed(columns), sizes)
    ]
    flat, terms = prim.reshape(x, (batch, channels, product(sizes))), []
    for corner in itertools.product(*(_taps(*each, mode) for each in zip(places, sizes))):
        index, weight = corner[0]
        for (position, share), size in zip(corner[1:], sizes[1:]):
            index, weight = index * size + position, weight * share
        picked = prim.gather_elements(flat, prim.expand(index, (batch, channels, count)), axis=2)
        terms.append(picked * weight)
    return prim.reshape(sum(terms[1:], terms[0]), (batch, channels, *grid.shape[1:-1]))


def _place(unit: Tensor, size: Size, corners: bool, padding: str) -> Tensor:
    """From [-1, 1] to pixels, brought inside the image unless what lies outside is zero."""
    place = (unit + 1) / 2 * (size - 1) if corners else ((unit + 1) * size - 1) / 2
    if padding == "zeros":
        return place
    if padding == "reflection" and not (corners and size == 1):
        low, span = (0.0, size - 1) if corners else (-0.5, size)
        phase = prim.mod(prim.absolute(place - low), prim.scalar(2 * span, unit.dtype), fmod=1)
        place = prim.minimum(phase, 2 * span - phase) + low
    return prim.clip(place, 0, size - 1)


def _taps(place: Tensor, size: Size, mode: str) -> list[Tap]:
    def tap(position: Tensor, weight: Tensor) -> Tap:
        index = prim.stop_gradient(prim.cast(prim.clip(position, 0, size - 1), INT64))
        return index, prim.where((position >= 0) & (position <= size - 1), weight, 0)

    if mode == "nearest":
        return [tap(prim.round_even(place), prim.scalar(1, place.dtype))]
    below = prim.floor(place)
    return [tap(below, 1 - (place - below)), tap(below + 1, place - below)]


@rule("RoiAlign", native=True)
def roi_align(
    x: Tensor,
    boxes: Tensor,
    images: Tensor,
    *,
    coordinate_transformation_mode: str = "",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    site: Site,
) -> Tensor:
    require(mode == "avg", f"mode={mode!r:.40}")
    kind = coordinate_transformation_mode or ("half_pixel" if site.opset >= 16 else "")
    rois = prim.concat([prim.unsqueeze(prim.cast(images, boxes.dtype), 1), boxes], 1)
    return layer(
        "_contrib_ROIAlign",
        *(x, rois),
        pooled_size=(output_height, output_width),
        spatial_scale=spatial_scale,
        sample_ratio=sampling_ratio or -1,
        aligned=kind == "half_pixel",
    )


@rule("MaxRoiPool", native=True)
def max_roi_pool(
    x: Tensor, rois: Tensor, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0
) -> Tensor:
    require(0 < spatial_scale <= 1, "a spatial_scale above 1")
    return layer(
        "ROIPooling", x, rois, pooled_size=tuple(pooled_shape), spatial_scale=spatial_scale
    )
