"""Constant weights in the order in which NCHWc convolutions read them."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from gluonnx.ir.types import FLOAT32, Array

_CACHE_LINE = 64  # bytes
_CACHED_VALUES = 1 << 15  # of a weight, which are reordered and used before the next are read


def _aligned(shape: Sequence[int]) -> Array:
    """A new array in which no vector straddles two cache lines."""
    size = math.prod(shape) * FLOAT32.itemsize
    room = np.empty(size + _CACHE_LINE, np.uint8)
    start = -room.ctypes.data % _CACHE_LINE
    return room[start : start + size].view(FLOAT32).reshape(shape)


class Filters:
    """Prepares the weights of one program, each once however many layers share it."""

    def __init__(self, block_size: int) -> None:
        self.block_size = block_size
        self._made: dict[Hashable, tuple[Array, Array]] = {}  # a kept weight keeps its address

    def once(self, weight: Array, form: Hashable, make: Callable[[], Array]) -> Array:
        key = form, weight.ctypes.data, weight.shape, weight.strides
        if key not in self._made:
            self._made[key] = weight, make()
        return self._made[key][1]

    def reordered(self, weight: Array) -> Array:
        """The same shape, in the order [filter blocks, channel blocks, taps, channels, filters].

        Fewer channels than a block has are each a block of their own.
        """
        (filters, channels), block_size = weight.shape[:2], self.block_size
        depth = block_size if channels >= block_size else 1

        def make() -> Array:
            blocks = weight.reshape(filters // block_size, block_size, channels // depth, depth, -1)
            ordered = blocks.transpose(0, 2, 4, 3, 1)
            out = _aligned(ordered.shape)
            out[...] = ordered
            return out.reshape(weight.shape)

        return self.once(weight, None, make)

    def combined(self, factors: Array, weight: Array) -> Array:
        """For each row of `factors`, a reordered weight: their sum over the leading taps."""
        (filters, channels), (points, count), block_size = (
            weight.shape[:2],
            factors.shape,
            self.block_size,
        )

        def make() -> Array:
            blocks = weight.reshape(
                filters // block_size, block_size, channels // block_size, block_size, count, -1
            )
            terms, rows = blocks.transpose(4, 0, 2, 5, 3, 1), factors.astype(FLOAT32)
            out, width = _aligned((points, weight.size // count)), blocks[0].size // count
            run = max(1, _CACHED_VALUES // blocks[0].size)
            for start in range(0, len(blocks), run):
                part = terms[:, start : start + run].reshape(count, -1)
                np.matmul(rows, part, out=out[:, start * width : (start + run) * width])
            return out

        return self.once(weight, (factors.shape, factors.tobytes()), make)
