"""How a module's gradients become new parameters, on any number of contexts and workers."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from gluonnx import optimizer as opt
from gluonnx.base import ArgumentError
from gluonnx.converters.files import PathLike
from gluonnx.kvstore import policy
from gluonnx.module.executor_group import DataParallelExecutorGroup
from gluonnx.optimizer import state_file


class Updating:
    """An optimizer for the parameters of a group, which modules that share them share too.

    It runs once in the store if that can hold an optimizer, and else on each context.
    """

    def __init__(
        self,
        group: DataParallelExecutorGroup,
        kvstore: Any,
        optimizer: Any,
        settings: Any,
        compression: Mapping[str, Any] | None,
    ) -> None:
        self._copies = len(group.contexts)
        self._positions = {name: i for i, name in enumerate(group.param_names)}
        self.store: Any = None if policy.is_idle(kvstore, self._copies) else policy.resolve(kvstore)
        self.in_store = self.store is not None and policy.configure(self.store, compression)
        self.optimizer = self._made(group, optimizer, dict(settings))
        self.updater: Any = None if self.in_store else opt.get_updater(self.optimizer)
        if self.store is None:
            return
        if self.in_store:
            self.store.set_optimizer(self.optimizer)
        for name, weights in self._in_order(zip(group.param_names, group.param_arrays)):
            policy.broadcast(self.store, name, weights)

    def _made(
        self, group: DataParallelExecutorGroup, optimizer: Any, settings: dict[str, Any]
    ) -> opt.Optimizer:
        workers = 1 if self.store is None else self.store.num_workers
        scale = 1 / ((group.batch_size or 1) * workers)
        each = range(1 if self.in_store else self._copies)
        names = dict(enumerate(name for name in self._positions for _ in each))
        if isinstance(optimizer, str):
            settings.setdefault("rescale_grad", scale)
            return opt.create(optimizer, sym=group.symbol, param_idx2name=names, **settings)
        if not isinstance(optimizer, opt.Optimizer):
            raise ArgumentError(f"optimizer must be a name or an Optimizer, not {optimizer!r:.60}")
        if optimizer.rescale_grad != scale:
            warnings.warn(
                f"the optimizer's rescale_grad is {optimizer.rescale_grad}; "
                f"the mean over a batch would need {scale}",
                stacklevel=4,
            )
        optimizer.idx2name = optimizer.idx2name or names
        return optimizer

    def step(self, group: DataParallelExecutorGroup) -> None:
        every = zip(group.param_names, group.param_arrays, group.grad_arrays)
        rows = [row for row in self._in_order(every) if row[2][0] is not None]
        for name, _, _ in rows:
            self._adopt_state(name)
        if self.store is not None:
            policy.pushpull(self.store, rows, self.in_store)
        for i in range(0 if self.in_store or not rows else len(group.contexts)):
            jobs = [(self._indexes(name)[i], grads[i], weights[i]) for name, weights, grads in rows]
            self.updater(*map(list, zip(*jobs)))

    def _in_order(self, rows: Iterable[tuple[Any, ...]]) -> Iterable[tuple[Any, ...]]:
        """By name among workers, whose symbols may list the same parameters in other orders."""
        alone = self.store is None or self.store.num_workers == 1
        return rows if alone else sorted(rows, key=lambda row: row[0])

    def _indexes(self, name: str) -> range:
        first = self._positions[name] * self._copies
        return range(first, first + self._copies)

    def _adopt_state(self, name: str) -> None:
        """Take up a loaded state that a store saved by name, or a single context by position."""
        if not self.in_store:
            if name in (states := self.updater.states):
                state = states.pop(name)
                states.update({index: copy.deepcopy(state) for index in self._indexes(name)})
            return
        states = getattr(getattr(self.store, "_updater", None), "states", {})
        if self._positions[name] in states:
            states[name] = states.pop(self._positions[name])

    def save(self, path: PathLike) -> None:
        if self.in_store:
            self.store.save_optimizer_states(path)
        else:
            state_file.write(path, self.updater.get_states())

    def load(self, path: PathLike) -> None:
        if self.in_store:
            self.store.load_optimizer_states(path)
        else:
            self.updater._resume(state_file.read(path, self.updater.optimizer))
