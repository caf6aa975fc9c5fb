"""Pooling the features inside regions of interest to a fixed size."""

from __future__ import annotations

import math
from typing import NamedTuple

from gluonnx import primitives as prim
from gluonnx.base import ArgumentError, ShapeError
from gluonnx.ir.dims import Size
from gluonnx.ir.equations import same_size
from gluonnx.ir.types import INT64
from gluonnx.ops.attributes import Ints
from gluonnx.ops.detection.boxes import halves
from gluonnx.ops.detection.inputs import (
    expect_at_least,
    expect_axes,
    expect_length,
    in_working_dtype,
    single,
)
from gluonnx.ops.detection.points import both, counting, lattice, sample_images
from gluonnx.ops.registry import operator
from gluonnx.primitives import Tensor
from gluonnx.primitives.regions import count_up, max_roi_pool, roi_align
from gluonnx.primitives.sampling import image_extent

_FARTHEST = 2**24  # beyond it, float32 cannot tell one pixel from the next
_OUTSIDE = -8  # a pixel position from which no pooling reaches into the image


class Regions(NamedTuple):
    """Checked inputs in their working dtype. `images` and `real` have shape (regions, 1).

    A region is real if its image exists and its numbers are of a sane size, which NaN is not. The
    others pool to zeros.
    """

    features: Tensor
    images: Tensor
    real: Tensor
    geometry: Tensor

    @classmethod
    def read(cls, data: Tensor, rois: Tensor, columns: int = 5) -> Regions:
        batch = expect_axes(data, "data", "batch", "channels", "y", "x")[0]
        expect_axes(rois, "rois", "regions", columns)
        features, rois = in_working_dtype(data, prim.stop_gradient(rois))
        if 0 in (batch, *features.shape[2:]):  # onnxruntime would read outside an empty map
            features = prim.pad(features, {a: (0, 1) for a in (0, 2, 3) if features.shape[a] == 0})
        images, geometry = prim.split(rois, (1, columns - 1), 1)
        sane = prim.reduce_sum(prim.absolute(geometry), [1], True) < _FARTHEST
        real = (images > -1) & (images < batch) & sane
        return cls(features, prim.cast(prim.where(real, images, 0), INT64), real, geometry)

    def corners(self, scale: float) -> Tensor:
        return prim.where(self.real, self.geometry * single(scale), _OUTSIDE)


def _expect_bins(pooled_size: Ints) -> None:
    expect_length(pooled_size, 2, "pooled_size")
    expect_at_least(1, pooled_size=pooled_size)


def expect_scale(spatial_scale: float) -> None:
    if not 0 <= spatial_scale <= 1:
        raise ArgumentError(f"spatial_scale is {spatial_scale}, but must lie between 0 and 1")


@operator("ROIPooling", "_npx_roi_pooling")
def roi_pooling(data: Tensor, rois: Tensor, *, pooled_size: Ints, spatial_scale: float) -> Tensor:
    """The maximum in each of `pooled_size` bins of each region: (regions, channels, y, x).

    `rois` has rows (image, x1, y1, x2, y2), which `spatial_scale` takes to the pixels of `data`,
    where they are rounded. Empty bins, and regions of an image that does not exist, give 0.
    """
    _expect_bins(pooled_size)
    expect_scale(spatial_scale)
    regions = Regions.read(data, rois)
    corners = regions.corners(spatial_scale)
    rows = prim.concat([prim.cast(regions.images, corners.dtype), corners], 1)
    return prim.cast(max_roi_pool(regions.features, rows, pooled_shape=pooled_size), data.dtype)


def _own_channels(pooled: Tensor) -> Tensor:
    """Channels come in runs of one for each bin. Each bin keeps its own of every run."""
    count, channels, height, width = pooled.shape
    bins = height * width
    if not same_size(channels // bins * bins, channels):
        raise ShapeError(
            f"data has {channels} channels, but position_sensitive needs a multiple of {bins}"
        )
    square = prim.reshape(pooled, (count, channels // bins, bins * bins))
    diagonal = prim.slice_axes(square, {2: slice(None, None, bins + 1)})
    return prim.reshape(diagonal, (count, channels // bins, height, width))


@operator("_contrib_ROIAlign")
def roi_align_operator(
    data: Tensor,
    rois: Tensor,
    *,
    pooled_size: Ints,
    spatial_scale: float,
    sample_ratio: int = -1,
    position_sensitive: bool = False,
    aligned: bool = False,
) -> Tensor:
    """The mean of bilinear samples in each of `pooled_size` bins of each region.

    `rois` has rows (image, x1, y1, x2, y2), which `spatial_scale` takes to the pixels of `data`;
    those of a negative image give zeros. A bin has `sample_ratio` samples a side, or else about
    one for each pixel. `aligned` puts pixel centers at halves. With `position_sensitive`, each
    bin reads channels of its own.
    """
    _expect_bins(pooled_size)
    expect_scale(spatial_scale)
    regions = Regions.read(data, rois)
    corners = regions.corners(spatial_scale)
    if aligned:
        low, high = halves(corners)
        corners = prim.concat([low, prim.maximum(high, low)], 1)
    out = roi_align(
        regions.features,
        corners,
        prim.squeeze(regions.images, 1),
        output_height=pooled_size[0],
        output_width=pooled_size[1],
        sampling_ratio=max(sample_ratio, 0),
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
    )
    return prim.cast(_own_channels(out) if position_sensitive else out, data.dtype)


def _samples(grids: Tensor, total: Size | None) -> tuple[Tensor, Tensor]:
    """For int64 `grids` (regions, 2), every sample's region and its (x, y) place in that grid."""
    across, down = (prim.squeeze(x, 1) for x in prim.split(grids, (1, 1), 1))
    counts = across * down
    numbers = count_up(prim.reduce_sum(counts)) if total is None else prim.arange(total)
    firsts = prim.cumsum(counts, axis=0) - counts
    begins = prim.segment_sum(prim.ones_like(firsts), firsts, count=numbers.shape[0])
    owners = prim.cumsum(begins, axis=0) - 1
    numbers = numbers - prim.gather(firsts, owners, axis=0)
    widths = prim.gather(across, owners, axis=0)
    rows = numbers / widths
    return owners, prim.stack([numbers - rows * widths, rows], 1)


def _rotate(points: Tensor, degrees: Tensor) -> Tensor:
    angle = degrees * (math.pi / 180)
    cosine, sine = prim.cos(angle), prim.sin(angle)
    x, y = prim.split(points, (1, 1), -1)
    return prim.concat([x * cosine + y * sine, y * cosine - x * sine], -1)


@operator("_contrib_RROIAlign")
def rotated_roi_align(
    data: Tensor, rois: Tensor, *, pooled_size: Ints, spatial_scale: float, sampling_ratio: int = -1
) -> Tensor:
    """ROIAlign for rotated regions, with rows (image, center x, center y, width, height, degrees).

    A bin has `sampling_ratio` samples a side, or else about one for each pixel.
    """
    _expect_bins(pooled_size)
    expect_scale(spatial_scale)
    features, images, real, geometry = Regions.read(data, rois, columns=6)
    count, dtype, (height, width) = rois.shape[0], features.dtype, pooled_size
    center, extent, degrees = prim.split(prim.where(real, geometry, 0), (2, 2, 1), 1)
    center = prim.where(real, center * single(spatial_scale), _OUTSIDE)
    extent = prim.maximum(extent * single(spatial_scale), 1)
    step = extent / prim.constant([width, height], dtype)
    fixed = sampling_ratio > 0
    grids = prim.full(step.shape, sampling_ratio, dtype) if fixed else prim.ceil(step)
    owners, places = _samples(prim.cast(grids, INT64), count * sampling_ratio**2 if fixed else None)

    def per_sample(x: Tensor) -> Tensor:
        return prim.gather(prim.unsqueeze(x, 1), owners, axis=0)

    bins = prim.reshape(lattice(counting(width, dtype), counting(height, dtype)), (-1, 2))
    within = (prim.cast(prim.unsqueeze(places, 1), dtype) + 0.5) * per_sample(step / grids)
    points = per_sample(extent / -2) + bins * per_sample(step) + within
    points = _rotate(points, per_sample(degrees)) + per_sample(center)
    inside = both((points >= -1) & (points <= image_extent(features)))
    planes = prim.unsqueeze(prim.swap_axes(features, 0, 1), 0)
    values = sample_images(planes, prim.gather(images, owners, axis=0), prim.unsqueeze(points, 0))
    values = prim.swap_axes(prim.squeeze(prim.where(inside, values, 0), 0), 0, 1)
    totals = prim.segment_sum(values, owners, count=count)
    means = totals / prim.unsqueeze(prim.reduce_prod(grids, [1], True), 2)
    return prim.cast(prim.reshape(means, (count, data.shape[1], height, width)), data.dtype)
