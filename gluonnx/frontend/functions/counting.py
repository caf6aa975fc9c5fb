"""Histograms and one-hot rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from gluonnx.base import ArgumentError
from gluonnx.frontend.namespace import Call, Out, Outputs, shared
from gluonnx.frontend.operand import Concrete, Operand


@shared()
def histogram(call: Call, a: Any, bins: Any = 10, range: Any = None, **kwargs: object) -> Outputs:
    """The counts and the edges of bins, given as their edges or as a number of parts of `range`.

    For an array, `range` defaults to that of its values; the counts are then float32, as in MXNet.
    """
    if isinstance(bins, Operand):
        return call("_histogram", a, bins, **kwargs)
    if not isinstance(bins, int | np.integer):
        raise ArgumentError(f"bins is {bins!r:.60}, but must be a count or an array of edges")
    if range is not None:
        return call("_histogram", a, bin_cnt=bins, range=range, **kwargs)
    if not isinstance(a, Concrete):
        raise ArgumentError("a symbol has no values to take the range from; give range")
    values = a.asnumpy()
    range = (values.min().item(), values.max().item()) if values.size else (0, 1)
    results = call("_histogram", call("cast", a, dtype="float64"), bin_cnt=bins, range=range)
    return tuple(call("cast", x, dtype="float32") for x in results)


@shared()
def onehot_encode(call: Call, indices: Operand, out: Out) -> Outputs:
    """Overwrite the matrix `out` with a one-hot row for each of `indices`."""
    return call("_onehot_encode", indices, out, out=out)
