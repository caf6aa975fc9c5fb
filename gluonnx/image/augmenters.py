"""Augmenters: callable steps that change an image. They draw from `random` and `numpy.random`."""

from __future__ import annotations

import json
import math
import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from gluonnx.base import ArgumentError
from gluonnx.image import geometry
from gluonnx.image.geometry import Size, pixels_of
from gluonnx.image.loading import delivered
from gluonnx.ir.types import Array
from gluonnx.ndarray.ndarray import NDArray, array
from gluonnx.ops.image.color import LUMA, PRINCIPAL_COLOURS, PRINCIPAL_WEIGHTS
from gluonnx.pixels.color import luma

IMAGENET = {"mean": (123.68, 116.28, 103.53), "std": (58.395, 57.12, 57.375)}
_TO_YIQ = np.array([LUMA, [0.596, -0.274, -0.321], [0.211, -0.523, 0.311]])
_FROM_YIQ = np.array([[1.0, 0.956, 0.621], [1.0, -0.272, -0.647], [1.0, -1.107, 1.705]])
_GREY = (0.21, 0.72, 0.07)


def color_normalize(src: Any, mean: Any, std: Any = None) -> Any:
    """Subtract `mean` and divide by `std`, in place. Either may be None."""
    if mean is not None:
        src -= mean
    if std is not None:
        src /= std
    return src


class Described:
    """A step that can tell its name and the settings it was made with."""

    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = {
            name: np.asarray(x).tolist() if isinstance(x, NDArray | np.ndarray) else x
            for name, x in kwargs.items()
        }

    def _keep(self, **settings: Any) -> None:
        """Make the settings both the description and attributes."""
        Described.__init__(self, **settings)
        vars(self).update(settings)

    def dumps(self) -> Any:
        """JSON for `[name, settings]`."""
        return json.dumps([type(self).__name__.lower(), self._kwargs])


class Augmenter(Described):
    """The base of the augmenters. Pass the settings to its constructor, and define `__call__`."""

    def __call__(self, src: NDArray) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __call__")


class SequentialAug(Augmenter):
    """The augmenters `ts`, one after the other."""

    def __init__(self, ts: list[Augmenter]) -> None:
        super().__init__()
        self.ts = ts

    def dumps(self) -> Any:
        return [type(self).__name__.lower(), [step.dumps() for step in self.ts]]

    def __call__(self, src: NDArray) -> Any:
        for step in tuple(self.ts):
            src = step(src)
        return src


class RandomOrderAug(SequentialAug):
    """The augmenters `ts`, in a new order each time."""

    def __call__(self, src: NDArray) -> Any:
        steps = list(self.ts)  # a copy, which no other thread is shuffling
        random.shuffle(steps)
        self.ts = steps
        return super().__call__(src)


class _Sized(Augmenter):
    size: Any
    interp: int

    def __init__(self, size: Any, interp: int = 2) -> None:
        self._keep(size=size, interp=interp)


class ResizeAug(_Sized):
    """Resize the shorter side to `size`."""

    def __call__(self, src: NDArray) -> Any:
        return geometry.resize_short(src, self.size, self.interp)


class ForceResizeAug(_Sized):
    """Resize to `size`, (width, height), whatever that does to the proportions."""

    def __call__(self, src: NDArray) -> Any:
        return geometry.imresize(src, self.size[0], self.size[1], self.interp)


class RandomCropAug(_Sized):
    """`random_crop` to `size`."""

    def __call__(self, src: NDArray) -> Any:
        return geometry.random_crop(src, self.size, self.interp)[0]


class CenterCropAug(_Sized):
    """`center_crop` to `size`."""

    def __call__(self, src: NDArray) -> Any:
        return geometry.center_crop(src, self.size, self.interp)[0]


class RandomSizedCropAug(_Sized):
    """`random_size_crop` to `size`."""

    area: Any
    ratio: Sequence[float]

    def __init__(
        self, size: Size, area: Any, ratio: Sequence[float], interp: int = 2, **kwargs: Any
    ) -> None:
        self._keep(size=size, area=geometry.area_argument(area, kwargs), ratio=ratio, interp=interp)

    def __call__(self, src: NDArray) -> Any:
        return geometry.random_size_crop(src, self.size, self.area, self.ratio, self.interp)[0]


class _Recolouring(Augmenter):
    """A change of the colours, which gives float32 for an image of whole numbers."""

    def _changed(self, pixels: Array) -> Array:
        raise NotImplementedError

    def __call__(self, src: NDArray) -> Any:
        pixels = pixels_of(src)
        dtype = pixels.dtype if pixels.dtype.kind == "f" else np.dtype(np.float32)
        return delivered(self._changed(pixels.astype(dtype)).astype(dtype, copy=False), src)


def _towards(pixels: Array, grey: Any, spread: float) -> Array:
    factor = 1 + random.uniform(-spread, spread)
    return pixels * factor + grey * (1 - factor)


class BrightnessJitterAug(_Recolouring):
    """Multiply by a factor within `brightness` of 1."""

    brightness: float

    def __init__(self, brightness: float) -> None:
        self._keep(brightness=brightness)

    def _changed(self, pixels: Array) -> Array:
        return _towards(pixels, 0, self.brightness)


class ContrastJitterAug(_Recolouring):
    """Scale the distance from the mean grey by a factor within `contrast` of 1."""

    contrast: float

    def __init__(self, contrast: float) -> None:
        self._keep(contrast=contrast)

    def _changed(self, pixels: Array) -> Array:
        return _towards(pixels, luma(pixels).mean(), self.contrast)


class SaturationJitterAug(_Recolouring):
    """Scale each pixel's distance from its own grey by a factor within `saturation` of 1."""

    saturation: float

    def __init__(self, saturation: float) -> None:
        self._keep(saturation=saturation)

    def _changed(self, pixels: Array) -> Array:
        return _towards(pixels, luma(pixels), self.saturation)


class HueJitterAug(_Recolouring):
    """Turn the hue by up to `hue` half circles, in the YIQ colour space."""

    hue: float

    def __init__(self, hue: float) -> None:
        self._keep(hue=hue)

    def _changed(self, pixels: Array) -> Array:
        angle = math.pi * random.uniform(-self.hue, self.hue)
        cos, sin = math.cos(angle), math.sin(angle)
        turn = _FROM_YIQ @ np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]]) @ _TO_YIQ
        return pixels @ turn.T.astype(pixels.dtype)


class ColorJitterAug(RandomOrderAug):
    """Changes of brightness, contrast and saturation, in random order."""

    def __init__(self, brightness: float, contrast: float, saturation: float) -> None:
        kinds = BrightnessJitterAug, ContrastJitterAug, SaturationJitterAug
        spreads = brightness, contrast, saturation
        super().__init__([kind(spread) for kind, spread in zip(kinds, spreads) if spread > 0])


class LightingAug(_Recolouring):
    """Shift the colours along the columns of `eigvec`, by normal draws times `eigval`."""

    alphastd: float
    eigval: Any
    eigvec: Any

    def __init__(self, alphastd: float, eigval: Any, eigvec: Any) -> None:
        self._keep(alphastd=alphastd, eigval=eigval, eigvec=eigvec)

    def _changed(self, pixels: Array) -> Array:
        weights = np.random.normal(0, self.alphastd, 3) * np.asarray(self.eigval)
        return pixels + np.asarray(self.eigvec) @ weights


class ColorNormalizeAug(_Recolouring):
    """Subtract `mean` and divide by `std`. Either may be None."""

    def __init__(self, mean: Any, std: Any) -> None:
        super().__init__(mean=mean, std=std)
        self.mean, self.std = (None if x is None else array(x) for x in (mean, std))

    def _changed(self, pixels: Array) -> Array:
        def for_a_row(values: Any) -> Array:  # numpy is slow to broadcast along three channels
            return np.asarray(values) * np.ones(pixels.shape[1:], pixels.dtype)

        mean, std = (None if x is None else for_a_row(x) for x in (self.mean, self.std))
        return color_normalize(pixels, mean, std)


class RandomGrayAug(_Recolouring):
    """With probability `p`, give all three channels the pixel's grey."""

    p: float

    def __init__(self, p: float) -> None:
        self._keep(p=p)

    def __call__(self, src: NDArray) -> Any:
        return super().__call__(src) if random.random() < self.p else src

    def _changed(self, pixels: Array) -> Array:
        return np.repeat(pixels @ np.array(_GREY, pixels.dtype)[:, None], 3, axis=2)


def mirrored(src: NDArray) -> Any:
    return delivered(src._data[:, ::-1].copy(), src)


class HorizontalFlipAug(Augmenter):
    """Mirror the columns with probability `p`."""

    p: float

    def __init__(self, p: float) -> None:
        self._keep(p=p)

    def __call__(self, src: NDArray) -> Any:
        return mirrored(src) if random.random() < self.p else src


class CastAug(Augmenter):
    """Convert to the element type `typ`."""

    def __init__(self, typ: Any = "float32") -> None:
        super().__init__(type=typ)
        self.typ = typ

    def __call__(self, src: NDArray) -> Any:
        return src.astype(self.typ)


def statistic(name: str, value: Any) -> Array | None:
    """A `mean` or `std` argument as an array. True stands for ImageNet's."""
    if value is None:
        return None
    values = np.array(IMAGENET[name], np.float32) if value is True else np.asarray(value)
    if values.shape[:1] not in ((1,), (3,)):
        raise ArgumentError(f"{name} is {value!r:.80}, but must be True, None, or 1 or 3 values")
    return values


def colour_augmenters(
    jitter: tuple[float, float, float],
    hue: float,
    pca_noise: float,
    rand_gray: float,
    mean: Any,
    std: Any,
) -> list[Augmenter]:
    """What follows the geometric steps, for classification and detection alike."""
    components = np.array(PRINCIPAL_WEIGHTS), np.array(PRINCIPAL_COLOURS)
    mean, std = statistic("mean", mean), statistic("std", std)
    steps = [
        (True, CastAug()),
        (any(jitter), ColorJitterAug(*jitter)),
        (hue, HueJitterAug(hue)),
        (pca_noise > 0, LightingAug(pca_noise, *components)),
        (rand_gray > 0, RandomGrayAug(rand_gray)),
        (mean is not None or std is not None, ColorNormalizeAug(mean, std)),
    ]
    return [step for wanted, step in steps if wanted]


def CreateAugmenter(
    data_shape: Sequence[int],
    resize: int = 0,
    rand_crop: bool = False,
    rand_resize: bool = False,
    rand_mirror: bool = False,
    mean: Any = None,
    std: Any = None,
    brightness: float = 0,
    contrast: float = 0,
    saturation: float = 0,
    hue: float = 0,
    pca_noise: float = 0,
    rand_gray: float = 0,
    inter_method: int = 2,
) -> list[Augmenter]:
    """The usual augmenters for images of `data_shape`, (channels, height, width).

    They resize the shorter side, crop, mirror, convert to float32, change colours and normalize.
    `rand_resize` gives the random crop a random area. `mean=True` and `std=True` are ImageNet's.
    """
    if rand_resize and not rand_crop:
        raise ArgumentError("rand_resize needs rand_crop=True")
    size = data_shape[2], data_shape[1]
    steps: list[Augmenter] = [ResizeAug(resize, inter_method)] if resize > 0 else []
    if rand_resize:
        steps.append(RandomSizedCropAug(size, 0.08, (3 / 4, 4 / 3), inter_method))
    else:
        steps.append((RandomCropAug if rand_crop else CenterCropAug)(size, inter_method))
    if rand_mirror:
        steps.append(HorizontalFlipAug(0.5))
    jitter = brightness, contrast, saturation
    return steps + colour_augmenters(jitter, hue, pca_noise, rand_gray, mean, std)
