"""`F.np` and `F.npx`: `mx.np` and `mx.npx` as they appear inside `mx.nd` and `mx.sym`."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from gluonnx import upward
from gluonnx.frontend.dispatch import symbolic


class Mirror(ModuleType):
    """The names of the module that `source` loads on first use, under another module's name."""

    def __init__(self, name: str, source: Callable[[], ModuleType], symbols: bool) -> None:
        super().__init__(name, "See `mx.np` and `mx.npx`.")
        self._source, self._symbols, self.__path__ = source, symbols, []
        sys.modules[name] = self

    def __dir__(self) -> list[str]:
        return dir(self._source())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name != "__all__":
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        found = getattr(self._source(), name)
        if self._symbols and inspect.ismodule(found):
            found = Mirror(f"{self.__name__}.{name}", lambda: getattr(self._source(), name), True)
        elif self._symbols and inspect.isfunction(found):
            found = _making_symbols(found)
        setattr(self, name, found)
        return found


def mirror(package: str, name: str, symbols: bool) -> Mirror:
    return Mirror(f"{package}.{name}", lambda: upward.find(name), symbols)


def _making_symbols(function: Callable[..., object]) -> Callable[..., object]:
    @functools.wraps(function)
    def wrapper(*args: object, **kwargs: object) -> object:
        token = symbolic.set(True)
        try:
            return function(*args, **kwargs)
        finally:
            symbolic.reset(token)

    return wrapper
