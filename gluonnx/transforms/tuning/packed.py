"""onnxruntime's own operators on packed images, which its optimizer otherwise keeps to itself.

A packed image has the shape of an NCHW one, but its values lie in the order [batch, blocks, height,
width, lanes]: a block is as many channels as a vector register has lanes. Calling these operators
directly lets standard ones work on that order between them, and a session need not copy weights
that are packed already.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from gluonnx import primitives as prim
from gluonnx.ir.types import FLOAT32, Array, Type
from gluonnx.primitives import Tensor
from gluonnx.primitives.convolution import conv_type
from gluonnx.primitives.pooling import pooled_type
from gluonnx.primitives.tensor import Primitive
from gluonnx.primitives.windows import Window

_DOMAIN = "com.microsoft.nchwc"
_CACHE_LINE = 64  # bytes


def _no_kernel(*arrays: Array, **attrs: Any) -> NoReturn:
    raise TypeError("only onnxruntime has kernels for packed images")


def _operator(name: str, infer: Callable[..., Type]) -> Primitive:
    operator = Primitive(f"Packed{name}", _no_kernel, infer, standard=False)
    operator.onnx(lambda writer, *x, **attrs: writer.node(f"{_DOMAIN}.{name}", *x, **attrs))
    return operator


def _packed_type(x: Tensor, *, channels_last: bool) -> Type:
    return prim.move_axis(x, 3, 1).type if channels_last else x.type


def _unpacked_type(x: Tensor, *, channels: int, channels_last: bool) -> Type:
    return prim.move_axis(x, 1, 3).type if channels_last else x.type


def _convolved_type(x: Tensor, weight: Tensor, *others: Tensor, group: int, **attrs: Any) -> Type:
    window = {name: attrs[name] for name in Window._fields}
    return conv_type(x, weight, group=group, **window)


_packing = _operator("ReorderInput", _packed_type)
unpacking = _operator("ReorderOutput", _unpacked_type)
# Its inputs are the image, the weight, the bias and optionally an image to add before `activation`.
packed_conv = _operator("Conv", _convolved_type)
POOLS = {name: _operator(name, pooled_type) for name in ("MaxPool", "AveragePool")}


def pack(x: Tensor, channels_last: bool = False) -> Tensor:
    """The channels must fill their blocks."""
    return _packing(x, channels_last=channels_last)


def unpack(image: Tensor, channels_last: bool = False) -> Tensor:
    return unpacking(image, channels=image.shape[1], channels_last=channels_last)


def _aligned(shape: Sequence[int]) -> Array:
    """A new array in which no vector straddles two cache lines."""
    size = math.prod(shape) * FLOAT32.itemsize
    room = np.empty(size + _CACHE_LINE, np.uint8)
    start = -room.ctypes.data % _CACHE_LINE
    return room[start : start + size].view(FLOAT32).reshape(shape)


def packed_filters(weight: Array, lanes: int) -> Array:
    """The same shape, in the order [filter blocks, channel blocks, taps, channels, filters].

    Fewer channels than a block has are each a block of their own.
    """
    filters, channels = weight.shape[:2]
    depth = lanes if channels >= lanes else 1
    blocks = weight.reshape(filters // lanes, lanes, channels // depth, depth, -1)
    ordered = blocks.transpose(0, 2, 4, 3, 1)
    out = _aligned(ordered.shape)
    out[...] = ordered
    return out.reshape(weight.shape)


def combined_filters(factors: Array, weight: Array, lanes: int) -> Array:
    """[points, filters, channels, rest]: packed weights that are sums over axis 2 of a weight."""
    filters, channels, count, rest = weight.shape
    blocks = weight.reshape(filters // lanes, lanes, channels // lanes, lanes, count, rest)
    terms = blocks.transpose(4, 0, 2, 5, 3, 1).reshape(count, -1)
    out = np.matmul(factors.astype(FLOAT32), terms, out=_aligned((len(factors), terms.shape[1])))
    return out.reshape(-1, filters, channels, rest)


def convolve(
    image: Tensor, weight: Array, bias: Array | None, window: Window, group: int = 1
) -> Tensor:
    """`weight` is packed. An image with fewer channels than a block has is read unpacked."""
    shift = np.zeros(len(weight), FLOAT32) if bias is None else bias.astype(FLOAT32).ravel()
    return packed_conv(image, *map(prim.constant, (weight, shift)), group=group, **window._asdict())
