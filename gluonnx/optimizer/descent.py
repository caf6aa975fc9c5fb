"""Stochastic gradient descent and its relatives."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gluonnx.base import ArgumentError
from gluonnx.ir.types import Array
from gluonnx.ndarray.ndarray import NDArray
from gluonnx.ndarray.random import normal
from gluonnx.ops.updates import rules
from gluonnx.ops.updates.rules import Rates, Updated
from gluonnx.optimizer.base import register
from gluonnx.optimizer.in_place import InPlace, Pair, limit, zeros_like


class _Descent(InPlace):
    """The state is the momentum, or None without any."""

    _with_momentum = staticmethod(rules.sgd_momentum)

    def __init__(self, momentum: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.momentum = momentum

    def create_state(self, index: Any, weight: NDArray) -> Any:
        return zeros_like(weight) if self.momentum else None

    def _in_state_order(self, pair: Sequence[Any]) -> tuple[Any, ...]:
        return pair[1], pair[0]

    def _move(self, index: Any, pair: Pair, state: Any, rates: Rates) -> None:
        self._descend(index, pair, state, rates, self.momentum)

    def _descend(self, index: Any, pair: Pair, state: Any, rates: Rates, momentum: float) -> None:
        if self.momentum > 0:
            self._run(self._with_momentum, index, pair, [state], rates=rates, momentum=momentum)
        else:
            self._run(rules.sgd, index, pair, (), rates=rates)


@register
class SGD(_Descent):
    """Stochastic gradient descent, with optional momentum.

    With `lazy_update`, a parameter with row-sparse gradients moves only in rows that have one.
    """

    def __init__(self, momentum: float = 0.0, lazy_update: bool = True, **kwargs: Any) -> None:
        super().__init__(momentum, **kwargs)
        self.lazy_update = lazy_update


@register
class ccSGD(SGD):
    """An old name of `SGD`."""


@register
class NAG(_Descent):
    """Gradient descent with Nesterov's momentum."""

    _with_momentum = staticmethod(rules.nesterov)


@register
class LARS(SGD):
    """SGD with each layer's rate scaled by `eta` times its weight's norm over its gradient's.

    Weights that `param_idx2name` names `*gamma`, `*beta` or `*bias` keep the plain rate. With
    `momentum_correction`, the momentum is rescaled whenever the learning rate changes.
    """

    _decaying = ("_weight",)

    def __init__(
        self,
        momentum: float = 0.0,
        lazy_update: bool = True,
        eta: float = 0.001,
        eps: float = 0,
        momentum_correction: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(momentum, lazy_update, **kwargs)
        self.eta, self.eps, self.momentum_correction = eta, eps, momentum_correction
        self._past_rates: dict[Any, dict[int, float]] = {}  # by index and update count

    def _correction(self, index: Any) -> float:
        count, rate = self._index_update_count[index], self.learning_rate
        before = self._past_rates.get(index, {}).get(count - 1, rate)
        self._past_rates[index] = {count - 1: before, count: rate}
        return rate / before if self.momentum_correction and before else 1

    def _move(self, index: Any, pair: Pair, state: Any, rates: Rates) -> None:
        if not self.idx2name.get(index, str(index)).endswith(("gamma", "beta", "bias")):
            squares = (rules.sum_of_squares(x._data) for x in pair)
            lr = rules.lars_rate(*squares, rates=rates, eta=self.eta, eps=self.eps)
            rates = rates._replace(lr=lr.item())
        self._descend(index, pair, state, rates, self.momentum * self._correction(index))


_WARMUP_POWERS = {"linear": 1, "power2": 2, "sqrt": 0.5}


@register
class LBSGD(_Descent):
    """SGD for large batches: one step for every `batch_scale` gradients, along their mean.

    The rate grows by the factor `batch_scale` during `warmup_epochs`, in the way `linear`, `power2`
    or `sqrt`. The strategy `lars` instead scales it by each layer's norms. `num_epochs` is unused.
    """

    lazy_update = True

    def __init__(
        self,
        momentum: float = 0.0,
        multi_precision: bool = False,
        warmup_strategy: str = "linear",
        warmup_epochs: int = 5,
        batch_scale: int = 1,
        updates_per_epoch: int = 32,
        begin_epoch: int = 0,
        num_epochs: int = 60,
        **kwargs: Any,
    ) -> None:
        if warmup_strategy not in (*_WARMUP_POWERS, "lars"):
            known = "linear, power2, sqrt or lars"
            raise ArgumentError(f"warmup_strategy is {warmup_strategy!r}; use {known}")
        super().__init__(momentum, multi_precision=multi_precision, **kwargs)
        self.warmup_strategy, self.warmup_epochs = warmup_strategy, warmup_epochs
        self.batch_scale, self.updates_per_epoch = batch_scale, updates_per_epoch
        self.init_updates, self.num_epochs = begin_epoch * updates_per_epoch, num_epochs
        self._sums: dict[tuple[Any, int], Array] = {}  # by index and device

    def _in_state_order(self, pair: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(pair)

    def _next_rates(self, index: Any) -> Rates:
        """Unlike the others, it reads the schedule before it counts the update."""
        lr, wd = float(self._get_lr(index)), float(self._get_wd(index))
        self._update_count(index)
        return Rates(lr, wd, float(self.rescale_grad), limit(self.clip_gradient))

    def _boost(self, count: int, pair: Pair, wd: float) -> float:
        if self.warmup_strategy == "lars":
            size, length = (rules.sum_of_squares(x._data).item() for x in pair)
            return min(max(math.sqrt(size / (length + wd * size + 1e-18)), 0.01), 100)
        warmup = self.warmup_epochs * self.updates_per_epoch
        share = 1 if count >= warmup else (count / warmup) ** _WARMUP_POWERS[self.warmup_strategy]
        return 1 + (self.batch_scale - 1) * share

    def _move(self, index: Any, pair: Pair, state: Any, rates: Rates) -> None:
        weight, grad = pair
        key = index, weight.context.device_id
        total = self._sums.pop(key, 0) + grad._data
        count = self.init_updates + self._index_update_count[index] - self.begin_num_update
        if count % self.batch_scale:
            self._sums[key] = total
            return
        mean = NDArray._wrap(np.asarray(total / self.batch_scale), grad.context)
        pair = weight, mean._stored_as(grad.stype)
        rates = rates._replace(lr=rates.lr * self._boost(count, pair, rates.wd))
        super()._move(index, pair, state, rates)


@register
class Signum(InPlace):
    """Steps of one size along the sign of the momentum. `wd_lh` is decoupled weight decay."""

    def __init__(
        self, learning_rate: float = 0.01, momentum: float = 0.9, wd_lh: float = 0.0, **kwargs: Any
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.momentum, self.wd_lh = momentum, wd_lh

    def create_state(self, index: Any, weight: NDArray) -> Any:
        return zeros_like(weight) if self.momentum else None

    def _move(self, index: Any, pair: Pair, state: Any, rates: Rates) -> None:
        if state is None and not self.wd_lh:
            self._run(rules.sign_sgd, index, pair, (), rates=rates)
        elif state is None:
            raise ArgumentError("Signum takes wd_lh only with momentum; use wd, or set momentum")
        else:
            settings = {"rates": rates, "momentum": max(self.momentum, 0), "wd_lh": self.wd_lh}
            self._run(rules.signum, index, pair, [state], **settings)


@register
class DCASGD(InPlace):
    """SGD that makes up for delayed gradients, by `lamda` times an estimate of the curvature."""

    def __init__(self, momentum: float = 0.0, lamda: float = 0.04, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.momentum, self.lamda = momentum, lamda

    def create_state(self, index: Any, weight: NDArray) -> Any:
        previous = NDArray._wrap(weight.asnumpy(), weight.context)
        return zeros_like(weight) if self.momentum else None, previous

    def _rule(
        self, weight: Array, grad: Array, previous: Array, *mom: Array, rates: Rates
    ) -> Updated:
        grad = rules.scaled(grad, rates)
        grad += self.lamda * grad * grad * (weight - previous)
        previous[...] = weight
        rates = rates._replace(scale=1, limit=-1)
        if not mom:
            return *rules.sgd(weight, grad, rates=rates), previous
        weight, moved = rules.sgd_momentum(weight, grad, *mom, rates=rates, momentum=self.momentum)
        return weight, previous, moved

    def _move(self, index: Any, pair: Pair, state: Any, rates: Rates) -> None:
        self._run(self._rule, index, pair, [x for x in state[::-1] if x is not None], rates=rates)


@register
class SGLD(InPlace):
    """Langevin dynamics: half a step of SGD, plus normal noise whose variance is the rate."""

    def _move(self, index: Any, pair: Pair, state: Any, rates: Rates) -> None:
        self._run(rules.sgd, index, pair, (), rates=rates._replace(lr=rates.lr / 2))
        with pair[0]._writing() as weight:
            weight += normal(0, math.sqrt(rates.lr), weight.shape, weight.dtype)._data


@register
class Test(InPlace):
    """Adds the scaled gradient to the weight, which shows what a key-value store has summed."""

    def create_state(self, index: Any, weight: NDArray) -> Any:
        return zeros_like(weight)

    def _move(self, index: Any, pair: Pair, state: Any, rates: Rates) -> None:
        self._run(rules.sgd, index, pair, (), rates=Rates(-1, 0, rates.scale, -1))
        state[...] = pair[0]
