"""`Erf` without its safeguard in training, where the program needs none for inference."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gluonnx import primitives as prim
from gluonnx.primitives import Tensor
from gluonnx.primitives.program import Program
from gluonnx.primitives.tensor import Step
from gluonnx.primitives.twins import plain
from gluonnx.transforms.safeguards.table import Dataflow, rewrite_for


def with_plain_gelu(program: Program) -> Program:
    """Once its result is saved for the gradient, a safeguard takes that for an output."""
    flow = Dataflow(program)

    def change(step: Step, inputs: list[Tensor], attrs: dict[str, Any]) -> Sequence[Tensor] | None:
        is_safe = step.primitive is prim.erf and rewrite_for(step, flow) is None
        return plain(prim.erf).apply(inputs, attrs) if is_safe else None

    return program.rewrite(change)
