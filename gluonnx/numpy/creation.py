"""Making arrays. Where numpy's default type is float64 or int64, here it is float32."""

from __future__ import annotations

from typing import Any

import numpy as np

from gluonnx.base import ArgumentError
from gluonnx.frontend.arithmetic import NUMBERS, plain_number
from gluonnx.frontend.namespace import Place
from gluonnx.frontend.operand import ArrayOrSymbol, Operand, is_eager
from gluonnx.ir.types import INT32, as_dtype
from gluonnx.numpy.dispatch import ArrayLike, Result, call, into, new_array, operand, require, sizes

__all__ = [
    "arange",
    "array",
    "asarray",
    "blackman",
    "copy",
    "empty",
    "empty_like",
    "eye",
    "full",
    "full_like",
    "genfromtxt",
    "hamming",
    "hanning",
    "identity",
    "indices",
    "linspace",
    "logspace",
    "meshgrid",
    "ones",
    "ones_like",
    "tri",
    "zeros",
    "zeros_like",
]


def array(object: ArrayLike, dtype: Any = None, ctx: Place = None) -> Result:
    """A new array with these values. The dtype is that of `object` if it has one, or float32."""
    if not isinstance(object, Operand) or is_eager(object):
        return new_array(object, dtype, ctx)
    x = call("stop_gradient", object, ctx=ctx)
    return x if dtype is None else x.astype(dtype, copy=False)


def asarray(obj: ArrayLike, dtype: Any = None, ctx: Place = None) -> Result:
    """As `array`, but an array that already fits is returned as it is."""
    if not isinstance(obj, ArrayOrSymbol):
        return new_array(obj, dtype, ctx)
    x = obj.as_np_ndarray()
    x = x if ctx is None else x.as_in_ctx(ctx)
    return x if dtype is None else x.astype(dtype, copy=False)


def copy(a: ArrayLike, out: Any = None) -> Result:
    """A copy, through which gradients flow."""
    return into(out, call("_np_copy", operand(a)))


def genfromtxt(*args: Any, ctx: Place = None, **kwargs: Any) -> Result:
    """The table in a text file, read by `numpy.genfromtxt`."""
    return new_array(np.genfromtxt(*args, **kwargs), kwargs.get("dtype"), ctx)


def zeros(shape: Any, dtype: Any = None, order: str = "C", ctx: Place = None) -> Result:
    """An array of zeros."""
    require("zeros", order=(order, "C"))
    return call("_npi_zeros", shape=sizes(shape), dtype=as_dtype(dtype), ctx=ctx)


def ones(shape: Any, dtype: Any = None, order: str = "C", ctx: Place = None) -> Result:
    """An array of ones."""
    require("ones", order=(order, "C"))
    return call("_npi_ones", shape=sizes(shape), dtype=as_dtype(dtype), ctx=ctx)


def empty(shape: Any, dtype: Any = None, order: str = "C", ctx: Place = None) -> Result:
    """An array whose values are yet to be written."""
    return zeros(shape, dtype, order, ctx)


def full(
    shape: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str = "C",
    ctx: Place = None,
    out: Any = None,
) -> Result:
    """An array filled with a number, or with an array that broadcasts to `shape`."""
    require("full", order=(order, "C"))
    if not isinstance(fill_value, NUMBERS):
        filling = asarray(fill_value, dtype, ctx)
        return into(out, call("_npi_broadcast_to", filling, shape=sizes(shape)))
    if dtype is None and isinstance(fill_value, bool | np.bool_):
        dtype = np.bool_
    attrs = {"shape": sizes(shape), "value": plain_number(fill_value), "dtype": as_dtype(dtype)}
    return into(out, call("_npi_full", ctx=ctx, **attrs))


def full_like(
    a: ArrayLike,
    fill_value: Any,
    dtype: Any = None,
    order: str = "C",
    ctx: Place = None,
    out: Any = None,
) -> Result:
    """`fill_value` in the shape of `a` and, without `dtype`, in its type."""
    require("full_like", order=("C" if order == "K" else order, "C"))
    if not isinstance(fill_value, NUMBERS):
        a = operand(a)
        return full(a.shape, fill_value, a.dtype if dtype is None else dtype, ctx=ctx, out=out)
    attrs = {
        "fill_value": plain_number(fill_value),
        "dtype": None if dtype is None else as_dtype(dtype),
    }
    return into(out, call("_npi_full_like", operand(a), ctx=ctx, **attrs))


def zeros_like(
    a: ArrayLike, dtype: Any = None, order: str = "C", ctx: Place = None, out: Any = None
) -> Result:
    """Zeros in the shape of `a` and, without `dtype`, in its type."""
    return full_like(a, 0, dtype, order, ctx, out)


def ones_like(
    a: ArrayLike, dtype: Any = None, order: str = "C", ctx: Place = None, out: Any = None
) -> Result:
    """Ones in the shape of `a` and, without `dtype`, in its type."""
    return full_like(a, 1, dtype, order, ctx, out)


def empty_like(
    prototype: ArrayLike,
    dtype: Any = None,
    order: str = "C",
    subok: bool = False,
    shape: Any = None,
) -> Result:
    """An array like `prototype` whose values are yet to be written. `subok` changes nothing."""
    if shape is None:
        return zeros_like(prototype, dtype, order)
    return zeros(shape, operand(prototype).dtype if dtype is None else dtype, order)


def _bound(value: Any) -> Any:
    return value.item() if isinstance(value, ArrayOrSymbol) else plain_number(value)


def arange(
    start: Any, stop: Any = None, step: Any = 1, dtype: Any = None, ctx: Place = None
) -> Result:
    """Values from `start` up to but excluding `stop`, or from 0 to `start`."""
    start, stop = (0, start) if stop is None else (start or 0, stop)
    attrs = {
        "start": _bound(start),
        "stop": _bound(stop),
        "step": 1 if step is None else _bound(step),
    }
    return call("_npi_arange", dtype=as_dtype(dtype), ctx=ctx, **attrs)


def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    ctx: Place = None,
) -> Result:
    """`num` evenly spaced values from `start` to `stop`, and with `retstep` their spacing."""
    require("linspace", axis=(axis, 0))
    start, stop = _bound(start), _bound(stop)
    attrs = {"num": num, "endpoint": endpoint, "dtype": as_dtype(dtype)}
    values = call("_npi_linspace", start=start, stop=stop, ctx=ctx, **attrs)
    if not retstep:
        return values
    steps = num - 1 if endpoint else num
    return values, (stop - start) / steps if steps > 0 else np.nan


def logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: float = 10.0,
    dtype: Any = None,
    axis: int = 0,
    ctx: Place = None,
) -> Result:
    """`base` to the power of `num` evenly spaced exponents from `start` to `stop`."""
    require("logspace", axis=(axis, 0))
    attrs = {"num": num, "endpoint": endpoint, "base": base, "dtype": as_dtype(dtype)}
    return call("_npi_logspace", start=_bound(start), stop=_bound(stop), ctx=ctx, **attrs)


def eye(N: int, M: int | None = None, k: int = 0, dtype: Any = None, ctx: Place = None) -> Result:
    """An N by M matrix, square without M, with ones on its `k`-th diagonal."""
    return call("_npi_eye", N=N, M=M, k=k, dtype=as_dtype(dtype), ctx=ctx)


def identity(n: int, dtype: Any = None, ctx: Place = None) -> Result:
    """The identity matrix with `n` rows."""
    return call("_npi_identity", shape=(n, n), dtype=as_dtype(dtype), ctx=ctx)


def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = None, ctx: Place = None) -> Result:
    """An N by M matrix, square without M, with ones up to its `k`-th diagonal."""
    return call("_npi_tril", ones((N, N if M is None else M), dtype, ctx=ctx), k=k)


def indices(dimensions: Any, dtype: Any = None, ctx: Place = None) -> Result:
    """For each axis of a grid of that shape, every element's position along it, as int32."""
    dtype = INT32 if dtype is None else as_dtype(dtype)
    return call("_npi_indices", dimensions=sizes(dimensions), dtype=dtype, ctx=ctx)


def meshgrid(
    *xi: ArrayLike, indexing: str = "xy", sparse: bool = False, copy: bool = True
) -> list[Result]:
    """A coordinate array for each vector. With `xy`, the first two axes are exchanged.

    The results are always copies.
    """
    if indexing not in ("xy", "ij"):
        raise ArgumentError(f"indexing is {indexing!r}, but must be 'xy' or 'ij'")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    lines = [
        call(
            "_np_reshape", operand(x), newshape=tuple(-1 if a == axis else 1 for a in sorted(axes))
        )
        for axis, x in zip(axes, xi)
    ]
    return lines if sparse else broadcast_together(lines)


def broadcast_together(arrays: list[Result]) -> list[Result]:
    """The arrays in their common shape, which no size is read for."""
    if not arrays:
        return []
    everywhere = ones_like(arrays[0])
    for x in arrays[1:]:
        everywhere = call("_npi_multiply", everywhere, ones_like(x))
    return [call("_npi_where_rscalar", everywhere, x, scalar=0) for x in arrays]


def hanning(M: int, dtype: Any = None, ctx: Place = None) -> Result:
    """The Hann window of `M` points."""
    return call("_npi_hanning", M=M, dtype=as_dtype(dtype), ctx=ctx)


def hamming(M: int, dtype: Any = None, ctx: Place = None) -> Result:
    """The Hamming window of `M` points."""
    return call("_npi_hamming", M=M, dtype=as_dtype(dtype), ctx=ctx)


def blackman(M: int, dtype: Any = None, ctx: Place = None) -> Result:
    """The Blackman window of `M` points."""
    return call("_npi_blackman", M=M, dtype=as_dtype(dtype), ctx=ctx)
