"""Resizing, cropping, framing and turning images. Sizes are (width, height)."""

from __future__ import annotations

import math
import numbers
import random
import warnings
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from gluonnx import ndarray as nd
from gluonnx.base import ArgumentError, DTypeError, ShapeError, listed
from gluonnx.image.loading import delivered
from gluonnx.ir.types import Array
from gluonnx.ndarray.ndarray import NDArray
from gluonnx.pixels.resizing import resized, short_side_size

Size: TypeAlias = Sequence[int]
Box: TypeAlias = tuple[int, int, int, int]  # left, top, width, height

_BORDERS = ("constant", "edge", "symmetric", "wrap", "reflect")  # by OpenCV's number
_BORDER_ISOLATED = 16  # a flag of OpenCV's that means nothing for a whole array


def pixels_of(src: Any) -> Array:
    """The values of one image, for reading only."""
    if not isinstance(src, NDArray):
        raise ArgumentError(f"the image must be an NDArray, not {type(src).__name__}")
    if src.ndim != 3:
        raise ShapeError(f"the image has shape {src.shape}, but must be (height, width, channels)")
    return src._data


def imresize(
    src: NDArray,
    w: int,
    h: int,
    interp: int = 1,
    out: NDArray | None = None,
    name: str | None = None,
) -> Any:
    """Resize with OpenCV's method `interp`: 0 nearest, 1 linear, 2 cubic, 3 area, 4 Lanczos.

    9 is cubic for enlarging and area for shrinking; 10 picks a method at random.
    """
    return delivered(resized(pixels_of(src), w, h, interp), src, out)


def resize_short(src: NDArray, size: int, interp: int = 2) -> Any:
    """Resize so that the shorter side has the length `size`."""
    return imresize(src, *short_side_size(src.shape, size), interp)


def scale_down(src_size: Size, size: Size) -> tuple[int, int]:
    """`size`, shrunk in proportion if it does not fit into `src_size`."""
    fitted: list[float] = list(size)
    for side, other in ((1, 0), (0, 1)):
        if fitted[side] > src_size[side]:
            fitted[other] = fitted[other] * src_size[side] / fitted[side]
            fitted[side] = src_size[side]
    return int(fitted[0]), int(fitted[1])


def fixed_crop(
    src: NDArray, x0: int, y0: int, w: int, h: int, size: Size | None = None, interp: int = 2
) -> Any:
    """The rectangle with its top left corner at (`x0`, `y0`), resized to `size` if one is given."""
    part = src[y0 : y0 + h, x0 : x0 + w]
    if size is None or tuple(size) == (w, h):
        return part
    return imresize(part, size[0], size[1], interp)


def _cropped(src: NDArray, part: Size, size: Size, interp: int, centred: bool) -> tuple[Any, Box]:
    spare = src.shape[1] - part[0], src.shape[0] - part[1]
    left, top = (room // 2 if centred else random.randint(0, room) for room in spare)
    box = left, top, part[0], part[1]
    return fixed_crop(src, *box, size, interp), box


def random_crop(src: NDArray, size: Size, interp: int = 2) -> tuple[Any, Box]:
    """A part of `size` from a random place, and its box. A smaller image is enlarged."""
    return _cropped(src, scale_down(src.shape[1::-1], size), size, interp, centred=False)


def center_crop(src: NDArray, size: Size, interp: int = 2) -> tuple[Any, Box]:
    """A part of `size` from the middle, and its box. A smaller image is enlarged."""
    return _cropped(src, scale_down(src.shape[1::-1], size), size, interp, centred=True)


def area_argument(area: Any, others: dict[str, Any]) -> Any:
    """`area`, or its older spelling among the other keyword arguments."""
    if unknown := others.keys() - {"min_area"}:
        raise ArgumentError(f"there is no argument {listed(sorted(unknown))}")
    if others:
        warnings.warn("min_area is now called area", DeprecationWarning, stacklevel=3)
    return others.get("min_area", area)


def random_size_crop(
    src: NDArray, size: Size, area: Any, ratio: Sequence[float], interp: int = 2, **kwargs: Any
) -> tuple[Any, Box]:
    """A part of random area and shape, resized to `size`, and its box.

    Args:
        area: the least share of the image's area, or the least and the most.
        ratio: the least and the most width per height.
    """
    area = area_argument(area, kwargs)
    least, most = (area, 1.0) if np.ndim(area) == 0 else area
    height, width = src.shape[:2]
    for _ in range(10):
        wanted = random.uniform(least, most) * height * width
        stretch = math.exp(random.uniform(*map(math.log, ratio)))
        part = round(math.sqrt(wanted * stretch)), round(math.sqrt(wanted / stretch))
        if 0 < part[0] <= width and 0 < part[1] <= height:
            return _cropped(src, part, size, interp, centred=False)
    return center_crop(src, size, interp)


def copyMakeBorder(
    src: NDArray,
    top: int,
    bot: int,
    left: int,
    right: int,
    type: int = 0,
    value: float = 0,
    values: Any = (),
    out: NDArray | None = None,
    name: str | None = None,
) -> Any:
    """Put a border around the image.

    Args:
        type: 0 constant, 1 the edge repeated, 2 mirrored, 3 wrapped, 4 mirrored without the edge.
        value, values: the constant, for all channels or for each. Channels left over get 0.
    """
    pixels, kind = pixels_of(src), type & ~_BORDER_ISOLATED
    if kind not in range(len(_BORDERS)) or min(top, bot, left, right) < 0:
        raise ArgumentError("the border's type must be 0 to 4, and its widths 0 or more")
    pad: Any = np.pad
    framed = pad(pixels, ((top, bot), (left, right), (0, 0)), _BORDERS[kind])
    if kind == 0:
        given = np.ravel(values)[: pixels.shape[2]]
        colour = np.full(pixels.shape[2], 0.0 if given.size else value, float)
        colour[: given.size] = given
        if pixels.dtype.kind in "iu":
            limits = np.iinfo(pixels.dtype)
            colour = np.clip(np.rint(colour), limits.min, limits.max)
        framed[...] = colour
        framed[top : top + pixels.shape[0], left : left + pixels.shape[1]] = pixels
    return delivered(framed, src, out)


def _angles(src: NDArray, degrees: Any) -> Array:
    if src.dtype != np.float32:
        raise DTypeError(f"only float32 images can be turned, not {src._data.dtype}; use ToTensor")
    if src.ndim not in (3, 4):
        raise ShapeError(f"src has shape {src.shape}, but must be (C, H, W) or (N, C, H, W)")
    count = len(src) if src.ndim == 4 else 1
    if isinstance(degrees, numbers.Real):
        degrees = [degrees] * count
    elif src.ndim == 3:
        raise ArgumentError("a single image takes a single number as rotation_degrees")
    if len(degrees) != count:
        raise ArgumentError(f"there are {len(degrees)} angles for {count} images")
    return np.radians(np.asarray(degrees, float)).reshape(count, 1, 1)


def imrotate(
    src: NDArray, rotation_degrees: Any, zoom_in: bool = False, zoom_out: bool = False
) -> Any:
    """Turn a float32 image (C, H, W) anticlockwise, or each of a batch by an angle of its own.

    `zoom_in` leaves no empty corners, and `zoom_out` keeps the whole image in view.
    """
    if zoom_in and zoom_out:
        raise ArgumentError("zoom_in and zoom_out exclude each other")
    angles = _angles(src, rotation_degrees)
    cos, sin = np.cos(angles), np.sin(angles)
    height, width = src.shape[-2:]
    spread = abs(cos) + abs(sin) * max(height / width, width / height)
    zoom = spread if zoom_out else 1 / spread if zoom_in else 1
    half_height, half_width = (height - 1) / 2, (width - 1) / 2
    y, x = np.arange(height)[:, None] - half_height, np.arange(width) - half_width
    across = zoom * (x * cos - y * sin) / (half_width or 1)
    down = zoom * (x * sin + y * cos) / (half_height or 1)
    grid = nd.array(np.stack([across, down], 1), src.context)
    batch = src._as(NDArray).reshape((-1, *src.shape[-3:]))
    return nd.BilinearSampler(batch, grid).reshape(src.shape)._as(type(src))


def random_rotate(
    src: NDArray, angle_limits: Sequence[float], zoom_in: bool = False, zoom_out: bool = False
) -> Any:
    """`imrotate` by an angle drawn between the two limits, for each image."""
    low, high = angle_limits
    degrees = np.random.uniform(low, high, None if src.ndim == 3 else len(src))
    return imrotate(src, degrees, zoom_in, zoom_out)
