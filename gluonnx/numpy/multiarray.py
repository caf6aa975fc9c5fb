"""`mx.np.ndarray`, and the symbol that stands for one."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from gluonnx.base import DTypeError
from gluonnx.frontend.arithmetic import NUMBERS, plain_number
from gluonnx.ir.types import BOOL, FLOAT32, DType
from gluonnx.ndarray.ndarray import NDArray
from gluonnx.numpy.dispatch import Result, call, exact_operand, known_dtype
from gluonnx.numpy.fallback import FUNCTIONS, by_numpy
from gluonnx.numpy.methods import NumpyMethods
from gluonnx.numpy.shapes import expand_dims, ravel
from gluonnx.symbol.symbol import Symbol

__all__ = ["ndarray", "set_printoptions"]

_MODULES = {"numpy": "gluonnx.numpy", "numpy.linalg": "gluonnx.numpy.linalg"}
# These take other arguments than numpy's, or hand their results to code that expects numpy's.
_LEFT_TO_NUMPY = {"histogram", "median", "pad", "result_type", "svd"}


def _own_function(module: str, name: str) -> Any:
    """The function of `mx.np` that does the work of numpy's, if there is one."""
    if module not in _MODULES or name in FUNCTIONS or name in _LEFT_TO_NUMPY:
        return None
    own = importlib.import_module(_MODULES[module])
    return getattr(own, name) if name in own.__all__ else None


class _Protocols(NumpyMethods):
    """What lets numpy's own functions take these arrays."""

    __slots__ = ()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        function = _own_function("numpy", ufunc.__name__) if method == "__call__" else None
        out = kwargs.get("out", (None,))[0]
        if function is None or isinstance(out, np.ndarray) or kwargs.keys() - {"out"}:
            return by_numpy(
                ufunc if method == "__call__" else getattr(ufunc, method), inputs, kwargs
            )
        return function(*inputs, out=out)

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        function = _own_function(func.__module__, func.__name__)
        return by_numpy(func, args, kwargs) if function is None else function(*args, **kwargs)


class ndarray(_Protocols, NDArray):  # type: ignore[misc]
    """An array with numpy's conventions. Make one with `mx.np.array` and the like.

    Indexing that selects a contiguous run gives a view. Everything else copies.
    """

    __slots__ = ()

    @property
    def dtype(self) -> DType:
        return np.dtype(self._buffer.dtype.str)

    def __index__(self) -> int:
        if self.ndim or self.dtype.kind not in "iu":
            raise DTypeError(f"an index is one integer, not {self.dtype} of shape {self.shape}")
        return self.item()

    def _placed(self, text: str) -> str:
        return text if self._ctx.device_type == "cpu" else f"{text} @{self._ctx}"

    def __str__(self) -> str:
        return self._placed(str(self._data))

    def __repr__(self) -> str:
        notes = [] if self.size or self.ndim == 1 else [f"shape={self.shape}"]
        notes += [] if self.dtype in (FLOAT32, BOOL) else [f"dtype={self.dtype}"]
        notes += [] if self._ctx.device_type == "cpu" else [f"ctx={self._ctx}"]
        values = np.array2string(self._data, separator=", ", prefix="array(", suffix=")")
        return f"array({', '.join([values, *notes])})"

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if self.ndim == 0 else format(str(self), spec)


class _Symbol(_Protocols, Symbol):  # type: ignore[misc]
    """A symbol with the conventions of `mx.np.ndarray`. A single output is indexed as an array."""

    def as_nd_ndarray(self) -> Symbol:
        return self._converted(Symbol)

    @property
    def dtype(self) -> DType:
        return np.dtype(super().dtype)

    def __iter__(self) -> Iterator[Any]:
        if self._is_traced_array:
            return super().__iter__()
        return (type(self)([entry]) for entry in self._graph.outputs)

    def __getitem__(self, key: Any) -> Result:
        if isinstance(key, str) or len(self._graph.outputs) > 1:
            return super().__getitem__(key)
        if not _is_mask(key):
            return self._indexed(key)
        rows = self
        for _ in range(key.ndim - 1):
            rows = call("_npx_reshape", rows, newshape=(-5, -4))
        return call("_npi_boolean_mask", rows, ravel(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        if not _is_mask(key):
            super().__setitem__(key if self._traced or isinstance(key, tuple) else (key,), value)
        elif isinstance(value, NUMBERS):
            spread = expand_dims(key, range(key.ndim, self.ndim))
            self._become(call("_npi_where_lscalar", spread, self, scalar=plain_number(value)))
        else:
            value = exact_operand(value).astype(self.dtype, copy=False)
            self._become(call("_npi_boolean_mask_assign_tensor", self, key, value, start_axis=0))


def _is_mask(key: Any) -> bool:
    return isinstance(key, Symbol) and known_dtype(key) == BOOL and key.ndim > 0


def set_printoptions(
    precision: int | None = None, threshold: int | None = None, **kwargs: Any
) -> None:
    """Set how arrays print, those of numpy included. See `numpy.set_printoptions`."""
    np.set_printoptions(precision, threshold, **kwargs)
