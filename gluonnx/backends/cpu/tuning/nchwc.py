"""onnxruntime's own operators on NCHWc images, which its optimizer otherwise keeps to itself.

An NCHWc image has the shape of an NCHW one, but its values lie in the order [batch, blocks, height,
width, channels of a block]. The block size is that of a vector register. Calling these operators
directly lets standard ones work on that order between them, and a session need not copy weights
that are reordered already.
"""

from __future__ import annotations

import math
from collections.abc import Callable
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


def _no_kernel(*arrays: Array, **attrs: Any) -> NoReturn:
    raise TypeError("only onnxruntime has kernels for NCHWc images")


def _operator(name: str, infer: Callable[..., Type]) -> Primitive:
    operator = Primitive(f"Nchwc{name}", _no_kernel, infer, standard=False)
    operator.onnx(lambda writer, *x, **attrs: writer.node(f"{_DOMAIN}.{name}", *x, **attrs))
    return operator


def _reorder_input_type(x: Tensor, *, channels_last: bool) -> Type:
    return prim.move_axis(x, 3, 1).type if channels_last else x.type


def _reorder_output_type(x: Tensor, *, channels: int, channels_last: bool) -> Type:
    return prim.move_axis(x, 1, 3).type if channels_last else x.type


def _convolved_type(x: Tensor, weight: Tensor, *others: Tensor, group: int, **attrs: Any) -> Type:
    window = {name: attrs[name] for name in Window._fields}
    return conv_type(x, weight, group=group, **window)


_reorder_input = _operator("ReorderInput", _reorder_input_type)
reorder_output = _operator("ReorderOutput", _reorder_output_type)
# Its inputs are the image, the weight, the bias and optionally an image to add before `activation`.
nchwc_conv = _operator("Conv", _convolved_type)
POOLS = {name: _operator(name, pooled_type) for name in ("MaxPool", "AveragePool")}


def to_nchwc(x: Tensor, channels_last: bool = False) -> Tensor:
    """The channels must fill their blocks."""
    return _reorder_input(x, channels_last=channels_last)


def from_nchwc(image: Tensor, channels_last: bool = False) -> Tensor:
    return reorder_output(image, channels=image.shape[1], channels_last=channels_last)


def blocks_at_once(blocks: int, most: int) -> int:
    """How many blocks of channels should pose as taps of one. `most` is a power of two.

    The kernel stores its sums after each block, so joining spares stores. But with many it reads
    the weight in bursts, which the processor cannot fetch ahead.
    """
    return math.gcd(blocks, most)


def convolve(
    image: Tensor, weight: Array, bias: Array | None, window: Window, group: int = 1
) -> Tensor:
    """`weight` is reordered. An image with fewer channels than a block has is read in NCHW."""
    shift = np.zeros(len(weight), FLOAT32) if bias is None else bias.astype(FLOAT32).ravel()
    return nchwc_conv(image, *map(prim.constant, (weight, shift)), group=group, **window._asdict())
