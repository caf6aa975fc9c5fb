"""Integer arithmetic that onnxruntime rounds, or on which the processor ends the process."""

from __future__ import annotations

from gluonnx import primitives as prim
from gluonnx.ir.dims import bounds, is_static
from gluonnx.ir.types import INT64
from gluonnx.primitives import Tensor
from gluonnx.primitives.reduction import Axes
from gluonnx.primitives.tensor import PRIMITIVES, Primitive, Step
from gluonnx.primitives.twins import plain
from gluonnx.transforms.safeguards.table import (
    Dataflow,
    holds_flags,
    name_of,
    safeguard,
    source,
)

_TO_POSITIONS = (
    "Add",
    "Clip",
    "Expand",
    "Max",
    "Min",
    "Mul",
    "Reshape",
    "Sub",
    "Transpose",
    "Where",
)
_AT_POSITIONS = {"Gather", "GatherElements", "ScatterElements"}


def _may_trap(step: Step, flow: Dataflow) -> bool:
    """The lowest integer divided by -1 does. A quotient by 0 is refused, and a remainder is 0."""
    divisor = step.inputs[1]
    if divisor.dtype.kind == "f":
        return False
    if divisor.array is not None:
        return bool(((divisor.array == -1) | (divisor.array == 0) & (name_of(step) == "Mod")).any())
    sizes = source(divisor, ("Cast", "Reshape")).step
    if sizes is None or name_of(sizes) != "Sizes":
        return True
    return any(bounds(size)[0] < (name_of(step) == "Mod") for size in sizes.attrs["sizes"])


@safeguard(prim.div, when=_may_trap)
def _quotient(div: Primitive, a: Tensor, b: Tensor) -> Tensor:
    negates = prim.equal(b, -1)
    return plain(div)(a, prim.where(negates, 1, b)) * prim.where(negates, b, 1)


def _is_unsafe_remainder(step: Step, flow: Dataflow) -> bool:
    return step.inputs[0].dtype.kind == "i" and (step.attrs["fmod"] or _may_trap(step, flow))


@safeguard(prim.mod, when=_is_unsafe_remainder)
def _remainder(mod: Primitive, a: Tensor, b: Tensor, *, fmod: int) -> Tensor:
    """With `fmod`, some releases go through float64."""
    b = prim.where(prim.equal(b, -1) | prim.equal(b, 0), 1, b)
    return a - plain(prim.div)(a, b) * b if fmod else plain(mod)(a, b, fmod=0)


def may_be_large(step: Step, flow: Dataflow | None = None) -> bool:
    """Whether it reduces integers, which onnxruntime does in float64: it rounds and saturates."""
    (x,) = step.inputs
    return x.dtype.kind in "iu" and not holds_flags(x)


@safeguard(prim.reduce_sum.primitive, when=may_be_large)
def _sum(reduce: Primitive, x: Tensor, *, axes: Axes, keepdims: bool) -> Tensor:
    """The last of the running sums, which are exact and wrap."""
    for axis in reversed(axes):
        filled = x if bounds(x.shape[axis])[0] > 0 else prim.pad(x, {axis: (1, 0)})
        last = prim.slice_axis(prim.cumsum(filled, axis=axis), axis, -1, None)
        x = prim.reshape(last, prim.with_size(x.shape, axis, 1))
    return x if keepdims else prim.squeeze(x, *axes)


def is_fixed_product(step: Step, flow: Dataflow | None = None) -> bool:
    return may_be_large(step) and is_static([step.inputs[0].shape[a] for a in step.attrs["axes"]])


@safeguard(prim.reduce_prod.primitive, when=is_fixed_product)
def _product(reduce: Primitive, x: Tensor, *, axes: Axes, keepdims: bool) -> Tensor:
    """One half times the other, until one element is left."""
    for axis in axes:
        while (size := int(x.shape[axis])) != 1:
            half = max((size + 1) // 2, 1)
            first, second = prim.split(
                prim.pad(x, {axis: (0, 2 * half - size)}, 1), [half] * 2, axis
            )
            x = first * second
    return x if keepdims else prim.squeeze(x, *axes)


def _compares_int64(step: Step, flow: Dataflow) -> bool:
    """Some releases compare the lower halves as if they had signs. Positions have no upper half."""
    if step.inputs[0].dtype != INT64:
        return False
    return not all(
        name_of(each) in _AT_POSITIONS and each is not None and each.inputs[0].dtype != INT64
        for each in flow.readers(step, _TO_POSITIONS)
    )


@safeguard(PRIMITIVES["Max"], PRIMITIVES["Min"], when=_compares_int64)
def _chosen(extreme: Primitive, a: Tensor, b: Tensor) -> Tensor:
    return prim.where(a > b if extreme.name == "Max" else a < b, a, b)


@safeguard(PRIMITIVES["Clip"], when=_compares_int64)
def _clipped(clip: Primitive, x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return prim.minimum(prim.maximum(x, low), high)


@safeguard(prim.sign, when=_compares_int64)
def _sign(sign: Primitive, x: Tensor) -> Tensor:
    return prim.cast(x > 0, INT64) - prim.cast(x < 0, INT64)


@safeguard(prim.reduce_max.primitive, prim.reduce_min.primitive, when=_compares_int64)
def _at_its_position(reduce: Primitive, x: Tensor, *, axes: Axes, keepdims: bool) -> Tensor:
    find = prim.arg_max if reduce.name == "ReduceMax" else prim.arg_min
    for axis in axes:
        x = prim.gather_elements(x, find(x, axis=axis, keepdims=True), axis=axis)
    return x if keepdims else prim.squeeze(x, *axes)
