"""Changes to the colours of one grey or RGB image, whose values run from 0 to 255."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gluonnx import primitives as prim
from gluonnx.base import ArgumentError, ShapeError
from gluonnx.ir.types import FLOAT32, FLOAT64, Array
from gluonnx.ops.attributes import Floats
from gluonnx.ops.image.layout import image_operator, saturated
from gluonnx.primitives import Tensor
from gluonnx.primitives.program import array_of
from gluonnx.primitives.tensor import primitive, same_type

Adjustment = Callable[[Tensor, Tensor], Tensor]

LUMA = (0.299, 0.587, 0.114)
# The principal components of ImageNet's colours, a column each, and their eigenvalues.
PRINCIPAL_COLOURS = (
    (-0.5675, 0.7192, 0.4009),
    (-0.5808, -0.0045, -0.8140),
    (-0.5836, -0.6948, 0.4203),
)
PRINCIPAL_WEIGHTS = (55.46, 4.794, 1.148)
_LIGHTING = np.multiply(PRINCIPAL_COLOURS, PRINCIPAL_WEIGHTS)


def _is_grey(image: Tensor) -> bool:
    if image.ndim != 3 or int(image.shape[2]) not in (1, 3):
        raise ShapeError("data must be one image, (height, width, channels), with 1 or 3 channels")
    return image.shape[2] == 1


def _adjust(change: Adjustment, image: Tensor, amount: Tensor) -> Tensor:
    _is_grey(image)
    working = FLOAT64 if image.dtype == FLOAT64 else FLOAT32
    return saturated(change(prim.cast(image, working), prim.cast(amount, working)), image.dtype)


# numpy is slow to broadcast along an axis of three channels, so the changes below avoid that.


def _luma(image: Tensor, channels: int = 1) -> Tensor:
    if _is_grey(image):
        return image
    return prim.matmul(image, prim.constant(np.outer(LUMA, [1] * channels), image.dtype))


def _contrast(image: Tensor, factor: Tensor) -> Tensor:
    return image * factor + (1 - factor) * prim.reduce_mean(_luma(image), (0, 1), keepdims=True)


def _saturation(image: Tensor, factor: Tensor) -> Tensor:
    return image if _is_grey(image) else image * factor + (1 - factor) * _luma(image, 3)


def _hue(image: Tensor, turns: Tensor) -> Tensor:
    """Turning the hue keeps each pixel's largest and smallest value. Angles are in sixths."""
    if _is_grey(image):
        return image
    red, green, blue = prim.split(image, (1, 1, 1), 2)
    high = prim.maximum(prim.maximum(red, green), blue)
    chroma = high - prim.minimum(prim.minimum(red, green), blue)
    unit = prim.where(chroma > 0, chroma, 1)
    hue = prim.where(prim.equal(high, green), 2 + (blue - red) / unit, 4 + (red - green) / unit)
    hue = prim.where(prim.equal(high, red), (green - blue) / unit, hue)
    turned = hue + turns * 6

    def channel(phase: Tensor) -> Tensor:
        phase = phase - prim.floor(phase / 6) * 6
        return high - chroma * prim.clip(prim.minimum(phase, 4 - phase), 0, 1)

    return prim.concat([channel(turned + offset) for offset in (5, 3, 1)], 2)


def _lighting(image: Tensor, weights: Tensor) -> Tensor:
    if _is_grey(image):
        return image
    shift = prim.constant(_LIGHTING, image.dtype) * weights
    row = prim.full((image.shape[1], 1), 0, image.dtype) + prim.reduce_sum(
        shift, (1,), keepdims=False
    )
    return image + row


def _between(low: float, high: float) -> Tensor:
    if not low <= high:
        raise ArgumentError(f"min_factor is {low}, but must be at most max_factor, {high}")
    return prim.random_uniform((1,)) * (high - low) + low


@image_operator("adjust_lighting", same_shape=True)
def adjust_lighting(data: Tensor, *, alpha: Floats) -> Tensor:
    """Shift the colours along ImageNet's three principal components, by `alpha` of each."""
    if len(alpha) != 3:
        raise ArgumentError(f"alpha is {alpha}, but must have three values")
    return _adjust(_lighting, data, prim.constant(alpha, FLOAT64))


@image_operator("random_lighting", same_shape=True)
def random_lighting(data: Tensor, *, alpha_std: float = 0.05) -> Tensor:
    """`adjust_lighting` by normal draws with deviation `alpha_std`."""
    return _adjust(_lighting, data, prim.random_normal((3,)) * alpha_std)


@image_operator("random_brightness", same_shape=True)
def random_brightness(data: Tensor, *, min_factor: float, max_factor: float) -> Tensor:
    """Multiply by a factor drawn from the range."""
    return _adjust(prim.mul, data, _between(min_factor, max_factor))


@image_operator("random_contrast", same_shape=True)
def random_contrast(data: Tensor, *, min_factor: float, max_factor: float) -> Tensor:
    """Scale the distance from the image's mean grey by a factor drawn from the range."""
    return _adjust(_contrast, data, _between(min_factor, max_factor))


@image_operator("random_saturation", same_shape=True)
def random_saturation(data: Tensor, *, min_factor: float, max_factor: float) -> Tensor:
    """Scale each pixel's distance from its own grey by a factor drawn from the range."""
    return _adjust(_saturation, data, _between(min_factor, max_factor))


@image_operator("random_hue", same_shape=True)
def random_hue(data: Tensor, *, min_factor: float, max_factor: float) -> Tensor:
    """Turn the hue by a fraction of the full circle drawn from the range."""
    return _adjust(_hue, data, _between(min_factor, max_factor))


# Each change with the amount that leaves an image as it is.
_JITTERS: list[tuple[Adjustment, int]] = [
    (prim.mul, 1),
    (_contrast, 1),
    (_saturation, 1),
    (_hue, 0),
]


@primitive("ColorJitter", same_type, standard=False)
def _jitter(image: Array, draws: Array, *, spreads: Floats) -> Array:
    """One kernel, because the order is random: a graph would have to compute every order."""
    result = prim.constant(image)
    for i in np.argsort(draws[0]):
        change, neutral = _JITTERS[i]
        if spreads[i] > 0:
            amount = neutral + spreads[i] * (2 * draws[1, i] - 1)
            result = _adjust(change, result, prim.constant(amount))
    return array_of(result)


@image_operator("random_color_jitter", same_shape=True)
def random_color_jitter(
    data: Tensor, *, brightness: float, contrast: float, saturation: float, hue: float
) -> Tensor:
    """Change brightness, contrast, saturation and hue in random order, each by up to its value."""
    _is_grey(data)
    spreads = brightness, contrast, saturation, hue
    return _jitter(data, prim.random_uniform((2, len(spreads))), spreads=spreads)
