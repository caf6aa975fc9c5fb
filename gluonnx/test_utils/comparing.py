"""Comparing arrays, with tolerances that suit their element types."""

from __future__ import annotations

import json
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from gluonnx.ir.types import Array
from gluonnx.ndarray.ndarray import NDArray
from gluonnx.symbol.symbol import Symbol

__all__ = [
    "almost_equal",
    "assert_allclose",
    "assert_almost_equal",
    "assert_almost_equal_ignore_nan",
    "assert_almost_equal_with_err",
    "assert_exception",
    "checkShapes",
    "compare_ndarray_tuple",
    "default_atols",
    "default_numeric_eps",
    "default_rtols",
    "effective_dtype",
    "get_atol",
    "get_etol",
    "get_rtol",
    "get_tolerance",
    "get_tols",
    "locationError",
    "same",
    "same_array",
    "same_symbol_structure",
]

Tolerance = float | Mapping[Any, float] | None  # one for all, one for each dtype, or the default
Names = tuple[str, str]
_FLOATS = [*map(np.dtype, ("float16", "float32", "float64"))]
_EXACT = {np.dtype(code): 0.0 for code in "?bBhHiIqQ"}


def default_rtols() -> dict[Any, float]:
    """The relative tolerance for each dtype."""
    return dict(zip(_FLOATS, (1e-2, 1e-4, 1e-5))) | _EXACT


def default_atols() -> dict[Any, float]:
    """The absolute tolerance for each dtype."""
    return dict(zip(_FLOATS, (1e-1, 1e-3, 1e-20))) | _EXACT


def default_numeric_eps() -> dict[Any, float]:
    """The step of finite differences for each dtype."""
    return dict(zip(_FLOATS, (2.0**-6, 2.0**-9, 2.0**-14)))


def effective_dtype(dat: Any) -> np.dtype[Any]:
    """The dtype whose tolerances apply to an array."""
    return np.dtype(dat.dtype if hasattr(dat, "dtype") else np.asarray(dat).dtype)


def get_tolerance(dat: Any, tol: Tolerance, default_tol: Mapping[Any, float]) -> float:
    """`tol` if it is a number, or else the entry for the array's dtype."""
    if isinstance(tol, numbers.Number | float):
        return tol
    return {**default_tol, **(tol or {})}[effective_dtype(dat)]


def get_tols(x: Any, y: Any, rtol: Tolerance, atol: Tolerance) -> tuple[float, float]:
    """The relative and the absolute tolerance of the less precise of two arrays."""
    return (
        max(get_tolerance(each, rtol, default_rtols()) for each in (x, y)),
        max(get_tolerance(each, atol, default_atols()) for each in (x, y)),
    )


def get_rtol(rtol: float | None = None, dtype: Any = _FLOATS[2]) -> float:
    """`rtol`, or the default for `dtype`."""
    return default_rtols()[np.dtype(dtype)] if rtol is None else rtol


def get_atol(atol: float | None = None, dtype: Any = _FLOATS[2]) -> float:
    """`atol`, or the default for `dtype`."""
    return default_atols()[np.dtype(dtype)] if atol is None else atol


def get_etol(etol: float | None = None) -> float:
    """The share of elements that may differ: `etol`, or none."""
    return etol or 0


def values_of(x: Any) -> Array:
    return x.asnumpy() if isinstance(x, NDArray) else np.asarray(x)


def same(a: Any, b: Any) -> bool:
    """Whether the shapes and all elements are equal."""
    return np.array_equal(values_of(a), values_of(b))


def same_array(array1: NDArray, array2: NDArray) -> bool:
    """Whether two arrays are the same memory."""
    return array1.shape == array2.shape and (
        array1._buffer.base is array2._buffer.base
        and array1._buffer.offset == array2._buffer.offset
    )


def same_symbol_structure(sym1: Symbol, sym2: Symbol) -> bool:
    """Whether two graphs have the same operators in the same order."""
    first, second = ([node["op"] for node in json.loads(x.tojson())["nodes"]] for x in (sym1, sym2))
    return first == second


def checkShapes(a: Any, b: Any) -> None:
    """Fail unless the shapes are equal."""
    if a.shape != b.shape:
        raise AssertionError(f"the shapes {a.shape} and {b.shape} differ")


def almost_equal(
    a: Any,
    b: Any,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    use_broadcast: bool = True,
) -> bool:
    """Whether `|a - b| <= atol + rtol * |b|` everywhere. The defaults are those for float64."""
    if not use_broadcast:
        checkShapes(a, b)
    return np.allclose(values_of(a), values_of(b), get_rtol(rtol), get_atol(atol), equal_nan)


def locationError(a: Any, b: Any, index: Any, names: Names, maxError: bool = False) -> str:
    """A line that shows both values at `index`."""
    which = "the largest difference" if maxError else "a difference"
    return f"{which} is at {index}: {names[0]}={a[index]}, {names[1]}={b[index]}"


def _report(a: Array, b: Array, wrong: Array, names: Names, most: int) -> str:
    a, b = np.broadcast_arrays(a, b)
    with np.errstate(all="ignore"):
        gaps = np.abs(a[wrong].astype(np.float64) - b[wrong].astype(np.float64))
    places = np.argwhere(wrong)[np.argsort(gaps)[::-1][: max(most, 1)]].tolist()
    return "\n".join(locationError(a, b, tuple(x), names, x is places[0]) for x in places)


def assert_almost_equal_with_err(
    a: Any,
    b: Any,
    rtol: Tolerance = None,
    atol: Tolerance = None,
    etol: float | None = None,
    names: Names = ("a", "b"),
    equal_nan: bool = False,
    mismatches: tuple[int, int] = (10, 10),
) -> None:
    """As `assert_almost_equal`, but a share `etol` of the elements may differ."""
    a, b = values_of(a), values_of(b)
    rtol, atol = get_tols(a, b, rtol, atol)
    with np.errstate(all="ignore"):
        wrong = np.asarray(~np.isclose(a, b, rtol, atol, equal_nan))
    if (count := np.count_nonzero(wrong)) > get_etol(etol) * wrong.size:
        raise AssertionError(
            f"{count} of {wrong.size} elements differ by more than rtol={rtol}, atol={atol}\n"
            + _report(a, b, wrong, names, mismatches[0])
        )


def assert_almost_equal(
    a: Any,
    b: Any,
    rtol: Tolerance = None,
    atol: Tolerance = None,
    names: Names = ("a", "b"),
    equal_nan: bool = False,
    use_broadcast: bool = True,
    mismatches: tuple[int, int] = (10, 10),
) -> None:
    """Fail unless `|a - b| <= atol + rtol * |b|` everywhere, showing `mismatches[0]` places."""
    if not use_broadcast:
        checkShapes(a, b)
    assert_almost_equal_with_err(a, b, rtol, atol, 0, names, equal_nan, mismatches)


def assert_allclose(
    a: Any, b: Any, rtol: float = 1e-7, atol: float = 0, equal_nan: bool = True
) -> None:
    """`assert_almost_equal` with numpy's tolerances."""
    assert_almost_equal(a, b, rtol, atol, equal_nan=equal_nan)


def assert_almost_equal_ignore_nan(
    a: Any, b: Any, rtol: Tolerance = None, atol: Tolerance = None, names: Names = ("a", "b")
) -> None:
    """As `assert_almost_equal`, at the places where neither is NaN."""
    a, b = values_of(a), values_of(b)
    skipped = np.isnan(a) | np.isnan(b)
    assert_almost_equal(np.where(skipped, 0, a), np.where(skipped, 0, b), rtol, atol, names)


def compare_ndarray_tuple(t1: Any, t2: Any, rtol: Tolerance = None, atol: Tolerance = None) -> None:
    """`assert_almost_equal` through nested tuples. None matches anything."""
    if isinstance(t1, tuple) and t2 is not None:
        for first, second in zip(t1, t2):
            compare_ndarray_tuple(first, second, rtol, atol)
    elif t1 is not None and t2 is not None:
        assert_almost_equal(t1, t2, rtol, atol)


def assert_exception(f: Callable[..., Any], exception_type: Any, *args: Any, **kwargs: Any) -> None:
    """Fail unless `f(*args, **kwargs)` raises `exception_type`."""
    try:
        f(*args, **kwargs)
    except exception_type:
        return
    raise AssertionError(f"{getattr(f, '__name__', f)} did not raise {exception_type}")
