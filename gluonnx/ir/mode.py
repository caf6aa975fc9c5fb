"""Per-thread switches that decide what calling an operator does."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from gluonnx.ir.dims import Shape
    from gluonnx.ir.equations import Equations
    from gluonnx.ir.graph import Entry
    from gluonnx.ir.guards import Hints
    from gluonnx.ir.types import Type


class Tracing(Protocol):
    """What operands ask of `symbol.trace.Trace`. `Any` stands for the classes of later layers."""

    ctx: Any

    def apply(self, op: str, args: Sequence[object], kwargs: dict[str, Any], numpy: bool) -> Any:
        """Add an operator's node. Gives a symbol, of `mx.np` if `numpy`, or a list of several."""

    def operand(self, x: Any) -> Any:
        """The symbol for an array or a parameter. The compiled graph reads it on every call."""

    def array(self, symbol: Any) -> Any:
        """The `TracedArray` that a symbol stands for."""

    def variable(self, name: str, known: Type) -> Entry:
        """A new variable of a known type, under a name that no other has."""

    def type_of(self, entry: Entry) -> Type:
        """The shape and the dtype, with no note that the traced code has read them."""

    def shape_of(self, entry: Entry) -> Shape:
        """The shape for the traced code, on which the graph may then depend."""

    def check_write(self, target: Entry) -> None:
        """Refuse a write that a graph cannot stand for."""


class _Mode(threading.local):
    training = False  # dropout is on and batch statistics are used
    recording = False  # imperative operators are taped for autograd
    np_shape = False  # 0 is a real size and -1 the unknown one
    np_array = False  # Gluon works with mx.np arrays
    building = False  # a program is being built, so random draws become steps of it
    scope = ""  # the name of the symbol node being decomposed
    serial = 0  # that node's place in the order of creation
    equations: Equations | None = None  # of the running shape inference
    hints: Hints | None = None  # the sizes of the call for which a dynamic program is being built
    trace: Tracing | None = None  # of the block being hybridized


mode = _Mode()


@contextmanager
def switched(**values: Any) -> Iterator[None]:
    """Set fields of `mode` for the duration of a `with` block."""
    before = {name: getattr(mode, name) for name in values}
    vars(mode).update(values)
    try:
        yield
    finally:
        vars(mode).update(before)
