"""Which operator stands behind `a + b` and its relatives."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gluonnx.base import ArgumentError
from gluonnx.frontend.dispatch import Dispatcher
from gluonnx.frontend.operand import Operand
from gluonnx.ir.dims import Dim

NUMBERS = (float, int, np.generic, Dim)
OnNumbers = Callable[[Any, Any], object]


class Binary(NamedTuple):
    broadcasting: str
    elementwise: str  # what MXNet uses between symbols, which then do not broadcast
    right_scalar: str
    left_scalar: str
    numbers: OnNumbers

    def __call__(self, call: Dispatcher, lhs: object, rhs: object) -> Any:
        if isinstance(rhs, NUMBERS):
            if isinstance(lhs, NUMBERS):
                return self.numbers(lhs, rhs)
            return call.apply(self.right_scalar, (lhs,), {"scalar": plain_number(rhs)})
        if isinstance(lhs, NUMBERS):
            return call.apply(self.left_scalar, (rhs,), {"scalar": plain_number(lhs)})
        if isinstance(lhs, Operand) and isinstance(rhs, Operand):
            return call.combine(self.broadcasting, self.elementwise, lhs, rhs)
        found = type(rhs if isinstance(lhs, Operand) else lhs).__name__
        raise ArgumentError(f"cannot combine an array with a {found}; use mx.nd.array on it")


def plain_number(value: object) -> Any:
    """A scalar as an attribute takes it."""
    if type(value) is float:
        return value
    value = value.item() if isinstance(value, np.generic) else value
    return int(value) if isinstance(value, bool) else value


def _test(name: str, mirrored: str, numbers: OnNumbers) -> Binary:
    names = f"broadcast_{name}", f"_{name}", f"_{name}_scalar", f"_{mirrored}_scalar"
    return Binary(*names, lambda a, b: int(bool(numbers(a, b))))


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
