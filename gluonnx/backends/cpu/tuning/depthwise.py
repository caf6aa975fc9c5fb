"""Depthwise convolution of a channels-last image and both its gradients, on the NCHWc kernel.

With a weight that is not constant, onnxruntime's `Conv` unfolds and multiplies each channel alone.
The NCHWc kernel takes a weight in the order of an NCHWc image, so one image can be the weight for
another, and that is the weight's gradient.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gluonnx import primitives as prim
from gluonnx.backends.cpu.tuning.nchwc import from_nchwc, nchwc_conv, to_nchwc
from gluonnx.backends.cpu.tuning.pixels import OUTSIDE, as_rows, grid_of, sizes_of, take
from gluonnx.ir.types import Array, Type
from gluonnx.primitives import Tensor
from gluonnx.primitives.convolution import conv, weight_gradient
from gluonnx.primitives.program import array_of
from gluonnx.primitives.tensor import Primitive
from gluonnx.primitives.windows import Window


def _first(x: Array) -> Tensor:
    return prim.move_axis(prim.constant(x), 3, 1)


def _convolved_type(image: Tensor, kernels: Tensor, *, window: Window, block_size: int) -> Type:
    return Type((image.shape[0], *window.counts(image.shape[1:3]), image.shape[3]), image.dtype)


def _convolved_kernel(image: Array, kernels: Array, *, window: Window, block_size: int) -> Array:
    weight = prim.swap_axes(_first(kernels), 0, 1)
    out = conv(_first(image), weight, window=window, group=image.shape[3])
    return array_of(prim.move_axis(out, 1, 3))


def _correlated_type(image: Tensor, grad: Tensor, *, window: Window, block_size: int) -> Type:
    return Type((1, *window.kernel_shape, image.shape[3]), image.dtype)


def _correlated_kernel(image: Array, grad: Array, *, window: Window, block_size: int) -> Array:
    weight = weight_gradient(_first(image), _first(grad), window=window, group=image.shape[3])
    return array_of(prim.transpose(weight, (1, 2, 3, 0)))


# The kernels, and so their gradient, are one image: [1, height, width, channels].
_convolved = Primitive("DepthwiseConv", _convolved_kernel, _convolved_type, standard=False)
_correlated = Primitive(
    "DepthwiseConvWeightGradient", _correlated_kernel, _correlated_type, standard=False
)


def _by_planes(image: Tensor, kernels: Tensor, window: Window) -> Tensor:
    """Each plane of an NCHWc image under the matching plane of another, channels-last."""
    planes = image.shape[1]
    weight = prim.reshape(kernels, (planes, 1, *window.kernel_shape))
    return from_nchwc(
        nchwc_conv(image, weight, group=planes, **window._asdict()), channels_last=True
    )


def _nchwc(image: Tensor, block_size: int) -> Tensor:
    if image.array is None:
        return to_nchwc(image, channels_last=True)
    batch, height, width, channels = sizes_of(image)
    blocks = prim.swap_axes(prim.reshape(image, (batch, height * width, -1, block_size)), 1, 2)
    return prim.reshape(blocks, (batch, channels, height, width))


@_convolved.expansion
def _convolved_expansion(
    image: Tensor, kernels: Tensor, *, window: Window, block_size: int
) -> Tensor:
    return _by_planes(_nchwc(image, block_size), _nchwc(kernels, block_size), window)


@_correlated.expansion
def _correlated_expansion(
    image: Tensor, grad: Tensor, *, window: Window, block_size: int
) -> Tensor:
    """Strides and dilations change places. The samples pose as channels, and are summed last."""
    batch, height, width, channels = sizes_of(image)
    turned = Window(sizes_of(grad)[1:3], window.dilations, window.pads, window.strides)
    planes = prim.reshape(_nchwc(image, block_size), (1, batch * channels, height, width))
    each = _by_planes(planes, _nchwc(grad, block_size), turned)
    taps = prim.slice_axes(each, {i: slice(n) for i, n in enumerate(window.kernel_shape, 1)})
    return prim.reduce_sum(prim.reshape(taps, (1, *window.kernel_shape, batch, channels)), [3])


def _data_gradient(
    grad: Tensor, kernels: Tensor, image: Tensor, window: Window, block_size: int
) -> Tensor:
    """A convolution at stride 1 with mirrored kernels, of `grad` with zeros in the gaps."""
    batch, *counts = grid_of(grad)
    padded = [*map(int, window.padded(image.shape[1:3]))]
    table = np.full((batch, *(n - span + 1 for n, span in zip(padded, window.spans))), OUTSIDE)
    rows = np.arange(batch * counts[0] * counts[1]).reshape(batch, *counts)
    table[:, :: window.strides[0], :: window.strides[1]] = rows
    pads = tuple(span - 1 - each for span, each in zip(window.spans * 2, window.pads))
    mirrored = take(as_rows(kernels), np.arange(window.taps)[::-1].reshape(sizes_of(kernels)[:3]))
    backwards = window._replace(strides=(1, 1), pads=pads)
    return _convolved(take(as_rows(grad), table), mirrored, window=backwards, block_size=block_size)


@_convolved.vjp
def _convolved_vjp(
    grad: Tensor, out: Tensor, image: Tensor, kernels: Tensor, **attrs: Any
) -> list[Any]:
    return [
        lambda: _data_gradient(grad, kernels, image, **attrs),
        lambda: _correlated(image, grad, **attrs),
    ]


@_correlated.vjp
def _correlated_vjp(
    head: Tensor, out: Tensor, image: Tensor, grad: Tensor, **attrs: Any
) -> list[Any]:
    return [
        lambda: _data_gradient(grad, head, image, **attrs),
        lambda: _convolved(image, head, **attrs),
    ]


def suits(channels: int, window: Window, block_size: int) -> bool:
    """Whether the channels fill their blocks, and no window lies wholly in the padding."""
    meets = all(pad < span for pad, span in zip(window.pads, window.spans * 2))
    return meets and channels % block_size == 0


def convolve(image: Tensor, weight: Tensor, window: Window, block_size: int) -> Tensor:
    """With one filter for each channel."""
    return _convolved(
        image, prim.transpose(weight, (1, 2, 3, 0)), window=window, block_size=block_size
    )
