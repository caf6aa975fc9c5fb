"""Windows that are placed by positions: unpooling, folding and deformable convolution."""

from __future__ import annotations

from typing import Any

from gluonnx import primitives as prim
from gluonnx.converters.onnx_import.rules.windows import Ints, Window
from gluonnx.converters.onnx_import.sizes import ints, sizes
from gluonnx.converters.onnx_import.table import require, rule
from gluonnx.converters.raising.layers import layer
from gluonnx.ir.dims import product
from gluonnx.primitives import Tensor


@rule("MaxUnpool", native=True)
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    """The indices count through the whole result, as in onnxruntime."""
    window = Window.of(x, kernel_shape, strides, ())
    columns = zip(x.shape[2:], window.stride, window.kernel, window.pads(x, pads, "NOTSET"))
    least = (*x.shape[:2], *((n - 1) * step + size - sum(pad) for n, step, size, pad in columns))
    shape = least if output_shape is None else sizes(output_shape)
    places, values = (prim.reshape(each, (x.size,)) for each in (indices, x))
    blank = prim.full((product(shape),), 0, x.dtype)
    return prim.reshape(
        prim.scatter_elements(blank, places, values, axis=0, reduction="none"), shape
    )


@rule("Col2Im", native=True)
def col2im(
    x: Tensor,
    image_shape: Tensor,
    block_shape: Tensor,
    *,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    image = ints(image_shape)
    like = Tensor((1, 1, *image), x.dtype)
    window = Window.of(like, ints(block_shape), strides, dilations)
    widths = window.pads(like, pads, "NOTSET")
    padded = tuple(size + sum(pair) for size, pair in zip(image, widths))
    out = layer("col2im", x, output_size=padded, pad=(0,) * len(image), **window._asdict())
    kept = (slice(before, before + size) for size, (before, _) in zip(image, widths))
    return prim.slice_axes(out, dict(enumerate(kept, 2)))


@rule("DeformConv")
def deform_conv(
    x: Tensor,
    weight: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    offset_group: int = 1,
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    """Of MXNet's two operators, the modulated one treats the border as ONNX does."""
    window = Window.of(x, kernel_shape or weight.shape[2:], strides, dilations)
    require(x.ndim == 4, "a rank other than 4")
    if mask is None:
        mask = prim.full(prim.with_size(offset.shape, 1, offset.shape[1] // 2), 1, x.dtype)
    options: dict[str, Any] = {
        "num_filter": int(weight.shape[0]),
        "num_group": group,
        "num_deformable_group": offset_group,
        "no_bias": bias is None,
        "im2col_step": 1,  # it must divide the batch
    }
    x = prim.pad(x, dict(enumerate(window.pads(x, pads, "NOTSET"), 2)))
    operands = x, offset, mask, weight, bias
    return layer(
        "_contrib_ModulatedDeformableConvolution", *operands, **window._asdict(), **options
    )
