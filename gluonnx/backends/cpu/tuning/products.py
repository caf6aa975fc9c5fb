"""Sums and matrix products in the forms for which onnxruntime has its fastest loops."""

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
    """Whether it adds up a few long rows. `ReduceSum` would go through them column by column."""
    if step.primitive is not prim.reduce_sum.primitive:
        return False
    shape, axes = sizes_of(step.inputs[0]), step.attrs["axes"]
    count, row = math.prod(shape[axes[0] : axes[-1] + 1]), math.prod(shape[axes[-1] + 1 :])
    return axes[-1] - axes[0] == len(axes) - 1 and 1 < count <= SHORT_SUM and row >= LONG_ROW


def _by_ones(x: Tensor, axes: Sequence[int]) -> Tensor:
    count = math.prod(sizes_of(x)[axes[0] : axes[-1] + 1])
    rows = prim.reshape(x, (math.prod(sizes_of(x)[: axes[0]]), count, -1))
    return prim.matmul(prim.constant(np.ones((1, count), x.dtype)), rows)


def _transposes_the_wider(step: Step) -> bool:
    """Whether it is `a.T @ b` of tall matrices, as a weight's gradient is, with `a` the wider."""
    if step.primitive is not prim.gemm or len(step.inputs) > 2:
        return False
    (rows, wide), (_, narrow) = map(sizes_of, step.inputs)
    is_turned = step.attrs.get("transA") and not step.attrs.get("transB")
    return bool(is_turned) and narrow < wide and narrow * LONG_ROW <= rows


def _is_slow(step: Step) -> bool:
    plain_inputs = all(x.dtype == FLOAT32 and has_values(x) for x in step.inputs)
    return plain_inputs and (_sums_rows(step) or _transposes_the_wider(step))


def with_fast_products(program: Program) -> Program:
    """For a legalized program, whose long sums are already in stages."""
    slow = {*filter(_is_slow, program.steps)}

    def change(step: Step, inputs: list[Tensor], attrs: dict[str, Any]) -> Sequence[Tensor] | None:
        if step not in slow:
            return None
        if step.primitive is prim.gemm:
            # At rank 2, onnxruntime would fold the `Transpose` into the product again.
            turned = prim.unsqueeze(prim.gemm(*inputs[::-1], transA=1), 0)
            return [prim.squeeze(prim.swap_axes(turned, 1, 2), 0)]
        return [prim.reshape(_by_ones(inputs[0], attrs["axes"]), step.results[0].shape)]

    return program.rewrite(change) if slow else program
