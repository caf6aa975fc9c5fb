"""RNN, GRU and LSTM: MXNet's fused layer where it computes the same, and else step by step."""

from __future__ import annotations

from collections.abc import Sequence

from gluonnx import primitives as prim
from gluonnx.base import UnsupportedError
from gluonnx.converters.raising.builder import Builder, raises
from gluonnx.converters.raising.layers import layer_outputs, named_after
from gluonnx.ir.types import INT64
from gluonnx.primitives import Tensor
from gluonnx.primitives.recurrent import GATES, STEPS, Layer, Operands, directions, projected

_MOST_STEPS = 512
# ONNX has the gates z, r, h and i, o, f, c; MXNet has r, z, n and i, f, g, o.
_MXNET_GATES = {"RNN": (0,), "GRU": (1, 0, 2), "LSTM": (0, 2, 3, 1)}
_MXNET_MODES = {
    ("Tanh",): "rnn_tanh",
    ("Relu",): "rnn_relu",
    ("Sigmoid", "Tanh"): "gru",
    ("Sigmoid", "Tanh", "Tanh"): "lstm",
}

Side = tuple[Layer, Operands]  # one direction


def _mxnet_mode(layer: Layer, operands: Operands) -> str | None:
    is_plain = "P" not in operands and layer.clip is None
    fits = is_plain and (layer.kind != "GRU" or layer.linear_before_reset)
    return _MXNET_MODES.get(layer.activations) if fits else None


def _in_mxnet_order(kind: str, x: Tensor) -> Tensor:
    gates = prim.split(x, [x.shape[0] // GATES[kind]] * GATES[kind], 0)
    return prim.reshape(prim.concat([gates[i] for i in _MXNET_GATES[kind]], 0), (-1,))


def _fused(x: Tensor, sides: Sequence[Side], weight: Tensor) -> list[Tensor]:
    """The outputs [steps, batch, directions * units], and the last states."""
    (layer, first), every = sides[0], [operands for _, operands in sides]
    rows, size = first["R"].shape
    parts = [operands[name] for operands in every for name in ("W", "R")]
    for operands in every:
        parts += prim.split(operands.get("B", prim.full([2 * rows], 0, x.dtype)), (rows, rows), 0)
    parameters = prim.concat([_in_mxnet_order(layer.kind, part) for part in parts], 0)
    return layer_outputs(
        "RNN",
        *(x, named_after(parameters, weight)),
        *(prim.stack([operands[name] for operands in every]) for name in layer.states),
        state_size=int(size),
        num_layers=1,
        bidirectional=len(sides) == 2,
        mode=_mxnet_mode(layer, first),
        state_outputs=True,
    )


def _masked(x: Tensor, side: Side, weight: Tensor, ends: Tensor) -> list[Tensor]:
    """The fused layer runs past each row's end. That loses an LSTM's last cell state."""
    out, times = _fused(x, [side], weight)[0], prim.unsqueeze(prim.arange(x.shape[0]), 1, 2)
    last = prim.reduce_sum(prim.where(prim.equal(times + 1, ends), out, 0), [0], True)
    return [prim.where(times < ends, out, 0), *[last] * len(side[0].states)]


def _unrolled(x: Tensor, side: Side, ends: Tensor | None) -> list[Tensor]:
    (layer, operands), count = side, int(x.shape[0])
    if count > _MOST_STEPS:
        raise UnsupportedError(f"it would have to be unrolled, for more than {_MOST_STEPS} steps")
    gates, weights = projected(layer, {**operands, "X": x})
    rows, states = [], [operands[name] for name in layer.states]
    if ends is not None:
        states = [prim.where(ends > 0, state, 0) for state in states]
    for time in range(count):
        row = prim.squeeze(prim.slice_axis(gates, 0, time, time + 1), 0)
        new = STEPS[layer.kind](layer, row, states, weights)
        states = new if ends is None else [prim.where(ends > time, *x) for x in zip(new, states)]
        rows.append(new[0] if ends is None else prim.where(ends > time, new[0], 0))
    return [prim.stack(rows), *(prim.unsqueeze(state, 0) for state in states)]


def _backwards(x: Tensor, ends: Tensor | None) -> Tensor:
    """Each row of [steps, batch, features] reversed up to its end."""
    if ends is None:
        return prim.flip(x, 0)
    times = prim.unsqueeze(prim.arange(x.shape[0]), 1, 2)
    sources = prim.where(times < ends, ends - 1 - times, times)
    return prim.gather_elements(x, prim.expand(sources, x.shape), axis=0)


def _ends(operands: Operands) -> Tensor | None:
    """The rows' lengths as a column, unless all are full."""
    lengths, steps = operands.get("sequence_lens"), operands["X"].shape[0]
    if lengths is None or (lengths.array is not None and {*lengths.array.tolist()} == {steps}):
        return None
    return prim.unsqueeze(prim.cast(lengths, INT64), 1)


@raises(*GATES)
def _recurrent(
    builder: Builder, outs: list[Tensor], *inputs: Tensor, layer: Layer, names: Sequence[str]
) -> list[Tensor]:
    operands = dict(zip(names, inputs))
    x, weight, ends, sides = (
        operands["X"],
        operands["W"],
        _ends(operands),
        directions(layer, operands),
    )
    modes = {_mxnet_mode(*side) for side in sides}
    fusable = len(modes) == 1 and None not in modes

    def one(side: Side, reverse: bool) -> list[Tensor]:
        data = _backwards(x, ends) if reverse else x
        if fusable and ends is None:
            out, *states = _fused(data, [side], weight)
        elif fusable and ends is not None and not any(map(builder.is_read, outs[2:])):
            out, *states = _masked(data, side, weight, ends)
        else:
            out, *states = _unrolled(data, side, ends)
        return [_backwards(out, ends) if reverse else out, *states]

    if fusable and ends is None and len(sides) == 2:
        out, *states = _fused(x, sides, weight)
    else:
        results = zip(*map(one, sides, layer.reversals))
        out, *states = (prim.concat(parts, 0 if i else 2) for i, parts in enumerate(results))
    by_side = prim.reshape(out, (*x.shape[:2], len(sides), outs[0].shape[3]))
    return [prim.swap_axes(by_side, 1, 2), *states]
