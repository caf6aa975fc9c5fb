"""Keeping images blocked from the batch normalization before a depthwise layer to that after it.

As with channels-last images, a moved step ends by going back to NCHW, and the next looks through.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from gluonnx import primitives as prim
from gluonnx.backends.cpu.tuning import batch_norm, depthwise
from gluonnx.backends.cpu.tuning.masks import is_elementwise
from gluonnx.backends.cpu.tuning.pixels import FROM_NHWC, TO_NHWC, has_values, is_image
from gluonnx.primitives import Tensor
from gluonnx.primitives.program import Program
from gluonnx.primitives.tensor import Step
from gluonnx.primitives.windows import Window


def _is_depthwise(step: Step, block_size: int, training: bool) -> bool:
    """With a weight that is constant for inference, a layer has faster forms."""
    if step.primitive.name != "Conv" or not is_image(step.inputs[0]):
        return False
    weight, window = step.inputs[1], Window.among(step.attrs)
    varies = has_values(weight) and (training or weight.array is None)
    return varies and depthwise.suits(weight, step.attrs["group"], window, block_size)


def _moved(program: Program, layers: set[Step]) -> set[Step]:
    """The steps that lead to nothing but those layers, and the normalizations of their results."""
    moved, needed = set(), {x.key for x in program.outputs}  # in another layout
    wanted = {step.inputs[0].key for step in layers}
    for step in reversed(program.steps):
        leads = (step, 0) in wanted and (step, 0) not in needed
        shapes = {x.shape for x in (*step.inputs, *step.results)} - {()}
        if leads and is_elementwise(step) and len(shapes) == 1:
            moved.add(step)
            wanted.update(x.key for x in step.inputs)
            continue
        if step.primitive.name in batch_norm.FORMS and (leads or step.inputs[0].step in layers):
            moved.add(step)
        needed.update(x.key for x in (step.inputs[1:] if step in layers else step.inputs))
    return moved


def with_blocked_images(program: Program, block_size: int, training: bool) -> Program:
    layers = {step for step in program.steps if _is_depthwise(step, block_size, training)}
    if not layers:
        return program
    moved = _moved(program, layers)
    made: dict[Tensor, Tensor] = {}  # the blocked image behind an NCHW one

    @functools.cache
    def block(x: Tensor) -> Tensor:
        if x in made or not x.shape:
            return made.get(x, x)
        return depthwise.blocked(prim.transpose(x, TO_NHWC), block_size=block_size)

    def change(step: Step, inputs: list[Tensor], attrs: dict[str, Any]) -> Sequence[Tensor] | None:
        name = step.primitive.name
        if step in layers:
            window = Window.among(attrs)
            image, *others = [depthwise.convolve(block(inputs[0]), *inputs[1:], window=window)]
        elif step in moved and name in batch_norm.FORMS:
            form = batch_norm.FORMS[name]
            image, *others = form(batch_norm.BLOCKED, block(inputs[0]), *inputs[1:], **attrs)
        elif step in moved and any(x in made for x in inputs):
            image, *others = step.primitive.apply([*map(block, inputs)], attrs)
        else:
            return None
        out = prim.transpose(depthwise.unblocked(image), FROM_NHWC)
        made[out] = image
        return [out, *others]

    return program.rewrite(change)
