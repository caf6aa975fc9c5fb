"""Probability densities and masses.

The leading axes of `sample` match the parameters; any further ones hold several points for each
distribution. As in MXNet, a point is not checked against the distribution's support. Counts
get no gradient.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from gluonnx import primitives as prim
from gluonnx.base import ShapeError
from gluonnx.ir.types import FLOAT16, FLOAT32
from gluonnx.ops.checks import expect_float
from gluonnx.ops.elementwise.special import log_gamma
from gluonnx.ops.registry import operator
from gluonnx.primitives import Tensor, accurate, expect_shape

Body = Callable[..., Tensor]


def _density(name: str) -> Callable[[Body], Body]:
    return operator(f"_random_pdf_{name}", f"random_pdf_{name}")


def _evaluate(
    log_density: Body, is_log: bool, sample: Tensor, event_axes: int = 0, **parameters: Tensor
) -> Tensor:
    """`event_axes` counts the last axes that together form one point."""
    expect_float(sample, "sample")
    rank = next(filter(prim.has_shape, parameters.values()), sample).ndim
    if not event_axes <= rank <= sample.ndim:
        raise ShapeError(f"the parameters must have {event_axes} to {sample.ndim} axes, not {rank}")
    batch, event = sample.shape[: rank - event_axes], sample.shape[sample.ndim - event_axes :]
    for name, x in parameters.items():
        expect_shape(x, (*batch, *event), name)
    column = (*batch, *[1] * (sample.ndim - rank), *event)
    operands = [sample, *(prim.reshape(x, column) for x in parameters.values())]
    working = FLOAT32 if sample.dtype == FLOAT16 else sample.dtype
    result = log_density(*(prim.cast(x, working) for x in operands))
    return prim.cast(result if is_log else prim.exp(result), sample.dtype)


@_density("uniform")
def pdf_uniform(sample: Tensor, low: Tensor, high: Tensor, *, is_log: bool = False) -> Tensor:
    """The uniform density, `1 / (high - low)`, or with `is_log` its logarithm."""

    def log_density(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
        return -prim.log(high - low)

    return prim.expand(_evaluate(log_density, is_log, sample, low=low, high=high), sample.shape)


@_density("normal")
def pdf_normal(sample: Tensor, mu: Tensor, sigma: Tensor, *, is_log: bool = False) -> Tensor:
    """The normal density with mean `mu` and deviation `sigma`, or with `is_log` its logarithm."""

    def log_density(x: Tensor, mu: Tensor, sigma: Tensor) -> Tensor:
        distance = (x - mu) / sigma
        return distance * distance * -0.5 - prim.log(sigma * math.sqrt(2 * math.pi))

    return _evaluate(log_density, is_log, sample, mu=mu, sigma=sigma)


@_density("gamma")
def pdf_gamma(sample: Tensor, alpha: Tensor, beta: Tensor, *, is_log: bool = False) -> Tensor:
    """The gamma density, or its logarithm. Here `beta` is the rate; the samplers take a scale."""

    def log_density(x: Tensor, alpha: Tensor, rate: Tensor) -> Tensor:
        return alpha * prim.log(rate) - log_gamma(alpha) + (alpha - 1) * prim.log(x) - rate * x

    return _evaluate(log_density, is_log, sample, alpha=alpha, beta=beta)


@_density("exponential")
def pdf_exponential(sample: Tensor, lam: Tensor, *, is_log: bool = False) -> Tensor:
    """The exponential density with rate `lam`, or with `is_log` its logarithm."""
    return _evaluate(lambda x, rate: prim.log(rate) - rate * x, is_log, sample, lam=lam)


@_density("poisson")
def pdf_poisson(sample: Tensor, lam: Tensor, *, is_log: bool = False) -> Tensor:
    """The Poisson probability with mean `lam`, or with `is_log` its logarithm."""

    def log_density(x: Tensor, mean: Tensor) -> Tensor:
        x = prim.stop_gradient(x)
        return x * prim.log(mean) - log_gamma(x + 1) - mean

    return _evaluate(log_density, is_log, sample, lam=lam)


def _log_negative_binomial(x: Tensor, k: Tensor, p: Tensor) -> Tensor:
    x = prim.stop_gradient(x)
    orders = log_gamma(x + k) - log_gamma(x + 1) - log_gamma(k)
    return orders + k * prim.log(p) + x * accurate.log1p(-p)


@_density("negative_binomial")
def pdf_negative_binomial(sample: Tensor, k: Tensor, p: Tensor, *, is_log: bool = False) -> Tensor:
    """The probability of a draw from `random_negative_binomial`, or its logarithm."""
    return _evaluate(_log_negative_binomial, is_log, sample, k=k, p=p)


@_density("generalized_negative_binomial")
def pdf_generalized(sample: Tensor, mu: Tensor, alpha: Tensor, *, is_log: bool = False) -> Tensor:
    """The probability of a draw from `random_generalized_negative_binomial`, or its logarithm."""

    def log_density(x: Tensor, mu: Tensor, alpha: Tensor) -> Tensor:
        return _log_negative_binomial(x, 1 / alpha, 1 / (mu * alpha + 1))

    return _evaluate(log_density, is_log, sample, mu=mu, alpha=alpha)


@_density("dirichlet")
def pdf_dirichlet(sample: Tensor, alpha: Tensor, *, is_log: bool = False) -> Tensor:
    """The Dirichlet density of the points along the last axis, or with `is_log` its logarithm."""

    def total(x: Tensor) -> Tensor:
        return prim.reduce_sum(x, (x.ndim - 1,), keepdims=x.ndim == 1)

    def log_density(x: Tensor, alpha: Tensor) -> Tensor:
        return total((alpha - 1) * prim.log(x)) + log_gamma(total(alpha)) - total(log_gamma(alpha))

    return _evaluate(log_density, is_log, sample, event_axes=1, alpha=alpha)
