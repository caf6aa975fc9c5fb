"""The numpy kernel of the error function, which numpy lacks."""

from __future__ import annotations

import functools
import math

import numpy as np

from gluonnx.ir.types import FLOAT32, FLOAT64, Array

_STEPS, _END = 128, 6  # entries for each unit, and from where the function rounds to 1
_SINGLE_STEPS, _SINGLE_END = 4096, 4  # between these entries, float32 sees a straight line


def error_function(x: Array) -> Array:
    magnitude = _by_series(np.abs(x)) if x.dtype == FLOAT64 else _by_tangent(np.abs(x))
    return np.copysign(magnitude, x).astype(x.dtype, copy=False)


def _slope(x: Array) -> Array:
    return 2 / math.sqrt(math.pi) * np.exp(-x * x)


@functools.cache
def _table() -> Array:
    return np.array([math.erf(k / _STEPS) for k in range(_STEPS * _END + 1)])


def _by_series(size: Array) -> Array:
    """The Taylor series around the nearest entry of a table."""
    size = np.minimum(size, _END)
    nearest = np.rint(np.nan_to_num(size) * _STEPS)
    center = nearest / _STEPS
    offset = size - center
    before, hermite, power, series = 0.0, 1.0, offset, offset
    for n in range(1, 6):
        before, hermite = hermite, 2 * center * hermite - 2 * (n - 1) * before
        power = power * offset / -(n + 1)
        series = series + hermite * power
    return _table()[nearest.astype(np.intp)] + _slope(center) * series


@functools.cache
def _tangents() -> tuple[Array, Array]:
    points = np.arange(_SINGLE_STEPS * _SINGLE_END + 1) / _SINGLE_STEPS
    return _by_series(points).astype(FLOAT32), (_slope(points) / _SINGLE_STEPS).astype(FLOAT32)


def _by_tangent(size: Array) -> Array:
    """The tangent at the nearest entry of a finer table. A NaN takes any entry, and stays NaN."""
    values, slopes = _tangents()
    offset = np.minimum(size.reshape(-1), _SINGLE_END, dtype=FLOAT32)
    offset *= _SINGLE_STEPS
    nearest = np.rint(offset)
    offset -= nearest
    entries = nearest.astype(np.intp)
    offset *= slopes.take(entries, mode="clip")
    offset += values.take(entries, mode="clip")
    return offset.reshape(np.shape(size))
