"""Telling an operator's inputs from its attributes, among the arguments that users pass."""

from __future__ import annotations

from collections.abc import Sequence

from gluonnx.base import ArgumentError
from gluonnx.frontend.operand import Operand
from gluonnx.ops.registry import Operator


def split_arguments(
    op: Operator, args: Sequence[object], kwargs: dict[str, object]
) -> tuple[list[object], dict[str, object]]:
    """Move the attributes among `args` into `kwargs`, and the named inputs out of it.

    Returns the positional inputs, which may include None, and the named ones.
    """
    inputs = list(args)
    if not op.variadic and len(args) > (count := len(op.declared_inputs)):
        if len(args) > count + len(op.parsers):
            raise ArgumentError(f"it takes at most {count + len(op.parsers)} positional arguments")
        for name, value in zip(op.parsers, args[count:]):
            if name in kwargs:
                raise ArgumentError(f"{name} is given twice")
            kwargs[name] = value
        del inputs[count:]
    if kwargs.get("dtype", 0) is None:
        del kwargs["dtype"]
    names = [k for k, v in kwargs.items() if k in op.declared_inputs or isinstance(v, Operand)]
    named = dict(zip(names, map(kwargs.pop, names)))
    if "num_args" in op.parsers:
        kwargs.setdefault("num_args", len(inputs) + len(named))
    return inputs, named


def arrange_inputs(
    op: Operator, names: Sequence[str], positional: Sequence[object], named: dict[str, object]
) -> list[object]:
    """One operand for each of `names`, or None where it was not given."""
    given = {name: value for name, value in named.items() if value is not None}
    if op.variadic and not op.inputs and set(given) - set(names):
        return [*positional, *given.values()]
    if len(positional) > len(names) or any(x is None for x in positional):
        slots = op.declared_inputs if len(positional) <= len(op.declared_inputs) else ()
        present = [x for x in positional if x is not None]
        if len(present) > len(names):
            wanted = f"{len(names)} inputs ({', '.join(names)})"
            raise ArgumentError(f"with these attributes it takes {wanted}, not {len(present)}")
        by_slot = {slot: x for slot, x in zip(slots, positional) if x is not None}
        positional = (
            [by_slot.get(name) for name in names] if set(by_slot) <= set(names) else present
        )
    for name, value in zip(names, positional):
        if value is not None and given.setdefault(name, value) is not value:
            raise ArgumentError(f"the input {name} is given twice")
    if unused := [name for name in given if name not in names]:
        raise ArgumentError(f"with these attributes it has no input {unused[0]}")
    return [given.get(name) for name in names]
