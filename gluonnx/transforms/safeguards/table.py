"""The table of safeguards, and what their conditions may ask about a program."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import TypeVar

from gluonnx.ir.dims import Size, bounds
from gluonnx.ir.types import BOOL
from gluonnx.primitives.program import Program
from gluonnx.primitives.tensor import Key, Primitive, Step, Tensor

Rewrite = Callable[..., Tensor | Sequence[Tensor]]
Function = TypeVar("Function", bound=Rewrite)
LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul", "NchwcConv")


class Dataflow:
    """Who reads the results of a program's steps."""

    def __init__(self, program: Program) -> None:
        self._program = program

    @cached_property
    def _readers(self) -> dict[Key, list[Step | None]]:
        readers: dict[Key, list[Step | None]] = defaultdict(list)
        for step in self._program.steps:
            for x in step.inputs:
                readers[x.key].append(step)
        for x in self._program.outputs:
            readers[x.key].append(None)
        return readers

    def readers(self, step: Step, through: Collection[str] = ()) -> set[Step | None]:
        """The steps that read its first result, or that of a reader named in `through`.

        None stands for the program's caller.
        """
        seen: set[Step | None] = set()
        passed, pending = set(), [step]
        while pending:
            for reader in {*self._readers[pending.pop(), 0]} - seen:
                seen.add(reader)
                if reader is not None and reader.primitive.name in through:
                    passed.add(reader)
                    pending.append(reader)
        return seen - passed

    @cached_property
    def after_layers(self) -> set[Step | None]:
        """The convolutions and matrix products, and the steps that depend on one."""
        found: set[Step | None] = set()
        for step in self._program.steps:
            if step.primitive.name in LAYERS or any(x.step in found for x in step.inputs):
                found.add(step)
        return found


Condition = Callable[[Step, Dataflow], bool]
_RULES: dict[Primitive | str, list[tuple[Condition, Rewrite]]] = defaultdict(list)


def safeguard(*primitives: Primitive | str, when: Condition) -> Callable[[Function], Function]:
    """Register `rewrite(primitive, *inputs, **attrs)` for the steps that meet the condition.

    Its own steps must not meet it again. An imported node's primitive is given by its name.
    """

    def register(rewrite: Function) -> Function:
        for each in primitives:
            _RULES[each].append((when, rewrite))
        return rewrite

    return register


def rewrite_for(step: Step, flow: Dataflow) -> Rewrite | None:
    rules = _RULES.get(step.primitive) or _RULES.get(step.primitive.name, [])
    return next((rewrite for applies, rewrite in rules if applies(step, flow)), None)


def name_of(step: Step | None) -> str:
    return "" if step is None else step.primitive.name


def source(x: Tensor, through: Collection[str]) -> Tensor:
    """What `x` was before the steps named in `through`, each of which has one varying input."""
    while x.step is not None and x.step.primitive.name in through:
        varying = [each for each in x.step.inputs if each.array is None]
        if len(varying) != 1:
            break
        x = varying[0]
    return x


def holds_flags(x: Tensor) -> bool:
    """Whether it was cast from bool."""
    return x.step is not None and name_of(x.step) == "Cast" and x.step.inputs[0].dtype == BOOL


def may_exceed(size: Size, limit: float) -> bool:
    return bounds(size)[1] > limit
