"""Operators that update one weight. Each returns the new weight and overwrites its states.

Those that start with `mp_` work on `weight32`, a float32 copy of a weight of lower precision.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from gluonnx import primitives as prim
from gluonnx.base import ArgumentError, ShapeError
from gluonnx.ir.types import FLOAT32
from gluonnx.ops.attributes import Hint
from gluonnx.ops.registry import operator
from gluonnx.ops.updates import rules
from gluonnx.ops.updates.rules import Moments, Rates, Rule, Updated
from gluonnx.ops.updates.running import (
    guarded_adamw,
    run,
    run_on_master,
    scalar_input,
    update_dtypes,
)
from gluonnx.primitives.tensor import Tensor, expect_shape


def _update(name: str, *aliases: str, states: str = "", **options: Any) -> Any:
    """Register an operator that overwrites the inputs named in `states`."""
    defaults = {"dtypes": update_dtypes(master="weight32" in states), "same_shape": True}
    return operator(name, *aliases, mutates=tuple(states.split()), **defaults | options)


def _on_master(name: str, states: str = "", **options: bool) -> Callable[[Rule], Rule]:
    """Register an update's twin, which takes `weight32` after the states and works on that."""
    position = 2 + len(states.split())

    def register(body: Rule) -> Rule:
        @functools.wraps(body)
        def twin(*inputs: Tensor, **attrs: object) -> Updated:
            own, rest = inputs[: position + 1], inputs[position + 1 :]
            return run_on_master(lambda *widened: body(*widened, *rest, **attrs), *own)

        parameters = [*inspect.signature(body).parameters.values()]
        parameters.insert(position, parameters[0].replace(name="weight32"))
        vars(twin)["__signature__"] = inspect.Signature(parameters)
        twin.__doc__ = f"`{body.__name__}` on the float32 copy `weight32`."
        _update(name, states=f"{states} weight32", **options)(twin)
        return body

    return register


@_on_master("mp_sgd_update")
@_update("sgd_update", "_sparse_sgd_update")
def sgd_update(
    weight: Tensor,
    grad: Tensor,
    *,
    lr: float,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    lazy_update: Hint[bool] = True,
) -> Updated:
    """A step of gradient descent: `weight - lr * (grad + wd * weight)`."""
    rates = Rates(lr, wd, rescale_grad, clip_gradient)
    return run(rules.sgd, weight, grad, rates=rates)


@_on_master("mp_sgd_mom_update", states="mom")
@_update("sgd_mom_update", "_sparse_sgd_mom_update", states="mom")
def sgd_mom_update(
    weight: Tensor,
    grad: Tensor,
    mom: Tensor,
    *,
    lr: float,
    momentum: float = 0.0,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    lazy_update: Hint[bool] = True,
) -> Updated:
    """A step of gradient descent with momentum."""
    rates = Rates(lr, wd, rescale_grad, clip_gradient)
    return run(rules.sgd, weight, grad, mom, rates=rates, momentum=momentum)


@_on_master("mp_nag_mom_update", states="mom")
@_update("nag_mom_update", states="mom")
def nag_mom_update(
    weight: Tensor,
    grad: Tensor,
    mom: Tensor,
    *,
    lr: float,
    momentum: float = 0.0,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
) -> Updated:
    """A step of gradient descent with Nesterov's momentum."""
    rates = Rates(lr, wd, rescale_grad, clip_gradient)
    return run(rules.nesterov, weight, grad, mom, rates=rates, momentum=momentum)


@_update("signsgd_update")
def signsgd_update(
    weight: Tensor,
    grad: Tensor,
    *,
    lr: float,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
) -> Updated:
    """A step of size `lr` against the sign of the gradient."""
    rates = Rates(lr, wd, rescale_grad, clip_gradient)
    return run(rules.sign_sgd, weight, grad, rates=rates)


@_update("signum_update", states="mom")
def signum_update(
    weight: Tensor,
    grad: Tensor,
    mom: Tensor,
    *,
    lr: float,
    momentum: float = 0.0,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    wd_lh: float = 0.0,
) -> Updated:
    """A step of size `lr` along the sign of the momentum. `wd_lh` is decoupled weight decay."""
    rates = Rates(lr, wd, rescale_grad, clip_gradient)
    return run(rules.signum, weight, grad, mom, rates=rates, momentum=momentum, wd_lh=wd_lh)


@_update("adam_update", "_sparse_adam_update", states="mean var")
def adam_update(
    weight: Tensor,
    grad: Tensor,
    mean: Tensor,
    var: Tensor,
    *,
    lr: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    lazy_update: Hint[bool] = True,
) -> Updated:
    """A step of Adam. The caller corrects `lr` for the bias of the averages."""
    rates = Rates(lr, wd, rescale_grad, clip_gradient)
    moments = Moments(beta1, beta2, epsilon)
    return run(rules.adam, weight, grad, mean, var, rates=rates, moments=moments)


@_on_master("_mp_adamw_update", states="mean var", same_shape=False)
@_update("_adamw_update", states="mean var", same_shape=False)
def adamw_update(
    weight: Tensor,
    grad: Tensor,
    mean: Tensor,
    var: Tensor,
    rescale_grad: Tensor,
    *,
    lr: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    wd: float = 0.0,
    eta: float,
    clip_gradient: float = -1.0,
) -> Updated:
    """`eta` times a step of Adam with decoupled weight decay; none on a scale of 0, inf or NaN."""
    rates = Rates(lr, wd, rescale_grad, clip_gradient)
    moments = Moments(beta1, beta2, epsilon)
    return run(guarded_adamw, weight, grad, mean, var, rates=rates, moments=moments, eta=eta)


@_update("ftml_update", states="d v z")
def ftml_update(
    weight: Tensor,
    grad: Tensor,
    d: Tensor,
    v: Tensor,
    z: Tensor,
    *,
    lr: float,
    beta1: float = 0.6,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    t: int,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_grad: float = -1.0,
) -> Updated:
    """Step number `t` of Follow the Moving Leader."""
    rates = Rates(lr, wd, rescale_grad, clip_grad)
    moments = Moments(beta1, beta2, epsilon)
    return run(rules.ftml, weight, grad, d, v, z, rates=rates, moments=moments, t=t)


@_update("ftrl_update", "_sparse_ftrl_update", states="z n")
def ftrl_update(
    weight: Tensor,
    grad: Tensor,
    z: Tensor,
    n: Tensor,
    *,
    lr: float,
    lamda1: float = 0.01,
    beta: float = 1.0,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
) -> Updated:
    """A step of Follow the Regularized Leader, with the L1 penalty `lamda1`."""
    rates = Rates(lr, wd, rescale_grad, clip_gradient)
    return run(rules.ftrl, weight, grad, z, n, rates=rates, lamda1=lamda1, beta=beta)


@_update("rmsprop_update", states="n")
def rmsprop_update(
    weight: Tensor,
    grad: Tensor,
    n: Tensor,
    *,
    lr: float,
    gamma1: float = 0.95,
    epsilon: float = 1e-8,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    clip_weights: float = -1.0,
) -> Updated:
    """A step of RMSProp."""
    rates = Rates(lr, wd, rescale_grad, clip_gradient)
    settings = {"gamma1": gamma1, "epsilon": epsilon, "clip_weights": clip_weights}
    return run(rules.rmsprop, weight, grad, n, rates=rates, **settings)


@_update("rmspropalex_update", states="n g delta")
def rmspropalex_update(
    weight: Tensor,
    grad: Tensor,
    n: Tensor,
    g: Tensor,
    delta: Tensor,
    *,
    lr: float,
    gamma1: float = 0.95,
    gamma2: float = 0.9,
    epsilon: float = 1e-8,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    clip_weights: float = -1.0,
) -> Updated:
    """A step of centred RMSProp with the momentum `gamma2`."""
    rates = Rates(lr, wd, rescale_grad, clip_gradient)
    settings = {"gamma1": gamma1, "epsilon": epsilon, "clip_weights": clip_weights}
    return run(rules.rmsprop, weight, grad, n, g, delta, rates=rates, gamma2=gamma2, **settings)


@_update("_sparse_adagrad_update", states="history")
def sparse_adagrad_update(
    weight: Tensor,
    grad: Tensor,
    history: Tensor,
    *,
    lr: float,
    epsilon: float = 1e-7,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
) -> Updated:
    """A step of AdaGrad, without weight decay."""
    if wd:
        raise ArgumentError(f"wd is {wd}, but must be 0; mx.optimizer.AdaGrad has weight decay")
    rates = Rates(lr, wd, rescale_grad, clip_gradient)
    return run(rules.adagrad, weight, grad, history, rates=rates, epsilon=epsilon)


@_update("_contrib_group_adagrad_update", states="history", same_shape=False)
def group_adagrad_update(
    weight: Tensor,
    grad: Tensor,
    history: Tensor,
    *,
    lr: float,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    epsilon: float = 1e-5,
) -> Updated:
    """A step of AdaGrad with one history for each row of a matrix."""
    if weight.ndim != 2:
        raise ShapeError("the weight must be a matrix")
    expect_shape(grad, weight.shape, "grad")
    expect_shape(history, (weight.shape[0], 1)[: history.ndim], "history")
    column = prim.reshape(history, (weight.shape[0], 1))
    rates = Rates(lr, 0, rescale_grad, clip_gradient)
    weight, column = rules.adagrad(weight, grad, column, rates=rates, epsilon=epsilon, by_row=True)
    return weight, prim.reshape(column, history.shape)


@_update("lamb_update_phase1", states="mean var")
def lamb_update_phase1(
    weight: Tensor,
    grad: Tensor,
    mean: Tensor,
    var: Tensor,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-6,
    t: int,
    bias_correction: bool = True,
    wd: float,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
) -> Updated:
    """The direction of step number `t` of LAMB."""
    rates, moments = Rates(0, wd, rescale_grad, clip_gradient), Moments(beta1, beta2, epsilon)
    count = t if bias_correction else None
    return run(rules.lamb_direction, weight, grad, mean, var, rates=rates, moments=moments, t=count)


@_update(
    "mp_lamb_update_phase1",
    states="mean var",
    dtypes=update_dtypes(master=True, single_output=True),
)
def mp_lamb_update_phase1(
    weight: Tensor,
    grad: Tensor,
    mean: Tensor,
    var: Tensor,
    weight32: Tensor,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-6,
    t: int,
    bias_correction: bool = True,
    wd: float,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
) -> Updated:
    """`lamb_update_phase1` on the float32 copy `weight32`."""
    rates, moments = Rates(0, wd, rescale_grad, clip_gradient), Moments(beta1, beta2, epsilon)
    count = t if bias_correction else None
    inputs = weight32, prim.cast(grad, FLOAT32), mean, var
    return run(rules.lamb_direction, *inputs, rates=rates, moments=moments, t=count)


@_update("lamb_update_phase2", same_shape=False)
def lamb_update_phase2(
    weight: Tensor,
    g: Tensor,
    r1: Tensor,
    r2: Tensor,
    *,
    lr: float,
    lower_bound: float = -1.0,
    upper_bound: float = -1.0,
) -> Updated:
    """A step of LAMB along `g`, given the norms `r1` of the weight and `r2` of `g`."""
    expect_shape(g, weight.shape, "g")
    norms = scalar_input(r1, weight.dtype, "r1"), scalar_input(r2, weight.dtype, "r2")
    return (rules.lamb_step(weight, g, *norms, lr=lr, bounds=(lower_bound, upper_bound)),)


@_update("mp_lamb_update_phase2", states="weight32", same_shape=False)
def mp_lamb_update_phase2(
    weight: Tensor,
    g: Tensor,
    r1: Tensor,
    r2: Tensor,
    weight32: Tensor,
    *,
    lr: float,
    lower_bound: float = -1.0,
    upper_bound: float = -1.0,
) -> Updated:
    """`lamb_update_phase2` on the float32 copy `weight32`."""
    expect_shape(weight32, weight.shape, "weight32")
    bounds = {"lower_bound": lower_bound, "upper_bound": upper_bound}
    (master,) = lamb_update_phase2(weight32, g, r1, r2, lr=lr, **bounds)
    return prim.cast(master, weight.dtype), master
