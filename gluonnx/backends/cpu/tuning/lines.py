"""Nchwc images whose lines lie in any order, so that one `Gather` serves two layers."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from gluonnx import primitives as prim
from gluonnx.backends.cpu.tuning.pixels import sizes_of, take
from gluonnx.ir.types import Array
from gluonnx.primitives import Tensor


class Lines:
    """A line is one row of pixels of one block of channels. Lines that `table` omits are waste.

    Args:
        values: the lines, in a tensor of any shape.
        table: [batch, blocks, height], the position of each line among them.
    """

    def __init__(self, values: Tensor, table: Array, width: int, block_size: int) -> None:
        self.values, self.table, self.width, self.block_size = values, table, width, block_size

    @classmethod
    def of(cls, image: Tensor, block_size: int) -> Lines:
        batch, channels, height, width = sizes_of(image)
        table = np.arange(batch * channels // block_size * height).reshape(batch, -1, height)
        return cls(image, table, width, block_size)

    @property
    def count(self) -> int:
        return int(self.values.size) // (self.width * self.block_size)

    @property
    def in_order(self) -> bool:
        return np.array_equal(self.table.ravel(), np.arange(self.count))

    @cached_property
    def image(self) -> Tensor:
        """The NCHWc image."""
        batch, _, height = self.table.shape
        return prim.reshape(self.take(self.table), (batch, -1, height, self.width))

    def take(self, table: Array) -> Tensor:
        return take(prim.reshape(self.values, (self.count, -1)), table)

    def holding(self, values: Tensor) -> Lines:
        return Lines(values, self.table, self.width, self.block_size)

    def arranged_as(self, other: Lines) -> Tensor:
        """The values, each in the place where the other image has the one it corresponds to."""
        if self.count == other.count and np.array_equal(self.table, other.table):
            return prim.reshape(self.values, other.values.shape)
        sources = np.zeros(other.count, np.int64)
        sources[other.table] = self.table
        return prim.reshape(self.take(sources), other.values.shape)
