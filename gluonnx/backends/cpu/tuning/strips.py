"""Winograd's method along the height alone, for a constant weight and an NCHWc image.

It saves fewer multiplications than square tiles do. But it moves only whole lines of pixels, once
each way, and leaves the sum along the width to a convolution with a group for each point.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gluonnx import primitives as prim
from gluonnx.backends.cpu.tuning import nchwc
from gluonnx.backends.cpu.tuning.filters import Filters
from gluonnx.backends.cpu.tuning.lines import Lines
from gluonnx.backends.cpu.tuning.pixels import OUTSIDE, Grid
from gluonnx.backends.cpu.tuning.polynomials import evaluation, from_values, level, matrix
from gluonnx.ir.types import Array
from gluonnx.primitives import Tensor
from gluonnx.primitives.windows import Window

_CACHED_WEIGHTS = 1 << 17  # so many stay near a core from one strip to the next
_STACK_VALUES = 1 << 16  # of one point, which are read for each run of filters
_CHANNELS_IF_CACHED, _BLOCKS_IF_UNCACHED = 64, 4  # of the weight, read at once
_FEW_PIXELS = 32  # of a stack; with so few, fetching the weight takes as long as using it


class Strips(NamedTuple):
    """The output of a window with plain steps, cut into strips that each read `points` lines."""

    window: Window
    points: int

    @property
    def height(self) -> int:
        return self.points - self.window.kernel_shape[0] + 1

    def count(self, grid: Grid) -> int:
        """The number of strips of one sample."""
        return math.ceil(int(self.window.counts(grid[1:])[0]) / self.height)


def _stack_size(count: int, width: int, weight: Array, points: int) -> int:
    """The convolution fetches the weight anew for each sample, so strips are stacked into one."""
    if points * weight[:, :, 0].size <= _CACHED_WEIGHTS:
        return 1
    best = _STACK_VALUES / (width * weight.shape[1])
    sizes = (size for size in range(1, count + 1) if count % size == 0)
    return min(sizes, key=lambda size: max(size / best, best / size))


def _blocks_at_once(kernels: Array, image: Lines, size: int) -> int:
    """The more the convolution waits for memory, the shorter the runs in which it should read."""
    if kernels.size <= _CACHED_WEIGHTS:
        most = _CHANNELS_IF_CACHED // image.block_size
    else:
        most = 1 if size * image.width <= _FEW_PIXELS else _BLOCKS_IF_UNCACHED
    return nchwc.blocks_at_once(image.table.shape[1], most)


def _stacked(table: Array, size: int) -> Array:
    """[batch, blocks, strips, lines] as [stacks, lines, blocks, size]."""
    _, blocks, _, lines = table.shape
    return table.swapaxes(1, 2).reshape(-1, size, blocks, lines).swapaxes(1, 3)


def _planes(image: Lines, strips: Strips, count: int, size: int) -> Tensor:
    """[stacks, points, the rest]: the value of each strip at each point."""
    (batch, _, height), (window, points) = image.table.shape, strips
    wanted = np.add.outer(np.arange(count) * strips.height - window.pads[0], np.arange(points))
    nearest, factors = wanted.clip(0, height - 1), from_values(points).T
    table = image.table[:, :, nearest]
    if size == 1:  # then the padding can be any line times 0, which spares a copy of the image
        factors = np.tile(factors * (wanted == nearest)[:, None], (batch, 1, 1))
    else:
        table[:, :, wanted != nearest] = OUTSIDE
    table = _stacked(table, size)
    return prim.matmul(matrix(factors), prim.reshape(image.take(table), (len(table), points, -1)))


def _products(
    planes: Tensor, kernels: Array, bias: Array | None, strips: Strips, image: Lines, size: int
) -> Tensor:
    """Several blocks of channels pose as rows of one."""
    (window, points), channels = strips, image.table.shape[1] * image.block_size
    joined, wide = _blocks_at_once(kernels, image, size), window.kernel_shape[1]
    return nchwc.convolve(
        prim.reshape(planes, (planes.shape[0], -1, joined * size, image.width)),
        kernels.reshape(-1, channels // joined, joined, wide),
        None if bias is None else np.outer(level(points, strips.height), bias),
        Window.of((joined, wide), (), (0, window.pads[1], 0, window.pads[3]), (size, 1)),
        group=points,
    )


def convolve(
    image: Lines, weight: Array, bias: Array | None, strips: Strips, filters: Filters
) -> Lines:
    (batch, _, height), (window, points) = image.table.shape, strips
    count, blocks = strips.count((batch, height, image.width)), len(weight) // image.block_size
    size = _stack_size(batch * count, image.width, weight, points)
    kernels = filters.combined(evaluation(points, window.kernel_shape[0]), weight)
    products = _products(_planes(image, strips, count, size), kernels, bias, strips, image, size)
    values = prim.matmul(
        matrix(evaluation(points, strips.height).T),
        prim.reshape(products, (products.shape[0], points, -1)),
    )
    shape = batch, blocks, count, strips.height
    places = np.argsort(_stacked(np.arange(math.prod(shape)).reshape(shape), size), axis=None)
    new_height, new_width = map(int, window.counts((height, image.width)))
    return Lines(
        values, places.reshape(batch, blocks, -1)[..., :new_height], new_width, image.block_size
    )
