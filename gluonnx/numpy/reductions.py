"""Functions that combine the elements along axes: sums, extremes and statistics."""

from __future__ import annotations

from typing import Any

import numpy as np

from gluonnx.frontend.arithmetic import NUMBERS, plain_number
from gluonnx.frontend.operand import Operand
from gluonnx.ir.types import as_dtype
from gluonnx.numpy.creation import broadcast_together, full
from gluonnx.numpy.dispatch import (
    ArrayLike,
    Result,
    call,
    exact_operand,
    into,
    known_dtype,
    operand,
    require,
    sizes,
)

__all__ = [
    "all",
    "alltrue",
    "amax",
    "amin",
    "any",
    "argmax",
    "argmin",
    "average",
    "bincount",
    "cumsum",
    "diff",
    "ediff1d",
    "histogram",
    "max",
    "mean",
    "median",
    "min",
    "percentile",
    "prod",
    "product",
    "quantile",
    "sometrue",
    "std",
    "sum",
    "trace",
    "var",
]

Axes = int | tuple[int, ...] | None


def _reduce(op: str, a: ArrayLike, axis: Axes, out: Any, keepdims: Any, **attrs: Any) -> Result:
    if isinstance(out, bool):  # MXNet 1.9.1 has `keepdims` where numpy has `out`
        out, keepdims = keepdims if isinstance(keepdims, Operand) else None, out
    if attrs.get("dtype") is not None:
        attrs["dtype"] = as_dtype(attrs["dtype"])
    attrs = {key: value for key, value in attrs.items() if value is not None}
    axis = tuple(axis) if isinstance(axis, list) else axis
    return into(out, call(op, operand(a), axis=axis, keepdims=bool(keepdims), **attrs))


def sum(
    a: ArrayLike,
    axis: Axes = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: float | None = None,
) -> Result:
    """The sum over `axis`, or over all axes. Integers keep their type, and bools give int64."""
    return _reduce("_np_sum", a, axis, out, keepdims, dtype=dtype, initial=initial)


def prod(
    a: ArrayLike,
    axis: Axes = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: float | None = None,
) -> Result:
    """The product over `axis`, or over all axes."""
    return _reduce("_np_prod", a, axis, out, keepdims, dtype=dtype, initial=initial)


def mean(
    a: ArrayLike, axis: Axes = None, dtype: Any = None, out: Any = None, keepdims: bool = False
) -> Result:
    """The mean over `axis`, or over all axes. That of integers is float32."""
    return _reduce("_npi_mean", a, axis, out, keepdims, dtype=dtype)


def std(
    a: ArrayLike,
    axis: Axes = None,
    dtype: Any = None,
    out: Any = None,
    ddof: int = 0,
    keepdims: bool = False,
) -> Result:
    """The standard deviation over `axis`, with `ddof` taken off the count in the divisor."""
    return _reduce("_npi_std", a, axis, out, keepdims, dtype=dtype, ddof=ddof)


def var(
    a: ArrayLike,
    axis: Axes = None,
    dtype: Any = None,
    out: Any = None,
    ddof: int = 0,
    keepdims: bool = False,
) -> Result:
    """The variance over `axis`, with `ddof` taken off the count in the divisor."""
    return _reduce("_npi_var", a, axis, out, keepdims, dtype=dtype, ddof=ddof)


def max(
    a: ArrayLike,
    axis: Axes = None,
    out: Any = None,
    keepdims: bool = False,
    initial: float | None = None,
) -> Result:
    """The largest element along `axis`, or of all."""
    return _reduce("_np_max", a, axis, out, keepdims, initial=initial)


def min(
    a: ArrayLike,
    axis: Axes = None,
    out: Any = None,
    keepdims: bool = False,
    initial: float | None = None,
) -> Result:
    """The smallest element along `axis`, or of all."""
    return _reduce("_np_min", a, axis, out, keepdims, initial=initial)


def all(a: ArrayLike, axis: Axes = None, out: Any = None, keepdims: bool = False) -> Result:
    """Whether no element along `axis` is zero."""
    return _reduce("_np_all", a, axis, out, keepdims)


def any(a: ArrayLike, axis: Axes = None, out: Any = None, keepdims: bool = False) -> Result:
    """Whether any element along `axis` is not zero."""
    return _reduce("_np_any", a, axis, out, keepdims)


def argmax(
    a: ArrayLike, axis: int | None = None, out: Any = None, keepdims: bool = False
) -> Result:
    """The position of the first largest element along `axis`, or in the flattened array."""
    return _reduce("_npi_argmax", a, axis, out, keepdims)


def argmin(
    a: ArrayLike, axis: int | None = None, out: Any = None, keepdims: bool = False
) -> Result:
    """The position of the first smallest element along `axis`, or in the flattened array."""
    return _reduce("_npi_argmin", a, axis, out, keepdims)


amax, amin, product, alltrue, sometrue = max, min, prod, all, any


def cumsum(a: ArrayLike, axis: int | None = None, dtype: Any = None, out: Any = None) -> Result:
    """The running sum along `axis`, or along the flattened array."""
    dtype = None if dtype is None else as_dtype(dtype)
    return into(out, call("_np_cumsum", operand(a), axis=axis, dtype=dtype))


def trace(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1, out: Any = None) -> Result:
    """The sum of the diagonal over `axis1` and `axis2`."""
    return into(out, call("_np_trace", operand(a), offset=offset, axis1=axis1, axis2=axis2))


def average(
    a: ArrayLike,
    axis: Axes = None,
    weights: ArrayLike = None,
    returned: bool = False,
    out: Any = None,
) -> Result:
    """The weighted mean over `axis` and, if `returned`, the sum of the weights."""
    arrays = [operand(x) for x in (a, weights) if x is not None]
    result = call("_npi_average", *arrays, axis=axis, returned=returned, weighted=len(arrays) > 1)
    return [into(out, result[0]), result[1]] if returned else into(out, result)


def percentile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Axes = None,
    out: Any = None,
    overwrite_input: bool | None = None,
    interpolation: str = "linear",
    keepdims: bool = False,
) -> Result:
    """The value below which `q` percent of the elements lie. `a` is never overwritten."""
    attrs = {"axis": axis, "interpolation": interpolation, "keepdims": keepdims}
    if isinstance(q, NUMBERS):
        return into(out, call("_npi_percentile", operand(a), q_scalar=plain_number(q), **attrs))
    return into(out, call("_npi_percentile", operand(a), operand(q), **attrs))


def quantile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Axes = None,
    out: Any = None,
    overwrite_input: bool | None = None,
    interpolation: str = "linear",
    keepdims: bool = False,
) -> Result:
    """The value below which the fraction `q` of the elements lies."""
    percent = (plain_number(q) if isinstance(q, NUMBERS) else operand(q)) * 100
    return percentile(a, percent, axis, out, overwrite_input, interpolation, keepdims)


def median(
    a: ArrayLike,
    axis: Axes = None,
    out: Any = None,
    overwrite_input: bool | None = None,
    keepdims: bool = False,
) -> Result:
    """The middle element along `axis`, or the mean of the middle two."""
    return percentile(a, 50, axis, out, overwrite_input, "midpoint", keepdims)


def diff(
    a: ArrayLike, n: int = 1, axis: int = -1, prepend: ArrayLike = None, append: ArrayLike = None
) -> Result:
    """The differences of neighbours along `axis`, taken `n` times, after extending `a`."""
    a = operand(a)

    def end(x: ArrayLike) -> Result:
        if isinstance(x, NUMBERS):
            x = full((), x, known_dtype(a))
        x = exact_operand(x)
        if x.ndim:
            return x
        return broadcast_together([x, call("slice_axis", a, axis=axis, begin=0, end=1)])[0]

    parts = [a if x is a else end(x) for x in (prepend, a, append) if x is not None]
    whole = call("_npi_concatenate", *parts, axis=axis) if len(parts) > 1 else a
    return call("_npi_diff", whole, n=n, axis=axis)


def ediff1d(ary: ArrayLike, to_end: ArrayLike = None, to_begin: ArrayLike = None) -> Result:
    """The differences of neighbours in the flattened array, between `to_begin` and `to_end`."""
    arrays, attrs = [operand(ary)], dict[str, Any]()
    for name, x in (("to_begin", to_begin), ("to_end", to_end)):
        if isinstance(x, NUMBERS):
            attrs[f"{name}_scalar"] = plain_number(x)
        elif x is not None:
            attrs[f"{name}_arr_given"] = True
            arrays.append(x if isinstance(x, Operand) else operand(x).astype(arrays[0].dtype))
    return call("_npi_ediff1d", *arrays, **attrs)


def bincount(x: ArrayLike, weights: ArrayLike = None, minlength: int = 0) -> Result:
    """How often each of 0, 1, 2 and so on occurs in `x`, or the sum of its `weights`."""
    arrays = [exact_operand(x), *([] if weights is None else [operand(weights)])]
    return call("_npi_bincount", *arrays, minlength=minlength, has_weights=weights is not None)


def histogram(
    a: ArrayLike,
    bins: ArrayLike = 10,
    range: tuple[float, float] | None = None,
    normed: None = None,
    weights: None = None,
    density: None = None,
) -> list[Result]:
    """How many elements fall in each bin, and the edges. `bins` is their number, or the edges."""
    require(
        "histogram", normed=(normed, None), weights=(weights, None), density=(density or None, None)
    )
    a = operand(a)
    if not isinstance(bins, int | np.integer):
        edges = bins if isinstance(bins, Operand) else operand(bins).astype(a.dtype)
        return call("_npi_histogram", a, edges)
    bounds = (min(a).item(), max(a).item()) if range is None else sizes(range)
    return call("_npi_histogram", a, bin_cnt=bins, range=bounds)
