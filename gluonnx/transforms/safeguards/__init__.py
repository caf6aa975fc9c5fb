"""Internal: rewrites of the steps that a runtime's own operator would get wrong.

Each gives what the numpy kernel gives, in standard operators. `legalize` applies them, so they hold
for sessions and for exported files alike. They come after differentiation.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gluonnx.primitives.program import Program
from gluonnx.primitives.tensor import Step, Tensor
from gluonnx.transforms.safeguards import (  # noqa: F401 (they register their rules)
    extremes,
    functions,
    fusions,
    integers,
    ordering,
    recurrent,
    sums,
)
from gluonnx.transforms.safeguards.table import Dataflow, rewrite_for


def with_safeguards(program: Program) -> Program:
    """One round of rewriting, which may leave work for another. If there was none, `program`."""
    flow = Dataflow(program)
    rewrites = {step: found for step in program.steps if (found := rewrite_for(step, flow))}
    inner = {
        step: {name: with_safeguards(x) for name, x in step.attrs.items() if isinstance(x, Program)}
        for step in program.steps
    }
    if not rewrites and all(x is s.attrs[name] for s in inner for name, x in inner[s].items()):
        return program

    def change(step: Step, inputs: list[Tensor], attrs: dict[str, Any]) -> Sequence[Tensor]:
        if step not in rewrites:
            return step.primitive.apply(inputs, attrs | inner[step])
        result = rewrites[step](step.primitive, *inputs, **attrs)
        return [result] if isinstance(result, Tensor) else result

    return program.rewrite(change)
