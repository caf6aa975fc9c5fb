"""Operators that sum up whole arrays: a histogram, and a test for closeness."""

from __future__ import annotations

import numpy as np

from gluonnx import primitives as prim
from gluonnx.base import ArgumentError, ShapeError
from gluonnx.ir.types import FLOAT32, FLOAT64, INT32, INT64, UINT8, Array, Type
from gluonnx.ops.attributes import Floats
from gluonnx.ops.checks import expect_rank
from gluonnx.ops.dtypes import dtype_rule
from gluonnx.ops.registry import operator
from gluonnx.primitives import Tensor, expect_shape
from gluonnx.primitives.tensor import no_gradient, primitive


def _bins_of(values: Tensor, edges: Tensor) -> Tensor:
    """By bisection, the last bin whose left edge is not above each value."""
    last = int(edges.shape[0]) - 2
    found = prim.full(values.shape, 0, INT64)
    for power in reversed(range(last.bit_length())):
        further = prim.minimum(found + 2**power, last)
        found = prim.where(prim.gather(edges, further, axis=0) <= values, further, found)
    return found


def _counts_type(values: Tensor, inside: Tensor, edges: Tensor) -> Type:
    return Type((edges.shape[0] - 1,), INT64)


@primitive("Histogram", _counts_type, standard=False, prefer_numpy=True)
def _counts(values: Array, inside: Array, edges: Array) -> Array:
    """How many of the values that are `inside` each bin has. Sorting beats a search for each."""
    chosen = values[inside]
    chosen.sort()
    return np.diff([0, *np.searchsorted(chosen, edges[1:-1]), len(chosen)]).astype(INT64)


_counts.vjp(no_gradient)


@_counts.expansion
def _counts_expansion(values: Tensor, inside: Tensor, edges: Tensor) -> Tensor:
    ones = prim.cast(inside, INT64)
    return prim.segment_sum(ones, _bins_of(values, edges), count=edges.shape[0] - 1)


def _even_range(count: int, bounds: Floats | None) -> tuple[float, float]:
    if count < 1 or bounds is None or len(bounds) != 2 or not bounds[0] <= bounds[1]:
        raise ArgumentError(
            f"bin_cnt is {count} and range is {bounds}; give a positive count and (low, high)"
        )
    low, high = bounds
    return (low - 0.5, high + 0.5) if low == high else (low, high)


@operator(
    "_histogram",
    "_npi_histogram",
    uses={"bins": lambda attrs: attrs["bin_cnt"] is None},
    outputs=2,
    dtypes=dtype_rule(outputs=[INT64, None]),
)
def histogram(
    data: Tensor,
    bins: Tensor | None = None,
    *,
    bin_cnt: int | None = None,
    range: Floats | None = None,
) -> list[Tensor]:
    """How many elements fall in each bin, and the edges. The last bin includes its right edge.

    The edges are `bins`, in rising order, or those of `bin_cnt` equal parts of `range`.
    """
    values = prim.reshape(data, [data.size])
    if bins is None:
        low, high = _even_range(bin_cnt or 0, range)
        exact = np.linspace(low, high, (bin_cnt or 0) + 1)
        bins, values = prim.cast(prim.constant(exact), data.dtype), prim.cast(values, FLOAT64)
        edges = prim.cast(
            bins if data.dtype.kind == "f" else prim.constant(np.trunc(exact)), FLOAT64
        )
        inside = (values >= low) & (values <= high)
    else:
        expect_rank(bins, "bins", 1, 1)
        if bins.shape[0] < 2 or range is not None:
            raise ShapeError("bins needs at least two edges, and range goes with bin_cnt only")
        first, last = prim.slice_axis(bins, 0, 0, 1), prim.slice_axis(bins, 0, -1, None)
        edges, inside = bins, (values >= first) & (values <= last)
    return [_counts(values, inside, edges), bins]


@operator("_contrib_allclose", dtypes=dtype_rule(outputs=[UINT8]))
def allclose(
    a: Tensor, b: Tensor, *, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = True
) -> Tensor:
    """1 if `abs(a - b) <= atol + rtol * abs(b)` everywhere and else 0, as a uint8 with no axes."""
    expect_shape(b, a.shape, "b")
    a, b = (prim.cast(x, FLOAT32 if x.dtype == FLOAT32 else FLOAT64) for x in (a, b))
    distance = prim.absolute(a - b)
    close = prim.equal(a, b) | ((distance <= prim.absolute(b) * rtol + atol) & (distance < np.inf))
    if equal_nan:
        close = close | (prim.is_nan(a) & prim.is_nan(b))
    return prim.cast(prim.equal(prim.reduce_sum(prim.cast(~close, INT32)), 0), UINT8)
