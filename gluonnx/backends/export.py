"""The backend whose target is an ONNX file, for any runtime to read."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import onnx

from gluonnx.backends.backend import Backend, Pass, rewritten
from gluonnx.base import ArgumentError, ShapeError, UnsupportedError, listed
from gluonnx.converters.files import PathLike, staged
from gluonnx.converters.onnx_storage import write_external, write_inline
from gluonnx.converters.onnx_writer import OPSETS, Written, write_model
from gluonnx.primitives.program import Program
from gluonnx.primitives.tensor import Step
from gluonnx.transforms.legalize import all_steps, legalize, loses_precision

MOST_INLINE_BYTES = 2**31 - 2**24  # protobuf's limit, less room for the nodes


class Export(Backend):
    """A file has no numpy to leave steps to, so those that it cannot hold are refused."""

    def late_passes(self) -> Sequence[Pass]:
        return [lambda program: legalize(program, exact=True), _narrowed]

    def supports(self, step: Step) -> bool:
        return step.primitive.has_onnx_form

    def write(self, program: Program, output_names: Sequence[str], opset: int) -> Written:
        program = rewritten(program, self.late_passes())
        steps = [step for step in all_steps(program) if not self.supports(step)]
        if foreign := dict.fromkeys(f"{step.primitive} in {step.scope}" for step in steps):
            raise UnsupportedError(
                f"ONNX has no standard form for {listed(foreign, 20)}; export an output before them"
            )
        return write_model(program, output_names, opset)


def _narrowed(program: Program) -> Program:
    steps = [step for step in all_steps(program) if loses_precision(step)]
    if scopes := dict.fromkeys(x.scope for x in steps if x.primitive.has_onnx_form):
        warnings.warn(
            f"the file computes {listed(scopes)} in float32, because "
            "onnxruntime has no kernel for the wider type",
            stacklevel=6,
        )
    return legalize(program, exact=False)


def save_program(
    program: Program,
    path: PathLike,
    output_names: Sequence[str],
    opset: int = 18,
    external: bool = False,
    verify: Callable[[Path], None] | None = None,
    inner_shapes: bool = False,
) -> list[str]:
    """Write the file, and `PATH.data` if the weights need it or `external` asks; return the paths.

    `verify` sees the finished file before it takes the place of an earlier one. With
    `inner_shapes` the file states the types of its inner values too.
    """
    if opset not in OPSETS:
        raise ArgumentError(f"opset {opset} cannot be written; choose one of {OPSETS}")
    if not program.outputs:
        raise ShapeError("the graph has no outputs")
    written = Export().write(program, output_names, opset)
    if (needed := written.model.opset_import[0].version) != opset:
        warnings.warn(f"the file has opset {needed}, which one of its nodes needs", stacklevel=3)
    if inner_shapes:
        written.model.CopyFrom(onnx.shape_inference.infer_shapes(written.model))
    external = external or sum(x.nbytes for x in written.weights.values()) > MOST_INLINE_BYTES
    data = [_data_path(path)] if external else []
    with staged(*data, path) as drafts:
        if external:
            write_external(written, *drafts)
        else:
            write_inline(written, drafts[0])
        del written
        if verify:
            verify(drafts[-1])
    return [os.fspath(path), *data]


def _data_path(path: PathLike) -> str:
    """Beside the file that is written, which for a link is the one it points to."""
    return f"{os.path.realpath(path) if os.path.islink(path) else os.fspath(path)}.data"
