"""Operators that choose among given items: classes, orders and distinct candidates."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from gluonnx import primitives as prim
from gluonnx.base import ArgumentError, ShapeError
from gluonnx.ir.dims import product, surely_less
from gluonnx.ir.types import FLOAT64, INT64, Array, Type, as_dtype
from gluonnx.ops.attributes import Ints, Sizes
from gluonnx.ops.checks import expect_float, expect_rank
from gluonnx.ops.dtypes import dtype_rule
from gluonnx.ops.random.samplers import checked_sizes
from gluonnx.ops.registry import operator
from gluonnx.primitives import Tensor
from gluonnx.primitives.random import random_key
from gluonnx.primitives.tensor import no_gradient, primitive

# The largest count up to which each type of index holds every whole number.
_MOST_CLASSES = {"uint8": 2**8, "float16": 2**11, "float32": 2**24, "int32": 2**31}


@primitive(
    "SearchSorted",
    lambda edges, points: Type(points.shape, INT64),
    standard=False,
    prefer_numpy=True,
)
def _search_sorted(edges: Array, points: Array) -> Array:
    """For each row, how many of its sorted `edges` are at most each of its `points`."""
    width = edges.shape[1]
    count = np.zeros(points.shape, INT64)
    for bit in reversed(range(width.bit_length())):
        tried = np.minimum(count + (1 << bit), width)
        count = np.where(np.take_along_axis(edges, tried - 1, 1) <= points, tried, count)
    return count


_search_sorted.vjp(no_gradient)


@_search_sorted.expansion
def _count_edges(edges: Tensor, points: Tensor) -> Tensor:
    passed = prim.unsqueeze(edges, 1) <= prim.unsqueeze(points, 2)
    return prim.reduce_sum(prim.cast(passed, INT64), (2,), keepdims=False)


@operator(
    "_sample_multinomial",
    "sample_multinomial",
    outputs=lambda attrs: 2 if attrs["get_prob"] else 1,
    dtypes=dtype_rule(outputs=lambda attrs, shared: [as_dtype(attrs["dtype"]), shared]),
)
def sample_multinomial(
    data: Tensor,
    *,
    shape: Sizes = (),
    get_prob: bool = False,
    dtype: Literal["float16", "float32", "float64", "int32", "uint8"] = "int32",
) -> list[Tensor]:
    """`shape` class numbers for each row of probabilities along the last axis.

    `get_prob` adds the logarithm of each drawn class's probability, which has a gradient.
    """
    expect_float(data)
    if data.ndim == 0 or data.shape[-1] == 0:
        raise ShapeError("data must have a last axis with at least one class")
    *batch, classes = data.shape
    if surely_less(_MOST_CLASSES.get(dtype, 2**53), classes):
        raise ArgumentError(f"{dtype} cannot number {classes} classes; choose a wider dtype")
    drawn = (*batch, *checked_sizes(shape)) or (1,)
    rows = prim.reshape(data, (product(batch), classes))
    edges = prim.cumsum(prim.cast(rows, FLOAT64), axis=1)
    points = prim.random_uniform((product(batch), product(shape)), FLOAT64)
    points = points * prim.slice_axis(edges, 1, -1, None)
    chosen = prim.minimum(_search_sorted(edges, points), classes - 1)
    results = [prim.cast(chosen, as_dtype(dtype))]
    if get_prob:
        results.append(prim.log(prim.gather_elements(rows, chosen, axis=1)))
    return [prim.reshape(x, drawn) for x in results]


@operator("_shuffle", "shuffle", "_npi_shuffle", same_shape=True)
def shuffle(data: Tensor) -> Tensor:
    """A copy with the entries of the first axis in random order."""
    expect_rank(data, "data", 1)
    count = data.shape[0]
    order = prim.top_k(prim.random_uniform((count,), FLOAT64), count, 0, largest=True)[1]
    return prim.gather(data, order, axis=0)


def _zipfian_types(key: Tensor, *, range_max: int, shape: Ints) -> list[Type]:
    return [Type(shape, INT64), Type(shape[:1], INT64)]


@primitive("RandomUniqueZipfian", _zipfian_types, standard=False)
def _unique_zipfian(key: Array, *, range_max: int, shape: Ints) -> tuple[Array, Array]:
    source, wanted = np.random.default_rng(int(key)), shape[1]
    samples, trials = np.empty(shape, INT64), np.empty(shape[0], INT64)
    for row in range(shape[0]):
        drawn = firsts = np.empty(0, INT64)
        while len(firsts) < wanted:
            more = np.exp(source.random(max(len(drawn), 2 * wanted)) * math.log(range_max))
            drawn = np.concatenate([drawn, np.rint(more).astype(INT64) - 1])
            firsts = np.sort(np.unique(drawn, return_index=True)[1])
        samples[row], trials[row] = drawn[firsts[:wanted]], firsts[wanted - 1] + 1
    return samples, trials


@operator("_sample_unique_zipfian", outputs=2, dtypes=dtype_rule(outputs=[INT64]))
def sample_unique_zipfian(*, range_max: int, shape: Ints = ()) -> list[Tensor]:
    """Rows of distinct, log-uniform classes below `range_max`, and the draws that each row took."""
    if len(shape) != 2 or min(shape) < 1:
        raise ShapeError(f"shape is {shape}, but must be (rows, classes a row), both at least 1")
    if shape[1] > range_max:
        raise ArgumentError(f"range_max is {range_max}, too few for {shape[1]} distinct classes")
    return _unique_zipfian.several(random_key(), range_max=range_max, shape=shape)
