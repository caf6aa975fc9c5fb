"""The samplers of `mx.nd.random` and `mx.sym.random`, whose parameters are numbers or arrays."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Real
from typing import Any

from gluonnx.base import ArgumentError
from gluonnx.frontend.arithmetic import NUMBERS
from gluonnx.frontend.namespace import Call, DTypeLike, Out, Outputs, Place, Sizes, shared
from gluonnx.frontend.operand import ArrayOrSymbol, Operand, is_untyped
from gluonnx.ops.registry import find

Parameter = ArrayOrSymbol | float


def _given(**options: object) -> dict[str, object]:
    return {key: value for key, value in options.items() if value is not None}


def _draw(
    call: Call,
    name: str,
    parameters: Sequence[Parameter],
    /,
    shape: Sizes = None,
    dtype: DTypeLike = None,
    ctx: Place = None,
    out: Out = None,
    **kwargs: object,
) -> Outputs:
    """Apply the operator for numbers or the one for arrays. `out` supplies what is not given."""
    options = _given(ctx=ctx, out=out, **kwargs)
    options |= _given(dtype=getattr(out, "dtype", None) if dtype is None else dtype)
    if all(isinstance(x, NUMBERS) for x in parameters):
        op_name = f"_random_{name}"
        if shape is None and not call.infers_shapes:
            shape = getattr(out, "shape", 1)
        numbers = dict(zip(find(op_name).parsers, parameters))
        return call(op_name, **numbers, **_given(shape=shape), **options)
    if name == "randint" or not all(isinstance(x, Operand) for x in parameters):
        found = " and ".join(type(x).__name__ for x in parameters)
        wanted = "whole numbers" if name == "randint" else "all numbers or all arrays"
        raise ArgumentError(f"the parameters of {name} are {found}, but must be {wanted}")
    options.pop("ctx", None)  # the draws go where the parameters are
    return call(f"_sample_{name}", *parameters, **options | _given(shape=shape))


_sampler = shared("_random_", rest=_draw)


@_sampler
def uniform(
    call: Call, low: Parameter = 0, high: Parameter = 1, *args: Any, **kwargs: Any
) -> Outputs:
    """Draws from [low, high). With arrays as parameters, `shape` of them for each element."""
    return _draw(call, "uniform", (low, high), *args, **kwargs)


@_sampler
def normal(
    call: Call, loc: Parameter = 0, scale: Parameter = 1, *args: Any, **kwargs: Any
) -> Outputs:
    """Normal draws with mean `loc` and deviation `scale`, which may be arrays."""
    return _draw(call, "normal", (loc, scale), *args, **kwargs)


@shared("_random_")
def randn(
    call: Call, *shape: int, loc: Parameter = 0, scale: Parameter = 1, **kwargs: Any
) -> Outputs:
    """Normal draws, with the sizes as separate arguments."""
    return normal(call, loc, scale, shape or None, **kwargs)


@_sampler
def poisson(call: Call, lam: Parameter = 1, *args: Any, **kwargs: Any) -> Outputs:
    """Poisson draws with mean `lam`, which may be an array. They are floats."""
    return _draw(call, "poisson", (lam,), *args, **kwargs)


@_sampler
def exponential(call: Call, scale: Any = 1, *args: Any, **kwargs: Any) -> Outputs:
    """Exponential draws with mean `scale`, which may be an array."""
    is_valid = isinstance(scale, Operand) or (isinstance(scale, Real) and float(scale) > 0)
    if not is_valid:
        raise ArgumentError(f"scale is {scale!r:.60}, but must be an array or a number above 0")
    return _draw(call, "exponential", (1.0 / scale,), *args, **kwargs)


@_sampler
def gamma(
    call: Call, alpha: Parameter = 1, beta: Parameter = 1, *args: Any, **kwargs: Any
) -> Outputs:
    """Gamma draws with shape parameter `alpha` and scale `beta`, which may be arrays."""
    return _draw(call, "gamma", (alpha, beta), *args, **kwargs)


@_sampler
def negative_binomial(
    call: Call, k: Parameter = 1, p: Parameter = 1, *args: Any, **kwargs: Any
) -> Outputs:
    """The number of other outcomes before an outcome of probability `p` has come `k` times."""
    return _draw(call, "negative_binomial", (k, p), *args, **kwargs)


@_sampler
def generalized_negative_binomial(
    call: Call, mu: Parameter = 1, alpha: Parameter = 1, *args: Any, **kwargs: Any
) -> Outputs:
    """Negative binomial draws with mean `mu` and variance `mu + alpha * mu**2`."""
    name = "generalized_negative_binomial"
    return _draw(call, name, (mu, alpha), *args, **kwargs)


@_sampler
def randint(call: Call, low: int, high: int, *args: Any, **kwargs: Any) -> Outputs:
    """Whole numbers from [low, high), as int32 unless `dtype` is int64."""
    return _draw(call, "randint", (low, high), *args, **kwargs)


@shared("_random_")
def multinomial(
    call: Call,
    data: Operand,
    shape: Sizes = None,
    get_prob: bool | None = None,
    out: Out = None,
    dtype: DTypeLike = "int32",
    **kwargs: object,
) -> Outputs:
    """`shape` class numbers for each row of probabilities along the last axis.

    `get_prob` adds the logarithm of each drawn class's probability. As in MXNet it is on by default
    for plain symbols and off for arrays; in a hybridized block it is off too.
    """
    if get_prob is None:
        get_prob = is_untyped(data)
    if isinstance(out, str | type):  # MXNet's symbol form has `dtype` in this position
        out, dtype = None, out
    options = _given(shape=shape, out=out) | {"get_prob": get_prob, "dtype": dtype}
    return call("_sample_multinomial", data, **options, **kwargs)


@shared("_random_")
def shuffle(call: Call, data: Operand, **kwargs: object) -> Outputs:
    """A copy with the entries of the first axis in random order. `out=data` shuffles in place."""
    return call("_shuffle", data, **kwargs)


def _share_old_name(name: str) -> None:
    """`nd.random_uniform(out=x)` and its relatives also take their shape and type from `out`."""

    def function(call: Call, *args: object, **kwargs: object) -> Outputs:
        by_position = list(find(name).parsers)[: len(args)]
        for key in ("shape", "dtype"):
            if kwargs.get("out") is not None and key not in by_position:
                kwargs.setdefault(key, getattr(kwargs["out"], key))
        return call(name, *args, **kwargs)

    function.__name__, function.__doc__ = name, find(name).body.__doc__
    shared()(function)


_OLD_NAMES = """
    normal uniform random_exponential random_gamma random_generalized_negative_binomial
    random_negative_binomial random_normal random_poisson random_randint random_uniform
"""
for _name in _OLD_NAMES.split():
    _share_old_name(_name)
