"""The short way for a prediction that is like the one before, with one array in and one out."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from operator import is_
from typing import Any

from gluonnx.executors.compiled import Prediction
from gluonnx.gluon.edits import Edits
from gluonnx.gluon.watching import captures
from gluonnx.ir.mode import mode
from gluonnx.ndarray.ndarray import NDArray
from gluonnx.ndarray.storage import Writes


class Repeat:
    """Holds all that the choice of a trace and of a runner depended on.

    `call` is what the block noted of its arguments, `edits` the latest edit that the trace knows
    of, and `weights` the parameters or arrays that `prediction` has as constants.
    """

    def __init__(
        self, call: Any, edits: int, weights: Sequence[Any], prediction: Prediction
    ) -> None:
        _, ((self._class, _, _),), self._ctx = self._call = call
        ((shape, dtype),) = prediction.types
        self._state = shape, dtype, edits, prediction.training, mode.np_shape
        self._weights = [(x, *each) for x, each in zip(weights, prediction.stamp)]
        self._runner = prediction.runner
        self._checked: tuple[int | None, list[list[NDArray]], list[NDArray]] = None, [], []

    def __call__(self, block: Any, x: Any) -> NDArray | None:
        """The block's result, or None if anything is different this time."""
        ctx = self._ctx
        if type(x) is not self._class or (x._ctx is not ctx and x._ctx != ctx):
            return None
        if block._last_call is not self._call or captures.get():
            return None
        if mode.recording or mode.trace is not None:
            return None
        data = x._data
        if self._state != (data.shape, data.dtype, Edits.latest, mode.training, mode.np_shape):
            return None
        return NDArray._wrap(self._runner((data,))[0], ctx) if self._has_same_weights() else None

    def _has_same_weights(self) -> bool:
        """A run leaves the weights out of the caches, so each is looked at only after a write.

        The lists of copies are always compared, since code written for MXNet replaces their items.
        """
        latest, (checked, lists, copies) = Writes.latest, self._checked
        if latest == checked and all(map(is_, chain.from_iterable(lists), copies)):
            return True
        for source, version, span in self._weights:
            weight = source._as_array(self._ctx)
            if weight._storage.version != version or weight._span != span:
                return False
        lists = [x._data for x, _, _ in self._weights if not isinstance(x, NDArray)]
        self._checked = latest, lists, [*chain.from_iterable(lists)]
        return True
