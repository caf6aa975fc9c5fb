"""`CachedOp`: a symbol as a function of arrays."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from gluonnx.base import ArgumentError, LeftOutAttribute, listed
from gluonnx.execution.graph import CompiledGraph
from gluonnx.frontend.invoke import deliver, run_graph
from gluonnx.frontend.operand import Symbolic
from gluonnx.ndarray.ndarray import NDArray
from gluonnx.ops.nodes import weight_names


class CachedOp:
    """Runs a symbol as one operator, which autograd records. `flags` tune MXNet's memory only."""

    handle = LeftOutAttribute()

    def __init__(self, sym: Symbolic, flags: Iterable[tuple[str, Any]] = ()) -> None:
        self._names = sym.list_inputs()
        self._compiled = CompiledGraph(sym._graph, weight_names(sym._graph))

    def __call__(self, *args: NDArray, out: Any = None) -> Any:
        """The outputs, given an array for each name of the symbol's `list_inputs`."""
        if len(args) != len(self._names) or not all(isinstance(x, NDArray) for x in args):
            raise ArgumentError(f"the CachedOp takes an NDArray for each of {listed(self._names)}")
        named = dict(zip(self._names, args))
        arrays = [named[name] for name in self._compiled.names]
        outputs = run_graph(self._compiled, arrays, args[0].context, NDArray)
        if out is not None:
            return deliver("CachedOp", outputs, out)
        return outputs[0] if len(outputs) == 1 else outputs
