"""Square tiles for a constant weight, which `MatMul` would repack at every call. No gradient."""

from __future__ import annotations

import numpy as np

from gluonnx import primitives as prim
from gluonnx.primitives import Tensor
from gluonnx.primitives.program import array_of
from gluonnx.primitives.windows import Window
from gluonnx.transforms.tuning import packed
from gluonnx.transforms.tuning.filters import Filters
from gluonnx.transforms.tuning.pixels import Grid, grid_of, plus_bias, sizes_of
from gluonnx.transforms.tuning.polynomials import evaluation, level
from gluonnx.transforms.tuning.winograd import (
    Tiling,
    along_both,
    in_runs,
    kernel_values,
    laid_out,
    transformed_patches,
)

COLUMNS = 16  # that `MatMul` computes at once
_BLOCKS_AT_ONCE = 8


def streams_weight(tiles: int, lanes: int) -> bool:
    """Whether the tiles about fill one run of columns, and that is one vector.

    The weight is then the left factor, which `MatMul` reads in place and at an even pace, so that
    memory delivers it during the arithmetic. With narrower vectors a convolution is faster.
    """
    return 0.75 * COLUMNS < tiles <= COLUMNS == lanes


def _interpolated(products: Tensor, weight: Tensor, tiling: Tiling) -> Tensor:
    """[pixels of a tile, filters, 1, tiles]."""
    planes = prim.reshape(products, (tiling.patch**2, weight.shape[0], 1, -1))
    return along_both(evaluation(tiling.patch, tiling.tile).T, planes)


def _image(tiles: Tensor, grid: Grid, tiling: Tiling) -> Tensor:
    return laid_out(packed.unpack(tiles, channels_last=True), tiling.output(grid), tiling)


def _by_matmul(image: Tensor, weight: Tensor, tiling: Tiling, filters: Filters) -> Tensor:
    values = filters.once(
        array_of(weight), tiling.patch, lambda: array_of(kernel_values(weight, tiling))
    )
    patches = prim.swap_axes(transformed_patches(image, tiling), 1, 2)
    tiles = _interpolated(prim.matmul(prim.constant(values), patches), weight, tiling)
    return _image(packed.pack(tiles), grid_of(image), tiling)  # faster than `Transpose`


def _by_conv(
    image: Tensor, weight: Tensor, *bias: Tensor, tiling: Tiling, filters: Filters
) -> Tensor:
    """Each point is a group, to which a part of a row of channels is a run of pixels of a block."""
    lanes, points, channels = filters.lanes, tiling.patch**2, sizes_of(weight)[1]
    powers, ones = evaluation(tiling.patch, tiling.kernel), level(tiling.patch, tiling.tile)
    run = 1, packed.blocks_at_once(channels // lanes, _BLOCKS_AT_ONCE)
    depth = channels // run[1]
    values = filters.combined(np.kron(powers, powers), array_of(weight)).reshape(-1, depth, *run)
    shift = np.outer(np.kron(ones, ones), array_of(bias[0])) if bias else None

    def each(x: Tensor) -> Tensor:
        patches = transformed_patches(x, tiling, parts=depth // lanes)
        planes = prim.reshape(patches, (1, points * depth, 1, -1))
        products = packed.convolve(planes, values, shift, Window.of(run, run), points)
        return _image(_interpolated(products, weight, tiling), grid_of(x), tiling)

    return in_runs(image, weight, tiling, each)


def convolve(
    image: Tensor, weight: Tensor, *bias: Tensor, tiling: Tiling, filters: Filters
) -> Tensor:
    """The convolution of an NHWC image whose channels and filters fill their blocks."""
    if streams_weight(tiling.count(grid_of(image)), filters.lanes):
        return plus_bias(_by_matmul(image, weight, tiling, filters), *bias)
    return _by_conv(image, weight, *bias, tiling=tiling, filters=filters)
