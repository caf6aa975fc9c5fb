"""The numpy kernel of a stable `TopK`, for which NaN is the largest value."""

from __future__ import annotations

import math

import numpy as np

from gluonnx.ir.types import FLOAT32, INT32, INT64, Array

_FEW = 1024  # elements; numpy's stable sort orders so many sooner than any preparation ends
_LEAST_GROUPS = 128  # so that their extremes are taken by whole vectors


def first_positions(x: Array, k: int, axis: int, largest: bool) -> Array:
    """Where the `k` extreme values along an axis are, in their order. Ties keep theirs."""
    lines = np.moveaxis(x, axis, -1)
    rows = lines.reshape(math.prod(lines.shape[:-1]), x.shape[axis])
    found = _selected(rows, k, largest) if x.size > _FEW and k else None
    order = _stable_order(rows, largest)[:, :k] if found is None else found
    return np.moveaxis(order.reshape(*lines.shape[:-1], k), -1, axis).astype(INT64, copy=False)


def _selected(rows: Array, k: int, largest: bool) -> Array | None:
    """Sort only what reaches a bound that `k` elements of its row reach. None if too many do."""
    count, length = rows.shape
    if 4 * k > length:
        return None
    groups = max(4 * k, _LEAST_GROUPS, math.isqrt(length))
    best = rows
    if length >= 2 * groups:
        folded = rows[:, : length - length % groups].reshape(count, -1, groups)
        best = folded.max(1) if largest else folded.min(1)
    bound = np.sort(best)[:, -k if largest else k - 1, None]
    places = np.flatnonzero(~(rows < bound if largest else rows > bound))
    if 2 * len(places) > rows.size:
        return None
    row, column = np.divmod(places, length)
    by_value = _stable_order(rows[row, column][None], largest)[0]
    by_row = by_value[
        _stable_order(row[by_value].astype(np.min_scalar_type(count))[None], False)[0]
    ]
    return column[by_row[np.searchsorted(row, np.arange(count))[:, None] + np.arange(k)]]


def _stable_order(rows: Array, descending: bool) -> Array:
    """A value and its position in one int64 are distinct, so numpy's fastest sort orders them."""
    length = rows.shape[1]
    if rows.size > _FEW and rows.dtype in (FLOAT32, INT32) and length < 2**32:
        keys = _as_integers(rows)
        pairs = np.left_shift(~keys if descending else keys, 32, dtype=INT64, order="C")
        pairs |= np.arange(length)
        pairs.sort()
        pairs &= 2**32 - 1
        return pairs
    if descending:
        return length - 1 - np.argsort(rows[:, ::-1], kind="stable")[:, ::-1]
    return np.argsort(rows, kind="stable")


def _as_integers(x: Array) -> Array:
    """int32 in the same order. Both zeros give one number, and so does every NaN."""
    if x.dtype == INT32:
        return x
    bits = x.view(INT32)
    signs, keys = bits >> 31, bits & np.iinfo(INT32).max
    keys ^= signs
    keys -= signs
    keys[np.isnan(x)] = np.iinfo(INT32).max
    return keys
