"""The base classes of recurrent cells."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from gluonnx import ndarray
from gluonnx.base import ArgumentError
from gluonnx.gluon.block import Block, HybridBlock
from gluonnx.gluon.nn.activations import LeakyReLU
from gluonnx.gluon.parameter_dict import ParameterDict
from gluonnx.gluon.rnn.sequences import Timeline
from gluonnx.ir.mode import mode

StateInfo: TypeAlias = list[dict[str, Any]]
Step: TypeAlias = tuple[Any, list[Any]]  # an output, or a sequence of them, and the new states

_OWN_OPERATOR = {"relu", "sigmoid", "softsign", "tanh"}


def make_state(func: Callable[..., Any], name: str, info: Any, overrides: dict[str, Any]) -> Any:
    state = func(name=name, **(info or {}) | overrides)
    return state.as_np_ndarray() if mode.np_array else state


class RecurrentCell(Block):
    """One step of a recurrent network: `output, states = cell(input, states)`."""

    _untracked = ("_counter", "_init_counter", "_modified")
    _remembers = False  # whether a step depends on earlier ones by more than its states

    def __init__(self, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        super().__init__(prefix=prefix, params=params)
        self._modified = False
        self.reset()

    def reset(self) -> None:
        """Start a new sequence, in this cell and in those inside it."""
        self._counter = self._init_counter = -1
        for child in self._children.values():
            if hasattr(child, "reset"):
                child.reset()

    def state_info(self, batch_size: int = 0) -> StateInfo:
        """The `shape` and `__layout__` of each state."""
        raise NotImplementedError(f"{type(self).__name__} must define state_info")

    def _check_unwrapped(self) -> None:
        if self._modified:
            raise ArgumentError(f"{self.name} is inside a modifier cell; use that cell instead")

    def begin_state(
        self, batch_size: int = 0, func: Callable[..., Any] = ndarray.zeros, **kwargs: Any
    ) -> list[Any]:
        """The states for the first step, each made by `func(name=..., shape=..., **kwargs)`."""
        self._check_unwrapped()
        infos, first = self.state_info(batch_size), self._init_counter + 1
        self._init_counter += len(infos)
        return [
            make_state(func, f"{self._prefix}begin_state_{number}", info, kwargs)
            for number, info in enumerate(infos, first)
        ]

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> Step:
        """Run `length` steps, and return their outputs and the last states.

        Args:
            inputs: one tensor in `layout`, or a list with a tensor for each step.
            begin_state: zeros by default.
            merge_outputs: True for one tensor, False for a list, None for whichever is cheaper.
            valid_length: the steps of each sample. Later outputs are zero, and the states
                returned are those after its last step.
        """
        self.reset()
        timeline = Timeline(length, inputs, layout, valid_length)
        steps = timeline.steps(inputs)
        states = timeline.first_states(self, begin_state)
        outputs, history = [], []
        for step in steps:
            output, states = self(step, states)
            outputs.append(output)
            history.append(states)
        if valid_length is not None:
            states = [timeline.last(each) for each in zip(*history)]
        return timeline.formed(timeline.masked(outputs), merge_outputs), states

    def _get_activation(self, F: Any, inputs: Any, activation: Any, **kwargs: Any) -> Any:
        """Apply an activation that is given as a name, a block or a function."""
        if isinstance(activation, LeakyReLU):
            return F.LeakyReLU(inputs, act_type="leaky", slope=activation._alpha, **kwargs)
        if isinstance(activation, Block):
            return activation(inputs)
        if callable(activation):
            return activation(inputs, **kwargs)
        if activation in _OWN_OPERATOR:
            return getattr(F, activation)(inputs, **kwargs)
        return F.Activation(inputs, act_type=activation, **kwargs)

    def _named(self, part: str) -> str:
        """The name of a node of the current step."""
        return f"t{self._counter}_{part}"

    def forward(self, inputs: Any, states: Any, *args: Any, **kwargs: Any) -> Any:
        """Take one step."""
        self._counter += 1
        return super().forward(inputs, states, *args, **kwargs)


class HybridRecurrentCell(RecurrentCell, HybridBlock):
    """A cell that can be hybridized. Define `hybrid_forward(self, F, inputs, states, ...)`."""

    def hybridize(self, active: bool = True, *args: Any, **kwargs: Any) -> None:
        """Run each step as a graph. Around a cell that remembers earlier steps, as several."""
        super().hybridize(active, *args, **kwargs)
        if any(getattr(block, "_remembers", False) for _, block in self._walk()):
            self._tracer = None
