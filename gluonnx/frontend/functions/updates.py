"""Update operators with friendlier arguments: lists of weights, and a number for the scale."""

from __future__ import annotations

from collections.abc import Sequence

from gluonnx.base import ArgumentError, numeric_types
from gluonnx.frontend.namespace import Call, Out, Outputs, shared
from gluonnx.frontend.operand import Operand

Operands = Sequence[Operand]


def _scale(call: Call, scale: Operand | float) -> Outputs:
    return call("_full", shape=(1,), value=scale) if isinstance(scale, numeric_types) else scale


def _interleaved(*lists: Operands) -> list[Operand]:
    if len(lengths := {*map(len, lists)}) > 1:
        raise ArgumentError(f"the lists of arrays must be equally long, not {sorted(lengths)}")
    return [x for group in zip(*lists) for x in group]


@shared("_contrib_")
def adamw_update(
    call: Call,
    weight: Operand,
    grad: Operand,
    mean: Operand,
    var: Operand,
    rescale_grad: Operand | float,
    lr: float,
    eta: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    wd: float = 0,
    clip_gradient: float = -1,
    out: Out = None,
    name: str | None = None,
    **kwargs: object,
) -> Outputs:
    """`eta` times a step of Adam with decoupled weight decay; none on a scale of 0, inf or NaN."""
    inputs = weight, grad, mean, var, _scale(call, rescale_grad)
    attrs = lr, beta1, beta2, epsilon, wd, eta, clip_gradient
    return call("_adamw_update", *inputs, *attrs, out=out, name=name, **kwargs)


@shared("_contrib_")
def mp_adamw_update(
    call: Call,
    weight: Operand,
    grad: Operand,
    mean: Operand,
    var: Operand,
    weight32: Operand,
    rescale_grad: Operand | float,
    lr: float,
    eta: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    wd: float = 0,
    clip_gradient: float = -1,
    out: Out = None,
    name: str | None = None,
    **kwargs: object,
) -> Outputs:
    """`adamw_update` on the float32 copy `weight32`."""
    inputs = weight, grad, mean, var, weight32, _scale(call, rescale_grad)
    attrs = lr, beta1, beta2, epsilon, wd, eta, clip_gradient
    return call("_mp_adamw_update", *inputs, *attrs, out=out, name=name, **kwargs)


@shared("_contrib_")
def multi_adamw_update(
    call: Call,
    weights: Operands,
    grads: Operands,
    mean: Operands,
    var: Operands,
    rescale_grad: Operand | float,
    lrs: Sequence[float],
    wds: Sequence[float],
    etas: Sequence[float],
    out: Out = None,
    name: str | None = None,
    size: int = 0,
    **kwargs: object,
) -> Outputs:
    """`adamw_update` for lists of arrays."""
    inputs = *_interleaved(weights, grads, mean, var), _scale(call, rescale_grad)
    kwargs |= {"lrs": lrs, "wds": wds, "etas": etas, "num_weights": size or len(weights)}
    return call("_multi_adamw_update", *inputs, out=out, name=name, **kwargs)


@shared("_contrib_")
def multi_mp_adamw_update(
    call: Call,
    weights: Operands,
    grads: Operands,
    mean: Operands,
    var: Operands,
    weights32: Operands,
    rescale_grad: Operand | float,
    lrs: Sequence[float],
    wds: Sequence[float],
    etas: Sequence[float],
    out: Out = None,
    name: str | None = None,
    size: int = 0,
    **kwargs: object,
) -> Outputs:
    """`mp_adamw_update` for lists of arrays."""
    inputs = *_interleaved(weights, grads, mean, var, weights32), _scale(call, rescale_grad)
    kwargs |= {"lrs": lrs, "wds": wds, "etas": etas, "num_weights": size or len(weights)}
    return call("_multi_mp_adamw_update", *inputs, out=out, name=name, **kwargs)


@shared("_contrib_")
def multi_lamb_update(
    call: Call,
    weights: Operands,
    grads: Operands,
    mean: Operands,
    var: Operands,
    step_count: Sequence[float],
    lrs: Sequence[float],
    wds: Sequence[float],
    out: Out = None,
    num_tensors: int = 0,
    **kwargs: object,
) -> Outputs:
    """A step of LAMB for lists of arrays."""
    inputs, count = _interleaved(weights, grads, mean, var), num_tensors or len(weights)
    kwargs |= {"learning_rates": lrs, "wds": wds, "step_count": step_count, "num_tensors": count}
    return call("_multi_lamb_update", *inputs, out=out, **kwargs)


@shared("_contrib_")
def multi_mp_lamb_update(
    call: Call,
    weights: Operands,
    grads: Operands,
    mean: Operands,
    var: Operands,
    weights32: Operands,
    step_count: Sequence[float],
    lrs: Sequence[float],
    wds: Sequence[float],
    out: Out = None,
    num_tensors: int = 0,
    **kwargs: object,
) -> Outputs:
    """`multi_lamb_update` on the float32 copies `weights32`."""
    inputs, count = _interleaved(weights, grads, mean, var, weights32), num_tensors or len(weights)
    kwargs |= {"learning_rates": lrs, "wds": wds, "step_count": step_count, "num_tensors": count}
    return call("_multi_mp_lamb_update", *inputs, out=out, **kwargs)


def _finite(
    call: Call, op: str, *data: Operand | None, init_output: bool, out: Out, **kwargs: object
) -> Outputs:
    if out is None:
        return call(op, *data, init_output=init_output, **kwargs)
    if init_output:
        return call(op, *data, out=out, **kwargs)
    return call("elemwise_mul", call(op, *data, **kwargs), out, out=out)


@shared()
def all_finite(
    call: Call,
    data: Operand | None = None,
    init_output: bool = True,
    out: Out = None,
    **kwargs: object,
) -> Outputs:
    """1 if the array holds no infinity or NaN, or else 0. See also `multi_all_finite`."""
    return _finite(call, "all_finite", data, init_output=init_output, out=out, **kwargs)


@shared()
def multi_all_finite(
    call: Call, *data: Operand, init_output: bool = True, out: Out = None, **kwargs: object
) -> Outputs:
    """1 if all values are finite, or else 0. Unless `init_output`, a 0 in `out` stays."""
    return _finite(call, "multi_all_finite", *data, init_output=init_output, out=out, **kwargs)
