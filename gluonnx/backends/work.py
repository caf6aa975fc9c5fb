"""A rough measure of what one run of a program costs, for choosing a session's settings."""

from __future__ import annotations

import math

from gluonnx.ir.dims import Size, product
from gluonnx.primitives.program import Program
from gluonnx.primitives.tensor import Primitive, Step

_PER_ELEMENT = 6  # moving one takes as long as this many multiply-adds


def work_of(program: Program) -> Size | float:
    """In multiply-adds. Infinite if there are loops or foreign nodes."""
    works = [*map(_work, program.steps)]
    return math.inf if math.inf in works else sum(works)


def _work(step: Step) -> Size | float:
    inner = [work_of(x) for x in step.attrs.values() if isinstance(x, Program)]
    if type(step.primitive) is not Primitive or (inner and step.primitive.name != "If"):
        return math.inf
    if inner:  # a safeguard's branch with a loop is for values that seldom come
        finite = [x for x in inner if x != math.inf]
        return sum(finite) if finite else math.inf
    sizes = [x.size for x in (*step.inputs, *step.results)]
    return _PER_ELEMENT * sum(sizes) + _products(step, sizes)


def _products(step: Step, sizes: list[Size]) -> Size:
    name = step.primitive.name
    if name in ("Gemm", "MatMul"):
        return sizes[-1] * step.inputs[0].shape[0 if step.attrs.get("transA") else -1]
    if name in ("Conv", "NchwcConv", "ConvTranspose"):
        return sizes[0 if name == "ConvTranspose" else -1] * product(step.inputs[1].shape[1:])
    if name in ("LSTM", "GRU", "RNN"):
        return product(step.inputs[0].shape[:2]) * (sizes[1] + sizes[2])
    return 0
