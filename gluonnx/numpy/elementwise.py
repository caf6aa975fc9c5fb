"""Functions that work element by element. Given only numbers, they return a number."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gluonnx.frontend.arithmetic import NUMBERS, plain_number
from gluonnx.ir.types import DType
from gluonnx.numpy.dispatch import (
    ArrayLike,
    Result,
    call,
    exact_operand,
    into,
    known_dtype,
    operand,
)
from gluonnx.ops.numpy.promotion import common_dtype
from gluonnx.util import check_ufunc_options

Function = Callable[..., Result]

_UNARY = """
    absolute arccos arccosh arcsin arcsinh arctan arctanh bitwise_not cbrt ceil cos cosh degrees exp
    expm1 fix floor isfinite isinf isnan isneginf isposinf log log10 log1p log2 logical_not negative
    radians reciprocal rint sign sin sinh sqrt square tan tanh trunc
"""
_SYMMETRIC = """
    add bitwise_and bitwise_or bitwise_xor equal fmax fmin gcd hypot lcm logaddexp logical_and
    logical_or logical_xor maximum minimum multiply not_equal
"""
_ORDERED = "arctan2 copysign floor_divide fmod ldexp mod power subtract true_divide"
# For each function of two operands, the one whose scalar form it has with a number on the left.
_SWAPPED = {
    **{name: name for name in _SYMMETRIC.split()},
    **{name: f"r{name}" for name in _ORDERED.split()},
    **{"greater": "less", "greater_equal": "less_equal"},
    **{"less": "greater", "less_equal": "greater_equal"},
}
_WRAPPING = {"add", "subtract", "rsubtract", "multiply", "power"}
_COMPARING = {
    *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
    *("maximum", "minimum", "fmax", "fmin"),
}
_ALIASES = {
    "abs": "absolute",
    "acos": "arccos",
    "acosh": "arccosh",
    "asin": "arcsin",
    "asinh": "arcsinh",
    "atan": "arctan",
    "atan2": "arctan2",
    "atanh": "arctanh",
    "bitwise_invert": "bitwise_not",
    "deg2rad": "radians",
    "divide": "true_divide",
    "fabs": "absolute",
    "invert": "bitwise_not",
    "pow": "power",
    "rad2deg": "degrees",
    "remainder": "mod",
    "round": "around",
    "round_": "around",
}
__all__ = ["around", "clip", "nan_to_num", "positive"]
__all__ += [*_UNARY.split(), *_SWAPPED, *_ALIASES]


def _named(function: Function, name: str, doc: str) -> Function:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{doc} See `numpy.{name}`."
    return function


def _unary(name: str) -> Function:
    def function(x: ArrayLike, out: Any = None, **kwargs: Any) -> Result:
        check_ufunc_options(name, kwargs)
        if isinstance(x, NUMBERS):
            return getattr(np, name)(x)
        return into(out, call(f"_npi_{name}", operand(x)))

    return _named(function, name, f"`{name}` of each element.")


def _stays_whole(name: str, dtype: DType | None, value: float) -> bool:
    """Whether integers of `dtype` keep their type beside this number, or else become float64."""
    if isinstance(value, float):
        if dtype is None or not (value.is_integer() and -(2**31) <= value < 2**31):
            return False
        if name == "rpower" or (name == "power" and value < 0):  # which give fractions
            return False
        if name in _WRAPPING and dtype.kind in "iu" and dtype.itemsize < 4:
            return False
    if name in _COMPARING and dtype is not None and dtype.kind in "iu":
        return np.iinfo(dtype).min <= value <= np.iinfo(dtype).max
    return True


def _with_number(name: str, x: ArrayLike, value: Any) -> Result:
    array, value = exact_operand(x), plain_number(value)
    is_int = _stays_whole(name, known_dtype(array), value)
    return call(f"_npi_{name}_scalar", array, scalar=value, is_int=is_int)


def _in_common_type(a: Result, b: Result) -> list[Result]:
    """MXNet 1.9.1 mixes types in few operators, so that saved graphs need the casts."""
    first, second = known_dtype(a), known_dtype(b)
    if first is None or second is None or first == second:
        return [a, b]
    return [call("cast", x, dtype=common_dtype([first, second])) for x in (a, b)]


def binary(name: str, a: ArrayLike, b: ArrayLike) -> Result:
    """Apply the function of two operands called `name`."""
    if isinstance(b, NUMBERS):
        if isinstance(a, NUMBERS):
            result = getattr(np, name)(a, b)
            from_numpy = isinstance(a, np.generic) or isinstance(b, np.generic)
            return result if from_numpy else result.item()
        return _with_number(name, a, b)
    if isinstance(a, NUMBERS):
        return _with_number(_SWAPPED[name], b, a)
    a, b = exact_operand(a), exact_operand(b)
    if name not in ("add", "subtract", "multiply"):
        a, b = _in_common_type(a, b)
    return call(f"_npi_{name}", a, b)


def _binary(name: str) -> Function:
    def function(x1: ArrayLike, x2: ArrayLike, out: Any = None, **kwargs: Any) -> Result:
        check_ufunc_options(name, kwargs)
        return into(out, binary(name, x1, x2))

    return _named(function, name, f"`{name}` element by element, with broadcasting.")


def positive(x: ArrayLike, out: Any = None) -> Result:
    """A copy."""
    return plain_number(x) if isinstance(x, NUMBERS) else into(out, call("_np_copy", operand(x)))


def around(x: ArrayLike, decimals: int = 0, out: Any = None) -> Result:
    """Round to that many decimal places. Halves go to the even neighbour."""
    if isinstance(x, NUMBERS):
        return np.around(plain_number(x), decimals)
    return into(out, call("_npi_around", operand(x), decimals=decimals))


def clip(a: ArrayLike, a_min: Any = None, a_max: Any = None, out: Any = None) -> Result:
    """Limit each element to `[a_min, a_max]`. A bound is a number, an array or None."""
    low, high = -np.inf if a_min is None else a_min, np.inf if a_max is None else a_max
    if not isinstance(a, NUMBERS) and isinstance(low, NUMBERS) and isinstance(high, NUMBERS):
        return into(
            out, call("_npi_clip", operand(a), a_min=plain_number(low), a_max=plain_number(high))
        )
    a = a if a_min is None else binary("maximum", a, a_min)
    return into(out, a if a_max is None else binary("minimum", a, a_max))


def nan_to_num(
    x: ArrayLike,
    copy: bool = True,
    nan: float = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
) -> Result:
    """Replace NaN and the infinities, in place unless `copy`."""
    if isinstance(x, NUMBERS):
        return np.nan_to_num(plain_number(x), nan=nan, posinf=posinf, neginf=neginf)
    x = operand(x)
    result = call("_npi_nan_to_num", x, nan=nan, posinf=posinf, neginf=neginf)
    return into(None if copy else x, result)


globals().update({name: _unary(name) for name in _UNARY.split()})
globals().update({name: _binary(name) for name in _SWAPPED})
globals().update({alias: globals()[name] for alias, name in _ALIASES.items()})
