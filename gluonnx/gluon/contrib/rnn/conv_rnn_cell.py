"""Recurrent cells whose two affine maps are convolutions."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from gluonnx.base import ArgumentError
from gluonnx.frontend.lstm import lstm_step
from gluonnx.gluon.nn.windows import PerAxis, check_layout, sizes, weight_shape
from gluonnx.gluon.parameter_dict import ParameterDict
from gluonnx.gluon.rnn.base_cell import StateInfo, Step
from gluonnx.gluon.rnn.gated_cells import WeightedCell

__all__ = [
    "Conv1DGRUCell",
    "Conv1DLSTMCell",
    "Conv1DRNNCell",
    "Conv2DGRUCell",
    "Conv2DLSTMCell",
    "Conv2DRNNCell",
    "Conv3DGRUCell",
    "Conv3DLSTMCell",
    "Conv3DRNNCell",
]


class _BaseConvRNNCell(WeightedCell):
    _default_layout: str

    def __init__(
        self,
        input_shape: Sequence[int],
        hidden_channels: int,
        i2h_kernel: PerAxis,
        h2h_kernel: PerAxis,
        i2h_pad: PerAxis = 0,
        i2h_dilate: PerAxis = 1,
        h2h_dilate: PerAxis = 1,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        conv_layout: str | None = None,
        activation: Any = "tanh",
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        """Make a cell for inputs of `input_shape`, which leaves out the batch axis.

        `h2h_kernel` must be odd, so that padding can keep the size of the state. The default
        `conv_layout` has the channels first.
        """
        super().__init__(prefix=prefix, params=params)
        rank, layout = len(self._default_layout) - 2, conv_layout or self._default_layout
        check_layout(layout, rank)
        self._input_shape, self._hidden_channels = input_shape, hidden_channels
        self._conv_layout, self._channel_axis = layout, layout.index("C")
        self._activation = activation
        kernel = sizes("h2h_kernel", h2h_kernel, rank)
        dilate = sizes("h2h_dilate", h2h_dilate, rank)
        if not all(size % 2 for size in kernel):
            raise ArgumentError(f"h2h_kernel is {h2h_kernel}, but its sizes must be odd")
        rows = hidden_channels * len(self._gate_names)
        common = {"num_filter": rows, "stride": (1,) * rank, "layout": layout}
        self._settings: dict[str, dict[str, Any]] = {
            "i2h": {
                **common,
                "kernel": sizes("i2h_kernel", i2h_kernel, rank),
                "pad": sizes("i2h_pad", i2h_pad, rank),
                "dilate": sizes("i2h_dilate", i2h_dilate, rank),
            },
            "h2h": {
                **common,
                "kernel": kernel,
                "pad": tuple(d * (k // 2) for k, d in zip(kernel, dilate)),
                "dilate": dilate,
            },
        }
        self._in_channels = sizes("input_shape", input_shape, rank + 1)[self._channel_axis - 1]
        self._state_shape = self._convolved_shape()
        self._declare_weight("i2h", self._in_channels, i2h_weight_initializer)
        self._declare_weight("h2h", hidden_channels, h2h_weight_initializer)
        self._declare("i2h_bias", (rows,), i2h_bias_initializer)
        self._declare("h2h_bias", (rows,), h2h_bias_initializer)

    def _declare_weight(self, side: str, channels: int, init: Any) -> None:
        shape = weight_shape(self._settings[side] | {"num_group": 1}, channels)
        self._declare(f"{side}_weight", tuple(shape), init)

    def _convolved_shape(self) -> tuple[int, ...]:
        spatial = list(self._input_shape)
        del spatial[self._channel_axis - 1]
        windows = zip(spatial, *(self._settings["i2h"][key] for key in ("kernel", "pad", "dilate")))
        shape = [size and size + 2 * pad - step * (taps - 1) for size, taps, pad, step in windows]
        shape.insert(self._channel_axis - 1, self._hidden_channels)
        return tuple(shape)

    def _affine(self, F: Any, side: str, x: Any, weight: Any, bias: Any) -> Any:
        return F.Convolution(x, weight, bias, name=self._named(side), **self._settings[side])

    def state_info(self, batch_size: int = 0) -> StateInfo:
        return [{"shape": (batch_size, *self._state_shape), "__layout__": self._conv_layout}]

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
        activate = functools.partial(self._get_activation, F, activation=self._activation)
        states = self._next_states(F, i2h, h2h, states, activate)
        return states[0], states

    def _next_states(self, F: Any, i2h: Any, h2h: Any, states: Any, activate: Any) -> list[Any]:
        raise NotImplementedError

    def __repr__(self) -> str:
        shape = self.i2h_weight.shape
        mapping = f"{shape[self._channel_axis] or None} -> {shape[0]}"
        return f"{type(self).__name__}({mapping}, {self._activation}, {self._conv_layout})"


class _ConvRNNCell(_BaseConvRNNCell):
    def _alias(self) -> str:
        return "conv_rnn"

    def _next_states(self, F: Any, i2h: Any, h2h: Any, states: Any, activate: Any) -> list[Any]:
        return [activate(i2h + h2h, name=self._named("out"))]


class _ConvLSTMCell(_BaseConvRNNCell):
    _gate_names = ("i", "f", "c", "o")

    def _alias(self) -> str:
        return "conv_lstm"

    def state_info(self, batch_size: int = 0) -> StateInfo:
        return super().state_info(batch_size) + super().state_info(batch_size)

    def _next_states(self, F: Any, i2h: Any, h2h: Any, states: Any, activate: Any) -> list[Any]:
        gate, stem = functools.partial(F.Activation, act_type="sigmoid"), self._named("")
        options = {"stem": stem, "gate": gate, "activate": activate, "axis": self._channel_axis}
        return [*lstm_step(F, i2h + h2h, states[1], **options)]


class _ConvGRUCell(_BaseConvRNNCell):
    _gate_names = ("r", "z", "h")

    def _alias(self) -> str:
        return "conv_gru"

    def _next_states(self, F: Any, i2h: Any, h2h: Any, states: Any, activate: Any) -> list[Any]:
        named, split = self._named, {"num_outputs": 3, "axis": self._channel_axis}
        fresh = F.SliceChannel(i2h, name=named("i2h_slice"), **split)
        carried = F.SliceChannel(h2h, name=named("h2h_slice"), **split)
        reset, update = (
            F.Activation(fresh[i] + carried[i], act_type="sigmoid", name=named(f"{gate}_act"))
            for i, gate in enumerate("rz")
        )
        candidate = activate(fresh[2] + reset * carried[2], name=named("h_act"))
        return [F.elemwise_add((1.0 - update) * candidate, update * states[0], name=named("out"))]


class Conv1DRNNCell(_ConvRNNCell):
    """An `RNNCell` whose inputs and states are signals."""

    _default_layout = "NCW"


class Conv2DRNNCell(_ConvRNNCell):
    """An `RNNCell` whose inputs and states are images."""

    _default_layout = "NCHW"


class Conv3DRNNCell(_ConvRNNCell):
    """An `RNNCell` whose inputs and states are volumes."""

    _default_layout = "NCDHW"


class Conv1DLSTMCell(_ConvLSTMCell):
    """An `LSTMCell` whose inputs and states are signals."""

    _default_layout = "NCW"


class Conv2DLSTMCell(_ConvLSTMCell):
    """An `LSTMCell` whose inputs and states are images."""

    _default_layout = "NCHW"


class Conv3DLSTMCell(_ConvLSTMCell):
    """An `LSTMCell` whose inputs and states are volumes."""

    _default_layout = "NCDHW"


class Conv1DGRUCell(_ConvGRUCell):
    """A `GRUCell` whose inputs and states are signals."""

    _default_layout = "NCW"


class Conv2DGRUCell(_ConvGRUCell):
    """A `GRUCell` whose inputs and states are images."""

    _default_layout = "NCHW"


class Conv3DGRUCell(_ConvGRUCell):
    """A `GRUCell` whose inputs and states are volumes."""

    _default_layout = "NCDHW"
