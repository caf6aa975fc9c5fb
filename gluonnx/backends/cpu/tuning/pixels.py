"""Images as matrices with a row of channels for each pixel, which `Gather` copies whole."""

from __future__ import annotations

import numpy as np

from gluonnx import primitives as prim
from gluonnx.ir.dims import is_static
from gluonnx.ir.types import FLOAT32, Array
from gluonnx.primitives import Tensor
from gluonnx.primitives.reduction import SHORT_ROW
from gluonnx.primitives.tensor import Primitive, Step
from gluonnx.primitives.windows import Window

OUTSIDE = -1  # in a table of rows, a place in the padding
LONG_ROW = 32  # values, from which the work on a row outweighs the cost of finding it
Grid = tuple[int, int, int]  # the batch, the height and the width
TO_NHWC, FROM_NHWC = (0, 2, 3, 1), (0, 3, 1, 2)


def has_values(x: Tensor) -> bool:
    return is_static(x.shape) and x.size != 0


def is_image(x: Tensor) -> bool:
    """Whether it is of the kind that changes its layout."""
    return x.ndim == 4 and x.dtype == FLOAT32 and x.array is None and has_values(x)


def transposes(step: Step | None, perm: tuple[int, ...]) -> bool:
    return step is not None and step.primitive.name == "Transpose" and step.attrs["perm"] == perm


def sizes_of(x: Tensor) -> tuple[int, ...]:
    """The shape of a tensor that has no dynamic axis."""
    return tuple(map(int, x.shape))


def grid_of(image: Tensor) -> Grid:
    batch, height, width, _ = sizes_of(image)
    return batch, height, width


def as_rows(image: Tensor) -> Tensor:
    return prim.reshape(image, (-1, image.shape[-1]))


def window_table(grid: Grid, window: Window) -> Array:
    """[taps, batch, *windows]: the row that each tap of each window reads."""
    rows = np.arange(np.prod(grid), dtype=np.int64).reshape(grid)
    padded = np.pad(rows, [(0, 0), *window.margins], constant_values=OUTSIDE)
    counts = [*map(int, window.counts(grid[1:]))]
    return np.stack([padded[index] for index in window.tap_slices(counts)])


def take(rows: Tensor, table: Array, padding: float = 0) -> Tensor:
    """The rows that `table` names. Its gradient is a `Gather` too, since scattering is slow."""
    if table.size == rows.shape[0] and np.array_equal(table.ravel(), np.arange(table.size)):
        return prim.reshape(rows, (*table.shape, rows.shape[1]))
    source = rows
    if table.min() == OUTSIDE:
        source = prim.concat([rows, prim.full((1, rows.shape[1]), padding, rows.dtype)], 0)

    def summed(grad: Tensor, out: Tensor, rows: Tensor) -> Tensor:
        shares = take(as_rows(grad), readers(table, sizes_of(rows)[0]))
        return prim.reshape(column_sum(prim.reshape(shares, (-1, rows.size))), rows.shape)

    return prim.with_gradient(
        prim.gather(source, prim.constant(np.ascontiguousarray(table)), axis=0), [rows], summed
    )


def readers(table: Array, count: int = 0) -> Array:
    """[most readers, rows]: the places in `table` that name each row, of at least `count`."""
    flat = table.ravel()
    places = np.argsort(flat, kind="stable")[np.count_nonzero(flat == OUTSIDE) :]
    named = flat[places]
    turns = np.arange(len(named)) - np.searchsorted(named, named)
    found = np.full((turns.max(initial=0) + 1, max(count, flat.max() + 1)), OUTSIDE, np.int64)
    found[turns, named] = places
    return found


def column_sum(matrix: Tensor) -> Tensor:
    """The sum of the rows. As a product it takes half the time of `ReduceSum`, if they are few."""
    if matrix.shape[0] == 1:
        return prim.squeeze(matrix, 0)
    if sizes_of(matrix)[0] > SHORT_ROW:
        return prim.reduce_sum(matrix, [0])
    ones = prim.constant(np.ones((1, sizes_of(matrix)[0]), matrix.dtype))
    return prim.squeeze(prim.matmul(ones, matrix), 0)


def channel_total(image: Tensor) -> Tensor:
    """The sum of all pixels, in two steps, so that neither adds up many rounding errors."""
    batch, height, width, _ = sizes_of(image)
    lines = column_sum(prim.reshape(image, (batch * height, -1)))
    return column_sum(prim.reshape(lines, (width, -1)))


def by_channel(operation: Primitive, image: Tensor, vector: Tensor) -> Tensor:
    """`operation(image, vector)` on whole lines of pixels, since each broadcast row has a cost."""
    _, _, width, channels = sizes_of(image)
    line = prim.reshape(prim.expand(vector, (width, channels)), (-1,))
    return prim.reshape(operation(prim.reshape(image, (-1, line.size)), line), image.shape)


def plus_bias(image: Tensor, *bias: Tensor) -> Tensor:
    return by_channel(prim.add, image, *bias) if bias else image
