"""Operators that onnxruntime has beyond ONNX's: fused ones, and some that early models use."""

from __future__ import annotations

import functools
import math

from gluonnx import primitives as prim
from gluonnx.converters.onnx_import.rules.elementwise import gelu
from gluonnx.converters.onnx_import.rules.indexing import gather
from gluonnx.converters.onnx_import.rules.linear import matmul
from gluonnx.converters.onnx_import.table import require, rule
from gluonnx.converters.raising.layers import converted, layer
from gluonnx.ir.types import FLOAT16, FLOAT32, INT32, INT64
from gluonnx.primitives import Tensor

fused = functools.partial(rule, widen=True)


def _plus(x: Tensor, *terms: Tensor | None) -> Tensor:
    return sum((term for term in terms if term is not None), x)


rule("com.microsoft.Gelu")(lambda x: gelu(x))
fused("com.microsoft.BiasGelu")(lambda x, bias: gelu(x + bias))
fused("com.microsoft.FastGelu")(lambda x, bias=None: gelu(_plus(x, bias), approximate="tanh"))
fused("com.microsoft.QuickGelu")(lambda x, alpha=1.702: x * prim.sigmoid(x * alpha))
fused("Affine")(lambda x, alpha=1.0, beta=0.0: x * alpha + beta)
rule("Scale")(lambda x, scale=1.0: x * scale)


@fused("ImageScaler")
def image_scaler(x: Tensor, *, bias: tuple[float, ...] = (0.0,), scale: float = 1.0) -> Tensor:
    return x * scale + prim.reshape(prim.constant(bias, x.dtype), (len(bias), 1, 1))


@rule("Crop")
def crop(x: Tensor, *, border: tuple[int, ...], scale: tuple[int, ...] = ()) -> Tensor:
    """`scale` is the size of the result."""
    left, top, right, bottom = border
    ends = (top + scale[0], left + scale[1]) if scale else (-bottom or None, -right or None)
    return prim.slice_axes(x, {2: slice(top, ends[0]), 3: slice(left, ends[1])})


@fused("com.microsoft.FusedMatMul")
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    require(not transBatchA and not transBatchB, "transBatchA or transBatchB")
    a, b = (prim.swap_axes(x, -1, -2) if turned else x for x, turned in ((a, transA), (b, transB)))
    return matmul(a, b) if alpha == 1 else matmul(a, b) * alpha


@rule("SimplifiedLayerNormalization")
def rms_norm(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    wide = prim.cast(x, FLOAT32) if x.dtype == FLOAT16 else x
    power = prim.reduce_mean(wide * wide, range(prim.normalize_axis(axis, x.ndim), x.ndim), True)
    return prim.cast(wide / prim.sqrt(power + epsilon), scale.dtype) * scale


def _layer_norm(x: Tensor, gamma: Tensor, beta: Tensor | None, epsilon: float) -> Tensor:
    beta = prim.zeros_like(gamma) if beta is None else beta
    return layer("LayerNorm", x, gamma, beta, axis=-1, eps=epsilon)


@fused("com.microsoft.SkipLayerNormalization")
def skip_layer_norm(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Tensor | None]:
    total = _plus(x, bias, skip)
    return [_layer_norm(total, gamma, beta, epsilon), None, None, total]


@fused("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> list[Tensor | None]:
    total = _plus(x, bias, skip)
    return [rms_norm(total, gamma, epsilon=epsilon), None, None, total]


@rule("com.microsoft.EmbedLayerNormalization")
def embed_layer_norm(
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Tensor]:
    """The second output is the number of tokens that the mask leaves in each row."""
    places = prim.arange(ids.shape[1]) if position_ids is None else position_ids
    rows = [gather(words, ids), gather(positions, places)]
    if segments is not None and segment_ids is not None:
        rows.append(gather(segments, segment_ids))
    dtype = FLOAT32 if words.dtype == FLOAT16 else words.dtype
    total = _plus(*(converted(x, dtype) for x in rows))  # the tables stay as they are
    out = _layer_norm(total, converted(gamma, dtype), converted(beta, dtype), epsilon)
    used = prim.zeros_like(ids) if mask is None else prim.cast(prim.equal(mask, 1), INT32)
    return [prim.cast(out, words.dtype), prim.reduce_sum(used, [1]), prim.cast(total, words.dtype)]


@fused("com.microsoft.Attention")
def attention(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    score_bias: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    qkv_hidden_sizes: tuple[int, ...] = (),
    scale: float = 0.0,
    unidirectional: int = 0,
) -> Tensor:
    require(past is None and not unidirectional, "a decoder's attention")
    batch, length, _ = x.shape
    widths = qkv_hidden_sizes or (int(weight.shape[1]) // 3,) * 3
    query, key, value = (
        prim.swap_axes(prim.reshape(part, (batch, length, num_heads, width // num_heads)), 1, 2)
        for part, width in zip(prim.split(_plus(matmul(x, weight), bias), widths, 2), widths)
    )
    scores = matmul(query, prim.swap_axes(key, 2, 3)) * (scale or 1 / math.sqrt(key.shape[3]))
    if mask is not None:
        scores = prim.where(_hidden(mask, x), scores + mask_filter_value, scores)
    mixed = matmul(prim.softmax(_plus(scores, score_bias), axis=3), value)
    return prim.reshape(prim.swap_axes(mixed, 1, 2), (batch, length, widths[2]))


def _hidden(mask: Tensor, x: Tensor) -> Tensor:
    """Which keys a query may not see, from a length for each row or a flag for each token."""
    batch, length, _ = x.shape
    if mask.shape == (batch,):
        return prim.arange(length) >= prim.reshape(prim.cast(mask, INT64), (batch, 1, 1, 1))
    require(mask.ndim in (2, 3), f"a mask of shape {mask.shape}")
    return prim.unsqueeze(mask, *range(1, 5 - mask.ndim)) <= 0
