"""The dispatcher of `mx.np`, and the operands that its functions make of their arguments."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from gluonnx import upward
from gluonnx.base import ArgumentError
from gluonnx.context import Context, usable_context
from gluonnx.frontend.dispatch import Dispatcher
from gluonnx.frontend.operand import ArrayOrSymbol, Operand, is_untyped
from gluonnx.ir.types import FLOAT32, DType
from gluonnx.ndarray.ndarray import NDArray, copied_as

ArrayLike = Any  # an array, a symbol, or what `array` can make one from
Result = Any  # an array, or a symbol if an operand was one or a block is being traced

array_type = functools.partial(upward.find, "ndarray")
call = Dispatcher(array_type, functools.partial(upward.find, "_Symbol"), numpy=True)


def new_array(values: Any, dtype: Any = None, ctx: Context | None = None) -> Any:
    """An array with a copy of the values, of their own dtype if they have one, or float32."""
    if isinstance(values, NDArray):
        values = values._data
    data = copied_as(values, getattr(values, "dtype", FLOAT32) if dtype is None else dtype)
    return array_type()._wrap(data, usable_context(ctx))


def operand(x: ArrayLike) -> Result:
    """`x` if it is an array or a symbol, and otherwise what `array` makes of it."""
    return x if isinstance(x, Operand) else new_array(x)


def exact_operand(x: ArrayLike) -> Result:
    """As `operand`, but Python's integers and bools do not become floats."""
    if isinstance(x, Operand) or hasattr(x, "dtype"):
        return operand(x)
    values = np.asarray(x)
    return new_array(values, values.dtype if values.dtype.kind in "biu" else FLOAT32)


def known_dtype(x: Any) -> DType | None:
    """None for a symbol outside a hybridized block, whose dtype is still open."""
    return None if is_untyped(x) else np.dtype(x.dtype)


def sizes(shape: Any) -> tuple[Any, ...]:
    """A shape or some axes, given as one number or as several."""
    if isinstance(shape, NDArray | np.ndarray):
        shape = shape.tolist()
    return tuple(shape) if isinstance(shape, tuple | list | range) else (shape,)


def into(out: Any, result: Result) -> Result:
    """Write `result` to `out`, in the dtype of that, and return it. Without one, `result`."""
    if out is None:
        return result
    if not isinstance(out, ArrayOrSymbol):
        raise ArgumentError(f"out must be an mx.np array, not {type(out).__name__}")
    if (dtype := known_dtype(out)) is not None:
        result = result.astype(dtype, copy=False)
    out._become(result)
    return out


def require(name: str, **arguments: tuple[Any, Any]) -> None:
    """Refuse each argument of the function `name` whose value is not the one supported."""
    for key, (value, supported) in arguments.items():
        if value is not supported and (isinstance(value, Operand) or value != supported):
            raise ArgumentError(f"{name} supports only {key}={supported!r}, not {value!r:.40}")
