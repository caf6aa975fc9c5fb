"""Reductions, softmax and sorting."""

from __future__ import annotations

import numpy as np

from gluonnx import primitives as prim
from gluonnx.converters.raising.builder import Builder, held_dtype, raises
from gluonnx.converters.raising.limits import MOST_AXES
from gluonnx.ir.dims import Size
from gluonnx.ir.graph import Entry
from gluonnx.ir.types import FLOAT32, FLOAT64, INT32, INT64
from gluonnx.primitives import Tensor

Axes = tuple[int, ...]


def _register_reduction(primitive: str, operator: str) -> None:
    @raises(primitive)
    def rule(builder: Builder, out: Tensor, x: Tensor, *, axes: Axes, keepdims: bool) -> Entry:
        entry = builder[x]
        for some in [axes] if x.ndim <= MOST_AXES else [(axis,) for axis in reversed(axes)]:
            entry = builder.op(operator, entry, axis=some, keepdims=keepdims)
        return entry


for _name in ("Sum", "Mean", "Prod", "Max", "Min"):
    _register_reduction(f"Reduce{_name}", _name.lower())


def _register_position(primitive: str) -> None:
    @raises(primitive)
    def rule(builder: Builder, out: Tensor, x: Tensor, *, axis: int, keepdims: bool) -> Entry:
        """MXNet gives the positions in the input's dtype."""
        x = x if x.dtype.kind == "f" else prim.cast(x, FLOAT64)
        entry = builder.op(primitive.lower(), x, axis=axis % x.ndim, keepdims=keepdims)
        return builder.cast(entry, held_dtype(x.dtype), INT64)


_register_position("ArgMax")
_register_position("ArgMin")

raises("Softmax")(lambda builder, out, x, *, axis: builder.op("softmax", x, axis=axis))
raises("LogSoftmax")(lambda builder, out, x, *, axis: builder.op("log_softmax", x, axis=axis))


@raises("CumSum")
def _cumsum(
    builder: Builder, out: Tensor, x: Tensor, *, axis: int, reverse: bool = False
) -> Entry | Tensor:
    if reverse:
        return prim.flip(prim.cumsum(prim.flip(x, axis), axis=axis), axis)
    return builder.op("_np_cumsum", x, axis=axis, dtype=held_dtype(x.dtype))


@raises("TopK")
def _top_k(
    builder: Builder, outs: list[Tensor], x: Tensor, *, k: Size, axis: int, largest: bool
) -> list[Entry | Tensor]:
    key = _sort_key(x, axis, largest)
    whole = not isinstance(k, int)
    options = {"axis": axis, "k": 0 if whole else k, "ret_typ": "indices", "dtype": INT32}
    order = builder.cast(builder.op("topk", key, **options, is_ascend=not largest), INT32, INT64)
    if whole and k != x.shape[axis]:
        order = builder.op("take", order, prim.arange(k), axis=axis)
    positions = builder.adopt(order, outs[1].type)
    return [prim.gather_elements(x, positions, axis=axis), positions]


def _sort_key(x: Tensor, axis: int, largest: bool) -> Tensor:
    """MXNet leaves ties in any order, so each position goes into the bits that float64 adds."""
    size, wide = x.shape[axis], prim.cast(x, FLOAT64)
    if x.dtype == FLOAT64:
        return x
    places = prim.cast(prim.arange(size), FLOAT64) / size * (-0.5 if largest else 0.5)
    places = prim.reshape(places, prim.with_size((1,) * x.ndim, axis, size))
    if x.dtype.kind != "f":
        return wide + places
    limits = np.finfo(FLOAT32)
    wide = prim.clip(wide, 2 * float(limits.min), 2 * float(limits.max))
    return wide + places * (prim.absolute(wide) + float(limits.smallest_subnormal)) * 2.0**-25
