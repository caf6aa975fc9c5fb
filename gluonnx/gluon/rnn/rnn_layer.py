"""Recurrent layers on the fused `RNN` operator, which exports as ONNX's LSTM, GRU or RNN."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

from gluonnx import ndarray
from gluonnx.base import ArgumentError, ShapeError, UnsupportedError
from gluonnx.frontend.operand import is_eager
from gluonnx.gluon.block import HybridBlock
from gluonnx.gluon.parameter import Parameter
from gluonnx.gluon.rnn import rnn_cell
from gluonnx.gluon.rnn.base_cell import StateInfo, make_state
from gluonnx.gluon.rnn.sequences import is_merged, zero_states
from gluonnx.ndarray.ndarray import NDArray

__all__ = ["GRU", "LSTM", "RNN"]

_GATES = {"rnn_relu": 1, "rnn_tanh": 1, "gru": 3, "lstm": 4}


class _RNNLayer(HybridBlock):
    """Layers of one kind of cell, with parameters such as `l0_i2h_weight` and `r1_h2h_bias`."""

    _projection_size: int | None = None
    _lstm_state_clip_min: float | None = None
    _lstm_state_clip_max: float | None = None
    _lstm_state_clip_nan = False

    def __init__(
        self,
        mode: str,
        hidden_size: int,
        num_layers: int,
        layout: str,
        dropout: float,
        bidirectional: bool,
        input_size: int,
        dtype: Any,
        use_sequence_length: bool = False,
        **kwargs: Any,
    ) -> None:
        if layout not in ("TNC", "NTC"):
            raise ArgumentError(f"layout is {layout!r}, but must be TNC or NTC")
        super().__init__(**kwargs)
        self._mode, self._gates, self._layout, self._dtype = mode, _GATES[mode], layout, dtype
        self._hidden_size, self._input_size, self._num_layers = hidden_size, input_size, num_layers
        self._dir = 2 if bidirectional else 1
        self._dropout, self._use_sequence_length = dropout, use_sequence_length

    def _cells(self) -> Iterator[tuple[int, str]]:
        """The depth and the direction (`l` or `r`) of each cell."""
        return itertools.product(range(self._num_layers), "lr"[: self._dir])

    def _declare(self, *initializers: Any) -> None:
        rows, width = self._gates * self._hidden_size, self._projection_size or self._hidden_size
        for depth, side in self._cells():
            shapes = {
                "i2h_weight": (rows, width * self._dir if depth else self._input_size),
                "h2h_weight": (rows, width),
                "i2h_bias": (rows,),
                "h2h_bias": (rows,),
            } | ({"h2r_weight": (width, self._hidden_size)} if self._projection_size else {})
            for (part, shape), init in zip(shapes.items(), initializers):
                name = f"{side}{depth}_{part}"
                options = {"shape": shape, "dtype": self._dtype, "allow_deferred_init": True}
                setattr(self, name, self.params.get(name, init=init, **options))
                setattr(self, f"_{part}_initializer", init)

    def _collect_params_with_prefix(self, prefix: str = "") -> dict[str, Parameter]:
        # Files name the parameters as if the layer held a stack of cells, as it once did.
        found = {}
        for name, parameter in self._reg_params.items():
            cell, _, part = name.partition("_")
            direction = [f"{cell[0]}_cell"] if self._dir == 2 else []
            path = prefix, "_unfused", cell[1:], *direction, part
            found[".".join(filter(None, path))] = parameter
        return found

    def _unfuse(self) -> rnn_cell.HybridSequentialRNNCell:
        """A stack of cells that shares the parameters and computes the same."""
        if self._projection_size or self._lstm_state_clip_min or self._lstm_state_clip_max:
            raise UnsupportedError("no cell has a projection or clips its state; use the layer")
        stack = rnn_cell.HybridSequentialRNNCell(prefix=self.prefix, params=self.params)
        with stack.name_scope():
            for depth in range(self._num_layers):
                if depth and self._dropout > 0:
                    stack.add(rnn_cell.DropoutCell(self._dropout))
                cells = [self._cell(f"{side}{depth}_") for side in "lr"[: self._dir]]
                stack.add(rnn_cell.BidirectionalCell(*cells) if self._dir == 2 else cells[0])
        return stack

    def _cell(self, prefix: str) -> Any:
        kind, _, activation = self._mode.partition("_")
        options: dict[str, Any] = {"activation": activation} if activation else {}
        for part in ("i2h_weight", "h2h_weight", "i2h_bias", "h2h_bias"):
            options[f"{part}_initializer"] = self._reg_params[prefix + part].init
        return getattr(rnn_cell, f"{kind.upper()}Cell")(self._hidden_size, prefix=prefix, **options)

    def cast(self, dtype: Any) -> None:
        super().cast(dtype)
        self._dtype = dtype

    def state_info(self, batch_size: int = 0) -> StateInfo:
        """The shape and type of each state: the outputs, and for an LSTM the memories."""
        widths = [self._projection_size or self._hidden_size]
        widths += [self._hidden_size] if self._mode == "lstm" else []
        count = self._num_layers * self._dir
        return [
            {"shape": (count, batch_size, width), "__layout__": "LNC", "dtype": self._dtype}
            for width in widths
        ]

    def begin_state(
        self, batch_size: int = 0, func: Callable[..., Any] = ndarray.zeros, **kwargs: Any
    ) -> list[Any]:
        """The states before a sequence, each made by `func(name=..., shape=..., **kwargs)`."""
        infos = enumerate(self.state_info(batch_size))
        return [make_state(func, f"{self.prefix}h0_{i}", info, kwargs) for i, info in infos]

    def infer_shape(self, inputs: Any, *args: Any) -> None:
        """Take the number of input features from `inputs`."""
        # Reading a symbol's `shape` would tie the traced graph to one length and batch size.
        traced = None if isinstance(inputs, NDArray) else inputs._traced
        shape = traced.type.shape if traced else inputs.shape
        self._check_rank(shape)
        for side in "lr"[: self._dir]:
            weight = self._reg_params[f"{side}0_i2h_weight"]
            weight.shape = self._gates * self._hidden_size, int(shape[2])

    def _check_rank(self, shape: tuple[Any, ...]) -> None:
        if len(shape) != 3:
            raise ShapeError(f"{self.name} needs {self._layout} inputs, not shape {shape}")

    def __call__(
        self, inputs: Any, states: Any = None, sequence_length: Any = None, **kwargs: Any
    ) -> Any:
        """The outputs; or if `states` are given, the outputs and the last states."""
        if states is None:
            kwargs["outputs_only"] = True
            if isinstance(inputs, NDArray):
                self._check_rank(inputs.shape)
            states = zero_states(self, inputs, self._layout.index("N"))
        lengths = () if sequence_length is None else (sequence_length,)
        return super().__call__(
            inputs, [states] if is_merged(states) else states, *lengths, **kwargs
        )

    def hybrid_forward(
        self,
        F: Any,
        inputs: Any,
        states: Any = None,
        sequence_length: Any = None,
        outputs_only: bool = False,
        **weights: Any,
    ) -> Any:
        if states is None:  # an export from sample inputs does not pass through `__call__`
            states, outputs_only = zero_states(self, inputs, self._layout.index("N")), True
        operands = [states] if is_merged(states) else list(states)
        self._check(inputs, operands, sequence_length)
        if self._use_sequence_length:
            operands.append(sequence_length)

        def exchanged(x: Any) -> Any:
            return x if self._layout == "TNC" else F.swapaxes(x, dim1=0, dim2=1)

        data = exchanged(inputs)
        outputs, *last = F.RNN(data, self._packed(F, weights), *operands, **self._attributes())
        return exchanged(outputs) if outputs_only else (exchanged(outputs), last)

    def _check(self, inputs: Any, states: list[Any], sequence_length: Any) -> None:
        if self._use_sequence_length != (sequence_length is not None):
            raise ArgumentError(
                f"{self.name} takes a sequence_length if, and only if, "
                "it is made with use_sequence_length=True"
            )
        if is_eager(inputs):
            self._check_rank(inputs.shape)
            infos = self.state_info(inputs.shape[self._layout.index("N")])
            found, wanted = [x.shape for x in states], [info["shape"] for info in infos]
            if found != wanted:
                raise ShapeError(
                    f"the states of {self.name} are {found}, but its inputs need {wanted}; "
                    "make them with begin_state(batch_size)"
                )

    def _packed(self, F: Any, weights: dict[str, Any]) -> Any:
        """The one vector that the operator takes: all weights, and then all biases."""
        names = [
            f"{side}{depth}_{map_name}_{kind}"
            for kind in ("weight", "bias")
            for depth, side in self._cells()
            for map_name in ("i2h", "h2h", "h2r")
        ]
        vectors = [F.reshape(weights[name], shape=-1) for name in names if name in weights]
        return F._internal._rnn_param_concat(*vectors, dim=0)

    def _attributes(self) -> dict[str, Any]:
        return {
            "mode": self._mode,
            "state_size": self._hidden_size,
            "num_layers": self._num_layers,
            "bidirectional": self._dir == 2,
            "p": self._dropout,
            "state_outputs": True,
            "use_sequence_length": self._use_sequence_length,
            "projection_size": self._projection_size,
            "lstm_state_clip_min": self._lstm_state_clip_min,
            "lstm_state_clip_max": self._lstm_state_clip_max,
            "lstm_state_clip_nan": self._lstm_state_clip_nan,
        }

    def __repr__(self) -> str:
        inputs = self._reg_params["l0_i2h_weight"].shape[1]
        parts = [f"{inputs or None} -> {self._hidden_size}", self._layout]
        parts += [f"num_layers={self._num_layers}"] if self._num_layers != 1 else []
        parts += [f"dropout={self._dropout}"] if self._dropout else []
        parts += ["bidirectional"] if self._dir == 2 else []
        return f"{type(self).__name__}({', '.join(parts)})"


class RNN(_RNNLayer):
    """Layers of Elman cells with `relu` or `tanh`. The other arguments are those of `LSTM`."""

    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        activation: str = "relu",
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        dtype: Any = "float32",
        **kwargs: Any,
    ) -> None:
        if activation not in ("relu", "tanh"):
            raise ArgumentError(f"activation is {activation!r}, but must be relu or tanh")
        structure = hidden_size, num_layers, layout, dropout, bidirectional, input_size
        super().__init__(f"rnn_{activation}", *structure, dtype, **kwargs)
        self._declare(
            i2h_weight_initializer,
            h2h_weight_initializer,
            i2h_bias_initializer,
            h2h_bias_initializer,
        )


class LSTM(_RNNLayer):
    """Layers of long short-term memory. Call it as `layer(x)` or `layer(x, [h, c])`.

    Args:
        layout: `TNC` (time, batch, features) or `NTC`.
        dropout: applies to the outputs of all layers but the last.
        input_size: 0 takes the number of features from the first input.
        projection_size: if given, each output is projected to this many features.
        state_clip_min, state_clip_max: bounds on the memory.
        state_clip_nan: whether clipping also replaces NaN.
    """

    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        input_size: int = 0,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        projection_size: int | None = None,
        h2r_weight_initializer: Any = None,
        state_clip_min: float | None = None,
        state_clip_max: float | None = None,
        state_clip_nan: bool = False,
        dtype: Any = "float32",
        **kwargs: Any,
    ) -> None:
        structure = hidden_size, num_layers, layout, dropout, bidirectional, input_size
        super().__init__("lstm", *structure, dtype, **kwargs)
        self._projection_size, self._lstm_state_clip_nan = projection_size or None, state_clip_nan
        self._lstm_state_clip_min, self._lstm_state_clip_max = state_clip_min, state_clip_max
        self._declare(
            i2h_weight_initializer,
            h2h_weight_initializer,
            i2h_bias_initializer,
            h2h_bias_initializer,
            h2r_weight_initializer,
        )


class GRU(_RNNLayer):
    """Layers of gated recurrent units. The arguments are those of `LSTM`."""

    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        input_size: int = 0,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        dtype: Any = "float32",
        **kwargs: Any,
    ) -> None:
        structure = hidden_size, num_layers, layout, dropout, bidirectional, input_size
        super().__init__("gru", *structure, dtype, **kwargs)
        self._declare(
            i2h_weight_initializer,
            h2h_weight_initializer,
            i2h_bias_initializer,
            h2h_bias_initializer,
        )
