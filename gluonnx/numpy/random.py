"""`mx.np.random`. A parameter is a number or an array, and `size` is the shape of the result."""

from __future__ import annotations

from typing import Any

import numpy as np

from gluonnx.base import ArgumentError
from gluonnx.context import Context
from gluonnx.frontend.arithmetic import NUMBERS, plain_number
from gluonnx.frontend.namespace import Place
from gluonnx.frontend.operand import Operand
from gluonnx.ir.types import INT64, as_dtype
from gluonnx.numpy import linalg
from gluonnx.numpy.creation import arange, broadcast_together
from gluonnx.numpy.dispatch import ArrayLike, Result, call, into, operand, require, sizes
from gluonnx.primitives import random as draws

__all__ = [
    "beta",
    "chisquare",
    "choice",
    "exponential",
    "f",
    "gamma",
    "gumbel",
    "laplace",
    "logistic",
    "lognormal",
    "multinomial",
    "multivariate_normal",
    "normal",
    "pareto",
    "permutation",
    "power",
    "rand",
    "randint",
    "randn",
    "rayleigh",
    "seed",
    "shuffle",
    "uniform",
    "weibull",
]


def seed(seed: int, ctx: Context | str = "all") -> None:
    """Make the draws that follow repeatable. All contexts, and `mx.random`, share one generator."""
    if not isinstance(seed, int | np.integer):
        raise ArgumentError(f"the seed is {seed!r:.60}, but must be a whole number")
    draws.seed(int(seed) % 2**64)


def sample(op: str, parameters: dict[str, Any], size: Any, out: Any = None, **attrs: Any) -> Result:
    """Call a sampler with the parameters that are numbers as attributes, the others as inputs."""
    arrays = [operand(x) for x in parameters.values() if not isinstance(x, NUMBERS)]
    numbers = {
        key: plain_number(x) if isinstance(x, NUMBERS) else None for key, x in parameters.items()
    }
    shape = None if size is None else sizes(size) or None
    if shape is None and out is not None and not arrays:
        shape = out.shape
    if "dtype" in attrs:
        attrs["dtype"] = as_dtype(attrs["dtype"])
    return into(out, call(f"_npi_{op}", *arrays, size=shape, **numbers, **attrs))


def uniform(
    low: ArrayLike = 0.0,
    high: ArrayLike = 1.0,
    size: Any = None,
    dtype: Any = None,
    ctx: Place = None,
    out: Any = None,
) -> Result:
    """Uniform draws from `[low, high)`."""
    return sample("uniform", {"low": low, "high": high}, size, out, dtype=dtype, ctx=ctx)


def normal(
    loc: ArrayLike = 0.0,
    scale: ArrayLike = 1.0,
    size: Any = None,
    dtype: Any = None,
    ctx: Place = None,
    out: Any = None,
) -> Result:
    """Normal draws of mean `loc` and deviation `scale`, for both of which there is a gradient."""
    return sample("normal", {"loc": loc, "scale": scale}, size, out, dtype=dtype, ctx=ctx)


def rand(*size: int, **kwargs: Any) -> Result:
    """Uniform draws from `[0, 1)`, with a size for each axis."""
    return uniform(size=size, **kwargs)


def randn(*size: int, **kwargs: Any) -> Result:
    """Standard normal draws, with a size for each axis."""
    return normal(size=size, **kwargs)


def lognormal(
    mean: ArrayLike = 0.0,
    sigma: ArrayLike = 1.0,
    size: Any = None,
    dtype: Any = None,
    ctx: Place = None,
    out: Any = None,
) -> Result:
    """Draws whose logarithms are normal."""
    return into(out, call("_npi_exp", normal(mean, sigma, size, dtype, ctx)))


def gamma(
    shape: ArrayLike,
    scale: ArrayLike = 1.0,
    size: Any = None,
    dtype: Any = None,
    ctx: Place = None,
    out: Any = None,
) -> Result:
    """Draws from the gamma distribution."""
    return sample("gamma", {"shape": shape, "scale": scale}, size, out, dtype=dtype, ctx=ctx)


def _two_gammas(a: ArrayLike, b: ArrayLike, size: Any, ctx: Place) -> list[Result]:
    """Independent float64 draws in the common shape of the parameters."""
    first = gamma(a, b * 0 + 1, size, "float64", ctx)
    return [first, gamma(b, a * 0 + 1, size, "float64", ctx)]


def _parameter(x: ArrayLike) -> Any:
    return x if isinstance(x, NUMBERS) else operand(x)


def beta(
    a: ArrayLike, b: ArrayLike, size: Any = None, dtype: Any = None, ctx: Place = None
) -> Result:
    """Draws from the beta distribution."""
    x, y = _two_gammas(_parameter(a), _parameter(b), size, ctx)
    return (x / (x + y)).astype(dtype)


def f(dfnum: ArrayLike, dfden: ArrayLike, size: Any = None, ctx: Place = None) -> Result:
    """Draws from the F distribution with these degrees of freedom."""
    a, b = _parameter(dfnum) / 2, _parameter(dfden) / 2
    x, y = _two_gammas(a, b, size, ctx)
    return (x * b / (y * a)).astype("float32")


def chisquare(df: ArrayLike, size: Any = None, dtype: Any = None, ctx: Place = None) -> Result:
    """Draws from the chi-square distribution with `df` degrees of freedom."""
    return gamma(_parameter(df) / 2, 2, size, dtype, ctx)


def gumbel(
    loc: ArrayLike = 0.0,
    scale: ArrayLike = 1.0,
    size: Any = None,
    ctx: Place = None,
    out: Any = None,
) -> Result:
    """Draws from the Gumbel distribution."""
    return sample("gumbel", {"loc": loc, "scale": scale}, size, out, ctx=ctx)


def logistic(
    loc: ArrayLike = 0.0,
    scale: ArrayLike = 1.0,
    size: Any = None,
    ctx: Place = None,
    out: Any = None,
) -> Result:
    """Draws from the logistic distribution."""
    return sample("logistic", {"loc": loc, "scale": scale}, size, out, ctx=ctx)


def laplace(
    loc: ArrayLike = 0.0,
    scale: ArrayLike = 1.0,
    size: Any = None,
    dtype: Any = None,
    ctx: Place = None,
    out: Any = None,
) -> Result:
    """Draws from the Laplace distribution."""
    return sample("laplace", {"loc": loc, "scale": scale}, size, out, dtype=dtype, ctx=ctx)


def exponential(
    scale: ArrayLike = 1.0, size: Any = None, ctx: Place = None, out: Any = None
) -> Result:
    """Exponential draws of mean `scale`."""
    return sample("exponential", {"scale": scale}, size, out, ctx=ctx)


def rayleigh(
    scale: ArrayLike = 1.0, size: Any = None, ctx: Place = None, out: Any = None
) -> Result:
    """Draws from the Rayleigh distribution."""
    return sample("rayleigh", {"scale": scale}, size, out, ctx=ctx)


def weibull(a: ArrayLike, size: Any = None, ctx: Place = None, out: Any = None) -> Result:
    """Draws from the Weibull distribution of shape `a`."""
    return sample("weibull", {"a": a}, size, out, ctx=ctx)


def pareto(a: ArrayLike, size: Any = None, ctx: Place = None, out: Any = None) -> Result:
    """Draws from the Pareto distribution of the second kind, which starts at 0."""
    return sample("pareto", {"a": a}, size, out, ctx=ctx)


def power(a: ArrayLike, size: Any = None, ctx: Place = None, out: Any = None) -> Result:
    """Draws from `[0, 1]` with a density that grows as `x**(a - 1)`."""
    return sample("powerd", {"a": a}, size, out, ctx=ctx)


def multivariate_normal(
    mean: ArrayLike, cov: ArrayLike, size: Any = None, check_valid: None = None, tol: None = None
) -> Result:
    """Normal vectors with the positive definite covariance `cov`, `size` for each pair given."""
    require("multivariate_normal", check_valid=(check_valid, None), tol=(tol, None))
    factor = linalg.cholesky(cov)
    center = broadcast_together([operand(mean), factor[..., 0]])[0]
    noise = sample("normal_n", {"loc": center * 0, "scale": 1}, size, dtype=factor.dtype)
    return center + (factor @ noise[..., None])[..., 0]


def randint(
    low: int,
    high: int | None = None,
    size: Any = None,
    dtype: Any = None,
    ctx: Place = None,
    out: Any = None,
) -> Result:
    """Whole numbers from `[low, high)`, or from `[0, low)`. The default type is int64."""
    low, high = (0, low) if high is None else (low, high)
    shape = sizes(size) if size is not None else () if out is None else out.shape
    drawn = call("_npi_random_randint", low=low, high=high, shape=shape, dtype="int64", ctx=ctx)
    return into(out, drawn if dtype is None else drawn.astype(dtype))


def choice(
    a: ArrayLike,
    size: Any = None,
    replace: bool = True,
    p: ArrayLike = None,
    ctx: Place = None,
    out: Any = None,
) -> Result:
    """Entries of `a`, or whole numbers below it, with the probabilities `p` or equal ones."""
    count = plain_number(a) if isinstance(a, NUMBERS) else None
    arrays = [operand(x) for x in (a if count is None else None, p) if x is not None]
    attrs = {"size": () if size is None else sizes(size), "weighted": p is not None}
    drawn = call("_npi_choice", *arrays, a=count, replace=replace, ctx=ctx, **attrs)
    return into(out, call("_npi_take", arrays[0], drawn) if count is None else drawn)


def multinomial(n: int, pvals: ArrayLike, size: Any = None) -> Result:
    """How often each class comes up in `n` trials. The last gets what probability is left."""
    shape = None if size is None else sizes(size)
    if isinstance(pvals, Operand):
        return call("_npi_multinomial", pvals, n=n, size=shape)
    return call("_npi_multinomial", n=n, pvals=sizes(pvals), size=shape)


def shuffle(x: Any) -> None:
    """Put the entries of the first axis in random order, in place."""
    into(x, call("_npi_shuffle", x))


def permutation(x: ArrayLike) -> Result:
    """A copy with the first axis in random order, or the whole numbers below `x` in such order."""
    return call("_npi_shuffle", arange(x, dtype=INT64) if isinstance(x, NUMBERS) else operand(x))
