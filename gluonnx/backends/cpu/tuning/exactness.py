"""Finding the convolutions in which the rounding of Winograd's method could show.

It rounds by the largest value of a tile, so results that the direct sum gets exactly, above all
zeros, come out as noise. That shows if the weights were designed and not learned, or if a
result reaches the caller, a comparison or the like before a layer has added a bias of its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gluonnx.ir.types import Array
from gluonnx.primitives import Tensor, convolution  # noqa: F401 (it defines `Conv`)
from gluonnx.primitives.program import Program
from gluonnx.primitives.tensor import PRIMITIVES, Step
from gluonnx.primitives.twins import plain

DIRECT = plain(PRIMITIVES["Conv"])

# In training these are comparisons, since their gradients jump at 0.
_KINKED = {"Abs", "Clip", "Elu", "LeakyRelu", "Max", "Min", "PRelu", "Relu", "Selu"}
# Steps whose results move little if their inputs do. Every other step may tell noise from zero.
_CONTINUOUS = {
    *("Add", "Sub", "Mul", "Neg", "Erf", "Exp", "Sigmoid", "Softplus", "Tanh", "Where"),
    *("Concat", "Expand", "Gather", "Pad", "Reshape", "Slice", "Split", "Transpose"),
    *("AveragePool", "MaxPool", "ResizeLinear", "ResizeNearest", "RoiAlign", "MaxRoiPool"),
    *("ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum", "Softmax", "LogSoftmax", "LRN"),
    *("Conv", "ConvTranspose", "Gemm", "MatMul", "BatchNormalization"),
    *("Marked", "WithGradient"),
}
_NORMALIZING = {"BatchNormalizationTraining", "InstanceNormalization", "LayerNormalization"}
_BIASED = {"Conv", "ConvTranspose", "Gemm", "BatchNormalization"}
_FEW_MAGNITUDES = 16


def _is_designed(weight: Array) -> bool:
    """Whether a filter has whole numbers or short fractions, or few magnitudes, as a box has."""
    values = next((np.abs(each).ravel() for each in weight if each.any()), None)
    if values is None:
        return True
    scaled = values * 256
    few = min(_FEW_MAGNITUDES, len(values) // 2)
    return np.array_equal(scaled, np.rint(scaled)) or len(np.unique(values)) <= few


def _shifts(step: Step) -> bool:
    """Whether zeros in its input give a result like any other. A fed `Conv` bias may be 0."""
    name = step.primitive.name
    biases = step.inputs[2:4] if name in _BIASED else ()
    return name in _NORMALIZING or any(
        not name.startswith("Conv") if x.array is None else x.array.any() for x in biases
    )


def _exposed(step: Step, shows: bool, training: bool) -> Sequence[Tensor]:
    """The inputs whose exact values show, given whether those of a result do."""
    name = step.primitive.name
    if _shifts(step):
        return ()
    if name == "Div":
        return step.inputs if shows else step.inputs[1:]
    is_continuous = name in _CONTINUOUS or (name in _KINKED and not training)
    if name == "Cast":
        is_continuous = step.results[0].dtype.kind == "f"
    return step.inputs if shows or not is_continuous else ()


def with_direct_convolutions(program: Program, training: bool) -> Program:
    """The program with `DIRECT` for each convolution that must keep the direct form."""
    shown, direct = {x.step for x in program.outputs}, set()
    for step in reversed(program.steps):
        shown.update(x.step for x in _exposed(step, step in shown, training))
        if step.primitive.name == "Conv" and step.attrs["kernel_shape"][0] > 1:
            weight = step.inputs[1].array
            if step in shown or (weight is not None and _is_designed(weight)):
                direct.add(step)

    def change(step: Step, inputs: list[Tensor], attrs: dict[str, Any]) -> Sequence[Tensor] | None:
        return DIRECT.apply(inputs, attrs) if step in direct else None

    return program.rewrite(change) if direct else program
