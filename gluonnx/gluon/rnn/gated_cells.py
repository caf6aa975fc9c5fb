"""The cells with weights of their own: plain, LSTM and GRU."""

from __future__ import annotations

from functools import partial
from typing import Any

from gluonnx.frontend.lstm import lstm_step
from gluonnx.gluon.parameter import Parameter
from gluonnx.gluon.parameter_dict import ParameterDict
from gluonnx.gluon.rnn.base_cell import HybridRecurrentCell, StateInfo, Step


class WeightedCell(HybridRecurrentCell):
    """A cell whose gates come from two affine maps: `i2h` of the input and `h2h` of a state."""

    _gate_names: tuple[str, ...] = ("",)
    _hidden_size: int
    i2h_weight: Parameter
    h2h_weight: Parameter
    i2h_bias: Parameter
    h2h_bias: Parameter

    def _declare(self, name: str, shape: tuple[int, ...], init: Any) -> None:
        setattr(self, name, self.params.get(name, shape=shape, init=init, allow_deferred_init=True))

    def _declare_dense(self, hidden_size: int, input_size: int, *initializers: Any) -> None:
        self._hidden_size, self._input_size = hidden_size, input_size
        rows = hidden_size * len(self._gate_names)
        shapes = {
            "i2h_weight": (rows, input_size),
            "h2h_weight": (rows, hidden_size),
            "i2h_bias": (rows,),
            "h2h_bias": (rows,),
        }
        for (name, shape), init in zip(shapes.items(), initializers, strict=True):
            self._declare(name, shape, init)

    def _affine(self, F: Any, side: str, x: Any, weight: Any, bias: Any) -> Any:
        rows = self._hidden_size * len(self._gate_names)
        return F.FullyConnected(x, weight, bias, num_hidden=rows, name=self._named(side))

    def _mapping(self) -> str:
        rows, columns = self.i2h_weight.shape
        return f"{columns or None} -> {rows}"

    def state_info(self, batch_size: int = 0) -> StateInfo:
        return [{"shape": (batch_size, self._hidden_size), "__layout__": "NC"}]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._mapping()})"


class RNNCell(WeightedCell):
    """Elman's cell: `h = activation(i2h(x) + h2h(h))`. An `input_size` of 0 is inferred."""

    def __init__(
        self,
        hidden_size: int,
        activation: Any = "tanh",
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        super().__init__(prefix=prefix, params=params)
        self._activation = activation
        weights = i2h_weight_initializer, h2h_weight_initializer
        biases = i2h_bias_initializer, h2h_bias_initializer
        self._declare_dense(hidden_size, input_size, *weights, *biases)

    def _alias(self) -> str:
        return "rnn"

    def hybrid_forward(
        self,
        F: Any,
        inputs: Any,
        states: Any,
        i2h_weight: Any,
        h2h_weight: Any,
        i2h_bias: Any,
        h2h_bias: Any,
    ) -> Step:
        i2h = self._affine(F, "i2h", inputs, i2h_weight, i2h_bias)
        h2h = self._affine(F, "h2h", states[0], h2h_weight, h2h_bias)
        total = F.elemwise_add(i2h, h2h, name=self._named("plus0"))
        hidden = self._get_activation(F, total, self._activation, name=self._named("out"))
        return hidden, [hidden]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._mapping()}, {self._activation})"


class LSTMCell(WeightedCell):
    """Long short-term memory. Its states are the output and the memory.

    The weights hold the input, forget, candidate and output gates, in that order. The candidate
    and the memory pass through `activation`, and the gates through `recurrent_activation`.
    """

    _gate_names = ("i", "f", "c", "o")

    def __init__(
        self,
        hidden_size: int,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: ParameterDict | None = None,
        activation: Any = "tanh",
        recurrent_activation: Any = "sigmoid",
    ) -> None:
        super().__init__(prefix=prefix, params=params)
        self._activation, self._recurrent_activation = activation, recurrent_activation
        weights = i2h_weight_initializer, h2h_weight_initializer
        biases = i2h_bias_initializer, h2h_bias_initializer
        self._declare_dense(hidden_size, input_size, *weights, *biases)

    def _alias(self) -> str:
        return "lstm"

    def state_info(self, batch_size: int = 0) -> StateInfo:
        return super().state_info(batch_size) + super().state_info(batch_size)

    def hybrid_forward(
        self,
        F: Any,
        inputs: Any,
        states: Any,
        i2h_weight: Any,
        h2h_weight: Any,
        i2h_bias: Any,
        h2h_bias: Any,
    ) -> Step:
        named = self._named
        i2h = self._affine(F, "i2h", inputs, i2h_weight, i2h_bias)
        h2h = self._affine(F, "h2h", states[0], h2h_weight, h2h_bias)
        total = F.elemwise_add(i2h, h2h, name=named("plus0"))
        gate, activate = (
            partial(self._get_activation, F, activation=each)
            for each in (self._recurrent_activation, self._activation)
        )
        by_name = partial(F.Activation, act_type=self._activation)
        squash = by_name if isinstance(self._activation, str) else activate
        hidden, memory = lstm_step(
            F,
            total,
            states[1],
            stem=named(""),
            gate=gate,
            activate=activate,
            squash=partial(squash, name=named("activation0")),
            products=("mul0", "mul1"),
        )
        return hidden, [hidden, memory]


class GRUCell(WeightedCell):
    """A gated recurrent unit. The weights hold the reset, update and candidate gates, in order.

    The reset gate applies after `h2h`, as in cuDNN.
    """

    _gate_names = ("r", "z", "h")

    def __init__(
        self,
        hidden_size: int,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        super().__init__(prefix=prefix, params=params)
        weights = i2h_weight_initializer, h2h_weight_initializer
        biases = i2h_bias_initializer, h2h_bias_initializer
        self._declare_dense(hidden_size, input_size, *weights, *biases)

    def _alias(self) -> str:
        return "gru"

    def hybrid_forward(
        self,
        F: Any,
        inputs: Any,
        states: Any,
        i2h_weight: Any,
        h2h_weight: Any,
        i2h_bias: Any,
        h2h_bias: Any,
    ) -> Step:
        named = self._named
        i2h = self._affine(F, "i2h", inputs, i2h_weight, i2h_bias)
        h2h = self._affine(F, "h2h", states[0], h2h_weight, h2h_bias)
        fresh = F.SliceChannel(i2h, num_outputs=3, name=named("i2h_slice"))
        carried = F.SliceChannel(h2h, num_outputs=3, name=named("h2h_slice"))

        def gate(index: int, recurrent: Any, activation: str) -> Any:
            total = F.elemwise_add(fresh[index], recurrent, name=named(f"plus{index}"))
            name = named(f"{self._gate_names[index]}_act")
            return F.Activation(total, act_type=activation, name=name)

        reset, update = gate(0, carried[0], "sigmoid"), gate(1, carried[1], "sigmoid")
        candidate = gate(2, F.elemwise_mul(reset, carried[2], name=named("mul0")), "tanh")
        whole = F.ones_like(update, name=named("ones_like0"))
        renewal = F.elemwise_sub(whole, update, name=named("minus0"))
        added = F.elemwise_mul(renewal, candidate, name=named("mul1"))
        kept = F.elemwise_mul(update, states[0], name=named("mul20"))
        hidden = F.elemwise_add(added, kept, name=named("out"))
        return hidden, [hidden]
