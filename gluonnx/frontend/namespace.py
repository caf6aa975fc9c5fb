"""The functions of `mx.nd`, `mx.sym` and their submodules, generated from the registry."""

from __future__ import annotations

import functools
import importlib
import inspect
import pkgutil
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from gluonnx.base import ArgumentError, missing
from gluonnx.ops.registry import Operator, operators

# `call("sum", x, axis=1)` applies an operator, with arguments as users pass them.
Call = Callable[..., Any]
Function = TypeVar("Function", bound=Callable[..., Any])

_SUBMODULE_PREFIXES = ("_contrib_", "_linalg_", "_sparse_", "_image_", "_random_")
_shared: dict[str, dict[str, Callable[..., Any]]] = defaultdict(dict)


def shared(prefix: str = "") -> Callable[[Function], Function]:
    """Offer `function(call, ...)` to arrays and symbols, in the submodule for `prefix`.

    The modules of `gluonnx.frontend.functions` hold these, and load on first use.
    """

    def register(function: Function) -> Function:
        _shared[prefix][function.__name__.removesuffix("_")] = function
        return function

    return register


@functools.cache
def _shared_functions() -> dict[str, dict[str, Callable[..., Any]]]:
    package = importlib.import_module("gluonnx.frontend.functions")
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
    return _shared


def namespace(
    module: str, call: Call, prefix: str = "", own: Sequence[str] = ()
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """`__getattr__` and `__dir__` for a module of the operators whose names start with `prefix`.

    `own` lists the public names that the module defines itself.
    """

    def names() -> list[str]:
        found = [name.removeprefix(prefix) for name in operators() if name.startswith(prefix)]
        return sorted({*own, *_shared_functions()[prefix], *(n for n in found if n[0] != "_")})

    def attribute(name: str) -> Any:
        if name == "__all__":
            return names()
        if not name.startswith("__") and name in _shared_functions()[prefix]:
            function = bound(_shared[prefix][name], call)
        elif not name.startswith("__") and prefix + name in operators():
            function = operator_function(prefix + name, call)
        else:
            raise missing(module, name)
        function.__name__ = function.__qualname__ = name
        function.__module__ = module
        setattr(sys.modules[module], name, function)
        return function

    return attribute, names


def name_hint(name: str) -> str:
    """The stem of an automatic name, which is the function's name within its module."""
    prefix = next((p for p in _SUBMODULE_PREFIXES if name.startswith(p)), "")
    return name.removeprefix(prefix).lower()


def bound(function: Callable[..., Any], call: Call) -> Any:
    """A `shared` function as users see it: with `call` filled in, and left out of its signature."""

    def with_call(*args: Any, **kwargs: Any) -> Any:
        return function(call, *args, **kwargs)

    signature = inspect.signature(function)
    rest = list(signature.parameters.values())[1:]
    vars(with_call)["__signature__"] = signature.replace(parameters=rest)
    with_call.__doc__ = function.__doc__
    return with_call


def operator_function(name: str, call: Call) -> Any:
    """An operator as a function, with the signature and the docstring that `help` shows."""

    def function(*args: Any, **kwargs: Any) -> Any:
        return call(name, *args, **kwargs)

    op = operators()[name]
    vars(function).update(__signature__=_signature(op), _operator=op)
    function.__doc__ = op.body.__doc__
    return function


def _signature(op: Operator) -> inspect.Signature:
    kinds = inspect.Parameter
    kind = kinds.KEYWORD_ONLY if op.variadic else kinds.POSITIONAL_OR_KEYWORD
    parameters = [
        kinds(name, each.kind, default=kinds.empty if each.kind is kinds.VAR_POSITIONAL else None)
        for name, each in op.parameters.items()
        if each.kind in (kinds.POSITIONAL_OR_KEYWORD, kinds.VAR_POSITIONAL)
    ]
    parameters += [
        kinds(name, kind, default=op.defaults.get(name), annotation=op.parameters[name].annotation)
        for name in op.parsers
    ]
    return inspect.Signature([*parameters, kinds("kwargs", kinds.VAR_KEYWORD)])


def split_arguments(
    op: Operator, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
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
    if not kwargs:
        return inputs, {}
    if kwargs.get("dtype", 0) is None:
        del kwargs["dtype"]
    named = [k for k, v in kwargs.items() if k in op.declared_inputs or hasattr(v, "_as_array")]
    return inputs, {name: kwargs.pop(name) for name in named}


def arrange_inputs(
    op: Operator, names: Sequence[str], positional: Sequence[Any], named: dict[str, Any]
) -> list[Any]:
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
