"""Sums of a few long rows, such as a bias's gradient. `ReduceSum` goes column by column."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gluonnx import primitives as prim
from gluonnx.backends.cpu.tuning.pixels import LONG_ROW, has_values, sizes_of
from gluonnx.ir.types import FLOAT32
from gluonnx.primitives import Tensor
from gluonnx.primitives.program import Program
from gluonnx.primitives.reduction import SHORT_SUM
from gluonnx.primitives.tensor import Step


def _sums_rows(step: Step) -> bool:
    if step.primitive is not prim.reduce_sum.primitive:
        return False
    if step.inputs[0].dtype != FLOAT32 or not has_values(step.inputs[0]):
        return False
    shape, axes = sizes_of(step.inputs[0]), step.attrs["axes"]
    count, row = math.prod(shape[axes[0] : axes[-1] + 1]), math.prod(shape[axes[-1] + 1 :])
    return axes[-1] - axes[0] == len(axes) - 1 and 1 < count <= SHORT_SUM and row >= LONG_ROW


def _by_ones(x: Tensor, axes: Sequence[int]) -> Tensor:
    count = math.prod(sizes_of(x)[axes[0] : axes[-1] + 1])
    rows = prim.reshape(x, (math.prod(sizes_of(x)[: axes[0]]), count, -1))
    return prim.matmul(prim.constant(np.ones((1, count), x.dtype)), rows)


def with_sums_as_products(program: Program) -> Program:
    """For a legalized program, whose long sums are already in stages."""

    def change(step: Step, inputs: list[Tensor], attrs: dict[str, Any]) -> Sequence[Tensor] | None:
        if not _sums_rows(step):
            return None
        return [prim.reshape(_by_ones(inputs[0], attrs["axes"]), step.results[0].shape)]

    return program.rewrite(change) if any(map(_sums_rows, program.steps)) else program
