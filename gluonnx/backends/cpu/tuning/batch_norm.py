"""Batch normalization of channels-last images, which ONNX's operator does not take."""

from __future__ import annotations

import math

from gluonnx import primitives as prim
from gluonnx.backends.cpu.tuning.pixels import by_channel, channel_total, grid_of, plus_bias
from gluonnx.primitives import Tensor


def _affine(image: Tensor, factor: Tensor, shift: Tensor) -> Tensor:
    return plus_bias(by_channel(prim.mul, image, factor), shift)


def by_given_statistics(
    image: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, *, epsilon: float
) -> Tensor:
    return _affine(by_channel(prim.sub, image, mean), scale / prim.sqrt(variance + epsilon), bias)


def by_own_statistics(
    image: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float
) -> list[Tensor]:
    """The output, the mean and the variance."""
    count = math.prod(grid_of(image))
    mean = channel_total(image) / count
    centered = by_channel(prim.sub, image, mean)
    variance = channel_total(centered * centered) / count
    inverse = prim.reciprocal(prim.sqrt(variance + epsilon))

    def gradient(grad: Tensor, out: Tensor, *inputs: Tensor) -> list[Tensor | None]:
        _, scale, _, centered, inverse = inputs
        for_scale, for_bias = channel_total(grad * centered) * inverse, channel_total(grad)
        free = grad - _affine(centered, for_scale * inverse / count, for_bias / count)
        return [by_channel(prim.mul, free, scale * inverse), for_scale, for_bias, None, None]

    out = _affine(centered, scale * inverse, bias)
    inputs = (image, scale, bias, centered, inverse)
    return [prim.with_gradient(out, inputs, gradient), mean, variance]
