"""Functions that numpy itself computes, on copies of the arrays. They have no gradient."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gluonnx.base import UnsupportedError
from gluonnx.context import Context
from gluonnx.ir.mode import mode
from gluonnx.ndarray.ndarray import NDArray
from gluonnx.numpy.dispatch import new_array
from gluonnx.symbol.symbol import Symbol

_NAMES = """
    allclose apply_along_axis apply_over_axes argpartition array_equal array_equiv choose compress
    corrcoef correlate count_nonzero cov cumprod digitize divmod extract float_power frexp heaviside
    histogram2d histogram_bin_edges histogramdd i0 interp intersect1d isclose isin ix_ lexsort
    modf nanargmax nanargmin nancumprod nancumsum nanmax nanmean nanmedian nanmin nanpercentile
    nanprod nanquantile nanstd nansum nanvar packbits partition piecewise poly polyadd polydiv
    polyfit polyint polymul polysub ptp real roots searchsorted select setdiff1d setxor1d signbit
    spacing tril_indices tril_indices_from trim_zeros triu_indices triu_indices_from union1d
    unpackbits unwrap vander min_scalar_type can_cast
"""


def _arrays_in(value: Any) -> Iterator[Any]:
    if isinstance(value, NDArray | Symbol | np.ndarray):
        yield value
    elif isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _arrays_in(item)


def _mapped(value: Any, kind: Any, convert: Callable[[Any], Any]) -> Any:
    if isinstance(value, kind):
        return convert(value)
    if isinstance(value, dict):
        return {key: _mapped(item, kind, convert) for key, item in value.items()}
    if isinstance(value, tuple | list):
        items = [_mapped(item, kind, convert) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value


def _holds_floats(result: Any) -> bool:
    if isinstance(result, tuple | list):
        return any(map(_holds_floats, result))
    return isinstance(result, np.ndarray | np.generic) and result.dtype.kind == "f"


def by_numpy(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Call a function of numpy with arrays of `mx.np`, and give its arrays back as such."""
    given = [x for x in _arrays_in([args, kwargs]) if not isinstance(x, np.ndarray)]
    plain_args, plain_kwargs = _mapped((args, kwargs), NDArray | Symbol, lambda x: x.asnumpy())
    result = function(*plain_args, **plain_kwargs)
    if mode.recording and _holds_floats(result) and any(x._value().entry for x in given):
        raise UnsupportedError(
            f"numpy computes {function.__name__}, so it has no gradient; "
            "detach its arguments, or call it outside autograd.record()"
        )
    for x, copy in zip(_arrays_in([args, kwargs]), _arrays_in([plain_args, plain_kwargs])):
        if isinstance(x, NDArray) and not np.array_equal(x._data, copy, equal_nan=True):
            x[...] = copy  # it wrote to an argument, as `copyto` and `out=` do
    own = {id(copy): x for x, copy in zip(_arrays_in(kwargs), _arrays_in(plain_kwargs))}
    ctx: Context | None = given[0].context if given else None
    return _mapped(
        result, np.ndarray, lambda x: own[id(x)] if id(x) in own else new_array(x, ctx=ctx)
    )


def falling_back(function: Callable[..., Any], name: str = "") -> Callable[..., Any]:
    """`function` for arrays of `mx.np`."""

    @functools.wraps(function, assigned=("__name__", "__qualname__"), updated=())
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return by_numpy(function, args, kwargs)

    wrapper.__doc__ = f"See `numpy.{name or function.__name__}`, which computes it."
    return wrapper


def _in1d(ar1: Any, ar2: Any, assume_unique: bool = False, invert: bool = False) -> Any:
    return np.isin(np.ravel(ar1), ar2, assume_unique, invert)


FUNCTIONS = {name: falling_back(getattr(np, name)) for name in _NAMES.split()} | {
    # numpy 2 has dropped these names.
    "in1d": falling_back(_in1d, "isin"),
    "msort": falling_back(lambda a: np.sort(a, 0), "sort"),
    "trapz": falling_back(vars(np).get("trapezoid") or vars(np)["trapz"]),
}
__all__ = [*FUNCTIONS]
globals().update(FUNCTIONS)
