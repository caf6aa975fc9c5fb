"""Estimates of the time that each way of convolving takes.

The unit is one multiply-add in a large matrix product. The figures for moving data hold for AVX2.
Wider vectors speed up the arithmetic of packed layers alone, so moving counts for more there.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from gluonnx.primitives.windows import Window
from gluonnx.transforms.tuning.packed_tiles import COLUMNS, streams_weight
from gluonnx.transforms.tuning.pixels import Grid
from gluonnx.transforms.tuning.polynomials import POINTS
from gluonnx.transforms.tuning.strips import Strips
from gluonnx.transforms.tuning.winograd import PATCHES, Tiling

_AVX2_LANES = 8
_FIXED = 1_500_000  # a dozen more nodes
_PER_PATCH_VALUE = 45  # to gather and transform it
_PER_PRODUCT_VALUE = 35  # to transform it back
_PER_STREAMED_VALUE = 65  # to transpose it and add the bias too
_PER_STRIP_VALUE = 28  # to gather and transform it, or the way back
_PER_PIXEL_VALUE = 12  # to change the layout
_PER_STREAMED_WEIGHT = 4  # to fetch it from memory during the arithmetic
_PER_PACKED_WEIGHT = 9  # to wait for it
_PER_CONSTANT_WEIGHT = 13  # to pack it too
_PER_VARIABLE_WEIGHT = 30  # to compute it too
_SMALL_PRODUCTS = 1.1
_AMONG_PACKED_LAYERS = 1.3  # unpacked tiles break a run of layers in onnxruntime's own layout
_CLEAR_GAIN = 0.9
_FEWEST_TILES = 20  # with fewer, the cores wait on memory to repack the larger weights


class Layer(NamedTuple):
    window: Window
    grid: Grid
    channels: int
    filters: int
    frozen: bool  # whether the weight is constant and no gradient is wanted
    lanes: int | None  # of a block, if onnxruntime packs images and the weights are constant

    @property
    def packs(self) -> bool:
        if not self.lanes:
            return False
        return self.channels % self.lanes == self.filters % self.lanes == 0

    def time(self, arithmetic: float, moving: float) -> float:
        return arithmetic + moving * (self.lanes or _AVX2_LANES) / _AVX2_LANES


def _direct(layer: Layer) -> float:
    pixels = layer.grid[0] * math.prod(map(int, layer.window.counts(layer.grid[1:])))
    weights = layer.window.taps * layer.channels * layer.filters
    return layer.time(pixels * weights, _PER_PACKED_WEIGHT * weights)


def _by_tiles(layer: Layer, tiling: Tiling) -> float:
    _, grid, channels, filters, frozen, _ = layer
    tiles, points, per_product = tiling.count(grid), tiling.patch**2, _PER_PRODUCT_VALUE
    if not layer.packs:
        per_weight = _PER_CONSTANT_WEIGHT if frozen else _PER_VARIABLE_WEIGHT
    elif streams_weight(tiles):
        tiles, per_weight, per_product = COLUMNS, _PER_STREAMED_WEIGHT, _PER_STREAMED_VALUE
    else:
        per_weight = _PER_PACKED_WEIGHT
    weights = points * channels * filters
    moving = points * tiles * (_PER_PATCH_VALUE * channels + per_product * filters)
    moving += _FIXED + _PER_PIXEL_VALUE * math.prod(grid) * (channels + filters)
    total = layer.time(_SMALL_PRODUCTS * tiles * weights, moving + per_weight * weights)
    return total * _AMONG_PACKED_LAYERS if frozen and not layer.packs else total


def _by_strips(layer: Layer, strips: Strips) -> float:
    window, grid, channels, filters, *_ = layer
    pixels = grid[0] * strips.count(grid) * grid[2]
    weights = strips.points * window.kernel_shape[1] * channels * filters
    moving = _PER_STRIP_VALUE * strips.points * pixels * (channels + filters)
    return layer.time(
        _SMALL_PRODUCTS * pixels * weights, _FIXED + moving + _PER_PACKED_WEIGHT * weights
    )


def best_winograd(layer: Layer) -> Tiling | Strips | None:
    """The fastest form of Winograd's method, if one applies and clearly beats the plain sum."""
    window = layer.window
    (tall, wide), plain_steps = window.kernel_shape, {*window.strides, *window.dilations} == {1}
    if not plain_steps or tall == 1 or max(window.pads) >= tall:
        return None
    costs: dict[Tiling | Strips | None, float] = {None: _CLEAR_GAIN * _direct(layer)}
    for tiling in (Tiling(tall, side - tall + 1, window.pads) for side in PATCHES if side > tall):
        if tall == wide and (layer.packs or tiling.count(layer.grid) >= _FEWEST_TILES):
            costs[tiling] = _by_tiles(layer, tiling)
    if layer.packs:
        for strips in (Strips(window, points) for points in POINTS if points > tall):
            costs[strips] = _by_strips(layer, strips)
    return min(costs, key=costs.__getitem__)
