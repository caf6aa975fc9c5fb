"""Counting changes to blocks and parameters, so that a hybridized block knows when to look."""

from __future__ import annotations

import itertools
from collections import OrderedDict
from typing import Any

_numbers = itertools.count(1)


class Edits:
    """Tells cheaply whether any block or parameter has changed since `latest` was last read."""

    latest = 0

    @staticmethod
    def note() -> int:
        """Count a change, and return a number that no other change has."""
        Edits.latest = number = next(_numbers)
        return number


def _counted(method: Any) -> Any:
    def change(*args: Any, **kwargs: Any) -> Any:
        try:
            return method(*args, **kwargs)
        finally:
            Edits.note()

    return change


class EditedDict(OrderedDict[str, Any]):
    """Counts its changes, so that calls need not compare it. For children and layers' options."""

    __setitem__, __delitem__ = map(_counted, (OrderedDict.__setitem__, OrderedDict.__delitem__))
    pop, popitem = map(_counted, (OrderedDict.pop, OrderedDict.popitem))
    clear, move_to_end = map(_counted, (OrderedDict.clear, OrderedDict.move_to_end))
