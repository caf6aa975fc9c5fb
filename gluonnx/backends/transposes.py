"""Products with the transpose of a large constant, as with a language model's tied embedding."""

from __future__ import annotations

from collections.abc import Sequence

from gluonnx import primitives as prim
from gluonnx.ir.dims import product
from gluonnx.primitives.program import Program
from gluonnx.primitives.tensor import Step, Tensor

_LARGE = 16 << 20  # bytes


def _stored(step: Step) -> Tensor | None:
    """The constant whose transpose is the right factor of a product."""
    array = step.inputs[1].array if step.primitive is prim.matmul else None
    if array is None or array.ndim != 2 or array.dtype.kind != "f" or array.nbytes < _LARGE:
        return None
    return prim.constant(array.T, name=step.inputs[1].name) if array.flags.fnc else None


def without_transposed_constants(program: Program) -> Program:
    """`Gemm` reads the constant as it is stored, which spares the session a copy."""

    def change(step: Step, inputs: list[Tensor], attrs: object) -> Sequence[Tensor] | None:
        if (weight := _stored(step)) is None:
            return None
        *leading, width = inputs[0].shape
        rows = prim.gemm(prim.reshape(inputs[0], (product(leading), width)), weight, transB=1)
        return [prim.reshape(rows, (*leading, weight.shape[0]))]

    return program if all(_stored(x) is None for x in program.steps) else program.rewrite(change)
