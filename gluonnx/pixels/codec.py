"""Image files to pixels and back, in OpenCV's layout: blue first, and grey without channels."""

from __future__ import annotations

import numpy as np

from gluonnx.base import ArgumentError, MXNetError
from gluonnx.ir.types import Array
from gluonnx.pixels.opencv import opencv

UNCHANGED, GREY, COLOUR = -1, 0, 1
_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"


def swap_red_and_blue(pixels: Array) -> Array:
    """Between OpenCV's order of channels and red first, for (height, width, channels)."""
    if pixels.shape[2] < 3:
        return pixels
    with opencv("reorder the channels", "give an image of 3 or 4 channels") as cv2:
        return cv2.cvtColor(
            pixels, cv2.COLOR_BGR2RGB if pixels.shape[2] == 3 else cv2.COLOR_BGRA2RGBA
        )


def decode(data: bytes, flag: int) -> Array:
    """The pixels of an image file, turned as its Exif orientation says unless `UNCHANGED`."""
    # Without an end marker, newer OpenCVs refuse a JPEG that ends early. A second one is not read.
    ended = data + _JPEG_END if data.startswith(_JPEG_START) else data
    with opencv("decode the image", "it is damaged or too large, so replace it") as cv2:
        pixels = cv2.imdecode(np.frombuffer(ended, np.uint8), flag) if data else None
    if pixels is None:
        raise MXNetError(
            f"these {len(data)} bytes are not an image that OpenCV reads, or are damaged; "
            "replace them with a whole JPEG, PNG, BMP, TIFF or WebP file"
        )
    return pixels


def encode(pixels: Array, extension: str, quality: int) -> bytes:
    """The bytes of a file with this extension. `quality` is JPEG's, or PNG's compression level."""
    if pixels.ndim < 2 or pixels.shape[2:] not in ((), (1,), (3,), (4,)) or not pixels.size:
        raise ArgumentError(
            f"the image has shape {pixels.shape}, but must be (height, width), "
            "or have a last axis of 1, 3 or 4 channels"
        )
    task = f"write {pixels.dtype} pixels of shape {pixels.shape} as {extension!r}"
    remedy = "give uint8 pixels and an img_fmt such as '.png'"
    with opencv(task, remedy) as cv2:
        jpeg = [cv2.IMWRITE_JPEG_QUALITY, quality]
        options = {".jpg": jpeg, ".jpeg": jpeg, ".png": [cv2.IMWRITE_PNG_COMPRESSION, quality]}
        written, data = cv2.imencode(extension, pixels, options.get(extension.lower(), []))
    if not written:
        raise MXNetError(f"OpenCV cannot {task}; {remedy}")
    return data.tobytes()
