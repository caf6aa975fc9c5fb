"""Internal: rewrites that make a program faster on onnxruntime's CPU kernels.

Each is chosen from shapes and the width of a vector, and keeps the results up to rounding. Exported
files, CUDA and the numpy executor get the program as it was.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import partial

from gluonnx.base import ArgumentError
from gluonnx.primitives.program import Program
from gluonnx.transforms.tuning.filters import Filters
from gluonnx.transforms.tuning.folding import fold_batch_norms
from gluonnx.transforms.tuning.joins import without_joins
from gluonnx.transforms.tuning.layout import channels_last
from gluonnx.transforms.tuning.slopes import with_cheap_slopes
from gluonnx.transforms.tuning.stretches import in_packed_stretches

Pass = Callable[[Program], Program]


def _enabled() -> bool:
    setting = os.environ.get("GLUONNX_TUNE") or "1"
    if setting not in ("0", "1"):
        raise ArgumentError(f"GLUONNX_TUNE is {setting!r}, but must be 0 or 1")
    return setting == "1"


def _applied(program: Program, passes: Sequence[tuple[Pass, set[str]]]) -> Program:
    """Each pass comes with the primitives that it looks for, and is skipped if there is none."""
    present = {step.primitive.name for step in program.steps}
    for each, wanted in passes if _enabled() else ():
        program = each(program) if wanted & present else program
    return program


def for_inference(program: Program, lane_count: Callable[[], int | None]) -> Program:
    """The program for running forward only. `lane_count` gives the block of packed images."""

    def layouts(program: Program) -> Program:
        filters = Filters(lanes) if (lanes := lane_count()) else None
        program = channels_last(program, training=False, packer=filters)
        return in_packed_stretches(program, filters) if filters else program

    folding = fold_batch_norms, {"BatchNormalization"}
    return _applied(program, [folding, (without_joins, {"Concat"}), (layouts, {"Conv"})])


def for_training(program: Program) -> Program:
    """The program in a form whose gradient is fast too."""
    layout = partial(channels_last, training=True)
    return _applied(program, [(with_cheap_slopes, {"Relu", "Clip", "MaxPool"}), (layout, {"Conv"})])
