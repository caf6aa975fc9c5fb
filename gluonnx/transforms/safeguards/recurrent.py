"""NaN in fused recurrent layers, whose kernels clip it to a plausible number.

Where NaN belongs is worked out beside the layer, from sums of magnitudes, which are NaN just if a
term is. A unit that is NaN at one step makes NaN of all units at the next.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from gluonnx import primitives as prim
from gluonnx.ir import dims
from gluonnx.ir.types import FLOAT32, INT64
from gluonnx.primitives import Tensor
from gluonnx.primitives.recurrent import FUSED, GATES, Layer, Operands
from gluonnx.primitives.tensor import SINGLE, Primitive
from gluonnx.primitives.twins import plain
from gluonnx.transforms.safeguards.table import safeguard

_PROBES = 16  # gates that are computed again, to see whether infinite inputs cancel in them
_OUTPUT_GATE = 1


def _total(x: Tensor, axis: int) -> Tensor:
    return plain(prim.reduce_sum.primitive)(prim.absolute(x), axes=(axis,), keepdims=True)


def _may_be_nan(x: Tensor) -> bool:
    return x.array is None or bool(np.isnan(x.array).any())


def _from_inputs(x: Tensor, weight: Tensor) -> Tensor:
    """[steps, batch, 1]. NaN in the weight is left to `_from_units`."""
    rows = prim.slice_axis(weight, 0, 0, 1)
    rows = prim.squeeze(prim.slice_axis(rows, 1, 0, dims.minimum(rows.shape[1], _PROBES)), 0)
    probes = prim.swap_axes(prim.where(prim.is_nan(rows), 1, rows), 0, 1)
    return _total(prim.matmul(x, probes), 2)


def _from_units(layer: Layer, operands: Operands) -> tuple[list[Tensor], list[Tensor]]:
    """Terms [directions, batch or 1, units] for the first step's output, and for its cell state."""
    (count, _, size), gates = operands["R"].shape, GATES[layer.kind]
    hidden, cell = [], []
    for name in ("W", "R", "B"):
        if name in operands and _may_be_nan(x := operands[name]):
            if name == "B":
                x = prim.swap_axes(prim.reshape(x, (count, 2, gates * size)), 1, 2)
            by_gate = prim.reshape(_total(x, 2), (count, gates, size))
            hidden.append(_total(by_gate, 1))
            others = prim.constant([i for i in range(gates) if i != _OUTPUT_GATE], INT64)
            cell.append(_total(prim.gather(by_gate, others, axis=1), 1))
    if "P" in operands and _may_be_nan(operands["P"]):
        hidden.append(_total(prim.reshape(operands["P"], (count, 3, size)), 1))
        cell.append(hidden[-1])
    states = [_total(x, 2) for x in [operands["initial_h"]] if _may_be_nan(x)]
    if "initial_c" in operands and _may_be_nan(operands["initial_c"]):
        states.append(prim.absolute(operands["initial_c"]))
    return hidden + states, cell + states


def _sum(terms: Sequence[Tensor]) -> Tensor:
    return sum(terms[1:], terms[0])


def _so_far(layer: Layer, x: Tensor) -> Tensor:
    """[steps, batch, 1] as its running sums in each direction, [steps, directions, batch, 1]."""
    runs = [plain(prim.cumsum)(x, axis=0, reverse=each) for each in layer.reversals]
    return prim.stack(runs, 1)


@safeguard(*FUSED.values(), when=lambda step, flow: step.inputs[0].dtype in SINGLE)
def _with_nan(
    fused: Primitive, *inputs: Tensor, layer: Layer, names: Sequence[str]
) -> list[Tensor]:
    results = plain(fused).several(*inputs, layer=layer, names=names)
    operands = {name: prim.cast(x, FLOAT32) for name, x in zip(names, inputs)}
    data, running = operands["X"], None
    arriving = _from_inputs(data, operands["W"])
    if "sequence_lens" in names:
        lengths = prim.unsqueeze(prim.cast(inputs[names.index("sequence_lens")], INT64), 1)
        running = prim.unsqueeze(prim.arange(data.shape[0]), 1, 2) < lengths
        arriving = prim.where(running, arriving, 0)
    marks = [_so_far(layer, arriving), *[_total(arriving, 0)] * len(layer.states)]
    hidden, cell = _from_units(layer, operands)
    if hidden:
        steps = prim.ones_like(arriving) if running is None else prim.cast(running, FLOAT32)
        spread = _total(_sum(hidden), 2)
        taken = [_so_far(layer, steps), *[_total(steps, 0)] * len(layer.states)]
        marks = [
            mark + prim.where(count > 1, spread, prim.where(count > 0, _sum(own), 0))
            for mark, count, own in zip(marks, taken, (hidden, hidden, cell))
        ]
    if running is not None:
        marks[0] = prim.where(prim.unsqueeze(running, 1), marks[0], 0)
    return [prim.where(prim.is_nan(mark), math.nan, x) for mark, x in zip(marks, results)]
