"""Which operator stands behind `a + b` and its relatives."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gluonnx.base import ArgumentError
from gluonnx.frontend.namespace import Call
from gluonnx.ir.dims import Dim
from gluonnx.ir.mode import mode

NUMBERS = (float, int, np.generic, Dim)


class Binary(NamedTuple):
    broadcasting: str
    elementwise: str  # what MXNet uses between symbols, which then do not broadcast
    right_scalar: str
    left_scalar: str
    numbers: Callable[[Any, Any], Any]

    def __call__(self, call: Call, lhs: Any, rhs: Any) -> Any:
        if mode.trace is None and hasattr(rhs, "_buffer") and hasattr(lhs, "_buffer"):
            return call(self.broadcasting, lhs, rhs)
        if isinstance(rhs, NUMBERS):
            if isinstance(lhs, NUMBERS):
                return self.numbers(lhs, rhs)
            return call(self.right_scalar, lhs, scalar=plain_number(rhs))
        if isinstance(lhs, NUMBERS):
            return call(self.left_scalar, rhs, scalar=plain_number(lhs))
        for x in (lhs, rhs):
            if not hasattr(x, "_as_array"):
                raise ArgumentError(
                    f"cannot combine an array with a {type(x).__name__}; use mx.nd.array on it"
                )
        if mode.trace is not None:
            return call(self.broadcasting, lhs, rhs, _hint=self.elementwise)
        symbolic = hasattr(lhs, "list_outputs") and hasattr(rhs, "list_outputs")
        return call(self.elementwise if symbolic else self.broadcasting, lhs, rhs)


def plain_number(value: Any) -> Any:
    """A scalar as an attribute takes it."""
    if type(value) is float:
        return value
    value = value.item() if isinstance(value, np.generic) else value
    return int(value) if isinstance(value, bool) else value


def _test(name: str, mirrored: str, numbers: Callable[[Any, Any], Any]) -> Binary:
    names = f"broadcast_{name}", f"_{name}", f"_{name}_scalar", f"_{mirrored}_scalar"
    return Binary(*names, lambda a, b: int(numbers(a, b)))


BINARY = {
    "add": Binary("broadcast_add", "_Plus", "_PlusScalar", "_PlusScalar", operator.add),
    "subtract": Binary("broadcast_sub", "_Minus", "_MinusScalar", "_RMinusScalar", operator.sub),
    "multiply": Binary("broadcast_mul", "_Mul", "_MulScalar", "_MulScalar", operator.mul),
    "divide": Binary("broadcast_div", "_Div", "_DivScalar", "_RDivScalar", operator.truediv),
    "modulo": Binary("broadcast_mod", "_Mod", "_ModScalar", "_RModScalar", operator.mod),
    "power": Binary("broadcast_power", "_Power", "_PowerScalar", "_rpower_scalar", operator.pow),
    "maximum": Binary("broadcast_maximum", "_Maximum", "_MaximumScalar", "_MaximumScalar", max),
    "minimum": Binary("broadcast_minimum", "_Minimum", "_MinimumScalar", "_MinimumScalar", min),
    "hypot": Binary("broadcast_hypot", "_Hypot", "_HypotScalar", "_HypotScalar", np.hypot),
    "equal": _test("equal", "equal", operator.eq),
    "not_equal": _test("not_equal", "not_equal", operator.ne),
    "greater": _test("greater", "lesser", operator.gt),
    "greater_equal": _test("greater_equal", "lesser_equal", operator.ge),
    "lesser": _test("lesser", "greater", operator.lt),
    "lesser_equal": _test("lesser_equal", "greater_equal", operator.le),
    "logical_and": _test("logical_and", "logical_and", lambda a, b: bool(a and b)),
    "logical_or": _test("logical_or", "logical_or", lambda a, b: bool(a or b)),
    "logical_xor": _test("logical_xor", "logical_xor", lambda a, b: bool(a) != bool(b)),
}
