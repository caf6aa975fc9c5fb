"""`Updater`: an optimizer together with the state of each weight."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gluonnx.context import Context
from gluonnx.ndarray.ndarray import NDArray
from gluonnx.optimizer import state_file
from gluonnx.optimizer.base import Optimizer
from gluonnx.optimizer.built_in import is_built_in


class Updater:
    """Call it with an index, a gradient and a weight, or lists of them, to update the weight."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer = optimizer
        self.states: dict[Any, Any] = {}
        self.states_synced: dict[Any, bool] = {}  # whether a state is on its weight's context

    def __call__(self, index: Any, grad: Any, weight: Any) -> None:
        if not isinstance(index, list | tuple):
            index, grad, weight = [index], [grad], [weight]
        if not index:
            return
        optimizer = self.optimizer
        optimizer._set_current_context(weight[0].context.device_id)
        jobs = []
        for key, values, gradient in zip(index, weight, grad, strict=True):
            if values._numpy:
                values, gradient = values._as(NDArray), gradient._as(NDArray)
            jobs.append((key, values, gradient, self._state(key, values)))
        if is_built_in(optimizer):
            optimizer.update_multi_precision(*zip(*jobs))
        elif optimizer.aggregate_num > 0:
            self._update_in_groups(jobs)
        else:
            for job in jobs:
                optimizer.update_multi_precision(*job)

    def _state(self, index: Any, weight: NDArray) -> Any:
        if index not in self.states:
            self.states[index] = self.optimizer.create_state_multi_precision(index, weight)
        elif not self.states_synced.get(index):
            self.states[index] = self.sync_state_context(self.states[index], weight.context)
        self.states_synced[index] = True
        return self.states[index]

    def _update_in_groups(self, jobs: Sequence[tuple[Any, ...]]) -> None:
        size = self.optimizer.aggregate_num
        for dtype in dict.fromkeys(job[1].dtype for job in jobs):
            alike = [job for job in jobs if job[1].dtype == dtype]
            for start in range(0, len(alike), size):
                self.optimizer.update_multi_precision(*map(list, zip(*alike[start : start + size])))

    def sync_state_context(self, state: Any, context: Context) -> Any:
        """The state with all its arrays on `context`."""
        if isinstance(state, list | tuple):
            moved = [self.sync_state_context(each, context) for each in state]
            return moved if isinstance(state, list) else tuple(moved)
        return state.as_in_context(context) if isinstance(state, NDArray) else state

    def get_states(self, dump_optimizer: bool = False) -> bytes:
        """The states, in the format of `Trainer.save_states`.

        With `dump_optimizer`, they include the optimizer's settings, counts and schedule.
        """
        return state_file.dumps(self.states, self.optimizer if dump_optimizer else None)

    def set_states(self, states: bytes) -> None:
        """Take up what `get_states` gave, and its optimizer if it has one."""
        self._resume(state_file.loads(states, self.optimizer))

    def _resume(self, saved: state_file.Saved) -> None:
        self.states, self.states_synced = saved.states, dict.fromkeys(saved.states, False)
        self.optimizer = saved.optimizer


def get_updater(optimizer: Optimizer) -> Updater:
    """An `Updater` for this optimizer."""
    return Updater(optimizer)
