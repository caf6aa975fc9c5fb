"""The memory that an array and its views share, and their place on the autograd tape."""

from __future__ import annotations

import itertools
import sys
from typing import Any

import numpy as np

from gluonnx.executors.resident import Resident
from gluonnx.ir.types import Array
from gluonnx.primitives.tensor import INPUT, Primitive, Step, same_type

_versions = itertools.count()

FREED = Primitive("Freed", np.asarray, same_type)  # what a step becomes once backward is through


class Writes:
    """Tells cheaply whether any array or parameter has got other values since `latest` was read."""

    latest = -1

    @staticmethod
    def note() -> None:
        Writes.latest = next(_versions)


class Storage:
    """A C-contiguous array, with a version that changes with every write and never repeats."""

    __slots__ = ("array", "held", "lent", "version")

    def __init__(self, array: Array) -> None:
        self.array = array
        self.held: Any = array  # the array or its `Resident`; either tells the shape and the dtype
        self.lent = False  # whether the tape needs the present values, so that a write must copy
        self.version = next(_versions)

    def writable(self, keep: bool = True) -> Array:
        """The array, to be written at once. Without `keep`, all of it will be overwritten."""
        if self.lent and (self.array.base is not None or self._references() > _OWN_REFERENCES):
            self.array = self.array.copy() if keep else np.empty_like(self.array)
        self.lent = False
        self.version, self.held = next(_versions), self.array
        Writes.latest = self.version
        return self.array

    def _references(self) -> int:
        """Once `backward` has freed the tape, no tensor or view of one refers to the array."""
        return sys.getrefcount(self.array) - (self.held is self.array)

    def resident(self) -> Resident:
        """The values for a GPU, which keeps its copy until the next write."""
        if not isinstance(self.held, Resident):
            self.held = Resident.on_host(self.array)
        return self.held


_probe = Storage(np.empty(0))
_OWN_REFERENCES = _probe._references()


class DeviceStorage(Storage):
    """A result on a GPU, which is fetched when `array` is first read."""

    __slots__ = ()

    def __init__(self, values: Resident) -> None:
        self.held, self.lent, self.version = values, False, next(_versions)

    def __getattr__(self, name: str) -> Array:
        if name != "array":
            raise AttributeError(name)
        self.array = np.asarray(self.held)
        return self.array


class SharedStorage(Storage):
    """Memory that another library may write at any time, so that no copy of it stays true."""

    __slots__ = ()

    @property
    def version(self) -> int:
        return next(_versions)

    @version.setter
    def version(self, value: int) -> None:
        pass

    def writable(self, keep: bool = True) -> Array:
        """Always the shared memory itself: as in MXNet, a write reaches the tape too."""
        return self.array

    def resident(self) -> Resident:
        return Resident.on_host(self.array)


class Leaf(Step):
    """The start of the tape: an array with a gradient buffer."""

    __slots__ = ("fresh", "grad", "req")

    def __init__(self, grad: Any, req: str) -> None:
        super().__init__(INPUT, (), {}, ())
        self.grad, self.req = grad, req
        self.fresh = False  # whether backward has written `grad` since the last optimizer step
