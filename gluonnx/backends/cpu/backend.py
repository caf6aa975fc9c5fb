"""The default backend: onnxruntime on the CPU, after tuning."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

from gluonnx.backends.backend import Pass, Stage
from gluonnx.backends.buffer import Buffer
from gluonnx.backends.cpu import tuning
from gluonnx.backends.cpu.blocks import nchwc_block_size
from gluonnx.backends.provider import Provider
from gluonnx.backends.session import CPU_PROVIDER
from gluonnx.ir.dims import Size, is_static
from gluonnx.primitives.program import Program
from gluonnx.primitives.tensor import Tensor


class CPU(Provider):
    def __init__(self) -> None:
        super().__init__(CPU_PROVIDER)

    def early_passes(self, training: bool) -> Sequence[Pass]:
        tuned = tuning.for_training if training else tuning.for_inference
        return [functools.partial(tuned, nchwc_block_size=nchwc_block_size)]

    def stage(self, program: Program) -> Stage:
        return super().load(program)

    def late_passes(self) -> Sequence[Pass]:
        return [tuning.before_legalizing, *super().late_passes(), tuning.after_legalizing]

    def load(self, program: Program) -> Stage:
        """onnxruntime copies an output that is a `Reshape`, so numpy makes the last ones."""
        taken = {x.key for x in (*program.inputs, *program.outputs)}
        outputs, shapes = list(program.outputs), {}
        for position, x in enumerate(program.outputs):
            if (source := _reshaped(x)) and source[0].key not in taken:
                outputs[position], shapes[position] = source
                taken.add(source[0].key)
        stage = self.stage(Program(program.inputs, outputs))

        def run(buffers: Sequence[Buffer], sizes: Mapping[str, Size]) -> list[Buffer]:
            results = stage(buffers, sizes)
            for position, shape in shapes.items():
                results[position] = Buffer(results[position].host.reshape(shape))
            return results

        return run if shapes else stage


def _reshaped(x: Tensor) -> tuple[Tensor, list[int]] | None:
    if x.step and x.step.primitive.name == "Reshape" and is_static(x.shape):
        return x.step.inputs[0], [*map(int, x.shape)]
    return None
