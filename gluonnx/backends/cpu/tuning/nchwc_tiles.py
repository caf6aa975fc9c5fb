"""Square tiles for a constant weight, which `MatMul` would repack at every call. No gradient."""

from __future__ import annotations

import numpy as np

from gluonnx import primitives as prim
from gluonnx.backends.cpu.tuning import nchwc
from gluonnx.backends.cpu.tuning.filters import Filters
from gluonnx.backends.cpu.tuning.pixels import Grid, grid_of, sizes_of
from gluonnx.backends.cpu.tuning.polynomials import evaluation, level
from gluonnx.backends.cpu.tuning.winograd import (
    Tiling,
    along_both,
    in_runs,
    laid_out,
    transformed_patches,
)
from gluonnx.primitives import Tensor
from gluonnx.primitives.program import array_of
from gluonnx.primitives.windows import Window

_BLOCKS_AT_ONCE = 8


def _interpolated(products: Tensor, weight: Tensor, tiling: Tiling) -> Tensor:
    """[pixels of a tile, filters, 1, tiles]."""
    planes = prim.reshape(products, (tiling.patch**2, weight.shape[0], 1, -1))
    return along_both(evaluation(tiling.patch, tiling.tile).T, planes)


def _image(tiles: Tensor, grid: Grid, tiling: Tiling) -> Tensor:
    return laid_out(nchwc.from_nchwc(tiles, channels_last=True), tiling.output(grid), tiling)


def convolve(
    image: Tensor, weight: Tensor, *bias: Tensor, tiling: Tiling, filters: Filters
) -> Tensor:
    """The convolution of an NHWC image whose channels and filters fill their blocks.

    Each point is a group, to which a part of a row of channels is a run of pixels of a block.
    """
    block_size, points, channels = filters.block_size, tiling.patch**2, sizes_of(weight)[1]
    powers, ones = evaluation(tiling.patch, tiling.kernel), level(tiling.patch, tiling.tile)
    run = 1, nchwc.blocks_at_once(channels // block_size, _BLOCKS_AT_ONCE)
    depth = channels // run[1]
    values = filters.combined(np.kron(powers, powers), array_of(weight)).reshape(-1, depth, *run)
    shift = np.outer(np.kron(ones, ones), array_of(bias[0])) if bias else None

    def each(x: Tensor) -> Tensor:
        patches = transformed_patches(x, tiling, parts=depth // block_size)
        planes = prim.reshape(patches, (1, points * depth, 1, -1))
        products = nchwc.convolve(planes, values, shift, Window.of(run, run), points)
        return _image(_interpolated(products, weight, tiling), grid_of(x), tiling)

    return in_runs(image, weight, tiling, each)
