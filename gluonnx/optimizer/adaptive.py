"""Optimizers that adapt the step of each element to the history of its gradient."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gluonnx.ir.types import Array
from gluonnx.ndarray.ndarray import NDArray
from gluonnx.ops.updates import rules
from gluonnx.ops.updates.rules import Moments, Rates, Updated
from gluonnx.optimizer.base import register
from gluonnx.optimizer.in_place import InPlace, Pair, limit, zeros_like


class _Averaging(InPlace):
    """Keeps running averages of the gradient and its square, which move by `beta1` and `beta2`."""

    def __init__(self, beta1: float, beta2: float, epsilon: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.beta1, self.beta2, self.epsilon = beta1, beta2, epsilon

    def create_state(self, index: Any, weight: NDArray) -> Any:
        return zeros_like(weight), zeros_like(weight)

    @property
    def _moments(self) -> Moments:
        return Moments(self.beta1, self.beta2, self.epsilon)


@register
class Adam(_Averaging):
    """Adam (Kingma and Ba). Weight decay is added to the gradient.

    With `lazy_update`, a parameter with row-sparse gradients moves only in rows that have one.
    """

    def __init__(
        self,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        lazy_update: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(beta1, beta2, epsilon, learning_rate=learning_rate, **kwargs)
        self.lazy_update = lazy_update

    def _move(self, index: Any, pair: Pair, state: Any, rates: Rates) -> None:
        t = self._index_update_count[index]
        lr = rates.lr * math.sqrt(1 - self.beta2**t) / (1 - self.beta1**t)
        self._run(
            rules.adam, index, pair, state, rates=Rates(lr, *rates[1:]), moments=self._moments
        )


@register
class Adamax(_Averaging):
    """Adam with the largest recent gradient in place of the root mean square."""

    def __init__(
        self, learning_rate: float = 0.002, beta1: float = 0.9, beta2: float = 0.999, **kwargs: Any
    ) -> None:
        super().__init__(beta1, beta2, 0, learning_rate=learning_rate, **kwargs)

    def _rule(
        self, weight: Array, grad: Array, mean: Array, peak: Array, *, rates: Rates
    ) -> Updated:
        grad = rules.decayed(weight, grad, rates)
        mean = rules.blended(mean, grad, self.beta1)
        np.maximum(peak * self.beta2, np.abs(grad), out=peak)
        # Where every gradient so far was 0, MXNet divides 0 by 0 and ruins the weight.
        weight -= np.where(peak == 0, 0, mean / peak) * rates.lr
        return weight, mean, peak

    def _move(self, index: Any, pair: Pair, state: Any, rates: Rates) -> None:
        lr = rates.lr / (1 - self.beta1 ** self._index_update_count[index])
        self._run(self._rule, index, pair, state, rates=rates._replace(lr=lr))


@register
class Nadam(_Averaging):
    """Adam with Nesterov's momentum, which rises towards `beta1` at the pace `schedule_decay`."""

    def __init__(
        self,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        schedule_decay: float = 0.004,
        **kwargs: Any,
    ) -> None:
        super().__init__(beta1, beta2, epsilon, learning_rate=learning_rate, **kwargs)
        self.schedule_decay = schedule_decay
        self.m_schedule = 1.0  # as in MXNet, one product of momenta that every weight advances

    def _momentum(self, t: int) -> float:
        return self.beta1 * (1 - 0.96 ** (t * self.schedule_decay) / 2)

    def _rule(
        self, weight: Array, grad: Array, mean: Array, var: Array, *, rates: Rates, t: int
    ) -> Updated:
        now, following = self._momentum(t), self._momentum(t + 1)
        grad = rules.decayed(weight, grad, rates)
        ahead = grad * ((1 - now) / (1 - self.m_schedule))
        mean, var = self._moments.moved(mean, var, grad)
        ahead += mean * (following / (1 - self.m_schedule * following))
        weight -= self._moments.direction(ahead, var / (1 - self.beta2**t)) * rates.lr
        return weight, mean, var

    def _move(self, index: Any, pair: Pair, state: Any, rates: Rates) -> None:
        t = self._index_update_count[index]
        self.m_schedule *= self._momentum(t)
        self._run(self._rule, index, pair, state, rates=rates, t=t)


@register
class LAMB(_Averaging):
    """Adam's direction, with a step in proportion to each weight's norm, kept within bounds."""

    _elementwise = False

    def __init__(
        self,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-6,
        lower_bound: float | None = None,
        upper_bound: float | None = None,
        bias_correction: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(beta1, beta2, epsilon, learning_rate=learning_rate, **kwargs)
        self.lower_bound, self.upper_bound = lower_bound, upper_bound
        self.bias_correction = bias_correction

    def _move(self, index: Any, pair: Pair, state: Any, rates: Rates) -> None:
        t = self._index_update_count[index] if self.bias_correction else None
        bounds = limit(self.lower_bound), limit(self.upper_bound)
        settings = {"rates": rates, "moments": self._moments, "t": t, "bounds": bounds}
        self._run(rules.lamb, index, pair, state, **settings)


@register
class FTML(_Averaging):
    """Follow the Moving Leader (Zheng and Kwok)."""

    def __init__(
        self, beta1: float = 0.6, beta2: float = 0.999, epsilon: float = 1e-8, **kwargs: Any
    ) -> None:
        super().__init__(beta1, beta2, epsilon, **kwargs)

    def create_state(self, index: Any, weight: NDArray) -> Any:
        return tuple(zeros_like(weight) for _ in range(3))

    def _move(self, index: Any, pair: Pair, state: Any, rates: Rates) -> None:
        t = self._index_update_count[index]
        self._run(rules.ftml, index, pair, state, rates=rates, moments=self._moments, t=t)


@register
class Ftrl(InPlace):
    """Follow the Regularized Leader (McMahan and others), with the L1 penalty `lamda1`."""

    def __init__(
        self, lamda1: float = 0.01, learning_rate: float = 0.1, beta: float = 1, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)  # as in MXNet, a schedule keeps its own base_lr here
        self.lamda1, self.beta, self.lr = lamda1, beta, learning_rate

    def create_state(self, index: Any, weight: NDArray) -> Any:
        return zeros_like(weight), zeros_like(weight)

    def _is_lazy(self, index: Any, weight: NDArray, grad: NDArray) -> bool:
        return weight.stype == grad.stype == "row_sparse"

    def _move(self, index: Any, pair: Pair, state: Any, rates: Rates) -> None:
        self._run(rules.ftrl, index, pair, state, rates=rates, lamda1=self.lamda1, beta=self.beta)


@register
class AdaGrad(InPlace):
    """Divides each gradient by the root of the sum of its squares so far, plus `eps`."""

    lazy_update = True

    def __init__(self, eps: float = 1e-7, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.float_stable_eps = eps

    def create_state(self, index: Any, weight: NDArray) -> Any:
        return zeros_like(weight)

    def _move(self, index: Any, pair: Pair, state: Any, rates: Rates) -> None:
        self._run(rules.adagrad, index, pair, [state], rates=rates, epsilon=self.float_stable_eps)


@register
class RMSProp(InPlace):
    """Divides each gradient by a running root mean square, which moves by `gamma1`.

    If `centered`, it divides by the deviation and has the momentum `gamma2`.
    """

    def __init__(
        self,
        learning_rate: float = 0.001,
        gamma1: float = 0.9,
        gamma2: float = 0.9,
        epsilon: float = 1e-8,
        centered: bool = False,
        clip_weights: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.gamma1, self.gamma2, self.epsilon = gamma1, gamma2, epsilon
        self.centered, self.clip_weights = centered, clip_weights

    def create_state(self, index: Any, weight: NDArray) -> Any:
        return tuple(zeros_like(weight) for _ in range(3 if self.centered else 1))

    def _move(self, index: Any, pair: Pair, state: Any, rates: Rates) -> None:
        settings = {"gamma1": self.gamma1, "gamma2": self.gamma2, "epsilon": self.epsilon}
        settings["clip_weights"] = limit(self.clip_weights)
        self._run(rules.rmsprop, index, pair, state, rates=rates, **settings)


@register
class AdaDelta(InPlace):
    """AdaDelta (Zeiler), whose steps do not depend on the learning rate."""

    def __init__(self, rho: float = 0.9, epsilon: float = 1e-5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rho, self.epsilon = rho, epsilon

    def create_state(self, index: Any, weight: NDArray) -> Any:
        return zeros_like(weight), zeros_like(weight)

    def _rule(
        self, weight: Array, grad: Array, grads: Array, steps: Array, *, rates: Rates
    ) -> Updated:
        grad = rules.scaled(grad, rates)
        grads = rules.blended(grads, grad * grad, self.rho)
        step = np.sqrt((steps + self.epsilon) / (grads + self.epsilon)) * grad
        weight -= step + weight * rates.wd
        return weight, grads, rules.blended(steps, step * step, self.rho)

    def _move(self, index: Any, pair: Pair, state: Any, rates: Rates) -> None:
        self._run(self._rule, index, pair, state, rates=rates)
