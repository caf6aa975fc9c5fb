"""Constants, shapes, ranges and random draws."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gluonnx import primitives as prim
from gluonnx.converters.onnx_import.protos import dtype_of
from gluonnx.converters.onnx_import.sizes import floats, sizes, values_of
from gluonnx.converters.onnx_import.table import require, rule
from gluonnx.ir import dims
from gluonnx.ir.dims import is_static
from gluonnx.ir.types import FLOAT32, INT64, Array
from gluonnx.primitives import Tensor

_FLOAT = 1  # ONNX's code for float32


@rule("Constant")
def constant(
    *,
    value: Array | None = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
) -> Tensor:
    forms = zip(
        (value, value_float, value_floats, value_int, value_ints),
        (None, FLOAT32, FLOAT32, INT64, INT64),
    )
    (given,) = (prim.constant(x, dtype) for x, dtype in forms if x is not None)
    return given


@rule("Shape")
def shape(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return prim.size_vector(x.shape[start:end])


rule("Size")(lambda x: prim.scalar(x.size, INT64))


@rule("ConstantOfShape")
def constant_of_shape(shape: Tensor, *, value: Array | None = None) -> Tensor:
    return prim.expand(
        prim.constant(np.float32(0) if value is None else value.flat[0]), sizes(shape)
    )


@rule("Range")
def arange(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = _FLOAT) -> Tensor:
    bounds, dtype = (start, limit, delta), start.dtype
    if dtype.kind == "f" and is_static([values_of(x).tolist() for x in bounds]):
        first, last, step = (floats(x)[0] for x in bounds)
        count = max(math.ceil((last - first) / step), 0)
        out = prim.constant(first + np.arange(count) * step, dtype)
        line = start + prim.cast(prim.arange(count), dtype) * delta
        return prim.with_gradient(out, [line], lambda grad, out, line: grad)
    begin, end, stride = (sizes(x)[0] for x in bounds)
    distance = end - begin if stride > 0 else begin - end
    out = prim.arange(dims.maximum(dims.ceil_div(distance, abs(int(stride))), 0))
    out = out if stride == 1 else out * stride
    return prim.cast(out if begin == 0 else out + begin, dtype)


@rule("EyeLike")
def eye_like(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    rows, columns = map(prim.arange, x.shape)
    diagonal = prim.equal(prim.unsqueeze(rows + k, 1), columns)
    return prim.cast(diagonal, x.dtype if dtype is None else dtype_of(dtype))


@rule("Trilu", native=True)
def trilu(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    rows, columns = map(prim.arange, x.shape[-2:])
    edge = prim.unsqueeze(rows if k is None else rows + prim.reshape(k, ()), 1)
    return prim.where(columns >= edge if upper else columns <= edge, x, 0)


@rule("OneHot", native=True)
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    (count,) = sizes(prim.cast(depth, INT64))
    positions = prim.unsqueeze(prim.cast(indices, INT64), axis)
    classes = prim.reshape(prim.arange(count), prim.with_size((1,) * positions.ndim, axis, count))
    off, on = (prim.reshape(each, ()) for each in prim.split(values, (1, 1), 0))
    chosen = prim.equal(prim.where(positions < 0, positions + count, positions), classes)
    return prim.where(chosen, on, off)


@rule("RandomUniform")
def random_uniform(*, shape: Any, dtype: int = _FLOAT, low: float = 0, high: float = 1) -> Tensor:
    require(dtype_of(dtype).kind == "f", "an integer dtype")
    return prim.cast(prim.random_uniform(shape), dtype_of(dtype)) * (high - low) + low


@rule("RandomNormal")
def random_normal(*, shape: Any, dtype: int = _FLOAT, mean: float = 0, scale: float = 1) -> Tensor:
    require(dtype_of(dtype).kind == "f", "an integer dtype")
    return prim.cast(prim.random_normal(shape), dtype_of(dtype)) * scale + mean


@rule("RandomUniformLike")
def random_uniform_like(x: Tensor, *, dtype: int = 0, low: float = 0, high: float = 1) -> Tensor:
    draws = prim.cast(prim.random_uniform(x.shape), dtype_of(dtype) if dtype else x.dtype)
    return draws * (high - low) + low


@rule("RandomNormalLike")
def random_normal_like(x: Tensor, *, dtype: int = 0, mean: float = 0, scale: float = 1) -> Tensor:
    draws = prim.cast(prim.random_normal(x.shape), dtype_of(dtype) if dtype else x.dtype)
    return draws * scale + mean
