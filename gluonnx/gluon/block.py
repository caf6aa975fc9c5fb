"""The three kinds of block, under the module name that MXNet gave them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from gluonnx.base import ArgumentError
from gluonnx.frontend.operand import Symbolic
from gluonnx.gluon.base_block import Block
from gluonnx.gluon.hybrid_block import HybridBlock
from gluonnx.gluon.naming import NameScope, name_block
from gluonnx.gluon.parameter import tensor_types
from gluonnx.gluon.parameter_dict import ParameterDict
from gluonnx.gluon.symbol_block import SymbolBlock

__all__ = ["Block", "HybridBlock", "SymbolBlock"]

# Libraries import what follows by name, and store the formats.
_ARRAY, _NONE = 0, -1


class _BlockScope(NameScope):
    """The name scope of anything that has a `prefix`."""

    create = staticmethod(name_block)

    def __init__(self, block: Any) -> None:
        params = block.params if hasattr(block, "params") else ParameterDict(block.prefix)
        super().__init__(block.prefix, params, getattr(block, "_empty_prefix", False))


def _flatten(args: Any, inout_str: str) -> tuple[list[Any], Any]:
    """The leaves of nested lists, and the lists with a code in place of each leaf."""
    if isinstance(args, list | tuple):
        parts = [_flatten(each, inout_str) for each in args]
        return [x for leaves, _ in parts for x in leaves], [fmt for _, fmt in parts]
    if args is None:
        return [None], _NONE
    if not isinstance(args, tensor_types):
        raise ArgumentError(f"the {inout_str} must be arrays or lists of them, not {args!r:.60}")
    count = len(args.list_outputs()) if isinstance(args, Symbolic) else 1
    return [args], count if count > 1 else _ARRAY


def _regroup(args: Sequence[Any], fmt: Any) -> Any:
    """The inverse of `_flatten`, in which the code of a group takes that many leaves."""

    def take(leaves: Iterator[Any], code: Any) -> Any:
        if isinstance(code, list | tuple):
            return [take(leaves, each) for each in code]
        return next(leaves) if code in (_ARRAY, _NONE) else [next(leaves) for _ in range(code)]

    return take(iter(args), fmt)
