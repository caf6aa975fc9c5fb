"""Resizing with OpenCV's methods. Sizes are (width, height)."""

from __future__ import annotations

import random
from collections.abc import Sequence

import numpy as np

from gluonnx import primitives as prim
from gluonnx.base import ArgumentError
from gluonnx.ir.types import FLOAT32, FLOAT64, UINT8, Array
from gluonnx.ops.image import resize as resizing
from gluonnx.pixels.opencv import opencv
from gluonnx.primitives.program import array_of

AUTOMATIC, RANDOM = 9, 10


def _get_interp_method(interp: int, sizes: Sequence[int] = ()) -> int:
    """OpenCV's method for `interp`. `sizes` are the old height and width and then the new.

    0 to 4 are nearest, linear, cubic, area and Lanczos. 9 picks by the sizes, and 10 at random.
    """
    if interp == RANDOM:
        return random.randint(resizing.NEAREST, resizing.LANCZOS)
    if interp == AUTOMATIC:
        changes = [new - old for old, new in zip(sizes[:2], sizes[2:])]
        if all(change > 0 for change in changes):
            return resizing.CUBIC
        return resizing.AREA if all(change < 0 for change in changes) else resizing.LINEAR
    if interp not in range(5):
        raise ArgumentError(f"interp is {interp!r}, but must be 0 to 4, 9 (by size) or 10 (random)")
    return interp


def resized(pixels: Array, width: int, height: int, interp: int) -> Array:
    """`imresize` on numpy arrays."""
    method = _get_interp_method(interp, (*pixels.shape[:2], height, width))
    size = int(width), int(height)
    if pixels.dtype not in (UINT8, FLOAT32, FLOAT64) or pixels.shape[2] > 4:
        # OpenCV takes these with some methods only. The operator computes the same for all.
        return np.array(array_of(resizing.resize(prim.constant(pixels), size=size, interp=method)))
    if min(size) < 1 or not pixels.size:
        raise ArgumentError(
            f"cannot resize an image of shape {pixels.shape} to the size {size}; both need pixels"
        )
    with opencv(f"resize the image to {size}", "choose a smaller size") as cv2:
        return np.atleast_3d(cv2.resize(pixels, size, interpolation=method))


def short_side_size(shape: Sequence[int], size: int) -> tuple[int, int]:
    """The size of an image of this shape once its shorter side has the length `size`."""
    height, width = shape[:2]
    shorter = max(min(height, width), 1)
    return width * size // shorter, height * size // shorter
