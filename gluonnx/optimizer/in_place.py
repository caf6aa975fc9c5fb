"""The base of the built-in optimizers, which run update rules in place on numpy arrays."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from gluonnx.base import ArgumentError, DTypeError, ShapeError, UnsupportedError
from gluonnx.ir.types import Array
from gluonnx.ndarray.ndarray import NDArray
from gluonnx.ops.updates.rules import Rates, Rule
from gluonnx.optimizer.base import Optimizer

# A rule makes several passes. Over a block of this many elements, all but the first hit the cache.
_BLOCK = 1 << 15

Pair = tuple[NDArray, NDArray]


def zeros_like(weight: NDArray) -> NDArray:
    return NDArray._wrap(np.zeros(weight.shape, weight.dtype), weight.context)


def limit(value: float | None) -> float:
    """An optional limit as the rules take it."""
    return float(value) if value else -1.0


class InPlace(Optimizer):
    """A subclass defines `_move`. The two update methods also take lists, weight by weight."""

    _elementwise = True  # whether the rule may be run on any part of the arrays by itself

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        callers = cls.update, cls.update_multi_precision
        ours = InPlace.update, InPlace.update_multi_precision
        if "_update_impl" in vars(cls) and callers == ours:
            raise UnsupportedError(
                f"{cls.__name__} overrides MXNet's private _update_impl, which nothing would call; "
                "override update instead"
            )

    def update(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        if isinstance(index, list | tuple):
            for each in zip(index, weight, grad, state, strict=True):
                InPlace.update(self, *each)
            return
        self._check(index, weight, grad)
        rates = self._next_rates(index)
        with np.errstate(all="ignore"):
            self._move(index, (weight, grad), state, rates)

    def update_multi_precision(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        if isinstance(index, list | tuple):
            for each in zip(index, weight, grad, state, strict=True):
                super().update_multi_precision(*each)
        else:
            super().update_multi_precision(index, weight, grad, state)

    def _move(self, index: Any, pair: Pair, state: Any, rates: Rates) -> None:
        """Update the weight in `pair`, which comes with its gradient, and its state."""
        raise NotImplementedError

    def _next_rates(self, index: Any) -> Rates:
        self._update_count(index)
        lr, wd = float(self._get_lr(index)), float(self._get_wd(index))
        return Rates(lr, wd, float(self.rescale_grad), limit(self.clip_gradient))

    def _label(self, index: Any) -> str:
        known = self.param_dict[index].name if index in self.param_dict else index
        return f"{type(self).__name__} on weight {self.idx2name.get(index, known)!r}"

    def _check(self, index: Any, weight: NDArray, grad: NDArray) -> None:
        if not isinstance(weight, NDArray) or not isinstance(grad, NDArray):
            raise ArgumentError(f"{self._label(index)}: the weight and gradient must be NDArrays")
        values, slope = weight._data, grad._data
        if values.shape != slope.shape:
            shapes = f"its shape is {values.shape}, but the gradient's is {slope.shape}"
            raise ShapeError(f"{self._label(index)}: {shapes}")
        if values.dtype != slope.dtype or values.dtype.kind != "f":
            types = f"it is {values.dtype} and the gradient {slope.dtype}"
            raise DTypeError(f"{self._label(index)}: {types}; both must have one float type")

    def _is_lazy(self, index: Any, weight: NDArray, grad: NDArray) -> bool:
        """Whether rows without a gradient stay as they are, as with MXNet's sparse gradients."""
        declared = getattr(self.param_dict.get(index), "_grad_stype", None)
        return "row_sparse" in (declared, grad.stype) and getattr(self, "lazy_update", False)

    def _run(
        self, rule: Rule, index: Any, pair: Pair, states: Sequence[Any], **settings: Any
    ) -> None:
        weight, grad = pair
        for state in states:
            if not isinstance(state, NDArray) or state.shape != self._state_shape(weight):
                raise ArgumentError(
                    f"{self._label(index)}: its state does not fit; it was made for another "
                    "weight or other settings, so make a new Trainer or Updater"
                )
        with ExitStack() as writes:
            arrays = [writes.enter_context(x._writing()) for x in (weight, *states)]
            arrays.insert(1, grad._data)
            if self._is_lazy(index, weight, grad):
                _run_on_rows(rule, arrays, settings)
            elif self._elementwise and arrays[0].size > _BLOCK:
                flat = [x.reshape(-1) for x in arrays]
                for start in range(0, flat[0].size, _BLOCK):
                    _run_whole(rule, [x[start : start + _BLOCK] for x in flat], settings)
            else:
                _run_whole(rule, arrays if arrays[0].ndim else [x[None] for x in arrays], settings)

    def _state_shape(self, weight: NDArray) -> tuple[int, ...]:
        return weight.shape


def _run_whole(rule: Rule, arrays: Sequence[Array], settings: dict[str, Any]) -> None:
    for target, result in zip((arrays[0], *arrays[2:]), rule(*arrays, **settings)):
        if result is not target:
            target[...] = result


def _run_on_rows(rule: Rule, arrays: Sequence[Array], settings: dict[str, Any]) -> None:
    rows = arrays[1].any(axis=tuple(range(1, arrays[1].ndim)))
    results = rule(*(x[rows] for x in arrays), **settings)
    for target, result in zip((arrays[0], *arrays[2:]), results):
        target[rows] = result
