"""Sparing the copy that `Concat` makes of channels which only one layer reads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gluonnx import primitives as prim
from gluonnx.backends.cpu.tuning.folding import reader_counts
from gluonnx.ir.dims import is_static
from gluonnx.ir.types import FLOAT32
from gluonnx.primitives import Tensor
from gluonnx.primitives.program import Program
from gluonnx.primitives.tensor import Step


def without_joins(program: Program) -> Program:
    """Pool each part by itself, and sum the convolutions of the parts if they are narrow."""
    readers = reader_counts(program)

    def change(step: Step, inputs: list[Tensor], attrs: dict[str, Any]) -> Sequence[Tensor] | None:
        name = step.primitive.name
        if name not in ("MaxPool", "Conv") or readers[step.inputs[0].key] > 1:
            return None
        x, *weights = inputs
        if not (parts := _parts(x)):
            return None
        if name == "MaxPool":
            return [prim.concat([step.primitive(part, **attrs) for part in parts], 1)]
        weight, *bias = weights
        if (
            attrs["group"] > 1
            or weight.array is None
            or len(parts) * len(weight.array) > x.shape[1]
        ):
            return None
        first, *others = zip(parts, prim.split(weight, [part.shape[1] for part in parts], 1))
        terms = [step.primitive(*pair, **attrs) for pair in others]
        return [sum(terms, step.primitive(*first, *bias, **attrs))]

    return program.rewrite(change)


def _parts(x: Tensor) -> Sequence[Tensor]:
    if x.step is None or x.step.primitive.name != "Concat" or x.step.attrs["axis"] != 1:
        return ()
    parts = x.step.inputs
    plain = all(is_static(part.shape[1]) and part.shape[1] != 0 for part in parts)
    return parts if plain and x.dtype == FLOAT32 else ()
