"""Gradients of `Relu`, `Clip` and `MaxPool` that avoid onnxruntime's unvectorized kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gluonnx import primitives as prim
from gluonnx.backends.cpu.tuning import pooling
from gluonnx.backends.cpu.tuning.pixels import sizes_of
from gluonnx.ir.dims import is_static
from gluonnx.ir.types import FLOAT32
from gluonnx.primitives import Tensor
from gluonnx.primitives.pooling import lowest, max_pool
from gluonnx.primitives.program import Program
from gluonnx.primitives.resize import enlarge
from gluonnx.primitives.tensor import PRIMITIVES, Primitive, Step, no_gradient, same_type
from gluonnx.primitives.twins import plain
from gluonnx.primitives.windows import Window
from gluonnx.transforms.safeguards.table import Dataflow, name_of

_ELEMENTWISE = {"Add", "Sub", "Mul", "Relu", "LeakyRelu", "Clip", "Equal", "Marked"}
_LAYERS = {"BatchNormalizationTraining", "Conv", "Gemm"}

# `Sign` of what is not negative. The steepest HardSigmoid is 1 from the smallest normal number on.
_step_up = Primitive("StepUp", np.sign, same_type, standard=False)
_step_up.vjp(no_gradient)
_step_up.onnx(lambda writer, x: writer.node("HardSigmoid", x, alpha=-lowest(FLOAT32), beta=0.0))


def _where_positive(grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
    return grad * _step_up(out)


def _where_flagged(grad: Tensor, out: Tensor, x: Tensor, flags: Tensor) -> list[Tensor | None]:
    return [grad * prim.cast(flags, FLOAT32), None]


def is_elementwise(step: Step) -> bool:
    """Whether it can work on images in any layout, and so can its gradient."""
    rule = step.attrs.get("rule")
    return step.primitive.name in _ELEMENTWISE or rule in (_where_positive, _where_flagged)


def _clip(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """The forward run keeps a flag for each element, which takes a quarter of the room of `x`."""
    out = prim.clip(x, low, high)
    return prim.with_gradient(out, [x, prim.equal(x, out)], _where_flagged)


def _tiled_max(x: Tensor, attrs: dict[str, Any]) -> Tensor:
    """For windows that cover each element once. Ranks tell the first of equal elements."""
    window = Window.of(**attrs)

    def to_the_first_largest(grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
        def spread(y: Tensor) -> Tensor:
            return enlarge(y, factors=window.strides)

        ranks = np.arange(window.taps, 0, -1, dtype=FLOAT32).reshape(window.kernel_shape)
        everywhere = prim.constant(np.tile(ranks, sizes_of(out)[2:]))
        candidates = prim.cast(prim.equal(x, spread(out)), FLOAT32) * everywhere
        best = plain(PRIMITIVES["MaxPool"])(candidates, **attrs)  # there is no NaN to guard against
        first = prim.equal(everywhere, spread(best))
        return prim.cast(first, FLOAT32) * spread(prim.where(out > lowest(FLOAT32), grad, 0))

    return prim.with_gradient(max_pool(x, window), [x], to_the_first_largest)


def with_mask_gradients(program: Program) -> Program:
    flow = Dataflow(program)

    def feeds_layers(step: Step) -> bool:
        """A product makes NaN of an infinite gradient, as a root or a logarithm may send back.

        A shortcut around a layer counts as part of it.
        """
        found = {*map(name_of, flow.readers(step, ("Concat", "Mul", "Relu", "Reshape")))}
        return bool(found & _LAYERS) and found <= {*_LAYERS, "Add"}

    def change(step: Step, inputs: list[Tensor], attrs: dict[str, Any]) -> Sequence[Tensor] | None:
        if not inputs or (x := inputs[0]).dtype != FLOAT32:
            return None
        name = step.primitive.name
        if name == "Relu":
            return [prim.with_gradient(prim.relu(x), [x], _where_positive)]
        if name == "MaxPool" and feeds_layers(step):
            if pooling.suits(x, window := Window.of(**attrs)):
                return [pooling.by_taps(x, window)]
            return [_tiled_max(x, attrs)] if _tiles(x, window) else None
        if name == "Clip" and feeds_layers(step) and _are_ordered(*inputs[1:]):
            return [_clip(*inputs)]
        return None

    return program.rewrite(change)


def _tiles(x: Tensor, window: Window) -> bool:
    apart = window.kernel_shape == window.strides == window.spans and not any(window.pads)
    if not apart or not is_static(x.shape) or x.size == 0:
        return False
    return not any(size % stride for size, stride in zip(x.shape[2:], window.strides))


def _are_ordered(low: Tensor, high: Tensor) -> bool:
    return low.array is not None and high.array is not None and bool(low.array <= high.array)
