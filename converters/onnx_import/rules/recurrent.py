"""RNN, GRU and LSTM."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from gluonnx.converters.onnx_import.table import require, rule
from gluonnx.primitives import Tensor, expect_shape
from gluonnx.primitives.recurrent import GATES, ONNX_INPUTS, Layer, recurrent


def _check(layer: Layer, operands: dict[str, Tensor], size: int) -> None:
    require(operands["X"].ndim == operands["R"].ndim == 3, "an input without three axes")
    (_, batch, width), size = operands["X"].shape, size or int(operands["R"].shape[2])
    sides, rows = len(layer.reversals), GATES[layer.kind] * size
    shapes = {
        "W": (sides, rows, width),
        "R": (sides, rows, size),
        "B": (sides, 2 * rows),
        "P": (sides, 3 * size),
        "sequence_lens": (batch,),
        **dict.fromkeys(layer.states, (sides, batch, size)),
    }
    for name in shapes.keys() & operands.keys():
        expect_shape(operands[name], shapes[name], name)


def _recurrent(
    kind: Any,
    *inputs: Tensor | None,
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: Any = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[Tensor]:
    require(not input_forget and not layout, "input_forget or layout")
    require(direction in ("forward", "reverse", "bidirectional"), "this direction")
    names = tuple(name.capitalize() for name in activations)
    reset_after = bool(linear_before_reset)
    layer = Layer(kind, direction, names, clip, linear_before_reset=reset_after, in_any_dtype=True)
    require(len(names) in (0, len(layer.usual_activations)), "this number of activations")
    operands = {name: x for name, x in zip(ONNX_INPUTS, inputs) if x is not None}
    _check(layer, operands, hidden_size)
    return recurrent(layer, **operands)


for _kind in GATES:
    rule(_kind, widen=True)(functools.partial(_recurrent, _kind))
