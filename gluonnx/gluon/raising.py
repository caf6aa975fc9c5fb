"""Writing a block that holds ONNX nodes as an MXNet checkpoint."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gluonnx.base import DynamicShapeError, MXNetError
from gluonnx.converters.onnx_import.checkpoint import input_types
from gluonnx.converters.raising.graph import Raised, raise_graph
from gluonnx.frontend.nodes import stored_attrs
from gluonnx.ir import dims
from gluonnx.ir.graph import Graph, Node
from gluonnx.ir.types import Type
from gluonnx.ndarray.ndarray import NDArray, array
from gluonnx.ops.nodes import TRACED_SHAPE


def raised(
    block: Any, graph: Graph, sources: Mapping[str, Any], values: Mapping[str, NDArray]
) -> tuple[Graph, dict[str, NDArray]]:
    """The graph in MXNet's operators and its stored values, as dynamic as MXNet can have it."""
    names = [name for name, source in sources.items() if isinstance(source, int)]
    seen = [Type(*each[1:]) for each in block._last_call[1]] if block._last_call else []
    weights = {name: x._data for name, x in values.items()}
    fixed = any(TRACED_SHAPE in node.attrs for node in graph.variables)
    for types in () if fixed else _dynamic_types(block, seen):
        inputs = dict(zip(names or block._input_names, types))
        try:
            return _stored(raise_graph(graph, weights, inputs))
        except DynamicShapeError:
            if not seen:  # there are no shapes to fall back on
                raise
    if not seen:
        raise MXNetError(f"call {block.name} once before export, to show its inputs")
    result = raise_graph(graph, weights, dict(zip(names, seen)))
    if not fixed:
        shapes = ", ".join(str(each.shape) for each in seen)
        warnings.warn(f"the file of {block.name} suits only inputs of {shapes}", stacklevel=4)

    def pinned(node: Node) -> Node:
        if not node.is_variable or node.name not in result.inputs:
            return node
        note = stored_attrs({TRACED_SHAPE: result.inputs[node.name].shape})
        return replace(node, attrs={**node.attrs, **note})

    return _stored(result._replace(graph=result.graph.rewrite(pinned)))


def _dynamic_types(block: Any, seen: Sequence[Type]) -> Iterator[list[Type]]:
    """What the ONNX file declared, or else the latest call's types with a dynamic batch."""
    ports = getattr(block, "_ports", ())
    if ports and all(port.shape is not None for port in ports):
        dtypes = {port.name: each.dtype for port, each in zip(ports, seen)}
        yield [*input_types(ports, dtypes=dtypes).values()]
    if seen and len({each.shape[:1] for each in seen}) == 1 and seen[0].shape:
        yield [Type((dims.symbol("N"), *each.shape[1:]), each.dtype) for each in seen]


def _stored(result: Raised) -> tuple[Graph, dict[str, NDArray]]:
    arrays = {**result.args, **result.aux}
    return result.graph, {name: array(x, dtype=x.dtype) for name, x in arrays.items()}
