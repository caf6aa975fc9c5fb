"""Batch normalization of channels-last and blocked images, which ONNX's operator does not take."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from gluonnx import primitives as prim
from gluonnx.backends.cpu.tuning import depthwise
from gluonnx.backends.cpu.tuning.pixels import by_channel, channel_total, plus_bias
from gluonnx.primitives import Tensor


class Layout(NamedTuple):
    """The passes over an image, each by channel."""

    affine: Callable[[Tensor, Tensor | None, Tensor | None], Tensor]  # with a factor and a shift
    total: Callable[[Tensor], Tensor]
    dot: Callable[[Tensor, Tensor], Tensor]


def _affine(image: Tensor, factor: Tensor | None, shift: Tensor | None) -> Tensor:
    image = image if factor is None else by_channel(prim.mul, image, factor)
    return image if shift is None else plus_bias(image, shift)


CHANNELS_LAST = Layout(_affine, channel_total, lambda a, b: channel_total(a * b))
BLOCKED = Layout(depthwise.affine, depthwise.total, depthwise.dot)


def by_given_statistics(
    layout: Layout, image: Tensor, *vectors: Tensor, epsilon: float
) -> list[Tensor]:
    scale, bias, mean, variance = vectors
    centered = layout.affine(image, None, -mean)
    return [layout.affine(centered, scale / prim.sqrt(variance + epsilon), bias)]


def by_own_statistics(
    layout: Layout, image: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float
) -> list[Tensor]:
    """The output, the mean and the variance."""
    count, (affine, total, dot) = image.size // scale.size, layout
    mean = total(image) / count
    centered = affine(image, None, -mean)
    variance = dot(centered, centered) / count
    inverse = prim.reciprocal(prim.sqrt(variance + epsilon))

    def gradient(grad: Tensor, out: Tensor, *inputs: Tensor) -> list[Tensor | None]:
        _, scale, _, centered, inverse = inputs
        for_scale, for_bias = dot(grad, centered) * inverse, total(grad)
        free = grad - affine(centered, for_scale * inverse / count, for_bias / count)
        return [affine(free, scale * inverse, None), for_scale, for_bias, None, None]

    out = affine(centered, scale * inverse, bias)
    inputs = (image, scale, bias, centered, inverse)
    return [prim.with_gradient(out, inputs, gradient), mean, variance]


FORMS: dict[str, Callable[..., list[Tensor]]] = {
    "BatchNormalization": by_given_statistics,
    "BatchNormalizationTraining": by_own_statistics,
}
