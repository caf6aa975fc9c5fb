"""Taking nested arguments and results apart, and putting them together again."""

from __future__ import annotations

import enum
import numbers
import types
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

import numpy as np

from gluonnx.base import NotTraceable
from gluonnx.context import Context
from gluonnx.gluon.parameter import Parameter, tensor_types

ARRAY = "array"

# What can neither change between two calls unnoticed nor hide an array.
_PLAIN = (
    *(types.NoneType, types.EllipsisType, numbers.Number, str, bytes, range, slice, enum.Enum),
    *(type, types.FunctionType, types.ModuleType, np.generic, np.dtype, Context, Parameter),
)


def is_plain(value: object) -> bool:
    return isinstance(value, _PLAIN)


def flatten(value: Any, arrays: list[Any]) -> Any:
    """Append the arrays or symbols in `value` to `arrays`, and return the rest as nested tuples."""
    if isinstance(value, tensor_types):
        arrays.append(value)
        return ARRAY
    if isinstance(value, list | tuple):
        return type(value), tuple([flatten(item, arrays) for item in value])
    if isinstance(value, dict):
        return type(value), tuple([(key, flatten(item, arrays)) for key, item in value.items()])
    return None, (type(value), value)


ONE_ARRAY = tuple, ((tuple, (ARRAY,)), (dict, ()))


def flatten_call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, list[Any]]:
    """The layout of `(args, kwargs)`, and its arrays."""
    arrays: list[Any] = []
    return flatten((args, kwargs), arrays), arrays


def regroup(layout: Any, arrays: Iterator[Any]) -> Any:
    """The inverse of `flatten`, with other arrays."""
    if layout == ARRAY:
        return next(arrays)
    kind, content = layout
    if kind is None:
        return content[1]
    if issubclass(kind, dict):
        entries = {key: regroup(item, arrays) for key, item in content}
        return OrderedDict(entries) if kind is OrderedDict else entries
    items = [regroup(item, arrays) for item in content]
    return kind(*items) if hasattr(kind, "_fields") else kind(items)


def _items(kind: type, content: tuple[Any, ...]) -> list[Any]:
    """The layouts inside that of a container."""
    return [item for _, item in content] if issubclass(kind, dict) else list(content)


def constants_in(layout: Any) -> Iterator[Any]:
    """What a layout holds besides arrays and containers."""
    if layout == ARRAY:
        return
    kind, content = layout
    if kind is None:
        yield content[1]
    else:
        for item in _items(kind, content):
            yield from constants_in(item)


def check_plain(layout: Any, role: str) -> None:
    """Refuse to trace through an object whose contents `flatten` cannot see or rebuild."""
    if layout == ARRAY:
        return
    kind, content = layout
    if kind is None:
        if not is_plain(content[1]):
            raise NotTraceable(f"its {role} a {content[0].__name__}, which a graph cannot see into")
        return
    if issubclass(kind, dict) and kind not in (dict, OrderedDict):
        raise NotTraceable(f"its {role} a {kind.__name__}, which a graph cannot rebuild")
    for item in _items(kind, content):
        check_plain(item, role)


def format_of(layout: Any) -> Any:
    """A layout as MXNet wrote it: nested lists, with 0 for an array and -1 for anything else."""
    if layout == ARRAY:
        return 0
    kind, content = layout
    return -1 if kind is None else [*map(format_of, _items(kind, content))]


def layout_of(format: Any) -> Any:
    """The inverse of `format_of`. A positive number stands for a list of so many arrays."""
    if format == 0:
        return ARRAY
    if format == -1:
        return flatten(None, [])
    items = (ARRAY,) * format if isinstance(format, int) else tuple(map(layout_of, format))
    return list, items
