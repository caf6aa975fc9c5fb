"""The gradient of max pooling by comparisons on whole rows of channels.

onnxruntime finds the positions of the largest elements, and scatters to them, one value at a time.
"""

from __future__ import annotations

from gluonnx import primitives as prim
from gluonnx.backends.cpu.tuning.pixels import (
    FROM_NHWC,
    LONG_ROW,
    OUTSIDE,
    TO_NHWC,
    as_rows,
    column_sum,
    grid_of,
    is_image,
    readers,
    sizes_of,
    window_table,
)
from gluonnx.ir.types import FLOAT32
from gluonnx.primitives import Tensor
from gluonnx.primitives.pooling import lowest, max_pool
from gluonnx.primitives.windows import Window

_MOST_TAPS = 25  # each takes five steps


def suits(x: Tensor, window: Window) -> bool:
    return is_image(x) and sizes_of(x)[1] >= LONG_ROW and window.taps <= _MOST_TAPS


def by_taps(x: Tensor, window: Window) -> Tensor:
    """Max pooling. Tap after tap takes what is left of the gradient, if it equals the largest."""

    def gradient(grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
        grad, out, image = (prim.transpose(each, TO_NHWC) for each in (grad, out, x))
        table = window_table(grid_of(image), window).reshape(window.taps, -1)
        rows, best = as_rows(image), as_rows(out)
        count, channels = sizes_of(rows)
        if table.min() == OUTSIDE:
            rows = prim.concat([rows, prim.full((1, channels), lowest(FLOAT32), FLOAT32)], 0)
        left, shares = as_rows(grad) * prim.cast(best > lowest(FLOAT32), FLOAT32), []
        for tap in table:
            is_best = prim.equal(prim.gather(rows, prim.constant(tap), axis=0), best)
            shares.append(left * prim.cast(is_best, FLOAT32))
            left = left - shares[-1]
        joined = prim.concat([*shares, prim.full((1, channels), 0, FLOAT32)], 0)
        terms = prim.gather(joined, prim.constant(readers(table, count)), axis=0)
        total = column_sum(prim.reshape(terms, (-1, x.size)))
        return prim.transpose(prim.reshape(total, image.shape), FROM_NHWC)

    return prim.with_gradient(max_pool(x, window), [x], gradient)
