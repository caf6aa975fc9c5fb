"""Operators that update several weights, whose inputs come weight by weight, and their aids."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from gluonnx import primitives as prim
from gluonnx.base import ArgumentError
from gluonnx.ir.types import FLOAT32
from gluonnx.ops.attributes import Floats, Ints
from gluonnx.ops.dtypes import Attrs, dtype_rule
from gluonnx.ops.registry import MOST_OUTPUTS, operator
from gluonnx.ops.updates import rules
from gluonnx.ops.updates.rules import Moments, Rates, Rule
from gluonnx.ops.updates.running import (
    Tensors,
    guarded_adamw,
    run,
    run_on_master,
    update_dtypes,
)
from gluonnx.primitives.tensor import Tensor, expect_shape


def _positions(attrs: Attrs, name: str) -> range:
    if not 1 <= attrs[name] <= MOST_OUTPUTS:
        raise ArgumentError(f"{name} is {attrs[name]}, but must be from 1 to {MOST_OUTPUTS}")
    return range(attrs[name])


class _Layout(NamedTuple):
    """The inputs: a weight, its gradient and `states` for each weight, and then `tail`."""

    states: tuple[str, ...]
    master: bool
    tail: tuple[str, ...] = ()
    counter: str = "num_weights"

    @property
    def kinds(self) -> tuple[str, ...]:
        return ("weight", "grad", *self.states, *["weight32"] * self.master)

    def names(self, attrs: Attrs) -> list[str]:
        grouped = (f"{kind}_{i}" for i in _positions(attrs, self.counter) for kind in self.kinds)
        return [*grouped, *self.tail]

    def written(self, attrs: Attrs) -> list[int]:
        width = len(self.kinds)
        return [i for i in range(width * attrs[self.counter]) if i % width > 1]

    def operator(self, name: str) -> Any:
        return operator(
            name.format("mp_" * self.master),
            inputs=self.names,
            outputs=lambda attrs: attrs[self.counter],
            mutates=self.written,
            dtypes=update_dtypes(self.master),
        )

    def run(self, rule: Rule, data: Tensors, settings: Iterable[dict[str, Any]]) -> list[Tensor]:
        """All the new weights, and then all the new states."""
        runner, width = run_on_master if self.master else run, len(self.kinds)
        results = [
            runner(rule, *data[i * width : (i + 1) * width], **own)
            for i, own in enumerate(settings)
        ]
        return [each[0] for each in results] + [x for each in results for x in each[1:]]


def _per_weight(count: int, **lists: Sequence[Any]) -> Iterable[tuple[Any, ...]]:
    for name, values in lists.items():
        if len(values) != count:
            raise ArgumentError(f"{name} has {len(values)} values, but there are {count} weights")
    return zip(*lists.values())


def _preloaded(data: Tensors, count: int, master: bool) -> Iterable[tuple[Any, ...]]:
    """The learning rate and decay of each weight, from the last two inputs."""
    columns = []
    for name, x in zip(("lrs", "wds"), data[-2:]):
        expect_shape(x, (count,), name)
        parts = prim.split(prim.cast(x, FLOAT32 if master else data[0].dtype), [1] * count, 0)
        columns.append([prim.reshape(part, ()) for part in parts])
    return zip(*columns)


def _define_sgd(master: bool) -> None:
    plain, heavy = _Layout((), master), _Layout(("mom",), master)

    @plain.operator("multi_{}sgd_update")
    def multi_sgd_update(
        *data: Tensor,
        lrs: Floats,
        wds: Floats,
        rescale_grad: float = 1.0,
        clip_gradient: float = -1.0,
        num_weights: int = 1,
    ) -> list[Tensor]:
        """`sgd_update` or `mp_sgd_update` for several weights."""
        pairs = _per_weight(num_weights, lrs=lrs, wds=wds)
        rates = (Rates(lr, wd, rescale_grad, clip_gradient) for lr, wd in pairs)
        return plain.run(rules.sgd, data, ({"rates": each} for each in rates))

    @heavy.operator("multi_{}sgd_mom_update")
    def multi_sgd_mom_update(
        *data: Tensor,
        lrs: Floats,
        wds: Floats,
        momentum: float = 0.0,
        rescale_grad: float = 1.0,
        clip_gradient: float = -1.0,
        num_weights: int = 1,
    ) -> list[Tensor]:
        """`sgd_mom_update` or `mp_sgd_mom_update` for several weights."""
        pairs = _per_weight(num_weights, lrs=lrs, wds=wds)
        rates = (Rates(lr, wd, rescale_grad, clip_gradient) for lr, wd in pairs)
        rule = functools.partial(rules.sgd, momentum=momentum)
        return heavy.run(rule, data, ({"rates": each} for each in rates))


def _define_preloaded_sgd(master: bool) -> None:
    plain, heavy = _Layout((), master, ("lrs", "wds")), _Layout(("mom",), master, ("lrs", "wds"))

    @plain.operator("preloaded_multi_{}sgd_update")
    def preloaded_update(
        *data: Tensor, rescale_grad: float = 1.0, clip_gradient: float = -1.0, num_weights: int = 1
    ) -> list[Tensor]:
        """Gradient descent on several weights. The last two inputs hold the rates and decays."""
        pairs = _preloaded(data, num_weights, master)
        rates = (Rates(lr, wd, rescale_grad, clip_gradient) for lr, wd in pairs)
        return plain.run(rules.sgd, data, ({"rates": each} for each in rates))

    @heavy.operator("preloaded_multi_{}sgd_mom_update")
    def preloaded_mom_update(
        *data: Tensor,
        momentum: float = 0.0,
        rescale_grad: float = 1.0,
        clip_gradient: float = -1.0,
        num_weights: int = 1,
    ) -> list[Tensor]:
        """Descent with momentum on several weights. The last inputs hold the rates and decays."""
        pairs = _preloaded(data, num_weights, master)
        rates = (Rates(lr, wd, rescale_grad, clip_gradient) for lr, wd in pairs)
        rule = functools.partial(rules.sgd, momentum=momentum)
        return heavy.run(rule, data, ({"rates": each} for each in rates))


def _define_adamw(master: bool) -> None:
    layout = _Layout(("mean", "var"), master, ("rescale_grad",))

    @layout.operator("_multi_{}adamw_update")
    def multi_adamw_update(
        *data: Tensor,
        lrs: Floats,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        wds: Floats,
        etas: Floats,
        clip_gradient: float = -1.0,
        num_weights: int = 1,
    ) -> list[Tensor]:
        """`adamw_update` for several weights. The last input is the gradients' scale."""
        rule = functools.partial(guarded_adamw, moments=Moments(beta1, beta2, epsilon))
        settings = (
            {"rates": Rates(lr, wd, data[-1], clip_gradient), "eta": eta}
            for lr, wd, eta in _per_weight(num_weights, lrs=lrs, wds=wds, etas=etas)
        )
        return layout.run(rule, data, settings)


def _define_lamb(master: bool) -> None:
    layout = _Layout(("mean", "var"), master, counter="num_tensors")

    @layout.operator("_multi_{}lamb_update")
    def multi_lamb_update(
        *data: Tensor,
        learning_rates: Floats,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-6,
        wds: Floats,
        rescale_grad: float = 1.0,
        lower_bound: float = -1.0,
        upper_bound: float = -1.0,
        clip_gradient: float = -1.0,
        bias_correction: bool = True,
        step_count: Ints,
        num_tensors: int = 1,
    ) -> list[Tensor]:
        """Both phases of LAMB for several weights."""
        moments, bounds = Moments(beta1, beta2, epsilon), (lower_bound, upper_bound)
        own = _per_weight(
            num_tensors, learning_rates=learning_rates, wds=wds, step_count=step_count
        )
        settings = (
            {
                "rates": Rates(lr, wd, rescale_grad, clip_gradient),
                "t": t if bias_correction else None,
            }
            for lr, wd, t in own
        )
        return layout.run(
            functools.partial(rules.lamb, moments=moments, bounds=bounds), data, settings
        )


for _define in (_define_sgd, _define_preloaded_sgd, _define_adamw, _define_lamb):
    _define(master=False)
    _define(master=True)


def _arrays(attrs: Attrs) -> list[str]:
    return [f"array_{i}" for i in _positions(attrs, "num_arrays")]


_GIVES_FLOAT32 = dtype_rule(outputs=[FLOAT32])


@operator("multi_sum_sq", inputs=_arrays, dtypes=_GIVES_FLOAT32)
def multi_sum_sq(*data: Tensor, num_arrays: int) -> Tensor:
    """The sum of the squares of each array, in float32."""
    sums = (rules.sum_of_squares(prim.cast(x, FLOAT32)) for x in data)
    return prim.concat([prim.reshape(x, [1]) for x in sums], 0)


@operator("multi_lars", same_shape=True)
def multi_lars(
    lrs: Tensor,
    weights_sum_sq: Tensor,
    grads_sum_sq: Tensor,
    wds: Tensor,
    *,
    eta: float,
    eps: float,
    rescale_grad: float = 1.0,
) -> Tensor:
    """The learning rates of LARS, from each layer's sums of squares."""
    for name, x in {
        "weights_sum_sq": weights_sum_sq,
        "grads_sum_sq": grads_sum_sq,
        "wds": wds,
    }.items():
        expect_shape(x, lrs.shape, name)
    rates = Rates(lrs, wds, rescale_grad, -1)
    return rules.lars_rate(weights_sum_sq, grads_sum_sq, rates=rates, eta=eta, eps=eps)


@operator("multi_all_finite", inputs=_arrays, dtypes=_GIVES_FLOAT32)
def multi_all_finite(*data: Tensor, num_arrays: int = 1, init_output: bool = True) -> Tensor:
    """1 if no array holds an infinity or NaN, or else 0."""
    if not init_output:
        raise ArgumentError("init_output=False builds on an earlier result; pass that as `out`")
    # A finite number minus itself is 0, and any other gives NaN.
    total = functools.reduce(prim.add, (rules.sum_of_squares(x - x) for x in data))
    return prim.cast(prim.equal(prim.reshape(total, [1]), 0), FLOAT32)


@operator("all_finite", dtypes=_GIVES_FLOAT32)
def all_finite(data: Tensor, *, init_output: bool = True) -> Tensor:
    """1 if the array holds no infinity or NaN, or else 0."""
    return multi_all_finite(data, init_output=init_output)


@operator(
    "reset_arrays",
    inputs=_arrays,
    outputs=0,
    dtypes=lambda attrs, names, known: (known, [None]),
    mutates=lambda attrs: range(attrs["num_arrays"]),
)
def reset_arrays(*data: Tensor, num_arrays: int) -> list[Tensor]:
    """Overwrite every array with zeros."""
    return [*map(prim.zeros_like, data)]
