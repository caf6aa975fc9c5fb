"""Reading images into arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from gluonnx.base import ArgumentError
from gluonnx.context import cpu
from gluonnx.converters.files import PathLike, reading
from gluonnx.ir.types import Array
from gluonnx.ndarray.ndarray import NDArray, array_class
from gluonnx.pixels import codec


def delivered(pixels: Array, like: NDArray | None = None, out: NDArray | None = None) -> Any:
    """New pixels as an array of the class and context of `like`, or written into `out`."""
    kind, ctx = (array_class(), cpu()) if like is None else (type(like), like.context)
    image = kind._wrap(np.ascontiguousarray(pixels), ctx)
    return image if out is None else image.copyto(out)


def imdecode(
    buf: Any,
    flag: int = 1,
    to_rgb: bool = True,
    out: NDArray | None = None,
    name: str | None = None,
) -> Any:
    """The bytes of an image file as a uint8 array of (height, width, channels).

    The image is turned as its Exif orientation says.

    Args:
        flag: 1 for three channels, 0 for one of grey.
        to_rgb: whether red comes first; otherwise blue does.
    """
    if isinstance(buf, NDArray):
        buf = buf._data
    if not isinstance(buf, bytes | bytearray | memoryview | np.ndarray):
        raise ArgumentError(f"buf must be bytes or an array of them, not {type(buf).__name__}")
    if flag not in (0, 1):
        raise ArgumentError(f"flag is {flag!r}, but must be 1 for colour or 0 for grey")
    data = buf.tobytes() if isinstance(buf, np.ndarray) else bytes(buf)
    pixels = np.atleast_3d(codec.decode(data, int(flag)))
    return delivered(codec.swap_red_and_blue(pixels) if to_rgb else pixels, out=out)


def imread(
    filename: PathLike,
    flag: int = 1,
    to_rgb: bool = True,
    out: NDArray | None = None,
    name: str | None = None,
) -> Any:
    """As `imdecode`, from a file."""
    with reading(filename) as file:
        return imdecode(file.read(), flag, to_rgb, out)
