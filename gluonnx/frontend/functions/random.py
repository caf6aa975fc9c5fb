"""The samplers of `mx.nd.random` and `mx.sym.random`, whose parameters are numbers or arrays."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Real
from typing import Any

from gluonnx.base import ArgumentError
from gluonnx.frontend.arithmetic import NUMBERS
from gluonnx.frontend.dispatch import Dispatcher
from gluonnx.frontend.namespace import shared
from gluonnx.frontend.operand import Operand, is_untyped
from gluonnx.ops.registry import find

_sampler = shared("_random_")


def _given(**options: Any) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}


def _draw(
    call: Dispatcher,
    name: str,
    parameters: Sequence[Any],
    shape: Any,
    dtype: Any,
    /,
    **options: Any,
) -> Any:
    """Apply the operator for numbers or the one for arrays. `out` supplies what is not given."""
    options = _given(**options)
    out = options.get("out")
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


@_sampler
def uniform(
    call: Dispatcher,
    low: Any = 0,
    high: Any = 1,
    shape: Any = None,
    dtype: Any = None,
    ctx: Any = None,
    out: Any = None,
    **kwargs: Any,
) -> Any:
    """Draws from [low, high). With arrays as parameters, `shape` of them for each element."""
    return _draw(call, "uniform", (low, high), shape, dtype, ctx=ctx, out=out, **kwargs)


@_sampler
def normal(
    call: Dispatcher,
    loc: Any = 0,
    scale: Any = 1,
    shape: Any = None,
    dtype: Any = None,
    ctx: Any = None,
    out: Any = None,
    **kwargs: Any,
) -> Any:
    """Normal draws with mean `loc` and deviation `scale`, which may be arrays."""
    return _draw(call, "normal", (loc, scale), shape, dtype, ctx=ctx, out=out, **kwargs)


@_sampler
def randn(call: Dispatcher, *shape: Any, loc: Any = 0, scale: Any = 1, **kwargs: Any) -> Any:
    """Normal draws, with the sizes as separate arguments."""
    return normal(call, loc, scale, shape or None, **kwargs)


@_sampler
def poisson(
    call: Dispatcher,
    lam: Any = 1,
    shape: Any = None,
    dtype: Any = None,
    ctx: Any = None,
    out: Any = None,
    **kwargs: Any,
) -> Any:
    """Poisson draws with mean `lam`, which may be an array. They are floats."""
    return _draw(call, "poisson", (lam,), shape, dtype, ctx=ctx, out=out, **kwargs)


@_sampler
def exponential(
    call: Dispatcher,
    scale: Any = 1,
    shape: Any = None,
    dtype: Any = None,
    ctx: Any = None,
    out: Any = None,
    **kwargs: Any,
) -> Any:
    """Exponential draws with mean `scale`, which may be an array."""
    is_valid = isinstance(scale, Operand) or (isinstance(scale, Real) and float(scale) > 0)
    if not is_valid:
        raise ArgumentError(f"scale is {scale!r:.60}, but must be an array or a number above 0")
    return _draw(call, "exponential", (1.0 / scale,), shape, dtype, ctx=ctx, out=out, **kwargs)


@_sampler
def gamma(
    call: Dispatcher,
    alpha: Any = 1,
    beta: Any = 1,
    shape: Any = None,
    dtype: Any = None,
    ctx: Any = None,
    out: Any = None,
    **kwargs: Any,
) -> Any:
    """Gamma draws with shape parameter `alpha` and scale `beta`, which may be arrays."""
    return _draw(call, "gamma", (alpha, beta), shape, dtype, ctx=ctx, out=out, **kwargs)


@_sampler
def negative_binomial(
    call: Dispatcher,
    k: Any = 1,
    p: Any = 1,
    shape: Any = None,
    dtype: Any = None,
    ctx: Any = None,
    out: Any = None,
    **kwargs: Any,
) -> Any:
    """The number of other outcomes before an outcome of probability `p` has come `k` times."""
    return _draw(call, "negative_binomial", (k, p), shape, dtype, ctx=ctx, out=out, **kwargs)


@_sampler
def generalized_negative_binomial(
    call: Dispatcher,
    mu: Any = 1,
    alpha: Any = 1,
    shape: Any = None,
    dtype: Any = None,
    ctx: Any = None,
    out: Any = None,
    **kwargs: Any,
) -> Any:
    """Negative binomial draws with mean `mu` and variance `mu + alpha * mu**2`."""
    name = "generalized_negative_binomial"
    return _draw(call, name, (mu, alpha), shape, dtype, ctx=ctx, out=out, **kwargs)


@_sampler
def randint(
    call: Dispatcher,
    low: int,
    high: int,
    shape: Any = None,
    dtype: Any = None,
    ctx: Any = None,
    out: Any = None,
    **kwargs: Any,
) -> Any:
    """Whole numbers from [low, high), as int32 unless `dtype` is int64."""
    return _draw(call, "randint", (low, high), shape, dtype, ctx=ctx, out=out, **kwargs)


@_sampler
def multinomial(
    call: Dispatcher,
    data: Any,
    shape: Any = None,
    get_prob: bool | None = None,
    out: Any = None,
    dtype: Any = "int32",
    **kwargs: Any,
) -> Any:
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


@_sampler
def shuffle(call: Dispatcher, data: Any, **kwargs: Any) -> Any:
    """A copy with the entries of the first axis in random order. `out=data` shuffles in place."""
    return call("_shuffle", data, **kwargs)


def _share_old_name(name: str) -> None:
    """`nd.random_uniform(out=x)` and its relatives also take their shape and type from `out`."""

    def function(call: Dispatcher, *args: Any, **kwargs: Any) -> Any:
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
