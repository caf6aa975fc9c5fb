"""Safeguards for gluonnx's own sessions, which may branch and may leave steps to numpy.

Where a file must always take the long way, a session tests whether it has to.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gluonnx import primitives as prim
from gluonnx.ir.dims import bounds, depends_on_data, product
from gluonnx.ir.types import FLOAT16, FLOAT32
from gluonnx.primitives import Tensor
from gluonnx.primitives.branch import branch
from gluonnx.primitives.normalization import layer_normalization
from gluonnx.primitives.program import Program
from gluonnx.primitives.recurrent import FUSED, Layer, composed
from gluonnx.primitives.regions import max_roi_pool, roi_align
from gluonnx.primitives.tensor import PRIMITIVES, SINGLE, Primitive, Step
from gluonnx.primitives.twins import plain
from gluonnx.transforms.legalize import all_steps, with_inner
from gluonnx.transforms.safeguards.extremes import may_hold_nan
from gluonnx.transforms.safeguards.integers import is_fixed_product, may_be_large
from gluonnx.transforms.safeguards.slow_kernels import on_numpy, without_slow_kernels
from gluonnx.transforms.safeguards.table import Dataflow

Rewrite = Callable[..., Sequence[Tensor]]


def _total(x: Tensor) -> Tensor:
    """NaN if an element is, and not finite if an element is not."""
    axes = tuple(range(x.ndim))
    return plain(prim.reduce_sum.primitive)(prim.cast(x, FLOAT32), axes=axes, keepdims=False)


def _plain_without_nan(primitive: Primitive, x: Tensor, **attrs: Any) -> Sequence[Tensor]:
    def plainly(given: list[Tensor]) -> list[Tensor]:
        return plain(primitive).apply(given, attrs)

    if not may_hold_nan(x):
        return plainly([x])
    return branch(prim.is_nan(_total(x)), lambda given: primitive.apply(given, attrs), plainly, [x])


def _fused_if_finite(
    fused: Primitive, *inputs: Tensor, layer: Layer, names: Sequence[str]
) -> Sequence[Tensor]:
    """The fused layer stays outside the branch, where its weights are constants to pack."""
    results = plain(fused).several(*inputs, layer=layer, names=names)
    doubtful = [x for x in inputs if x.array is None or not np.isfinite(x.array).all()]
    total = sum(map(_total, doubtful[1:]), _total(doubtful[0]))

    def step_by_step(given: list[Tensor]) -> list[Tensor]:
        wide = [prim.cast(x, FLOAT32) if x.dtype.kind == "f" else x for x in given[: len(names)]]
        return [
            prim.cast(x, given[0].dtype) for x in composed(layer, dict(zip(names, wide)), False)
        ]

    def as_fused(given: list[Tensor]) -> list[Tensor]:
        return given[len(names) :]

    return branch(prim.is_nan(total - total), step_by_step, as_fused, [*inputs, *results])


def _zeros_for_an_empty_map(pool: Primitive, *inputs: Tensor, **attrs: Any) -> Sequence[Tensor]:
    """onnxruntime would read outside the map."""

    def pooled(given: list[Tensor]) -> list[Tensor]:
        return plain(pool).apply(given, attrs)

    has_pixels = prim.scalar(product(inputs[0].shape), FLOAT32) > 0
    return branch(has_pixels, pooled, lambda given: [*map(prim.zeros_like, pooled(given))], inputs)


def _centered_first(
    normalize: Primitive, x: Tensor, *vectors: Tensor, axis: int, epsilon: float
) -> Sequence[Tensor]:
    """Some releases take the variance from the mean square, which fails for data far from 0."""
    centered = x - prim.reduce_mean(x, range(axis % x.ndim, x.ndim), True)
    return [normalize(centered, *vectors, axis=axis, epsilon=epsilon)]


def _may_turn_out_empty(x: Tensor) -> bool:
    return any(bounds(size)[0] < 1 for size in x.shape)


def _rewrite_for(step: Step, flow: Dataflow, on_cpu: bool) -> Rewrite | None:
    primitive = step.primitive
    if primitive is layer_normalization and step not in flow.after_layers:
        return _centered_first if step.inputs[0].dtype != FLOAT16 else None
    if primitive in (prim.arg_max, prim.arg_min):
        return _plain_without_nan
    if primitive is PRIMITIVES["TopK"] and on_cpu:  # whose kernel keeps ties in order
        return None if depends_on_data(step.results[0].shape) else _plain_without_nan
    if (
        primitive in FUSED.values()
        and step.inputs[0].dtype in SINGLE
        and not depends_on_data(step.inputs[0].shape)
    ):
        return _fused_if_finite
    if primitive is prim.reduce_prod.primitive and may_be_large(step):
        return None if is_fixed_product(step) else on_numpy
    if primitive in (roi_align, max_roi_pool) and _may_turn_out_empty(step.inputs[0]):
        return on_numpy if depends_on_data(step.results[0].shape) else _zeros_for_an_empty_map
    return None


def for_session(program: Program, on_cpu: bool) -> Program:
    """The program to legalize for onnxruntime, once its gradient has been taken."""
    return _guarded(without_slow_kernels(program) if on_cpu else program, on_cpu)


def _guarded(program: Program, on_cpu: bool) -> Program:
    flow = Dataflow(program)

    def change(step: Step, inputs: list[Tensor], attrs: dict[str, Any]) -> Sequence[Tensor]:
        rewrite = _rewrite_for(step, flow, on_cpu)
        if rewrite and any(x.array is None for x in inputs):
            return rewrite(step.primitive, *inputs, **attrs)
        return step.primitive.apply(inputs, with_inner(attrs, lambda x: _guarded(x, on_cpu)))

    needed = any(_rewrite_for(step, flow, on_cpu) for step in all_steps(program))
    return program.rewrite(change) if needed else program
