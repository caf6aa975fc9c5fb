"""Mathematical functions of one array. Integers go through float32 and back, as in MXNet."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from gluonnx import primitives as prim
from gluonnx.base import DTypeError
from gluonnx.ir.types import BOOL, INT64
from gluonnx.ops.registry import operator
from gluonnx.primitives import Tensor, accurate
from gluonnx.primitives.elementwise import widened

Formula = Callable[[Tensor], Tensor]


def require_numbers(x: Tensor) -> None:
    if x.dtype == BOOL:
        raise DTypeError("it is not defined for bool; cast the input to a type of numbers")


def define_unary(name: str, formula: Formula, summary: str, *aliases: str) -> None:
    """Register `formula` as an operator without attributes."""

    def body(data: Tensor) -> Tensor:
        require_numbers(data)
        return formula(data)

    body.__doc__ = summary
    operator(name, *aliases, same_shape=True)(body)


def _rounding(formula: Formula) -> Formula:
    def rounded(x: Tensor) -> Tensor:
        return formula(x) if x.dtype.kind == "f" else prim.stop_gradient(x)

    return rounded


floor = _rounding(prim.floor)
ceil = _rounding(prim.ceil)


def _whole_below_if(condition: Tensor, x: Tensor, above: Tensor) -> Tensor:
    """`above`, which is the ceiling of `x`, or its floor. `Where` would cost more than the rest."""
    return above - prim.cast(condition & (above > x), x.dtype)


@_rounding
def trunc(x: Tensor) -> Tensor:
    return _whole_below_if(x > 0, x, prim.ceil(x))


@_rounding
def round_half_down(x: Tensor) -> Tensor:
    above = prim.ceil(x)
    return _whole_below_if(x - prim.floor(x) <= above - x, x, above)


@_rounding
def round_half_away(x: Tensor) -> Tensor:
    return prim.sign(x) * -round_half_down(-prim.absolute(x))


def sign(x: Tensor) -> Tensor:
    return prim.where(prim.is_nan(x), 0, prim.sign(x)) if x.dtype.kind == "f" else prim.sign(x)


def relu(x: Tensor) -> Tensor:
    """onnxruntime has no Relu for int64, and float64 would round large values."""
    return prim.where(x > 0, x, 0) if x.dtype == INT64 else prim.relu(x)


def square(x: Tensor) -> Tensor:
    return x * x


def rsqrt(x: Tensor) -> Tensor:
    return widened(lambda x: prim.reciprocal(prim.sqrt(x)), x)


def rcbrt(x: Tensor) -> Tensor:
    return widened(lambda x: prim.reciprocal(accurate.cbrt(x)), x)


def softsign(x: Tensor) -> Tensor:
    result = widened(lambda x: x / (1 + prim.absolute(x)), x)
    return prim.with_gradient(result, [x], lambda g, y, x: g / square(1 + prim.absolute(x)))


def degrees(x: Tensor) -> Tensor:
    return widened(lambda x: x * (180 / math.pi), x)


def radians(x: Tensor) -> Tensor:
    return widened(lambda x: x * (math.pi / 180), x)


def logical_not(x: Tensor) -> Tensor:
    return prim.cast(prim.equal(x, 0), x.dtype)


def _of_floats(function: Formula) -> Formula:
    return partial(prim.in_float, function)


# By MXNet's name: the formula and what `help` says of it.
FORMULAS: dict[str, tuple[Formula, str]] = {
    "abs": (prim.absolute, "The absolute value"),
    "arccos": (_of_floats(prim.acos), "The inverse cosine"),
    "arccosh": (_of_floats(prim.acosh), "The inverse hyperbolic cosine"),
    "arcsin": (_of_floats(prim.asin), "The inverse sine"),
    "arcsinh": (_of_floats(prim.asinh), "The inverse hyperbolic sine"),
    "arctan": (_of_floats(prim.atan), "The inverse tangent"),
    "arctanh": (_of_floats(prim.atanh), "The inverse hyperbolic tangent"),
    "cbrt": (_of_floats(accurate.cbrt), "The cube root"),
    "ceil": (ceil, "The whole number at or above the value"),
    "cos": (_of_floats(prim.cos), "The cosine"),
    "cosh": (_of_floats(prim.cosh), "The hyperbolic cosine"),
    "degrees": (degrees, "The size in degrees, from radians,"),
    "erf": (_of_floats(prim.erf), "The error function"),
    "exp": (_of_floats(prim.exp), "The exponential"),
    "expm1": (_of_floats(accurate.expm1), "`exp(x) - 1`, accurate near 0,"),
    "fix": (trunc, "The whole part, rounding toward zero,"),
    "floor": (floor, "The whole number at or below the value"),
    "log": (_of_floats(prim.log), "The natural logarithm"),
    "log10": (_of_floats(accurate.log10), "The logarithm to base 10"),
    "log1p": (_of_floats(accurate.log1p), "`log(1 + x)`, accurate near 0,"),
    "log2": (_of_floats(accurate.log2), "The logarithm to base 2"),
    "logical_not": (logical_not, "The negation, 1 for zero and 0 for all else,"),
    "negative": (prim.neg, "The negative"),
    "radians": (radians, "The size in radians, from degrees,"),
    "rcbrt": (rcbrt, "The reciprocal of the cube root"),
    "reciprocal": (_of_floats(prim.reciprocal), "The reciprocal"),
    "relu": (relu, "The positive part, `max(x, 0)`,"),
    "rint": (round_half_down, "The nearest whole number, with halves going down,"),
    "round": (round_half_away, "The nearest whole number, with halves going away from zero,"),
    "rsqrt": (rsqrt, "The reciprocal of the square root"),
    "sigmoid": (_of_floats(prim.sigmoid), "The logistic function, `1 / (1 + exp(-x))`,"),
    "sign": (sign, "The sign, as -1, 0 or 1, and 0 for NaN,"),
    "sin": (_of_floats(prim.sin), "The sine"),
    "sinh": (_of_floats(prim.sinh), "The hyperbolic sine"),
    "softsign": (softsign, "The soft sign, `x / (1 + abs(x))`,"),
    "sqrt": (_of_floats(prim.sqrt), "The square root"),
    "square": (square, "The square"),
    "tan": (_of_floats(prim.tan), "The tangent"),
    "tanh": (_of_floats(prim.tanh), "The hyperbolic tangent"),
    "trunc": (trunc, "The whole part, rounding toward zero,"),
}
_ALIASES = {"erf": ["_npx_erf"], "logical_not": [], "rcbrt": [], "reciprocal": [], "softsign": []}

for _name, (_formula, _summary) in FORMULAS.items():
    _aliases = _ALIASES.get(_name, [f"_sparse_{_name}"])
    define_unary(_name, _formula, f"{_summary} of each element.", *_aliases)
