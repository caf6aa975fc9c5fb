"""Convolution of a channels-last image as one matrix product for the whole batch.

With a weight that is not constant, onnxruntime's `Conv` and `ConvTranspose` multiply sample by
sample, which is slow for small images.
"""

from __future__ import annotations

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


def convolve(image: Tensor, weight: Tensor, window: Window) -> Tensor:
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
