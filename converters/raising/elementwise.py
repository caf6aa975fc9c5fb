"""Arithmetic, logic and casts."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from gluonnx import primitives as prim
from gluonnx.converters.raising import patterns
from gluonnx.converters.raising.builder import Builder, held_dtype, held_shape, literal, raises
from gluonnx.converters.raising.limits import MOST_AXES
from gluonnx.ir.graph import Entry
from gluonnx.ir.types import BOOL, FLOAT16, FLOAT32, INT64, DType
from gluonnx.primitives import Tensor

_UNARY = {
    "Neg": "negative",
    "Not": "logical_not",
    **{name: name.lower() for name in ("Sign", "Floor", "Ceil", "Reciprocal", "Sqrt", "Exp")},
    **{name: name.lower() for name in ("Log", "Erf", "Sin", "Cos", "Tan", "Sinh", "Cosh")},
    **{name: f"arc{name[1:]}" for name in ("Asin", "Acos", "Atan", "Asinh", "Acosh", "Atanh")},
}
_ACTIVATIONS = {"Relu": "relu", "Sigmoid": "sigmoid", "Tanh": "tanh", "Softplus": "softrelu"}


class _Binary(NamedTuple):
    """The operators for two arrays, and for a number on the right and on the left."""

    arrays: str
    right: str
    left: str


_BINARY = {
    "Add": _Binary("add", "plus", "plus"),
    "Sub": _Binary("sub", "minus", "rminus"),
    "Mul": _Binary("mul", "mul", "mul"),
    "Div": _Binary("div", "div", "rdiv"),
    "Pow": _Binary("power", "power", "rpower"),
    "Max": _Binary("maximum", "maximum", "maximum"),
    "Min": _Binary("minimum", "minimum", "minimum"),
    "Equal": _Binary("equal", "equal", "equal"),
    "Less": _Binary("lesser", "lesser", "greater"),
    "LessOrEqual": _Binary("lesser_equal", "lesser_equal", "greater_equal"),
    "Greater": _Binary("greater", "greater", "lesser"),
    "GreaterOrEqual": _Binary("greater_equal", "greater_equal", "lesser_equal"),
    "And": _Binary("logical_and", "logical_and", "logical_and"),
    "Or": _Binary("logical_or", "logical_or", "logical_or"),
    "Xor": _Binary("logical_xor", "logical_xor", "logical_xor"),
}
_MODULO = _Binary("mod", "mod", "rmod")


def _binary(builder: Builder, out: Tensor, a: Tensor, b: Tensor, names: _Binary) -> Entry:
    if (number := literal(b)) is not None and held_shape(a.shape) == held_shape(out.shape):
        entry = builder.op(f"_{names.right}_scalar", a, scalar=number)
    elif (number := literal(a)) is not None and held_shape(b.shape) == held_shape(out.shape):
        entry = builder.op(f"_{names.left}_scalar", b, scalar=number)
    elif a.shape == b.shape and names.arrays in ("add", "sub", "mul", "div"):
        entry = builder.op(f"elemwise_{names.arrays}", a, b)
    else:
        operands = (a, b) if out.ndim <= MOST_AXES else (prim.expand(x, out.shape) for x in (a, b))
        entry = builder.op(f"broadcast_{names.arrays}", *operands)
    return builder.cast(entry, held_dtype(a.dtype), held_dtype(out.dtype))


def _register(primitive: str) -> None:
    @raises(primitive)
    def rule(builder: Builder, out: Tensor, *inputs: Tensor) -> Entry | Tensor:
        if primitive in _UNARY:
            return builder.op(_UNARY[primitive], *inputs)
        if primitive in _BINARY:
            a, b = inputs
            return patterns.layer_at(builder, out) or _binary(
                builder, out, a, b, _BINARY[primitive]
            )
        if out.dtype.kind != "f":
            return prim.maximum(inputs[0], 0)  # only Relu takes integers
        return builder.op("Activation", *inputs, act_type=_ACTIVATIONS[primitive])


for _primitive in (*_UNARY, *_BINARY, *_ACTIVATIONS):
    _register(_primitive)


@raises("Abs")
def _absolute(builder: Builder, out: Tensor, x: Tensor) -> Entry | Tensor:
    """MXNet's takes integers through float32."""
    if x.dtype.kind == "f":
        return builder.op("abs", x)
    return x if x.dtype.kind == "u" else prim.maximum(x, -x)


@raises("Round")
def _round(builder: Builder, out: Tensor, x: Tensor) -> Entry:
    """Halves go to the even side, which no MXNet operator does."""
    even = builder.op("_mul_scalar", builder.op("round", x * 0.5), scalar=2)
    return builder.op("where", prim.equal(x - prim.floor(x), 0.5), even, builder.op("round", x))


@raises("Mod")
def _mod(builder: Builder, out: Tensor, a: Tensor, b: Tensor, *, fmod: int) -> Entry | Tensor:
    """MXNet's has the sign of the divisor, and is 0 where floats should give NaN."""
    if a.dtype == INT64 and not fmod:  # and it goes through float64
        rest = a - a / b * b
        return prim.where(prim.sign(rest) * prim.sign(b) < 0, rest + b, rest)
    if not fmod or a.dtype.kind == "u":
        return _binary(builder, out, a, b, _MODULO)
    if a.dtype.kind != "f":
        return a - a / b * b
    rest = prim.mod(prim.absolute(a), prim.absolute(b), fmod=0) * prim.sign(a)
    return rest if literal(b) else prim.where(prim.equal(b, 0), math.nan, rest)


raises("IsNaN")(lambda builder, out, x: ~prim.equal(x, x))
raises("IsInf")(lambda builder, out, x: prim.equal(prim.absolute(x), math.inf))
raises("WithGradient", "Marked")(lambda builder, out, x, *others, **attrs: x)


@raises("Clip")
def _clip(builder: Builder, out: Tensor, x: Tensor, low: Tensor, high: Tensor) -> Entry | Tensor:
    least, most = literal(low), literal(high)
    if held_dtype(x.dtype) != FLOAT32 or least is None or most is None or least > most:
        return prim.minimum(prim.maximum(x, low), high)
    return builder.op("clip", x, a_min=least, a_max=most)


@raises("Where")
def _where(builder: Builder, out: Tensor, *inputs: Tensor) -> Entry:
    return builder.op("where", *(prim.expand(x, out.shape) for x in inputs))


@raises("Cast")
def _cast(builder: Builder, out: Tensor, x: Tensor, *, to: DType) -> Entry:
    entry, dtype = builder[x], held_dtype(x.dtype)
    if to == BOOL:
        entry = builder.op("_not_equal_scalar", entry, scalar=0)
    elif to == FLOAT16:
        entry, dtype = builder.cast(entry, dtype, FLOAT16), FLOAT16
    return builder.cast(entry, dtype, held_dtype(to))


def _register_draw(primitive: str, operator: str) -> None:
    @raises(primitive)
    def rule(builder: Builder, out: Tensor, **attrs: Any) -> Entry:
        return builder.op(operator, prim.zeros_like(out))


_register_draw("RandomUniform", "_random_uniform_like")
_register_draw("RandomNormal", "_random_normal_like")
