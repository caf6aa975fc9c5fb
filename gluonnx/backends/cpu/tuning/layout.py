"""Moving convolutions to a channels-last form where that is faster, and the layers after them.

A step that has been moved ends with a `Transpose` back to NCHW. The next step looks through that if
it can work channels-last too, so the transposes remain only at the ends of a run of such steps.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from gluonnx import primitives as prim
from gluonnx.backends.cpu.tuning import batch_norm, im2col, nchwc_tiles, winograd
from gluonnx.backends.cpu.tuning.costs import Layer, best_winograd
from gluonnx.backends.cpu.tuning.exactness import DIRECT
from gluonnx.backends.cpu.tuning.filters import Filters
from gluonnx.backends.cpu.tuning.masks import is_elementwise
from gluonnx.backends.cpu.tuning.pixels import (
    FROM_NHWC,
    LONG_ROW,
    TO_NHWC,
    grid_of,
    has_values,
    is_image,
    plus_bias,
    sizes_of,
    transposes,
)
from gluonnx.ir.dims import is_static
from gluonnx.primitives import Tensor
from gluonnx.primitives.program import Program
from gluonnx.primitives.tensor import Step
from gluonnx.primitives.windows import Window

_SMALL_IMAGE = 256  # pixels


def _was_last(x: Tensor) -> bool:
    return transposes(x.step, FROM_NHWC) and is_image(x)


def _last(x: Tensor) -> Tensor:
    return prim.transpose(x, TO_NHWC) if x.ndim else x


def channels_last(program: Program, training: bool, reorderer: Filters | None = None) -> Program:
    """With `training`, the cost of the gradient counts too."""
    last = functools.cache(_last)  # readers share one `Transpose`, forward and backward

    def change(step: Step, inputs: list[Tensor], attrs: dict[str, Any]) -> Sequence[Tensor] | None:
        if transposes(step, TO_NHWC):
            return [last(inputs[0])]
        if step.primitive.name == "Conv":
            exact = step.primitive is DIRECT
            results = _convolution(training, exact, reorderer, last, *inputs, **attrs)
        elif step.primitive.name == "Concat" and training and any(map(_was_last, inputs)):
            results = [prim.concat([*map(last, inputs)], FROM_NHWC[attrs["axis"]])]
        else:
            results = _follower(step, inputs, attrs, last) if any(map(_was_last, inputs)) else []
        return [prim.transpose(results[0], FROM_NHWC), *results[1:]] if results else None

    return program.rewrite(change)


def _follower(
    step: Step, inputs: list[Tensor], attrs: dict[str, Any], last: Callable[[Tensor], Tensor]
) -> list[Tensor]:
    """The results of a step, the first of them channels-last; none if it has no such form."""
    if is_elementwise(step) and all(x.ndim in (0, 4) and is_static(x.shape) for x in inputs):
        return step.primitive.apply([*map(last, inputs)], attrs)
    if form := batch_norm.FORMS.get(step.primitive.name):
        return form(batch_norm.CHANNELS_LAST, last(inputs[0]), *inputs[1:], **attrs)
    return []


def _convolution(
    training: bool,
    exact: bool,
    reorderer: Filters | None,
    last: Callable[[Tensor], Tensor],
    x: Tensor,
    weight: Tensor,
    *bias: Tensor,
    group: int,
    **attrs: Any,
) -> list[Tensor]:
    if not is_image(x) or not has_values(weight):
        return []
    image, window, (filters, channels) = last(x), Window(**attrs), sizes_of(weight)[:2]
    frozen = weight.array is not None and not training
    block_size = (
        reorderer.block_size
        if reorderer and all(each.array is not None for each in (weight, *bias))
        else None
    )
    layer = Layer(window, grid_of(image), channels, filters, frozen, block_size)
    if group == 1 and not exact and isinstance(tiling := best_winograd(layer), winograd.Tiling):
        if reorderer and layer.is_nchwc:
            return [nchwc_tiles.convolve(image, weight, *bias, tiling=tiling, filters=reorderer)]
        return [winograd.convolve(image, weight, *bias, tiling=tiling)]
    if not frozen and group == 1 and _suits_im2col(x, window, training):
        return [plus_bias(im2col.convolve(image, weight, window), *bias)]
    return []


def _suits_im2col(x: Tensor, window: Window, training: bool) -> bool:
    """Whether nothing need be gathered, or else rows that are worth it, in every window."""
    if window.is_pointwise and (training or _was_last(x)):
        return True
    if math.prod(map(int, window.counts(x.shape[2:]))) > _SMALL_IMAGE and not _was_last(x):
        return False
    meets = all(pad < size for pad, size in zip(window.pads, window.kernel_shape * 2))
    least = LONG_ROW // 2 if training and _was_last(x) else LONG_ROW  # it spares transposes then
    return meets and set(window.dilations) == {1} and sizes_of(x)[1] >= least
