"""Functions whose kernels in onnxruntime lose small values or NaN."""

from __future__ import annotations

from gluonnx import primitives as prim
from gluonnx.primitives import Tensor
from gluonnx.primitives.activation import SELU_ALPHA, SELU_GAMMA, elu, selu
from gluonnx.primitives.elementwise import widened
from gluonnx.primitives.tensor import SINGLE, Primitive, Step
from gluonnx.primitives.twins import plain
from gluonnx.transforms.safeguards.table import LAYERS, Dataflow, name_of, safeguard, source

_SCALING = ("Mul", "Div")
_BETWEEN_LAYERS = (
    *("Add", "Mul", "AveragePool", "MaxPool", "ReduceMean", "ReduceSum"),
    *("Concat", "Gather", "Pad", "Reshape", "Slice", "Transpose"),
    *("NchwcReorderInput", "NchwcReorderOutput"),
)


def _may_show_small_values(step: Step, flow: Dataflow) -> bool:
    """A gate between layers, as in swish, does not: the next layer's sums round by more."""
    is_gate = step.inputs[0].dtype in SINGLE and {*map(name_of, flow.readers(step))} == {"Mul"}
    if not (is_gate and step in flow.after_layers):
        return True
    return not {*map(name_of, flow.readers(step, _BETWEEN_LAYERS))} <= {*LAYERS}


@safeguard(prim.sigmoid, when=_may_show_small_values)
def _sigmoid(sigmoid: Primitive, x: Tensor) -> Tensor:
    """The kernel is right to 1e-7 in absolute terms, and 0 from -18 down."""
    return widened(lambda x: prim.reciprocal(prim.exp(-x) + 1), x)


@safeguard(elu, selu, when=lambda step, flow: step.inputs[0].dtype in SINGLE)
def _exponential_unit(
    unit: Primitive, x: Tensor, *, alpha: float = SELU_ALPHA, gamma: float = SELU_GAMMA
) -> Tensor:
    """The kernel's `exp(x) - 1` cancels near 0. It is `2 t / (1 - t)` for `t = tanh(x / 2)`."""

    def formula(x: Tensor) -> Tensor:
        t = prim.tanh(prim.minimum(x, 0) * 0.5)
        out = prim.relu(x) + t / (1 - t) * (2 * alpha)
        return out * gamma if unit is selu else out

    return widened(formula, x)


def _may_hide_nan(step: Step, flow: Dataflow) -> bool:
    """GELU does not, since it multiplies the result by the argument."""
    (x,) = step.inputs
    argument = source(x, _SCALING).key
    return x.dtype in SINGLE and not all(
        reader is not None
        and name_of(reader) == "Mul"
        and any(source(each, _SCALING).key == argument for each in reader.inputs)
        for reader in flow.readers(step, ("Add",))
    )


@safeguard(prim.erf, when=_may_hide_nan)
def _erf(erf: Primitive, x: Tensor) -> Tensor:
    """Some releases give 1 for NaN. `Min` and `Max` pass it on, and cost less than `Where`."""
    return prim.maximum(plain(erf)(x), prim.minimum(x, -2))
