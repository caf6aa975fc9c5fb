"""Convolution of a channels-last image as one matrix product for the whole batch.

With a weight that is not constant, onnxruntime's `Conv` and `ConvTranspose` multiply sample by
sample, which is slow for small images.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from gluonnx import primitives as prim
from gluonnx.backends.cpu.tuning.pixels import (
    OUTSIDE,
    as_rows,
    grid_of,
    sizes_of,
    take,
    window_table,
)
from gluonnx.primitives import Tensor
from gluonnx.primitives.windows import Window

_FOLDING_PASSES = 3  # over the patches, to add them up into an image; to gather them takes one


def convolve(image: Tensor, weight: Tensor, window: Window) -> Tensor:
    """The convolution of an NHWC image, with a gradient of the same form."""
    out, (filters, channels) = _product(image, weight, window), sizes_of(weight)[:2]
    keeps_grid = grid_of(out) == grid_of(image) and window.strides == (1, 1)
    is_large = all(size >= span for size, span in zip(grid_of(image)[1:], window.spans))
    if window.taps == 1 or not keeps_grid or not is_large or filters > _FOLDING_PASSES * channels:
        return out
    if math.prod(grid_of(image)) < filters:  # reordering the weight would cost more than it spares
        return out
    return prim.with_gradient(out, [image, weight], functools.partial(_gradient, window))


def _gradient(
    window: Window, grad: Tensor, out: Tensor, image: Tensor, weight: Tensor
) -> list[Any]:
    """Both come from the patches of `grad`, so the forward run need not keep its own."""
    pads = window.mirrored_pads
    table = window_table(grid_of(grad), window._replace(pads=pads))[::-1].reshape(window.taps, -1)
    patches = prim.reshape(take(as_rows(grad), table.T), (table.shape[1], -1))
    kernels = as_rows(prim.transpose(weight, (2, 3, 0, 1)))

    def for_weight() -> Tensor:
        by_tap = prim.reshape(prim.gemm(patches, as_rows(image), transA=1), (window.taps, -1))
        return prim.reshape(prim.swap_axes(by_tap, 0, 1), weight.shape)

    return [lambda: prim.reshape(prim.gemm(patches, kernels), image.shape), for_weight]


def _product(image: Tensor, weight: Tensor, window: Window) -> Tensor:
    """Taps that meet nothing but padding are left out of the product."""
    table = window_table(grid_of(image), window)
    filters, channels = sizes_of(weight)[:2]
    live = np.flatnonzero((table != OUTSIDE).any(axis=(1, 2, 3)))
    reads = np.ascontiguousarray(table[live].reshape(len(live), -1).T)
    patches = take(as_rows(image), reads)
    kernels = prim.reshape(weight, (filters, channels, window.taps))
    if len(live) == window.taps > 1 and len(reads) < filters:  # transpose the smaller of the two
        patches = prim.swap_axes(patches, 1, 2)
    elif window.taps > 1:
        chosen = np.arange(filters)[:, None] * window.taps + live
        kernels = take(as_rows(prim.swap_axes(kernels, 1, 2)), chosen)
    matrices = prim.reshape(patches, (len(reads), -1)), prim.reshape(kernels, (filters, -1))
    return prim.reshape(prim.gemm(*matrices, transB=1), (*table.shape[1:], filters))
