"""Recurrent layers with ONNX's meaning: `LSTM`, `GRU` and `RNN`.

Each is defined once, as a matrix product for all steps' inputs and a `Scan`. The primitives wrap
that definition so that inference reaches a runtime's own fused operator.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from gluonnx import primitives as prim
from gluonnx.base import UnsupportedError
from gluonnx.ir.mode import mode, switched
from gluonnx.ir.types import INT32, INT64, Array, Type
from gluonnx.primitives import bodies
from gluonnx.primitives.loops import scan
from gluonnx.primitives.program import array_of
from gluonnx.primitives.tensor import SINGLE, Primitive, Tensor, Writer, primitive
from gluonnx.primitives.twins import plain

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "Relu": prim.relu,
    "Sigmoid": plain(prim.sigmoid),  # a gate needs no relative accuracy
    "Tanh": prim.tanh,
}
_DEFAULT_ACTIVATIONS = {
    "LSTM": ("Sigmoid", "Tanh", "Tanh"),
    "GRU": ("Sigmoid", "Tanh"),
    "RNN": ("Tanh",),
}
ONNX_INPUTS = ("X", "W", "R", "B", "sequence_lens", "initial_h", "initial_c", "P")
_PER_DIRECTION = ("W", "R", "B", "initial_h", "initial_c", "P", "projection")

Operands = Mapping[str, Tensor]


@dataclass(frozen=True)
class Layer:
    """The attributes of ONNX's operator `kind`, and some that it lacks.

    Attributes:
        activations: those of the forward direction and then of the reverse one; empty for the
            defaults.
        cell_range: the bounds of an LSTM's cell state.
        clip_nan: whether a cell state that is NaN becomes the lower bound.
        in_any_dtype: whether float64 too makes one fused step, which numpy then runs.
    """

    kind: Literal["LSTM", "GRU", "RNN"]
    direction: Literal["forward", "reverse", "bidirectional"] = "forward"
    activations: tuple[str, ...] = ()
    clip: float | None = None
    input_forget: bool = False
    linear_before_reset: bool = False
    cell_range: tuple[float, float] | None = None
    clip_nan: bool = False
    in_any_dtype: bool = False

    @property
    def reversals(self) -> tuple[bool, ...]:
        return (
            (False, True) if self.direction == "bidirectional" else (self.direction == "reverse",)
        )

    @property
    def states(self) -> tuple[str, ...]:
        return ("initial_h", "initial_c") if self.kind == "LSTM" else ("initial_h",)

    @property
    def usual_activations(self) -> tuple[str, ...]:
        return _DEFAULT_ACTIVATIONS[self.kind] * len(self.reversals)

    def activate(self, which: int, x: Tensor, clip: bool = True) -> Tensor:
        if clip and self.clip is not None:
            x = prim.clip(x, -self.clip, self.clip)
        return ACTIVATIONS[self.activations[which]](x)


def _recurrence(hidden: Tensor, weight: Tensor, *bias: Tensor) -> Tensor:
    return prim.gemm(hidden, weight, *bias, transB=1)


def _rnn_step(layer: Layer, x: Tensor, state: Sequence[Tensor], weights: Operands) -> list[Tensor]:
    return [layer.activate(0, _recurrence(state[0], weights["R"], x))]


def _gru_step(layer: Layer, x: Tensor, state: Sequence[Tensor], weights: Operands) -> list[Tensor]:
    (hidden,), size = state, state[0].shape[1]
    parts = [2 * size, size]
    x_gates, x_new = prim.split(x, parts, 1)
    if layer.linear_before_reset:
        h_gates, h_new = prim.split(_recurrence(hidden, weights["R"]), parts, 1)
        update, reset = prim.split(layer.activate(0, x_gates + h_gates), [size, size], 1)
        new = x_new + reset * (h_new + weights["bias"] if "bias" in weights else h_new)
    else:
        r_gates, r_new = prim.split(weights["R"], parts, 0)
        gates = layer.activate(0, _recurrence(hidden, r_gates, x_gates))
        update, reset = prim.split(gates, [size, size], 1)
        new = _recurrence(reset * hidden, r_new, x_new)
    new = layer.activate(1, new)
    return [new + update * (hidden - new)]


def _lstm_step(layer: Layer, x: Tensor, state: Sequence[Tensor], weights: Operands) -> list[Tensor]:
    (hidden, cell), size = state, state[1].shape[1]
    gates, new = prim.split(_recurrence(hidden, weights["R"], x), [3 * size, size], 1)
    if "P" in weights:
        enter, leave, forget = prim.split(gates, [size] * 3, 1)
        to_enter, to_leave, to_forget = prim.split(weights["P"], [size] * 3, 0)
        enter = layer.activate(0, enter + to_enter * cell)
        forget = layer.activate(0, forget + to_forget * cell)
    else:
        enter, leave, forget = prim.split(layer.activate(0, gates), [size] * 3, 1)
    cell = (1 - enter if layer.input_forget else forget) * cell + enter * layer.activate(1, new)
    if layer.cell_range:
        low, high = layer.cell_range
        cell = prim.where(~(cell >= low) if layer.clip_nan else cell < low, low, cell)
        cell = prim.where(cell > high, high, cell)
    if "P" in weights:
        leave = layer.activate(0, leave + to_leave * cell)
    hidden = leave * layer.activate(2, cell, clip=False)
    return [_recurrence(hidden, weights["projection"]) if "projection" in weights else hidden, cell]


STEPS = {"LSTM": _lstm_step, "GRU": _gru_step, "RNN": _rnn_step}


def projected(layer: Layer, operands: Operands) -> tuple[Tensor, dict[str, Tensor]]:
    """The inputs' share of the gates for all steps, and the weights that each step needs."""
    weights = {name: operands[name] for name in ("R", "P", "projection") if name in operands}
    (steps, batch, width), rows = operands["X"].shape, operands["W"].shape[0]
    biases = []
    if "B" in operands:
        outer, inner = prim.split(operands["B"], [rows, rows], 0)
        if layer.kind == "GRU" and layer.linear_before_reset:
            inner, weights["bias"] = prim.split(inner, [rows // 3 * 2, rows // 3], 0)
            inner = prim.pad(inner, {0: (0, rows // 3)})
        biases = [outer + inner]
    flat = prim.reshape(operands["X"], (steps * batch, width))
    gates = prim.gemm(flat, operands["W"], *biases, transB=1)
    return prim.reshape(gates, (steps, batch, rows)), weights


def _one_direction(layer: Layer, operands: Operands, reverse: bool, keep: bool) -> list[Tensor]:
    gates, weights = projected(layer, operands)
    scanned = [gates]
    if "sequence_lens" in operands:
        lengths = prim.unsqueeze(prim.cast(operands["sequence_lens"], INT64), 1)
        scanned.append(prim.unsqueeze(prim.arange(gates.shape[0]), 1, 2) < lengths)

    def iteration(state: list[Tensor], rows: list[Tensor], given: list[Tensor]) -> list[Tensor]:
        new = STEPS[layer.kind](layer, rows[0], state, dict(zip(weights, given)))
        if len(rows) == 1:
            return [*new, new[0]]
        kept = [prim.where(rows[1], after, before) for after, before in zip(new, state)]
        return [*kept, prim.where(rows[1], new[0], 0)]

    start, given = [operands[name] for name in layer.states], [*weights.values()]
    if gates.shape[0] == 1:
        *last, output = iteration(start, [prim.squeeze(x, 0) for x in scanned], given)
        output = prim.unsqueeze(output, 0)
    else:
        *last, output = scan(iteration, start, scanned, given, reverse=reverse, keep=keep)
    if "sequence_lens" in operands:  # as onnxruntime has it
        last = [prim.where(lengths > 0, x, 0) for x in last]
    return [output, *last]


def directions(layer: Layer, operands: Operands) -> list[tuple[Layer, Operands]]:
    """For each direction, the layer with its activations, and the operands without that axis."""
    count, names = len(layer.reversals), layer.activations or layer.usual_activations
    parts = {k: prim.split(operands[k], [1] * count, 0) for k in _PER_DIRECTION if k in operands}
    share = len(names) // count
    return [
        (
            replace(layer, activations=names[index * share :][:share]),
            {**operands, **{name: prim.squeeze(each[index], 0) for name, each in parts.items()}},
        )
        for index in range(count)
    ]


def composed(layer: Layer, operands: Operands, keep: bool) -> list[Tensor]:
    """The layer step by step. With `keep`, its loop stores what the gradient needs."""
    sides = zip(directions(layer, operands), layer.reversals)
    results = [_one_direction(*side, reverse, keep) for side, reverse in sides]
    outputs, *states = zip(*results)
    return [prim.stack(outputs, 1), *map(prim.stack, states)]


def _types(*inputs: Tensor, layer: Layer, names: Sequence[str]) -> list[Type]:
    (steps, batch, _), (count, _, size), dtype = inputs[0].shape, inputs[2].shape, inputs[0].dtype
    state = Type((count, batch, size), dtype)
    return [Type((steps, count, batch, size), dtype), *[state] * len(layer.states)]


def _kernel(*arrays: Array, layer: Layer, names: Sequence[str]) -> list[Array]:
    with switched(building=False):
        results = composed(layer, dict(zip(names, map(prim.constant, arrays))), keep=False)
    return [*map(array_of, results)]


def _vjp(
    grads: Sequence[Tensor], outs: Any, *inputs: Tensor, layer: Layer, names: Sequence[str]
) -> list[Any]:
    def backward(values: list[Tensor]) -> list[Tensor]:
        own, heads = values[: len(inputs)], values[len(inputs) :]
        return prim.gradients(composed(layer, dict(zip(names, own)), keep=True), heads, own)

    given = [*inputs, *grads]
    program = bodies.trace(backward, given)
    return program.replay([*given, *program.inputs[len(given) :]])


def _write(writer: Writer, *inputs: Tensor, layer: Layer, names: Sequence[str]) -> list[str]:
    operands = dict(zip(names, inputs))
    return writer.nodes(
        1 + len(layer.states),
        layer.kind,
        *map(operands.get, ONNX_INPUTS),
        hidden_size=operands["R"].shape[2],
        direction=layer.direction,
        activations=layer.activations or None,
        clip=layer.clip,
        input_forget=1 if layer.input_forget else None,
        linear_before_reset=1 if layer.linear_before_reset else None,
    )


def _define(kind: str) -> Primitive:
    result = primitive(kind, _types, types=SINGLE, widen=True)(_kernel)
    result.vjp(_vjp)
    result.onnx(_write)
    return result


FUSED = {kind: _define(kind) for kind in GATES}


def recurrent(layer: Layer, **given: Tensor | None) -> list[Tensor]:
    """ONNX's outputs `Y`, `Y_h` and, for an LSTM, `Y_c`, from inputs under ONNX's names.

    One more input, `projection`, holds a matrix for each direction that an LSTM's hidden state is
    multiplied by.
    """
    if unknown := sorted(set(layer.activations) - ACTIVATIONS.keys()):
        raise UnsupportedError(
            f"the activation {unknown[0]} is not one of {', '.join(ACTIVATIONS)}"
        )
    operands = {k: x for k in (*ONNX_INPUTS, "projection") if (x := given.get(k)) is not None}
    data, (count, rows, size) = operands["X"], operands["R"].shape
    for name, width in zip(layer.states, (size, rows // GATES[layer.kind])):
        if name not in operands:
            operands[name] = prim.full((count, data.shape[1], width), 0, data.dtype)
    beyond_onnx = (
        layer.cell_range
        or "projection" in operands
        or not (layer.in_any_dtype or data.dtype in SINGLE)
    )
    if beyond_onnx or mode.training or 0 in data.shape:
        return composed(layer, operands, keep=mode.training)
    if "sequence_lens" in operands:
        operands["sequence_lens"] = prim.cast(operands["sequence_lens"], INT32)
    return FUSED[layer.kind].several(*operands.values(), layer=layer, names=tuple(operands))
