"""A rough measure of what one run of a program costs, for choosing a session's settings."""

from __future__ import annotations

import math

from gluonnx.ir.dims import is_static, product
from gluonnx.primitives.program import Program
from gluonnx.primitives.tensor import Primitive, Step

_PER_ELEMENT = 6  # moving one takes as long as this many multiply-adds


def work_of(program: Program) -> float:
    """In multiply-adds. Infinite if there are dynamic sizes, inner programs or foreign nodes."""
    return sum(map(_work, program.steps))


def _work(step: Step) -> float:
    shapes = [x.shape for x in (*step.inputs, *step.results)]
    foreign = type(step.primitive) is not Primitive
    if foreign or not is_static(shapes) or any(isinstance(x, Program) for x in step.attrs.values()):
        return math.inf
    sizes = [int(product(shape)) for shape in shapes]
    return _PER_ELEMENT * sum(sizes) + _products(step, sizes)


def _products(step: Step, sizes: list[int]) -> float:
    name = step.primitive.name
    if name in ("Gemm", "MatMul"):
        inner = step.inputs[0].shape[0 if step.attrs.get("transA") else -1]
        return sizes[-1] * int(inner)
    if name in ("Conv", "NchwcConv", "ConvTranspose"):
        return sizes[0 if name == "ConvTranspose" else -1] * int(product(step.inputs[1].shape[1:]))
    if name in ("LSTM", "GRU", "RNN"):
        return int(product(step.inputs[0].shape[:2])) * (sizes[1] + sizes[2])
    return 0
