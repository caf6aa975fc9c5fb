"""What the colour distortions of `mx.io` and `mx.image` share."""

from __future__ import annotations

import numpy as np

from gluonnx.ir.types import Array
from gluonnx.ops.image.color import LUMA


def luma(pixels: Array) -> Array:
    """How bright each pixel looks, on a last axis of size 1."""
    return pixels if pixels.shape[2] == 1 else pixels[..., :3] @ np.array(LUMA, np.float32)[:, None]
