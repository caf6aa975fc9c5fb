"""Copies of primitives, for steps that a runtime's plain operator is known to get right."""

from __future__ import annotations

import copy
import functools

from gluonnx.primitives.tensor import Primitive


@functools.cache
def plain(primitive: Primitive) -> Primitive:
    """The same operation under the same name, which `transforms/safeguards` leaves as it is."""
    return copy.copy(primitive)
