"""Depthwise convolution and both its gradients on the NCHWc kernel, for weights that change.

Images are blocked here: [batch, blocks, height, width, channels of a block]. The kernel takes its
weight in that order too, so one image can be the weight for another, which gives the weight's
gradient. onnxruntime's `Conv` would unfold and multiply each channel alone.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gluonnx import primitives as prim
from gluonnx.backends.cpu.tuning.nchwc import from_nchwc, nchwc_conv, to_nchwc
from gluonnx.backends.cpu.tuning.pixels import OUTSIDE, as_rows, sizes_of, take
from gluonnx.ir.types import Array, Type
from gluonnx.primitives import Tensor
from gluonnx.primitives.convolution import conv, weight_gradient
from gluonnx.primitives.program import array_of
from gluonnx.primitives.reduction import SHORT_SUM
from gluonnx.primitives.tensor import Primitive
from gluonnx.primitives.windows import Window


def _posing(image: Tensor) -> Tensor:
    """A blocked image under the NCHW shape by which onnxruntime knows it."""
    batch, blocks, height, width, block_size = sizes_of(image)
    return prim.reshape(image, (batch, blocks * block_size, height, width))


def _blocked_type(image: Tensor, *, block_size: int) -> Type:
    batch, height, width, channels = sizes_of(image)
    return Type((batch, channels // block_size, height, width, block_size), image.dtype)


def _blocked_kernel(image: Array, *, block_size: int) -> Array:
    return np.moveaxis(image.reshape(*image.shape[:3], -1, block_size), 3, 1)


def _unblocked_type(image: Tensor) -> Type:
    batch, blocks, height, width, block_size = sizes_of(image)
    return Type((batch, height, width, blocks * block_size), image.dtype)


def _unblocked_kernel(image: Array) -> Array:
    return np.moveaxis(image, 1, 3).reshape(len(image), *image.shape[2:4], -1)


# From a channels-last image, and back.
blocked = Primitive("Block", _blocked_kernel, _blocked_type, standard=False)
unblocked = Primitive("Unblock", _unblocked_kernel, _unblocked_type, standard=False)
blocked.expansion(lambda x, **size: prim.reshape(to_nchwc(x, True), _blocked_type(x, **size).shape))
blocked.vjp(lambda grad, out, image, *, block_size: unblocked(grad))
unblocked.vjp(lambda grad, out, image: blocked(grad, block_size=image.shape[4]))
unblocked.expansion(lambda image: from_nchwc(_posing(image), channels_last=True))


def _as_nchw(image: Array) -> Tensor:
    return prim.constant(np.moveaxis(_unblocked_kernel(image), 3, 1))


def _from_nchw(x: Tensor, like: Array) -> Array:
    return _blocked_kernel(np.moveaxis(array_of(x), 1, 3), block_size=like.shape[4])


def _convolved_type(image: Tensor, *others: Tensor, window: Window) -> Type:
    return Type((*image.shape[:2], *window.counts(image.shape[2:4]), image.shape[4]), image.dtype)


def _convolved_kernel(image: Array, kernels: Array, *bias: Array, window: Window) -> Array:
    x, weight = _as_nchw(image), prim.swap_axes(_as_nchw(kernels), 0, 1)
    out = conv(x, weight, *map(prim.constant, bias), window=window, group=int(x.shape[1]))
    return _from_nchw(out, image)


def _correlated_type(image: Tensor, grad: Tensor, *, window: Window) -> Type:
    return Type((1, image.shape[1], *window.kernel_shape, image.shape[4]), image.dtype)


def _correlated_kernel(image: Array, grad: Array, *, window: Window) -> Array:
    x = _as_nchw(image)
    weight = weight_gradient(x, _as_nchw(grad), window=window, group=x.shape[1])
    return _from_nchw(prim.swap_axes(weight, 0, 1), image)


# The kernels, and so their gradient, are a blocked image of one sample.
_convolved = Primitive("DepthwiseConv", _convolved_kernel, _convolved_type, standard=False)
_correlated = Primitive("DepthwiseGradient", _correlated_kernel, _correlated_type, standard=False)


@_convolved.expansion
def _convolved_expansion(image: Tensor, kernels: Tensor, *bias: Tensor, window: Window) -> Tensor:
    weight = prim.reshape(kernels, (-1, 1, *window.kernel_shape))
    out = nchwc_conv(_posing(image), weight, *bias, group=weight.shape[0], **window._asdict())
    return prim.reshape(out, _convolved_type(image, window=window).shape)


@_correlated.expansion
def _correlated_expansion(image: Tensor, grad: Tensor, *, window: Window) -> Tensor:
    """Strides and dilations change places. The samples pose as blocks, and are summed last."""
    turned = Window(sizes_of(grad)[2:4], window.dilations, window.pads, window.strides)
    each = _convolved_expansion(prim.reshape(image, (1, -1, *image.shape[2:])), grad, window=turned)
    samples = prim.reshape(each, (*image.shape[:2], *each.shape[2:]))
    total = prim.reduce_sum(samples, [0], True)
    return prim.slice_axes(total, {i: slice(n) for i, n in enumerate(window.kernel_shape, 2)})


def _with_gaps(grad: Tensor, image: Tensor, window: Window) -> Tensor:
    """`grad` with zeros at the windows that the strides skip."""
    if window.strides == (1, 1):
        return grad
    batch, _, height, width, block_size = sizes_of(grad)
    counts = map(int, window._replace(strides=(1, 1)).counts(image.shape[2:4]))
    table = np.full((batch, *counts), OUTSIDE)
    rows = np.arange(batch * height * width).reshape(batch, height, width)
    table[:, :: window.strides[0], :: window.strides[1]] = rows
    return blocked(take(as_rows(unblocked(grad)), table), block_size=block_size)


def _data_gradient(grad: Tensor, kernels: Tensor, image: Tensor, window: Window) -> Tensor:
    """A convolution at stride 1 with mirrored kernels."""
    pads = window.mirrored_pads
    taps = prim.reshape(kernels, (-1, window.taps, kernels.shape[4]))
    mirrored = prim.gather(taps, window.taps - 1 - prim.arange(window.taps), axis=1)
    return _convolved(
        _with_gaps(grad, image, window),
        prim.reshape(mirrored, kernels.shape),
        window=window._replace(strides=(1, 1), pads=pads),
    )


@_convolved.vjp
def _convolved_vjp(
    grad: Tensor, out: Tensor, image: Tensor, kernels: Tensor, *bias: Tensor, window: Window
) -> list[Any]:
    return [
        lambda: _data_gradient(grad, kernels, image, window),
        lambda: _correlated(image, grad, window=window),
        *(lambda: total(grad) for _ in bias),
    ]


@_correlated.vjp
def _correlated_vjp(
    head: Tensor, out: Tensor, image: Tensor, grad: Tensor, *, window: Window
) -> list[Any]:
    return [
        lambda: _data_gradient(grad, head, image, window),
        lambda: _convolved(image, head, window=window),
    ]


def suits(weight: Tensor, group: int, window: Window, block_size: int) -> bool:
    """Whether it is depthwise, the channels fill their blocks, and no window is all padding."""
    meets = all(pad < span for pad, span in zip(window.pads, window.spans * 2))
    return weight.shape[:2] == (group, 1) and group % block_size == 0 and meets


def convolve(image: Tensor, weight: Tensor, *bias: Tensor, window: Window) -> Tensor:
    _, blocks, _, _, block_size = sizes_of(image)
    taps = prim.swap_axes(prim.reshape(weight, (blocks, block_size, -1)), 1, 2)
    kernels = prim.reshape(taps, (1, blocks, *window.kernel_shape, block_size))
    return _convolved(image, kernels, *bias, window=window)


_POINT = Window.of((1, 1))


def affine(image: Tensor, factor: Tensor | None, shift: Tensor | None) -> Tensor:
    """`image * factor + shift` by channel, in one pass."""
    batch, blocks, _, _, block_size = sizes_of(image)
    factor = prim.full((blocks * block_size,), 1, image.dtype) if factor is None else factor
    line = prim.reshape(image, (batch, blocks, 1, -1, block_size))
    kernels = prim.reshape(factor, (1, blocks, 1, 1, block_size))
    out = _convolved(line, kernels, *([] if shift is None else [shift]), window=_POINT)
    return prim.reshape(out, image.shape)


def total(image: Tensor) -> Tensor:
    """The sum for each channel, axis by axis."""
    for axis in (0, 2, 3):
        image = image if image.shape[axis] == 1 else prim.reduce_sum(image, [axis], True)
    return prim.reshape(image, (-1,))


def dot(a: Tensor, b: Tensor) -> Tensor:
    """`total(a * b)` without storing the product. The kernel adds term by term, so in lines."""
    batch, blocks, height, width, block_size = sizes_of(a)
    if width > SHORT_SUM:
        return total(a * b)
    lines = height if height * width > SHORT_SUM else 1
    a, b = (prim.reshape(x, (batch, blocks * lines, 1, -1, block_size)) for x in (a, b))
    return total(prim.reshape(_correlated(a, b, window=_POINT), (1, blocks, lines, 1, block_size)))
