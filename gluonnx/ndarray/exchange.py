"""Sharing memory with numpy and, through DLPack, with other libraries."""

from __future__ import annotations

from typing import Any

import numpy as np

from gluonnx.backends.buffer import Exposure
from gluonnx.base import ArgumentError
from gluonnx.context import cpu
from gluonnx.ir.types import Array, as_dtype
from gluonnx.ndarray.ndarray import NDArray

_ON_CPU = 1, 0


class _Capsule:
    """A bare capsule, as MXNet's users pass it, in the form that numpy takes."""

    def __init__(self, capsule: Any) -> None:
        self._capsule = capsule

    def __dlpack__(self, **options: Any) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return _ON_CPU


def _sharing(values: Array, exposure: Exposure) -> NDArray:
    as_dtype(values.dtype)
    if not values.flags.c_contiguous:
        raise ArgumentError("only C-contiguous memory can be shared; copy it with mx.nd.array")
    if not values.flags.writeable:  # numpy takes a bare capsule to be read-only
        values = np.asarray(_Writable(values))
    result = NDArray._wrap(values, cpu())
    result._buffer.expose(exposure)
    return result


class _Writable:
    """The memory of a read-only array, in the form from which numpy makes a writable one."""

    def __init__(self, values: Array) -> None:
        interface = values.__array_interface__
        self._owner = values  # keeps the memory alive
        self.__array_interface__ = {**interface, "data": (interface["data"][0], False)}


def from_numpy(ndarray: Array, zero_copy: bool = True) -> NDArray:
    """An array with the values and the dtype of a numpy array.

    With `zero_copy` it takes over the memory, and the numpy array becomes read-only.
    """
    if not isinstance(ndarray, np.ndarray):
        raise ArgumentError(f"from_numpy takes a numpy array, not a {type(ndarray).__name__}")
    if not zero_copy or (ndarray.flags.c_contiguous and not ndarray.flags.writeable):
        return _sharing(np.array(ndarray, order="C"), Exposure.NONE)
    result = _sharing(ndarray.view(), Exposure.READ)
    ndarray.flags.writeable = False
    return result


def from_dlpack(dlpack: Any) -> NDArray:
    """An array on the memory of a DLPack capsule, or of an object with `__dlpack__`."""
    try:
        values = np.from_dlpack(dlpack if hasattr(dlpack, "__dlpack__") else _Capsule(dlpack))
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(f"this is no unused DLPack capsule of CPU memory: {error}") from None
    return _sharing(values, Exposure.WRITE)


def to_dlpack_for_read(data: NDArray) -> Any:
    """A DLPack capsule of the array's memory, which its holder must not change."""
    return data.to_dlpack_for_read()


def to_dlpack_for_write(data: NDArray) -> Any:
    """A DLPack capsule of the array's memory, which its holder may write at any time."""
    return data.to_dlpack_for_write()
