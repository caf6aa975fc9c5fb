"""The forward and backward programs of a training step."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

from gluonnx.base import UnsupportedError
from gluonnx.ir.mode import switched
from gluonnx.primitives.gradient import gradients
from gluonnx.primitives.program import Program
from gluonnx.primitives.tensor import Tensor, placeholder
from gluonnx.transforms.lower import Lowered


class Backward(NamedTuple):
    program: Program  # from the forward inputs, the saved tensors and the head gradients
    statistics: list[int]  # those whose layers the gradient passes, in that order


class Differentiated:
    """A program split so that the forward run returns what the backward run needs.

    `wrt` and `heads` are positions among the inputs and the outputs.
    """

    def __init__(self, lowered: Lowered, wrt: Sequence[int]) -> None:
        self._lowered, self._inputs = lowered, lowered.program.inputs
        self._wrt = [self._inputs[i] for i in wrt]
        self.differentiable = [i for i, x in enumerate(lowered.outputs) if x.dtype.kind != "b"]
        # A reshape is free to redo, whereas onnxruntime copies one that is an output.
        steps = [step for step in lowered.program.steps if step.primitive.name != "Reshape"]
        made = [x for step in steps for x in step.outputs()]
        needed = {x.key for x in made}
        with contextlib.suppress(UnsupportedError):  # it is raised again if that path is taken
            needed = self._backward(made, self.differentiable).program.used
        self.saved = [x for x in made if x.key in needed or _is_random(x)]
        self.forward = Program(self._inputs, (*lowered.program.outputs, *self.saved))

    def backward(self, heads: Sequence[int]) -> Backward:
        return self._backward(self.saved, heads)

    def differentiable_backward(self, heads: Sequence[int]) -> tuple[list[int], Backward]:
        """A backward program that starts from the inputs again, so that it has a gradient too.

        Of the saved tensors it takes only the random draws, whose positions come first.
        """
        draws = [i for i, x in enumerate(self.saved) if _is_random(x)]
        return draws, self._backward([self.saved[i] for i in draws], heads)

    def _backward(self, saved: Sequence[Tensor], heads: Sequence[int]) -> Backward:
        outputs = [self._lowered.outputs[i] for i in heads]
        head_grads = [placeholder(x.shape, x.dtype) for x in outputs]
        passed: list[int] = []
        with switched(building=True):
            grads = gradients(outputs, head_grads, self._wrt, passed)
        program = Program((*self._inputs, *saved, *head_grads), grads)
        return Backward(program, passed)


def _is_random(x: Tensor) -> bool:
    return x.step is not None and x.step.primitive.random
