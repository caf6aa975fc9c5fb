"""Winograd's method on square tiles, as `Gather` and `MatMul` on channels-last images."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gluonnx import primitives as prim
from gluonnx.backends.cpu.tuning.pixels import (
    OUTSIDE,
    Grid,
    as_rows,
    grid_of,
    plus_bias,
    readers,
    sizes_of,
    take,
    window_table,
)
from gluonnx.backends.cpu.tuning.polynomials import evaluation, from_values, matrix
from gluonnx.ir.types import Array
from gluonnx.primitives import Tensor
from gluonnx.primitives.windows import Window

PATCHES = (4, 5, 6)  # their sides; larger ones would round too much for float32
_RUN_ELEMENTS = 1 << 22  # of the transformed patches of one run of samples
_MOST_RUNS = 8
ONE_PASS = 4  # the side up to which a pass over the values costs more than its arithmetic


class Tiling(NamedTuple):
    """A square `kernel` at stride 1, whose output is cut into squares of the side `tile`."""

    kernel: int
    tile: int
    pads: tuple[int, ...]

    @property
    def patch(self) -> int:
        """The side of the square of the input that a tile reads."""
        return self.kernel + self.tile - 1

    def output(self, grid: Grid) -> Grid:
        top, left, bottom, right = self.pads
        lost = self.kernel - 1
        return grid[0], grid[1] + top + bottom - lost, grid[2] + left + right - lost

    def count(self, grid: Grid) -> int:
        """The number of tiles for an input."""
        batch, *sizes = self.output(grid)
        return batch * math.prod(math.ceil(size / self.tile) for size in sizes)

    def reversed(self) -> Tiling:
        """The tiling of the gradient for the data."""
        return self._replace(pads=tuple(self.kernel - 1 - each for each in self.pads))


def along_both(factors: Array, squares: Tensor) -> Tensor:
    """Multiply by `factors` along both sides of the squares that are flattened into axis 0."""
    new, old = factors.shape
    if old <= ONE_PASS:
        whole = prim.matmul(matrix(np.kron(factors, factors)), prim.reshape(squares, (old**2, -1)))
    else:
        half = prim.matmul(matrix(factors), prim.reshape(squares, (1, old, -1)))
        whole = prim.matmul(matrix(factors), prim.reshape(half, (new, old, -1)))
    return prim.reshape(whole, (new * new, *squares.shape[1:]))


def _tile_table(grid: Grid, tile: int, side: int, pads: tuple[int, ...] = (0, 0, 0, 0)) -> Array:
    """[side * side, tiles]: the rows of the squares of `side`, which begin `tile` apart."""
    top, left, *ends = pads
    sizes = grid[1] + top + ends[0], grid[2] + left + ends[1]
    ends = [end + (side - size) % tile for end, size in zip(ends, sizes)]
    window = Window.of((side, side), (tile, tile), (top, left, *ends))
    return window_table(grid, window).reshape(side * side, -1)


def transformed_patches(image: Tensor, tiling: Tiling, step: int = 1, parts: int = 1) -> Tensor:
    """[points, parts * tiles, channels of a part].

    A `step` of -1 mirrors each square, which is to convolve with the mirrored kernel.
    """
    pixels = _tile_table(grid_of(image), tiling.tile, tiling.patch, tiling.pads)[:, None]
    table = np.where(pixels == OUTSIDE, OUTSIDE, pixels * parts + np.arange(parts)[:, None])
    rows = prim.reshape(image, (-1, sizes_of(image)[-1] // parts))
    patches = take(rows, table.reshape(len(table), -1))
    return along_both(from_values(tiling.patch).T[:, ::step], patches)


def laid_out(tiles: Tensor, grid: Grid, tiling: Tiling) -> Tensor:
    """[pixels of a tile, tiles, channels] as an image."""
    (places,) = readers(_tile_table(grid, tiling.tile, tiling.tile))
    return take(as_rows(tiles), places.reshape(grid))


def _image(products: Tensor, grid: Grid, tiling: Tiling, step: int = 1) -> Tensor:
    tiles = along_both(evaluation(tiling.patch, tiling.tile).T[::step], products)
    return laid_out(tiles, grid, tiling)


def kernel_values(weight: Tensor, tiling: Tiling) -> Tensor:
    """[..., kernel, kernel] as [points, ...]."""
    powers = evaluation(tiling.patch, tiling.kernel)
    taps = prim.reshape(weight, (-1, tiling.kernel**2))
    values = prim.gemm(matrix(np.kron(powers, powers)), taps, transB=1)
    return prim.reshape(values, (-1, *weight.shape[:-2]))


def _by_matmul(image: Tensor, values: Tensor, weight: Tensor, tiling: Tiling) -> Tensor:
    def gradient(grad: Tensor, out: Tensor, image: Tensor, _: Tensor, weight: Tensor) -> list[Any]:
        """The forward run need keep neither its patches nor the values, which outweigh `weight`."""
        grid, patches = grid_of(image), transformed_patches(grad, tiling.reversed(), step=-1)

        def for_values() -> Tensor:
            tiles = take(as_rows(image), _tile_table(grid, tiling.tile, tiling.tile))
            spread = along_both(evaluation(tiling.patch, tiling.tile)[:, ::-1], tiles)
            return prim.matmul(prim.swap_axes(patches, 1, 2), spread)

        def for_image() -> Tensor:
            products = prim.matmul(patches, kernel_values(weight, tiling))
            return _image(products, grid, tiling, step=-1)

        return [for_image, for_values, None]

    products = prim.matmul(transformed_patches(image, tiling), prim.swap_axes(values, 1, 2))
    out = _image(products, tiling.output(grid_of(image)), tiling)
    return prim.with_gradient(out, [image, values, weight], gradient)


def in_runs(
    image: Tensor, weight: Tensor, tiling: Tiling, each: Callable[[Tensor], Tensor]
) -> Tensor:
    """A large batch goes through in runs of samples, which bounds the memory for the patches."""
    grid = grid_of(image)
    elements = tiling.patch**2 * tiling.count(grid) * max(sizes_of(weight)[:2])
    runs = min(math.ceil(elements / _RUN_ELEMENTS), _MOST_RUNS, grid[0])
    lengths = [len(run) for run in np.array_split(range(grid[0]), runs)]
    return prim.concat([*map(each, prim.split(image, lengths, 0))], 0)


def convolve(image: Tensor, weight: Tensor, *bias: Tensor, tiling: Tiling) -> Tensor:
    """The convolution of an NHWC image, with a gradient of the same form."""
    values = kernel_values(weight, tiling)
    out = in_runs(image, weight, tiling, lambda x: _by_matmul(x, values, weight, tiling))
    return plus_bias(out, *bias)
