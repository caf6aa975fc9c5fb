"""Running an update rule on an operator's inputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gluonnx import primitives as prim
from gluonnx.base import DTypeError
from gluonnx.ir.types import FLOAT32
from gluonnx.ops.dtypes import Attrs, DTypeRule, Known
from gluonnx.ops.updates import rules
from gluonnx.ops.updates.rules import Rates, Rule, Updated
from gluonnx.primitives.tensor import Tensor, expect_shape

Tensors = Sequence[Tensor]


def update_dtypes(master: bool = False, single_output: bool = False) -> DTypeRule:
    """Weights and gradients share a dtype. With a `master` copy, all other inputs are float32.

    So are rates that come as arrays, and the output if `single_output`.
    """

    def is_single(name: str) -> bool:
        kind = name.rstrip("0123456789").removesuffix("_") if "_" in name else name
        return name in ("lrs", "wds", "rescale_grad") or (master and kind not in ("weight", "grad"))

    def rule(attrs: Attrs, names: Sequence[str], known: Known) -> tuple[Known, Known]:
        tied = (dtype for name, dtype in zip(names, known) if not is_single(name))
        shared = next((dtype for dtype in tied if dtype is not None), None)
        wanted = [FLOAT32 if is_single(name) else shared for name in names]
        for name, dtype, needed in zip(names, known, wanted):
            if dtype is not None and dtype != needed:
                raise DTypeError(f"{name} is {dtype}, but must be {needed}; cast it")
        return wanted, [FLOAT32 if single_output else shared]

    return rule


def run(rule: Rule, weight: Tensor, *others: Tensor, **settings: Any) -> Updated:
    """Apply `rule` to a weight, its gradient and its states, which all have one shape."""
    if weight.dtype.kind != "f":
        raise DTypeError(f"the weight is {weight.dtype}, but only floats can be updated")
    for other in others:
        expect_shape(other, weight.shape, "the gradient or state")
    return rule(weight, *others, **settings)


def run_on_master(
    rule: Rule, weight: Tensor, grad: Tensor, *states: Tensor, **settings: Any
) -> Updated:
    """As `run`, on the float32 copy of the weight that is the last of `states`."""
    expect_shape(states[-1], weight.shape, "weight32")
    if states[-1].dtype != FLOAT32:
        raise DTypeError(f"weight32 is {states[-1].dtype}, but must be float32; cast it")
    master, *moved = run(rule, states[-1], prim.cast(grad, FLOAT32), *states[:-1], **settings)
    return prim.cast(master, weight.dtype), *moved, master


def scalar_input(x: Tensor, dtype: Any, name: str) -> Tensor:
    expect_shape(x, (1,), name)
    return prim.cast(prim.reshape(x, ()), dtype)


def guarded_adamw(
    weight: Tensor, grad: Tensor, *states: Tensor, rates: Rates, **settings: Any
) -> Updated:
    """AdamW with the scale as an array. Nothing moves if that is zero, infinite or NaN."""
    scale = prim.as_tensor(rates.scale, FLOAT32)
    size = prim.absolute(scalar_input(scale, FLOAT32, "rescale_grad"))
    usable = (size > 0) & (size < float("inf"))
    rates = rates._replace(scale=scalar_input(scale, weight.dtype, "rescale_grad"))
    moved = rules.adamw(weight, grad, *states, rates=rates, **settings)
    return tuple(prim.where(usable, new, old) for new, old in zip(moved, (weight, *states)))
