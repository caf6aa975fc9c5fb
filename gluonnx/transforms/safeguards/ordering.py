"""A stable `TopK` from one that is not.

OpenVINO and CUDA give ties in any order, and CUDA gives positions outside the row for the ends of
a type's range. No runtime has a place for NaN, which numpy takes for the largest. So a first `TopK`
of finite keys finds the rank of each value, and a second orders the pairs of rank and position.
"""

from __future__ import annotations

import numpy as np

from gluonnx import primitives as prim
from gluonnx.ir.dims import Size, bounds
from gluonnx.ir.types import INT64, Type
from gluonnx.primitives import Tensor
from gluonnx.primitives.indexing import top_k_of_distinct
from gluonnx.primitives.tensor import PRIMITIVES, Primitive, Writer
from gluonnx.transforms.safeguards.table import safeguard

_MOST_KEYS = 2**31 - 1  # OpenVINO holds int64 in 32 bits
_DYNAMIC_ROW = 2**22  # the length up to which the keys of a dynamic row stay within those
_BEYOND = 3  # the most that `_finite_keys` moves a rank


# `arange` for an axis, which is not folded, so that a file need not store it.
_positions = Primitive(
    "Positions",
    lambda x, *, axis: np.arange(x.shape[axis], dtype=INT64),
    lambda x, *, axis: Type((x.shape[axis],), INT64),
    standard=False,
)


@_positions.onnx
def _positions_onnx(writer: Writer, x: Tensor, *, axis: int) -> str:
    limit = writer.node("Squeeze", writer.sizes([x.shape[axis]]))
    return writer.node("Range", prim.scalar(0, INT64), limit, prim.scalar(1, INT64))


def _finite_keys(x: Tensor) -> tuple[Tensor, Tensor]:
    """`x` within the ends of its range, and by how many values each element lies beyond its key."""
    most = np.finfo(x.dtype).max
    limit = float(np.nextafter(most, x.dtype.type(0)))
    keys = prim.maximum(prim.where(x < limit, x, limit), -limit)
    excess = prim.clip((x - keys) / (float(most) - limit), 1 - _BEYOND, _BEYOND - 1)
    return keys, prim.cast(prim.where(prim.equal(x, x), excess, _BEYOND), INT64)


def _ranks(keys: Tensor, k: Size, axis: int, largest: bool) -> Tensor:
    """Numbers up to `k + 2` that order the best `k` keys before the rest. Ties share one."""
    best, order = top_k_of_distinct(keys, k, axis, largest)
    shifted = prim.pad(best, {axis: (1, 0)})
    before = prim.reshape(prim.slice_axis(shifted, axis, 0, -1), best.shape)
    numbers = prim.cumsum(prim.cast(~prim.equal(best, before), INT64), axis=axis)
    rest = prim.full(keys.shape, k + 2, INT64)
    ranks = prim.scatter_elements(rest, order, numbers, axis=axis, reduction="none")
    if k == keys.shape[axis]:
        return ranks
    last = prim.reshape(
        prim.slice_axis(shifted, axis, -1, None), prim.with_size(keys.shape, axis, 1)
    )
    return prim.where(prim.equal(keys, last), k + 1, ranks)


def _first_of(ranks: Tensor, k: Size, axis: int) -> Tensor:
    """The positions of the `k` lowest ranks, of equal ones in their order."""
    size = ranks.shape[axis]
    places = prim.reshape(_positions(ranks, axis=axis), (size, *(1,) * (ranks.ndim - axis - 1)))
    return top_k_of_distinct(ranks * size + places, k, axis, False)[1]


@safeguard(PRIMITIVES["TopK"], when=lambda step, flow: True)
def _stable(top_k: Primitive, x: Tensor, *, k: Size, axis: int, largest: bool) -> list[Tensor]:
    size = x.shape[axis]
    if x.dtype.kind == "f":
        keys, excess = _finite_keys(x)
        ranks = _ranks(keys, k, axis, largest) + (_BEYOND - excess if largest else _BEYOND + excess)
    else:
        ranks = _ranks(x, k, axis, largest)
    longest = size if isinstance(size, int) else min(bounds(size)[1], _DYNAMIC_ROW)
    if (bounds(k)[1] + 2 * _BEYOND + 3) * longest <= _MOST_KEYS:
        order = _first_of(ranks, k, axis)
    else:  # a radix sort of two digits
        radix = _MOST_KEYS // size
        high = ranks / radix
        by_low = _first_of(ranks - high * radix, size, axis)
        by_high = _first_of(prim.gather_elements(high, by_low, axis=axis), k, axis)
        order = prim.gather_elements(by_low, by_high, axis=axis)
    return [prim.gather_elements(x, order, axis=axis), order]
