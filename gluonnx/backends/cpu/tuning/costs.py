"""Estimates of the time that each way of convolving takes.

The unit is one multiply-add in a large matrix product. The figures for moving data hold for AVX2.
Wider vectors speed up the arithmetic of NCHWc layers alone, so moving counts for more there.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gluonnx.backends.cpu.tuning.pixels import Grid
from gluonnx.backends.cpu.tuning.polynomials import POINTS
from gluonnx.backends.cpu.tuning.strips import Strips
from gluonnx.backends.cpu.tuning.winograd import ONE_PASS, PATCHES, Tiling
from gluonnx.ir.types import Array
from gluonnx.primitives.windows import Window

_AVX2_BLOCK_SIZE = 8
_FIXED = 1_500_000  # a dozen more nodes
_FIXED_REORDERING = 2_000_000  # from NCHWc products to an image, and from there to NCHWc layers
_PER_PATCH_VALUE = 45  # to gather and transform it
_PER_PRODUCT_VALUE = 35  # to transform it back
_PER_STRIP_VALUE = 22  # to gather and transform it, or the way back
_PER_LINE = 30  # and channel, to find it
_PER_PIXEL_VALUE = 12  # to change the layout
_PER_NCHWC_WEIGHT = 9  # to wait for it
_PER_CONSTANT_WEIGHT = 13  # to pack it too
_PER_VARIABLE_WEIGHT = 30  # to compute it too
_SMALL_PRODUCTS = 1.1
_AT_EDGE = 2  # a pixel whose window reaches the padding is computed alone
_IN_ONE_PASS = 0.75
_UNCACHED, _CACHED_VALUES = 1.4, 1 << 19
_AMONG_NCHWC_LAYERS = 1.3  # NHWC tiles break a run of layers in onnxruntime's own layout
_CLEAR_GAIN = 0.9
_FEWEST_TILES = 20  # with fewer, the cores wait on memory to repack the larger weights


class Layer(NamedTuple):
    window: Window
    grid: Grid
    channels: int
    filters: int
    frozen: bool  # whether the weight is constant and no gradient is wanted
    block_size: int | None  # if there are NCHWc kernels and the weights are constant

    @property
    def is_nchwc(self) -> bool:
        if not self.block_size:
            return False
        return self.channels % self.block_size == self.filters % self.block_size == 0

    def time(self, arithmetic: float, moving: float) -> float:
        return arithmetic + moving * (self.block_size or _AVX2_BLOCK_SIZE) / _AVX2_BLOCK_SIZE

    @property
    def nchwc_products(self) -> float:
        """The cost of a multiply-add in a small product. AVX2's NCHWc kernel keeps its pace."""
        return 1 if self.block_size == _AVX2_BLOCK_SIZE else _SMALL_PRODUCTS


def _taps_inside(layer: Layer, axis: int) -> Array:
    """For each window along an axis, the taps that are not padding. An NCHWc kernel skips that."""
    size, kernel = layer.grid[1 + axis], layer.window.kernel_shape[axis]
    starts = np.arange(int(layer.window.counts(layer.grid[1:])[axis])) - layer.window.pads[axis]
    return np.minimum(starts + kernel, size) - np.maximum(starts, 0)


def _line_work(layer: Layer) -> float:
    """For one line of the kernel and one of the output, in an NCHWc convolution."""
    taps = _taps_inside(layer, 1).clip(0)
    at_edge = taps < layer.window.kernel_shape[1]
    return float(np.where(at_edge, _AT_EDGE * taps, taps).sum()) * layer.channels * layer.filters


def _moving(layer: Layer, transforms: float) -> float:
    """All but the weight."""
    depth = layer.channels + layer.filters
    return _FIXED + _PER_PIXEL_VALUE * math.prod(layer.grid) * depth + transforms


def _direct(layer: Layer) -> float:
    pixels = layer.grid[0] * math.prod(map(int, layer.window.counts(layer.grid[1:])))
    weights = layer.window.taps * layer.channels * layer.filters
    lines = layer.grid[0] * int(_taps_inside(layer, 0).sum())
    arithmetic = lines * _line_work(layer) if layer.is_nchwc else pixels * weights
    return layer.time(arithmetic, _PER_NCHWC_WEIGHT * weights)


def _by_tiles(layer: Layer, tiling: Tiling) -> float:
    _, grid, channels, filters, frozen, block_size = layer
    tiles, points = tiling.count(grid), tiling.patch**2
    weights = points * channels * filters
    share = _IN_ONE_PASS if layer.is_nchwc and tiling.patch <= ONE_PASS else 1
    per_point = _PER_PATCH_VALUE * channels + _PER_PRODUCT_VALUE * filters
    transforms = share * points * tiles * per_point
    if not block_size or not layer.is_nchwc:
        per_weight = _PER_CONSTANT_WEIGHT if frozen else _PER_VARIABLE_WEIGHT
        moving = _moving(layer, transforms) + per_weight * weights
        total = layer.time(_SMALL_PRODUCTS * tiles * weights, moving)
        return total * _AMONG_NCHWC_LAYERS if frozen else total
    # The cores share out each transform along another axis, so none finds its values in its cache.
    moving = _moving(layer, _UNCACHED * transforms) + _PER_NCHWC_WEIGHT * weights
    return layer.time(layer.nchwc_products * tiles * weights, moving) + _FIXED_REORDERING


def _by_strips(layer: Layer, strips: Strips) -> float:
    window, grid, channels, filters, *_ = layer
    lines, depth = grid[0] * strips.count(grid) * strips.points, channels + filters
    weights = strips.points * window.kernel_shape[1] * channels * filters
    slowdown = _UNCACHED if lines * grid[2] * depth > _CACHED_VALUES else 1
    transforms = slowdown * lines * (_PER_LINE + _PER_STRIP_VALUE * grid[2]) * depth
    moving = _moving(layer, transforms) + _PER_NCHWC_WEIGHT * weights
    return layer.time(layer.nchwc_products * lines * _line_work(layer), moving)


def best_winograd(layer: Layer) -> Tiling | Strips | None:
    """The fastest form of Winograd's method, if one applies and clearly beats the plain sum."""
    window = layer.window
    (tall, wide), plain_steps = window.kernel_shape, {*window.strides, *window.dilations} == {1}
    if not plain_steps or tall == 1 or max(window.pads) >= tall:
        return None
    costs: dict[Tiling | Strips | None, float] = {None: _CLEAR_GAIN * _direct(layer)}
    for tiling in (Tiling(tall, side - tall + 1, window.pads) for side in PATCHES if side > tall):
        if tall == wide and (layer.is_nchwc or tiling.count(layer.grid) >= _FEWEST_TILES):
            costs[tiling] = _by_tiles(layer, tiling)
    if layer.is_nchwc:
        for strips in (Strips(window, points) for points in POINTS if points > tall):
            costs[strips] = _by_strips(layer, strips)
    return min(costs, key=costs.__getitem__)
