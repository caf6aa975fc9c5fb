"""The three recurrences, and the cells that apply them to dense projections.

Node names are MXNet's, since programs pick outputs by them.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from gluonnx import symbol as sym
from gluonnx.frontend.lstm import lstm_step
from gluonnx.initializer import GATES, LSTMBias
from gluonnx.rnn.base_cell import BaseRNNCell, Result, RNNParams
from gluonnx.symbol.symbol import Symbol

_WEIGHTS = ("i2h_weight", "i2h_bias", "h2h_weight", "h2h_bias")


class Projecting(BaseRNNCell):
    """A cell whose gates are projections of the input and of the last output."""

    _state_count, _channel_axis = 1, 1

    def _declare(self, num_hidden: int, activation: Any, inits: Mapping[str, Any]) -> None:
        self._num_hidden, self._activation = num_hidden, activation
        weights = (self.params.get(name, init=inits.get(name)) for name in _WEIGHTS)
        self._iW, self._iB, self._hW, self._hB = weights

    @property
    def state_info(self) -> list[Any]:
        return [
            {"shape": (0, self._num_hidden), "__layout__": "NC"} for _ in range(self._state_count)
        ]

    def _projection(self, source: str, *operands: Symbol, name: str) -> Symbol:
        width = self._num_hidden * len(self._gate_names)
        return sym.FullyConnected(*operands, num_hidden=width, name=name)

    def _begin_step(
        self, inputs: Symbol, hidden: Symbol, joint: str = ""
    ) -> tuple[str, Symbol, Symbol]:
        """The start of this step's names, and the two projections."""
        self._counter += 1
        stem = f"{self._prefix}t{self._counter}_"
        return (
            stem,
            self._projection("i2h", inputs, self._iW, self._iB, name=f"{stem}{joint}i2h"),
            self._projection("h2h", hidden, self._hW, self._hB, name=f"{stem}{joint}h2h"),
        )

    @property
    def _axis(self) -> dict[str, Any]:
        """The attribute that splits the gates, if it is not the default."""
        return {} if self._channel_axis == 1 else {"axis": self._channel_axis}

    def _gates(self, stacked: Symbol, name: str) -> list[Symbol]:
        return list(
            sym.SliceChannel(stacked, num_outputs=len(self._gate_names), name=name, **self._axis)
        )


class Elman(Projecting):
    _gate_names = GATES["rnn_tanh"]

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> Result:
        stem, from_input, from_state = self._begin_step(inputs, states[0])
        hidden = self._get_activation(from_input + from_state, self._activation, name=f"{stem}out")
        return hidden, [hidden]


class LongShortTerm(Projecting):
    _gate_names, _state_count = GATES["lstm"], 2

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> Result:
        stem, from_input, from_state = self._begin_step(inputs, states[0])
        gate, activate = (
            partial(self._get_activation, activation=each) for each in ("sigmoid", self._activation)
        )
        options = {"stem": stem, "gate": gate, "activate": activate, **self._axis}
        hidden, memory = lstm_step(sym, from_input + from_state, states[1], **options)
        return hidden, [hidden, memory]


class GatedUnit(Projecting):
    _gate_names, _joint = GATES["gru"], "_"

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> Result:
        stem, *projections = self._begin_step(inputs, states[0], self._joint)
        new, old = map(self._gates, projections, (f"{stem}_i2h_slice", f"{stem}_h2h_slice"))
        reset, keep = (
            self._get_activation(a + b, "sigmoid", name=f"{stem}_{gate}_act")
            for gate, a, b in zip("rz", new, old)
        )
        mixed = new[2] + reset * old[2]
        candidate = self._get_activation(mixed, self._activation, name=f"{stem}_h_act")
        hidden = sym.elemwise_add((1.0 - keep) * candidate, keep * states[0], name=f"{stem}out")
        return hidden, [hidden]


class RNNCell(Elman):
    """`activation`, a name or a function, of the sum of the two projections."""

    def __init__(
        self,
        num_hidden: int,
        activation: Any = "tanh",
        prefix: str = "rnn_",
        params: RNNParams | None = None,
    ) -> None:
        super().__init__(prefix, params)
        self._declare(num_hidden, activation, {})


class LSTMCell(LongShortTerm):
    """A long short-term memory, whose forget gate's bias is initialized to `forget_bias`."""

    def __init__(
        self,
        num_hidden: int,
        prefix: str = "lstm_",
        params: RNNParams | None = None,
        forget_bias: float = 1.0,
    ) -> None:
        super().__init__(prefix, params)
        self._declare(num_hidden, "tanh", {"i2h_bias": LSTMBias(forget_bias=forget_bias)})


class GRUCell(GatedUnit):
    """A gated recurrent unit that resets after the projection, as the `RNN` operator does."""

    def __init__(
        self, num_hidden: int, prefix: str = "gru_", params: RNNParams | None = None
    ) -> None:
        super().__init__(prefix, params)
        self._declare(num_hidden, "tanh", {})
