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

from gluonnx.base import missing
from gluonnx.context import Context
from gluonnx.frontend.dispatch import Dispatcher
from gluonnx.frontend.operand import Operand
from gluonnx.ir.dims import Size
from gluonnx.ir.types import DType
from gluonnx.ops.registry import Operator, operators

# What the shared functions take and give.
Call = Dispatcher  # `call("sum", x, axis=1)`, for the module that offers the function
Outputs = Operand | Sequence[Operand]
Out = Outputs | None
Place = Context | None
DTypeLike = DType | type | str | None
Sizes = Size | Sequence[Size] | None
Function = TypeVar("Function", bound=Callable[..., object])

_shared: dict[str, dict[str, Callable[..., object]]] = defaultdict(dict)


def shared(
    prefix: str = "", rest: Callable[..., object] | None = None
) -> Callable[[Function], Function]:
    """Offer `function(call, ...)` to arrays and symbols, in the submodule for `prefix`.

    The modules of `gluonnx.frontend.functions` hold these, and load on first use. One that
    passes its `*args` and `**kwargs` on to `rest` shows the parameters of that in their place.
    """

    def register(function: Function) -> Function:
        if rest is not None:
            own, more = ([*inspect.signature(f).parameters.values()] for f in (function, rest))
            shown = own[:-2] + [each for each in more if each.kind != each.POSITIONAL_ONLY]
            vars(function)["__signature__"] = inspect.Signature(shown)
        _shared[prefix][function.__name__.removesuffix("_")] = function
        return function

    return register


@functools.cache
def _shared_functions() -> dict[str, dict[str, Callable[..., object]]]:
    package = importlib.import_module("gluonnx.frontend.functions")
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
    return _shared


def namespace(
    module: str, call: Dispatcher, prefix: str = "", own: Sequence[str] = ()
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """`__getattr__` and `__dir__` for a module of the operators whose names start with `prefix`.

    `own` lists the public names that the module defines itself.
    """

    def names() -> list[str]:
        found = [name.removeprefix(prefix) for name in operators() if name.startswith(prefix)]
        return sorted({*own, *_shared_functions()[prefix], *(n for n in found if n[0] != "_")})

    def attribute(name: str) -> object:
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


def bound(function: Callable[..., object], call: Dispatcher) -> Callable[..., object]:
    """A `shared` function as users see it: with `call` filled in, and left out of its signature."""

    def with_call(*args: object, **kwargs: object) -> object:
        return function(call, *args, **kwargs)

    signature = inspect.signature(function)
    rest = list(signature.parameters.values())[1:]
    vars(with_call)["__signature__"] = signature.replace(parameters=rest)
    with_call.__doc__ = function.__doc__
    return with_call


def operator_function(name: str, call: Dispatcher) -> Callable[..., object]:
    """An operator as a function, with the signature and the docstring that `help` shows."""

    def function(*args: object, **kwargs: object) -> object:
        return call.apply(name, args, kwargs)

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
