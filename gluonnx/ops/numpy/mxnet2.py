"""Operators that came with MXNet 2.0. They export to ONNX, but 1.9.1 lacks them."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from gluonnx import primitives as prim
from gluonnx.base import ArgumentError, ShapeError
from gluonnx.ir.dims import Dim, product
from gluonnx.ir.equations import broadcast_shapes, same_size
from gluonnx.ir.types import BOOL, FLOAT32, FLOAT64, INT64, DType
from gluonnx.ops.attributes import Hint, Ints, SizeAttr
from gluonnx.ops.checks import expect_float, expect_rank
from gluonnx.ops.dtypes import dtype_rule
from gluonnx.ops.indexing import as_rows, boolean_mask, coordinate_rows, flat_positions, scattered
from gluonnx.ops.numpy.promotion import common_dtype, fractional, promoted, promoting
from gluonnx.ops.numpy.shapes import broadcast
from gluonnx.ops.ordering import along
from gluonnx.ops.random.samplers import checked_sizes
from gluonnx.ops.registry import operator as any_operator
from gluonnx.primitives import Tensor, expect_shape
from gluonnx.primitives.linalg import triangle
from gluonnx.primitives.tensor import Primitive

operator = functools.partial(any_operator, in_mxnet=False)


def _define_masked(name: str, function: Primitive, masked: float) -> None:
    def body(
        data: Tensor,
        mask: Tensor,
        *,
        axis: int = -1,
        temperature: float | None = None,
        normalize: Hint[bool | None] = True,
    ) -> Tensor:
        expect_float(data)
        kept = prim.cast(mask, BOOL)
        broadcast(kept, data.shape)
        scores = data if temperature in (None, 1) else data / temperature
        scores = prim.where(kept, scores, float(np.finfo(data.dtype).min))
        return prim.where(kept, function(scores, axis=prim.normalize_axis(axis, data.ndim)), masked)

    body.__doc__ = f"`{name}` over the elements where `mask` holds. The others give {masked}."
    operator(f"masked_{name}", f"_npx_masked_{name}", dtypes=dtype_rule(free=["mask"]))(body)


_define_masked("softmax", prim.softmax, 0)
_define_masked("log_softmax", prim.log_softmax, -np.inf)


@operator("_npi_advanced_indexing", dtypes=dtype_rule(free=["indices"]))
def advanced_indexing(data: Tensor, indices: Tensor) -> Tensor:
    """`data[indices]`, for positions or a mask along the first axis."""
    if indices.dtype == BOOL:
        return boolean_mask(data, indices)
    return prim.gather(data, prim.cast(indices, INT64), axis=0)


@operator("_npi_advanced_indexing_multiple", dtypes=dtype_rule(free=["indices"]))
def advanced_indexing_multiple(data: Tensor, indices: Tensor) -> Tensor:
    """`data[indices[0], indices[1], ...]`."""
    coordinates = coordinate_rows(indices)
    return prim.gather(
        as_rows(data, len(coordinates)), flat_positions(coordinates, data.shape), axis=0
    )


def _addressed(a: Tensor, ind: Tensor, val: Tensor) -> tuple[Sequence[Tensor], Tensor]:
    """The coordinates in the columns of `ind`, and a value for each."""
    coordinates = coordinate_rows(prim.reshape(ind, (*ind.shape, 1, 1)[: max(ind.ndim, 2)]))
    return coordinates, broadcast(val, coordinates[0].shape + a.shape[len(coordinates) :])


@operator("_npx_index_add", dtypes=dtype_rule(free=["ind"]))
def index_add(a: Tensor, ind: Tensor, val: Tensor) -> Tensor:
    """A copy with `val` added at the coordinates in the columns of `ind`, repeats included."""
    coordinates, values = _addressed(a, ind, val)
    places = flat_positions(coordinates, a.shape)
    count = product(a.shape[: len(coordinates)])
    places = prim.gather(prim.arange(count), prim.reshape(places, [places.size]), axis=0)
    sums = prim.segment_sum(as_rows(values, coordinates[0].ndim), places, count=count)
    return a + prim.reshape(sums, a.shape)


@operator("_npx_index_update", dtypes=dtype_rule(free=["ind"]))
def index_update(a: Tensor, ind: Tensor, val: Tensor) -> Tensor:
    """A copy with `val` at the coordinates in the columns of `ind`."""
    return scattered(a, *_addressed(a, ind, val), "val")


@operator("_npi_repeats")
def repeat_each(data: Tensor, *, repeats: Ints, axis: int | None = None) -> Tensor:
    """Repeat each element along `axis`, or in the flattened array, by its own count."""
    data, axis = along(data, axis)
    if min(repeats, default=0) < 0 or not same_size(data.shape[axis], len(repeats)):
        raise ShapeError(f"repeats must hold a count for each of the {data.shape[axis]} elements")
    places = np.repeat(np.arange(len(repeats)), np.array(repeats, INT64))
    return prim.gather(data, prim.constant(places, INT64), axis=axis)


@operator("_npi_rollaxis")
def rollaxis(data: Tensor, *, axis: int, start: int = 0) -> Tensor:
    """Move an axis to before the one that is now at `start`."""
    axis, start = prim.normalize_axis(axis, data.ndim), start + data.ndim if start < 0 else start
    if not 0 <= start <= data.ndim:
        raise ArgumentError(f"start is out of range for an array with {data.ndim} axes")
    return prim.move_axis(data, axis, start - (start > axis))


@operator("_npi_tri")
def tri(
    *,
    N: SizeAttr,
    M: int | Dim | None = None,
    k: int = 0,
    dtype: DType = FLOAT32,
    ctx: Hint[str] = "",
) -> Tensor:
    """An N by M matrix, square without M, with ones up to its `k`-th diagonal."""
    return triangle(prim.full(checked_sizes((N, N if M is None else M)), 1, dtype), offset=k)


@operator("_npi_kron", dtypes=promoting())
def kron(a: Tensor, b: Tensor) -> Tensor:
    """The Kronecker product: a block `b` for each element of `a`, scaled by it."""
    rank = max(a.ndim, b.ndim)
    a, b = (prim.unsqueeze(x, *range(rank - x.ndim)) for x in promoted(a, b))
    blocks = prim.unsqueeze(a, *range(1, 2 * rank, 2)) * prim.unsqueeze(b, *range(0, 2 * rank, 2))
    return prim.reshape(blocks, [m * n for m, n in zip(a.shape, b.shape)])


def _components(x: Tensor, axis: int) -> list[Tensor]:
    x = prim.move_axis(x, axis, 0)
    if int(x.shape[0]) not in (2, 3):
        raise ShapeError(f"the vectors have {x.shape[0]} elements, but must have 2 or 3")
    parts = [prim.squeeze(part, 0) for part in prim.split(x, [1] * int(x.shape[0]), 0)]
    return [*parts, prim.zeros_like(parts[0])][:3]


@operator("_npi_cross", dtypes=promoting())
def cross(a: Tensor, b: Tensor, *, axisa: int = -1, axisb: int = -1, axisc: int = -1) -> Tensor:
    """The cross products of vectors of three elements, or of two, whose third counts as 0."""
    (x, y, z), (u, v, w) = map(_components, promoted(a, b), (axisa, axisb))
    broadcast_shapes(x.shape, u.shape)
    if a.shape[axisa] == b.shape[axisb] == 2:
        return x * v - y * u
    return prim.stack([y * w - z * v, z * u - x * w, x * v - y * u], axisc)


@operator(
    "_npi_interp",
    uses={"x": lambda attrs: not attrs["x_is_scalar"]},
    dtypes=promoting(fractional),
)
def interp(
    xp: Tensor,
    fp: Tensor,
    x: Tensor | None = None,
    *,
    left: float | None = None,
    right: float | None = None,
    period: float | None = None,
    x_scalar: float = 0,
    x_is_scalar: bool = False,
) -> Tensor:
    """At each `x`, the line through the points `(xp, fp)`, which is `left` and `right` outside."""
    if period is not None:
        raise ArgumentError("period is not supported; reduce x and xp by it first")
    expect_rank(xp, "xp", 1, 1)
    expect_shape(fp, xp.shape, "fp")
    dtype = fractional(common_dtype(each.dtype for each in (xp, fp, x) if each is not None))
    x = prim.scalar(x_scalar, FLOAT64) if x is None else prim.cast(x, FLOAT64)
    xp, fp, last = prim.cast(xp, FLOAT64), prim.cast(fp, FLOAT64), xp.shape[0] - 1
    passed = prim.reduce_sum(prim.cast(xp <= prim.unsqueeze(x, -1), INT64), [-1])
    before, after = prim.maximum(passed - 1, 0), prim.minimum(passed, last)
    x0, x1, y0, y1 = (prim.gather(p, at, axis=0) for p in (xp, fp) for at in (before, after))
    out = y0 + (y1 - y0) * (x - x0) / prim.where(prim.equal(x0, x1), 1, x1 - x0)
    out = out if left is None else prim.where(x < x0, left, out)
    return prim.cast(out if right is None else prim.where(x > x1, right, out), dtype)
