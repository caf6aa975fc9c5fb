"""Ways round the CPU kernels of onnxruntime that take one element at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from gluonnx import primitives as prim
from gluonnx.ir.dims import is_static, product
from gluonnx.ir.types import FLOAT32
from gluonnx.primitives import Tensor
from gluonnx.primitives.pooling import average_pool
from gluonnx.primitives.program import Program
from gluonnx.primitives.tensor import Primitive, Step
from gluonnx.primitives.windows import Window
from gluonnx.transforms.safeguards.table import Dataflow, name_of

Rewrite = Callable[..., Sequence[Tensor]]

_FASTER_ON_NUMPY = ("Fold", "SegmentSum", "Where")
_WORTH_A_STAGE = 1 << 17  # elements; the step then takes far longer than starting another session
_MOST_CUTS = 8


def on_numpy(primitive: Primitive, *inputs: Tensor, **attrs: Any) -> Sequence[Tensor]:
    """The step without its ONNX form, so that it gets a stage on numpy."""
    host = Primitive(primitive.name, primitive.kernel, primitive.infer, standard=False)
    return host.apply(inputs, attrs)


def _softplus(softplus: Primitive, x: Tensor) -> list[Tensor]:
    """What `1 + small` rounds away comes back through the slope of the logarithm."""
    small = prim.exp(-prim.absolute(x))
    shifted = small + 1
    return [prim.log(shifted) + (small - (shifted - 1)) / shifted + prim.relu(x)]


def _lrn(
    lrn: Primitive, x: Tensor, *, size: int, alpha: float, beta: float, bias: float
) -> list[Tensor]:
    """The channels are pooled as the lines of an image, and the power is an exponential."""
    squares = prim.reshape(x * x, (x.shape[0], 1, x.shape[1], product(x.shape[2:])))
    means = average_pool(squares, Window.of((size, 1), (1, 1), (size // 2, 0) * 2), True)
    return [x * prim.exp(prim.log(prim.reshape(means, x.shape) * alpha + bias) * -beta)]


def _formula_for(step: Step) -> Rewrite | None:
    if name_of(step) == "LRN" and step.attrs["bias"] > 0 and step.inputs[0].dtype == FLOAT32:
        return _lrn
    return (
        _softplus if step.primitive is prim.softplus and step.inputs[0].dtype == FLOAT32 else None
    )


def _is_worth_a_stage(step: Step) -> bool:
    sizes = [x.size for x in (*step.inputs, *step.results)]
    return name_of(step) in _FASTER_ON_NUMPY and is_static(sizes) and max(sizes) >= _WORTH_A_STAGE


def without_slow_kernels(program: Program) -> Program:
    """A network is never cut into stages for speed, since its sessions would each hold an arena."""
    rewrites = {step: found for step in program.steps if (found := _formula_for(step))}
    cuts = [*filter(_is_worth_a_stage, program.steps)]
    if 0 < len(cuts) <= _MOST_CUTS and not Dataflow(program).after_layers:
        rewrites |= dict.fromkeys(cuts, on_numpy)

    def change(step: Step, inputs: list[Tensor], attrs: dict[str, Any]) -> Sequence[Tensor] | None:
        return rewrites[step](step.primitive, *inputs, **attrs) if step in rewrites else None

    return program.rewrite(change) if rewrites else program
