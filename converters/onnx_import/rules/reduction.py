"""Reductions and softmax."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from gluonnx import primitives as prim
from gluonnx.converters.onnx_import.sizes import ints
from gluonnx.converters.onnx_import.table import Site, require, rule
from gluonnx.ir.dims import product
from gluonnx.ir.types import FLOAT64
from gluonnx.ops.reduction import mean
from gluonnx.primitives import Tensor

Reduce = Callable[[Tensor, Sequence[int], bool], Tensor]


def _log_sum_exp(x: Tensor, axes: Sequence[int], keep: bool) -> Tensor:
    peak = prim.stop_gradient(prim.reduce_max(x, axes, True))
    peak = prim.where(prim.absolute(peak) < math.inf, peak, 0)
    total = prim.log(prim.reduce_sum(prim.exp(x - peak), axes, keep))
    return total + prim.reshape(peak, total.shape)


def _in_floats(reduce: Reduce) -> Reduce:
    def apply(x: Tensor, axes: Sequence[int], keep: bool) -> Tensor:
        wide = x if x.dtype.kind == "f" else prim.cast(x, FLOAT64)
        return prim.cast(reduce(wide, axes, keep), x.dtype)

    return apply


def _register(name: str, reduce: Reduce, **options: bool) -> None:
    @rule(name, **options)
    def reduction(
        x: Tensor, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        require(0 not in x.shape, "an empty input")
        chosen = [] if axes is None else ints(axes)
        return reduce(
            x, chosen if chosen or noop_with_empty_axes else range(x.ndim), bool(keepdims)
        )


_register("ReduceSum", prim.reduce_sum)
_register("ReduceMean", mean)
_register("ReduceProd", prim.reduce_prod)
_register("ReduceMax", prim.reduce_max)
_register("ReduceMin", prim.reduce_min)
_register("ReduceL1", lambda x, *how: prim.reduce_sum(prim.absolute(x), *how))
_register("ReduceSumSquare", lambda x, *how: prim.reduce_sum(x * x, *how), widen=True)
_norm = _in_floats(lambda x, *how: prim.sqrt(prim.reduce_sum(x * x, *how)))
_log_sum = _in_floats(lambda x, *how: prim.log(prim.reduce_sum(x, *how)))
_register("ReduceL2", _norm, native=True, widen=True)
_register("ReduceLogSum", _log_sum, widen=True)
_register("ReduceLogSumExp", _in_floats(_log_sum_exp), native=True, widen=True)


def _register_position(name: str, find: Callable[..., Tensor]) -> None:
    @rule(name)
    def position(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Any:
        if not select_last_index:
            return find(x, axis=axis, keepdims=bool(keepdims))
        return (x.shape[axis] - 1) - find(prim.flip(x, axis), axis=axis, keepdims=bool(keepdims))


_register_position("ArgMax", prim.arg_max)
_register_position("ArgMin", prim.arg_min)


def _register_softmax(name: str, normalize: Callable[..., Tensor]) -> None:
    @rule(name)
    def softmax(x: Tensor, *, axis: int | None = None, site: Site) -> Tensor:
        """Before opset 13, all axes from `axis` on count as one."""
        default = -1 if site.opset >= 13 else 1
        axis = prim.normalize_axis(default if axis is None else axis, x.ndim)
        if site.opset >= 13 or product(x.shape[axis + 1 :]) == 1:
            return normalize(x, axis=axis)
        rows = prim.reshape(x, (*x.shape[:axis], product(x.shape[axis:])))
        return prim.reshape(normalize(rows, axis=axis), x.shape)


_register_softmax("Softmax", prim.softmax)
_register_softmax("LogSoftmax", prim.log_softmax)


@rule("CumSum")
def cumsum(x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    along = prim.normalize_axis(ints(axis)[0], x.ndim)
    if exclusive:
        padded = prim.pad(x, {along: (0, 1) if reverse else (1, 0)})
        x = prim.reshape(
            prim.slice_axis(padded, along, *((1, None) if reverse else (None, -1))), x.shape
        )
    return prim.cumsum(x, axis=along, reverse=bool(reverse))


@rule("CumProd", native=True)
def cumprod(x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    """Each step doubles the number of factors that an element holds."""
    along = prim.normalize_axis(ints(axis)[0], x.ndim)
    size = int(x.shape[along])

    def shifted(y: Tensor, by: int) -> Tensor:
        start = by if reverse else 0
        padded = prim.pad(y, {along: (by - start, start)}, 1)
        return prim.slice_axis(padded, along, start, start + size)

    out = shifted(x, 1) if exclusive else x
    for step in range((size - 1).bit_length()):
        out = out * shifted(out, 2**step)
    return out
