"""Operators that make an array from their attributes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from gluonnx import primitives as prim
from gluonnx.base import ArgumentError, ShapeError
from gluonnx.ir import dims
from gluonnx.ir.dims import Dim
from gluonnx.ir.equations import same_size
from gluonnx.ir.types import FLOAT32, FLOAT64, INT32, INT64, DType
from gluonnx.ops import creation
from gluonnx.ops.attributes import Hint, Scalar, SizeAttr, Sizes
from gluonnx.ops.checks import expect_rank
from gluonnx.ops.dtypes import dtype_rule
from gluonnx.ops.random.samplers import checked_sizes
from gluonnx.ops.registry import operator
from gluonnx.ops.slicing import diagonal_mask
from gluonnx.primitives import Tensor

operator("_npi_zeros")(creation.zeros)
operator("_npi_ones")(creation.ones)
operator("_npi_arange")(creation.arange)


@operator("_npi_full_like", same_shape=True)
def full_like(
    a: Tensor, *, fill_value: Scalar, ctx: Hint[str] = "", dtype: DType | None = None
) -> Tensor:
    """`fill_value` in the shape of `a` and, without `dtype`, in its type."""
    return prim.full(a.shape, fill_value, a.dtype if dtype is None else dtype)


@operator("_npi_eye")
def eye(
    *,
    N: SizeAttr,
    M: int | Dim | None = None,
    k: int = 0,
    ctx: Hint[str] = "",
    dtype: DType = FLOAT32,
) -> Tensor:
    """An N by M matrix, square without M, with ones on its `k`-th diagonal."""
    rows, columns = checked_sizes((N, N if M is None else M))
    return prim.cast(diagonal_mask(rows, columns, k), dtype)


@operator("_npi_identity")
def identity(*, shape: Sizes = (), ctx: Hint[str] = "", dtype: DType = FLOAT32) -> Tensor:
    """The identity matrix of that shape."""
    if len(shape) != 2:
        raise ShapeError(f"shape is {shape}, but must be that of a matrix")
    return eye(N=shape[0], M=shape[1], dtype=dtype)


@operator("_npi_indices")
def indices(*, dimensions: Sizes, dtype: DType = INT32, ctx: Hint[str] = "") -> Tensor:
    """For each axis of a grid of shape `dimensions`, every element's position along it."""
    rank = len(checked_sizes(dimensions))
    if not rank:
        return prim.full((0,), 0, dtype)
    lines = [prim.unsqueeze(prim.arange(n), *range(1, rank - a)) for a, n in enumerate(dimensions)]
    return prim.stack([prim.expand(prim.cast(line, dtype), dimensions) for line in lines])


@operator("_npi_diag_indices_from", dtypes=dtype_rule(outputs=[INT64]))
def diag_indices_from(data: Tensor) -> Tensor:
    """The coordinates of the main diagonal of `data`, a row for each axis."""
    expect_rank(data, "data", 2)
    if not all(same_size(size, data.shape[0]) for size in data.shape):
        raise ShapeError(f"data has shape {data.shape}, but all its sizes must be equal")
    return prim.expand(prim.arange(data.shape[0]), (data.ndim, data.shape[0]))


@operator("_npi_logspace")
def logspace(
    *,
    start: Scalar,
    stop: Scalar,
    num: SizeAttr,
    endpoint: bool = True,
    base: float = 10,
    ctx: Hint[str] = "",
    dtype: DType = FLOAT32,
) -> Tensor:
    """`base` to the power of `num` evenly spaced exponents from `start` to `stop`."""
    exponents = creation.linspace(start=start, stop=stop, num=num, endpoint=endpoint, dtype=FLOAT64)
    return prim.cast(base**exponents, dtype)


def _define_window(name: str, weights: Sequence[float]) -> None:
    """A sum of cosines of rising frequency."""

    def body(*, M: int | Dim | None = None, ctx: Hint[str] = "", dtype: DType = FLOAT32) -> Tensor:
        if M is None:
            raise ArgumentError("M is missing; give the number of points")
        if M == 1:
            return prim.full((1,), 1, dtype)
        angles = prim.cast(prim.arange(dims.maximum(M, 0)), FLOAT64) * math.tau / (M - 1)
        terms = [prim.cos(angles * k) * weight for k, weight in enumerate(weights) if k]
        return prim.cast(sum(terms[1:], terms[0] + weights[0]), dtype)

    body.__doc__ = f"The {name.title()} window of `M` points."
    operator(f"_npi_{name}")(body)


_define_window("hanning", (0.5, -0.5))
_define_window("hamming", (0.54, -0.46))
_define_window("blackman", (0.42, -0.5, 0.08))
