"""`contrib.isnan` and its relatives, made of comparisons so that real MXNet loads their graphs."""

from __future__ import annotations

from gluonnx.frontend.namespace import Call, Outputs, shared
from gluonnx.frontend.operand import Operand


@shared("_contrib_")
def isnan(call: Call, data: Operand) -> Outputs:
    """1 where an element is NaN and 0 elsewhere, in the type of `data`."""
    return call("_not_equal", data, data)


@shared("_contrib_")
def isfinite(call: Call, data: Operand) -> Outputs:
    """1 where an element is neither infinite nor NaN and 0 elsewhere, in the type of `data`."""
    return call("_equal_scalar", call("_mul_scalar", data, scalar=0), scalar=0)


@shared("_contrib_")
def isinf(call: Call, data: Operand) -> Outputs:
    """1 where an element is infinite and 0 elsewhere, in the type of `data`."""
    return call("_equal", isfinite(call, data), isnan(call, data))
