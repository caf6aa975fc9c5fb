"""RNN, GRU and LSTM: MXNet's fused layer where it computes the same, and else step by step."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from gluonnx import primitives as prim
from gluonnx.converters.onnx_import.rules.control_flow import turns
from gluonnx.converters.onnx_import.rules.indexing import reverse_sequence
from gluonnx.converters.onnx_import.table import Site, require, rule
from gluonnx.converters.raising.layers import layer_outputs, named_after
from gluonnx.ir.types import INT64
from gluonnx.primitives import Tensor

_ACTIVATIONS = {"sigmoid": prim.sigmoid, "tanh": prim.tanh, "relu": prim.relu}
_USUAL = {"RNN": ("tanh",), "GRU": ("sigmoid", "tanh"), "LSTM": ("sigmoid", "tanh", "tanh")}
# ONNX has the gates z, r, h and i, o, f, c; MXNet has r, z, n and i, f, g, o.
_MXNET_GATES = {"RNN": (0,), "GRU": (1, 0, 2), "LSTM": (0, 2, 3, 1)}
_MXNET_MODES = {
    ("tanh",): "rnn_tanh",
    ("relu",): "rnn_relu",
    _USUAL["GRU"]: "gru",
    _USUAL["LSTM"]: "lstm",
}


@dataclass
class _Cell:
    """One direction. `weights` are those of the input and the state, then their biases."""

    kind: str
    weights: Sequence[Tensor]
    peepholes: Tensor | None
    activations: tuple[str, ...]
    clip: float | None
    reset_after: bool

    @property
    def mxnet_mode(self) -> str | None:
        plain = self.peepholes is None and self.clip is None
        fits = plain and (self.kind != "GRU" or self.reset_after)
        return _MXNET_MODES.get(self.activations) if fits else None

    def gates(self, x: Tensor, axis: int) -> list[Tensor]:
        count = len(_MXNET_GATES[self.kind])
        return prim.split(x, [x.shape[axis] // count] * count, axis)

    def packed(self, index: int) -> Tensor:
        gates = self.gates(self.weights[index], 0)
        return prim.reshape(prim.concat([gates[i] for i in _MXNET_GATES[self.kind]], 0), (-1,))

    def activate(self, index: int, x: Tensor) -> Tensor:
        limited = x if self.clip is None else prim.clip(x, -self.clip, self.clip)
        return _ACTIVATIONS[self.activations[index]](limited)

    def step(self, drive: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
        """`drive` is the input times its weights, plus their bias."""
        recurrent, bias, hidden = self.weights[1], self.weights[3], states[0]
        echo = prim.matmul(hidden, prim.swap_axes(recurrent, 0, 1)) + bias
        if self.kind == "RNN":
            return [self.activate(0, drive + echo)]
        if self.kind == "GRU":
            (xz, xr, xn), (hz, hr, hn) = self.gates(drive, 1), self.gates(echo, 1)
            update, reset = self.activate(0, xz + hz), self.activate(0, xr + hr)
            if self.reset_after:
                hn = reset * hn
            else:
                matrix = prim.swap_axes(self.gates(recurrent, 0)[2], 0, 1)
                hn = prim.matmul(reset * hidden, matrix) + self.gates(bias, 0)[2]
            return [(1 - update) * self.activate(1, xn + hn) + update * hidden]
        (i, o, f, g), cell = self.gates(drive + echo, 1), states[1]
        if self.peepholes is not None:
            to_i, to_o, to_f = prim.split(self.peepholes, [hidden.shape[1]] * 3, 0)
            i, f = i + to_i * cell, f + to_f * cell
        cell = self.activate(0, f) * cell + self.activate(0, i) * self.activate(1, g)
        o = o if self.peepholes is None else o + to_o * cell
        return [self.activate(0, o) * _ACTIVATIONS[self.activations[2]](cell), cell]


def _row(x: Tensor, index: int) -> Tensor:
    return prim.squeeze(prim.slice_axis(x, 0, index, index + 1), 0)


def _fused(x: Tensor, cells: Sequence[_Cell], states: Sequence[Tensor], named: Tensor) -> Any:
    parts = [cell.packed(i) for pair in ((0, 1), (2, 3)) for cell in cells for i in pair]
    size = int(states[0].shape[2])
    out, *last = layer_outputs(
        "RNN",
        *(x, named_after(prim.concat(parts, 0), named), *states),
        state_size=size,
        num_layers=1,
        bidirectional=len(cells) == 2,
        mode=cells[0].mxnet_mode,
        state_outputs=True,
    )
    return [prim.swap_axes(prim.reshape(out, (*x.shape[:2], len(cells), size)), 1, 2), *last]


def _masked(
    x: Tensor, cell: _Cell, states: Sequence[Tensor], lengths: Tensor, named: Tensor
) -> Any:
    """The fused layer runs past each row's end. That loses an LSTM's last cell state alone."""
    out = _fused(x, [cell], states, named)[0]
    times = prim.reshape(prim.arange(x.shape[0]), (x.shape[0], 1, 1, 1))
    ends = prim.unsqueeze(prim.cast(lengths, INT64), 1)
    last = prim.reduce_sum(prim.where(prim.equal(times + 1, ends), out, 0), [0])
    return [prim.where(times < ends, out, 0), last]


def _unrolled(x: Tensor, cell: _Cell, states: Sequence[Tensor], lengths: Tensor | None) -> Any:
    drives = prim.matmul(x, prim.swap_axes(cell.weights[0], 0, 1)) + cell.weights[2]
    rows, states = [], [prim.squeeze(state, 0) for state in states]
    if lengths is not None:
        lengths = prim.unsqueeze(prim.cast(lengths, INT64), 1)
        states = [prim.where(lengths > 0, state, 0) for state in states]
    for time in turns(x.shape[0]):
        new = cell.step(_row(drives, time), states)
        if lengths is None:
            states = new
        else:
            states = [prim.where(lengths > time, *pair) for pair in zip(new, states)]
        rows.append(new[0] if lengths is None else prim.where(lengths > time, new[0], 0))
    return [prim.unsqueeze(prim.stack(rows), 1), *(prim.unsqueeze(each, 0) for each in states)]


def _recurrent(
    kind: str,
    x: Tensor,
    weight: Tensor,
    recurrent: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
    site: Site,
) -> list[Tensor]:
    require(not input_forget and not layout, "input_forget or layout")
    sides, width, each = int(weight.shape[0]), weight.shape[1], len(_USUAL[kind])
    names = tuple(name.lower() for name in activations) or _USUAL[kind] * sides
    require(set(names) <= _ACTIVATIONS.keys(), "this activation")
    biases = prim.full((sides, 2 * width), 0, x.dtype) if bias is None else bias
    stacks = weight, recurrent, *prim.split(biases, (width, width), 1)
    cells = [
        _Cell(
            kind,
            [_row(stack, side) for stack in stacks],
            None if peepholes is None else _row(peepholes, side),
            names[side * each : (side + 1) * each],
            clip,
            bool(linear_before_reset),
        )
        for side in range(sides)
    ]
    zeros = prim.full((sides, x.shape[1], hidden_size or recurrent.shape[2]), 0, x.dtype)
    states = [zeros if s is None else s for s in (initial_h, initial_c)[: 1 + (kind == "LSTM")]]
    if lengths is not None and _all_full(lengths, x):
        lengths = None
    modes = {cell.mxnet_mode for cell in cells}
    fusable = len(modes) == 1 and None not in modes
    if fusable and lengths is None:
        fused = functools.partial(_fused, cells=cells, states=states, named=weight)
        return _directed(fused, x, None, direction == "reverse")
    masked = fusable and 2 not in site.needed
    run = functools.partial(_masked, named=weight) if masked else _unrolled
    return _side_by_side(run, x, cells, states, lengths, direction == "reverse")


def _all_full(lengths: Tensor, x: Tensor) -> bool:
    return lengths.array is not None and all(n == x.shape[0] for n in lengths.array.tolist())


def _side_by_side(
    run: Callable[..., Any],
    x: Tensor,
    cells: list[_Cell],
    states: list[Tensor],
    lengths: Tensor | None,
    reverse: bool,
) -> list[Tensor]:
    results = []
    for side, cell in enumerate(cells):
        own = [prim.slice_axis(state, 0, side, side + 1) for state in states]
        one = functools.partial(run, cell=cell, states=own, lengths=lengths)
        results.append(_directed(one, x, lengths, reverse or side == 1))
    return [prim.concat(parts, 0 if i else 1) for i, parts in enumerate(zip(*results))]


def _directed(run: Callable[..., Any], x: Tensor, lengths: Tensor | None, reverse: bool) -> Any:
    def turned(y: Tensor, batch_axis: int) -> Tensor:
        if lengths is None:
            return prim.flip(y, 0)
        return reverse_sequence(y, lengths, batch_axis=batch_axis)

    out, *states = run(turned(x, 1) if reverse else x)
    return [turned(out, 2) if reverse else out, *states]


for _kind in _USUAL:
    rule(_kind, native=True, widen=True)(functools.partial(_recurrent, _kind))
