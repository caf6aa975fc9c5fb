"""Variational dropout, the LSTM cell with a projection, and unrolling by a loop operator."""

from __future__ import annotations

import functools
from typing import Any

from gluonnx.frontend.lstm import lstm_step
from gluonnx.gluon.parameter import Parameter
from gluonnx.gluon.parameter_dict import ParameterDict
from gluonnx.gluon.rnn.base_cell import RecurrentCell, StateInfo, Step
from gluonnx.gluon.rnn.gated_cells import WeightedCell
from gluonnx.gluon.rnn.modifiers import RememberingCell, check_steppable
from gluonnx.gluon.rnn.sequences import Timeline

__all__ = ["LSTMPCell", "VariationalDropoutCell", "dynamic_unroll"]


class VariationalDropoutCell(RememberingCell):
    """Dropout on a cell's inputs, first state and outputs, with the same masks at every step.

    `unroll` draws new masks. When you step the cell yourself, call `reset` between sequences.
    """

    def __init__(
        self,
        base_cell: RecurrentCell,
        drop_inputs: float = 0.0,
        drop_states: float = 0.0,
        drop_outputs: float = 0.0,
    ) -> None:
        if drop_states:
            check_steppable(base_cell, "drop_states")
        super().__init__(base_cell)
        self.drop_inputs, self.drop_states = drop_inputs, drop_states
        self.drop_outputs = drop_outputs

    drop_inputs_mask = property(lambda self: self._memory.get("inputs"))
    drop_states_mask = property(lambda self: self._memory.get("states"))
    drop_outputs_mask = property(lambda self: self._memory.get("outputs"))

    def _alias(self) -> str:
        return "vardrop"

    def _dropped(self, F: Any, role: str, x: Any, rate: float) -> Any:
        if not rate:
            return x
        if role not in self._memory:
            self._memory[role] = F.Dropout(F.ones_like(x), p=rate)
        return x * self._memory[role]

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Step:
        first = [self._dropped(F, "states", state, self.drop_states) for state in states[:1]]
        inputs = self._dropped(F, "inputs", inputs, self.drop_inputs)
        output, states = self.base_cell(inputs, [*first, *states[1:]])
        return self._dropped(F, "outputs", output, self.drop_outputs), states

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> Step:
        """Without `drop_states`, the wrapped cell unrolls by itself and may be bidirectional."""
        if self.drop_states:
            return super().unroll(length, inputs, begin_state, layout, merge_outputs, valid_length)
        self.reset()
        timeline = Timeline(length, inputs, layout, valid_length)
        sequence = _dropped_over_time(
            timeline.F, timeline.merged(inputs), self.drop_inputs, timeline.axis
        )
        states = timeline.first_states(self, begin_state)
        sequence, states = self.base_cell.unroll(
            length, sequence, states, layout, merge_outputs=True, valid_length=valid_length
        )
        sequence = _dropped_over_time(timeline.F, sequence, self.drop_outputs, timeline.axis)
        return timeline.formed(timeline.masked(sequence), merge_outputs), states

    def __repr__(self) -> str:
        return f"{type(self).__name__}(p_out = {self.drop_outputs}, p_state = {self.drop_states})"


def _dropped_over_time(F: Any, sequence: Any, rate: float, axis: int) -> Any:
    return F.Dropout(sequence, p=rate, axes=(axis,)) if rate else sequence


class LSTMPCell(WeightedCell):
    """An `LSTMCell` whose output, which is also its first state, is projected to a smaller size."""

    _gate_names = ("i", "f", "c", "o")
    h2r_weight: Parameter

    def __init__(
        self,
        hidden_size: int,
        projection_size: int,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        h2r_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        super().__init__(prefix=prefix, params=params)
        self._hidden_size, self._input_size = hidden_size, input_size
        self._projection_size, rows = projection_size, 4 * hidden_size
        self._declare("i2h_weight", (rows, input_size), i2h_weight_initializer)
        self._declare("h2h_weight", (rows, projection_size), h2h_weight_initializer)
        self._declare("h2r_weight", (projection_size, hidden_size), h2r_weight_initializer)
        self._declare("i2h_bias", (rows,), i2h_bias_initializer)
        self._declare("h2h_bias", (rows,), h2h_bias_initializer)

    def _alias(self) -> str:
        return "lstmp"

    def state_info(self, batch_size: int = 0) -> StateInfo:
        widths = self._projection_size, self._hidden_size
        return [{"shape": (batch_size, width), "__layout__": "NC"} for width in widths]

    def hybrid_forward(
        self,
        F: Any,
        inputs: Any,
        states: Any,
        i2h_weight: Any,
        h2h_weight: Any,
        h2r_weight: Any,
        i2h_bias: Any,
        h2h_bias: Any,
    ) -> Step:
        i2h = self._affine(F, "i2h", inputs, i2h_weight, i2h_bias)
        h2h = self._affine(F, "h2h", states[0], h2h_weight, h2h_bias)
        gate, tanh = (functools.partial(F.Activation, act_type=x) for x in ("sigmoid", "tanh"))
        hidden, memory = lstm_step(
            F, i2h + h2h, states[1], stem=self._named(""), gate=gate, activate=tanh, output="hidden"
        )
        options = {"num_hidden": self._projection_size, "no_bias": True}
        output = F.FullyConnected(hidden, h2r_weight, name=self._named("out"), **options)
        return output, [output, memory]

    def _mapping(self) -> str:
        return f"{super()._mapping()} -> {self._projection_size}"


def dynamic_unroll(
    cell: RecurrentCell,
    inputs: Any,
    begin_state: Any,
    drop_inputs: float = 0,
    drop_outputs: float = 0,
    layout: str = "TNC",
    valid_length: Any = None,
) -> Step:
    """Run a cell over a sequence with `foreach`, so that one graph serves every length.

    The outputs are merged, and dropout uses one mask for all steps. The rest is as in `unroll`.
    """
    timeline = Timeline(None, inputs, layout, valid_length)
    F = timeline.F

    def exchanged(x: Any) -> Any:
        return F.swapaxes(x, dim1=0, dim2=timeline.axis) if timeline.axis else x

    def step_while_valid(x: Any, carried: list[Any]) -> Step:
        *states, remaining = carried
        output, new_states = cell(x, states)
        chosen = [F.where(remaining > 0, new, old) for new, old in zip(new_states, states)]
        return output, [*chosen, remaining - 1]

    sequence = _dropped_over_time(F, exchanged(timeline.merged(inputs)), drop_inputs, 0)
    if valid_length is None:
        outputs, states = F.contrib.foreach(cell, sequence, begin_state)
    else:
        carried = [*begin_state, F.stop_gradient(valid_length)]
        outputs, (*states, _) = F.contrib.foreach(step_while_valid, sequence, carried)
    return timeline.masked(exchanged(_dropped_over_time(F, outputs, drop_outputs, 0))), states
