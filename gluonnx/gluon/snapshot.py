"""`Snapshot`: the contents of Python objects, to notice a change in them or to take it back."""

from __future__ import annotations

import copy
import sys
import types
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain
from operator import is_
from typing import Any

import numpy as np

from gluonnx.gluon.structure import is_plain, tensor_types
from gluonnx.ir.types import Array

_END = (object(),)  # after the items of each container, so that a change of length shows
_SEQUENCES = (list, set, deque, bytearray)
# The modules of the standard library whose classes are the bases of plain objects.
_OF_DATA = {"__main__", "abc", "argparse", "builtins", "collections", "types", "typing"}


def _is_users_data(value: object) -> bool:
    """Whether it is an object such as a dataclass, and no logger, block or function."""
    packages = {each.__module__.partition(".")[0] for each in type(value).__mro__}
    libraries = (packages & sys.stdlib_module_names) - _OF_DATA
    is_plumbing = "gluonnx" in packages or libraries or packages == {"builtins"}
    return hasattr(value, "__dict__") and not is_plumbing


class Variable:
    """A global, a variable of a closure or an attribute of a class, as an iterable of one."""

    def __init__(self, owner: dict[str, Any] | types.CellType | type, name: str) -> None:
        self._owner, self._name = owner, name

    def __iter__(self) -> Iterator[object]:
        return iter((self.value,))

    @property
    def value(self) -> object:
        if isinstance(self._owner, dict):
            return self._owner.get(self._name)
        try:
            return getattr(self._owner, self._name, None)
        except ValueError:  # an empty cell
            return None

    def set(self, value: object) -> None:
        if isinstance(self._owner, dict):
            self._owner[self._name] = value
        else:
            setattr(self._owner, self._name, value)


class Snapshot:
    """Of containers, numpy arrays and plain objects, with those inside them, and of variables."""

    def __init__(self, *values: object) -> None:
        self.roots: list[object] = []
        self._seen: set[int] = set()
        self._copies: list[tuple[Any, Any]] = []
        self._views: list[Iterable[object]] = []
        self._items: list[object] = []
        self._arrays: list[tuple[Array, Array]] = []
        self.is_empty = True
        self.add(*values)

    def add(self, *values: object) -> None:
        pending = [x for x in values if id(x) not in self._seen and not is_plain(x)]
        self.roots += pending
        while pending:
            value = pending.pop()
            if is_plain(value) or id(value) in self._seen:
                continue
            self._seen.add(id(value))
            if isinstance(value, Variable):
                self._copies.append((value, value.value))
                self._watch(value)
            elif isinstance(value, np.ndarray):
                is_fixed = not (value.flags.writeable or isinstance(value.base, np.ndarray))
                self._arrays += [] if is_fixed else [(value, value.copy())]
            elif isinstance(value, dict):
                self._copies.append((value, [*value.items()]))
                self._watch(value)
                pending += self._watch(value.values())
            elif isinstance(value, _SEQUENCES):
                self._copies.append((value, copy.copy(value)))
                pending += self._watch(value)
            elif isinstance(value, tuple):
                pending += value
            elif _is_users_data(value):
                pending.append(vars(value))
        self.is_empty = not (self._views or self._arrays)

    def _watch(self, view: Iterable[object]) -> Iterable[object]:
        self._views += view, _END
        self._items += *view, *_END
        return view

    def holds(self) -> bool:
        """Whether nothing has been added, removed, replaced or written."""
        is_same = all(map(is_, chain.from_iterable(self._views), self._items))
        return is_same and (not self._arrays or all(_same_values(*pair) for pair in self._arrays))

    def is_like(self, other: Snapshot) -> bool:
        """Whether the contents are equal, if not the same objects."""
        return (
            (len(self._items), len(self._arrays)) == (len(other._items), len(other._arrays))
            and all(map(_alike, self._items, other._items))
            and all(_same_values(a, b) for (_, a), (_, b) in zip(self._arrays, other._arrays))
        )

    def removed(self) -> Iterator[object]:
        """The items that are no longer there."""
        present = {*map(id, chain.from_iterable(self._views))}
        return (x for x in self._items if id(x) not in present)

    def restore(self) -> None:
        """Put back what has changed."""
        for container, contents in () if self.holds() else self._copies:
            if isinstance(container, Variable):
                if container.value is not contents:
                    container.set(contents)
                continue
            container.clear()
            if isinstance(container, set):
                container.update(contents)
            elif isinstance(container, dict):
                for key, value in contents:
                    container[key] = value
            else:
                container.extend(contents)
        for array, values in self._arrays:
            if not _same_values(array, values):
                array[...] = values


def _same_values(a: Array, b: Array) -> bool:
    """Bit for bit, so that NaN equals itself."""
    return (a.shape, a.dtype) == (b.shape, b.dtype) and a.tobytes() == b.tobytes()


def _alike(a: object, b: object) -> bool:
    """Arrays and symbols count as equal, since the graph tells whether they matter."""
    if a is b or (isinstance(a, tensor_types) and isinstance(b, tensor_types)):
        return True
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(_alike, a, b))
    return type(a) is type(b) and (not is_plain(a) or isinstance(a, types.FunctionType) or a == b)
