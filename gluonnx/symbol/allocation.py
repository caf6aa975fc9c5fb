"""Making the arrays for `Symbol.simple_bind`."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from gluonnx.base import ShapeError
from gluonnx.context import Context, usable_context
from gluonnx.executor import Executor, grad_requests
from gluonnx.frontend.operand import Symbolic
from gluonnx.ir.graph import Entry, Graph
from gluonnx.ir.types import as_dtype
from gluonnx.ndarray.ndarray import NDArray
from gluonnx.symbol.storage_types import declared_stypes, with_sparse_gradients
from gluonnx.transforms.lower import Inference, PartialShape


def _places(graph: Graph, group2ctx: Mapping[str, Context]) -> dict[str, Context]:
    """The context of each variable whose `ctx_group`, or else that of its first reader, has one."""
    places: dict[str, Context] = {}
    for node in graph.nodes if group2ctx else ():
        if ctx := group2ctx.get(node.attrs.get("__ctx_group__", "")):
            for source in [node, *(entry.node for entry in node.inputs)]:
                if source.is_variable:
                    places.setdefault(source.name, ctx)
    return places


def _shared_arrays(other: Executor | None, names: Collection[str]) -> list[dict[str, NDArray]]:
    """Another executor's arguments and gradients of these names, and its auxiliary states."""
    if other is None:
        return [{}, {}, {}]
    args = {name: x for name, x in other.arg_dict.items() if name in names}
    grads = {name: x for name, x in other.grad_dict.items() if name in names}
    return [args, grads, other.aux_dict]


def allocate(
    symbol: Symbolic,
    ctx: Context,
    grad_req: Any,
    shapes: Mapping[str, PartialShape],
    type_dict: Mapping[str, Any],
    stype_dict: Mapping[str, str],
    group2ctx: Mapping[str, Context],
    shared_names: Collection[str],
    shared_exec: Executor | None,
    shared_buffer: dict[str, NDArray] | None,
) -> Executor:
    """What `Symbol.simple_bind` does."""
    ctx, dtypes = usable_context(ctx), {name: as_dtype(dtype) for name, dtype in type_dict.items()}
    inference = Inference(symbol._graph, shapes, dtypes)
    inference.lowered()
    types: dict[str, Any] = {
        v.name: inference.tensors[Entry(v)].type for v in symbol._graph.variables
    }

    places = _places(symbol._graph, group2ctx)

    def array(name: str, shared: Mapping[str, NDArray | None], pool: Any = None) -> NDArray:
        shape, dtype = types[name]
        found = shared.get(name)
        if found is not None and (found.shape, found.dtype) != (shape, dtype):
            raise ShapeError(f"the shared {name!r} has shape {found.shape}, but needs {shape}")
        if found is None:
            found = (pool or {}).get(name)
        if found is None or (found.shape, found.dtype) != (shape, dtype):
            found = NDArray._wrap(np.zeros(shape, dtype), usable_context(places.get(name, ctx)))
        if pool is not None and name not in shared_names:
            pool[name] = found
        return found

    args_of, grads_of, aux_of = _shared_arrays(shared_exec, shared_names)
    requests = grad_requests(grad_req, symbol.list_arguments())
    args = {name: array(name, args_of, shared_buffer) for name in requests}
    grads = {name: array(name, grads_of) for name, req in requests.items() if req != "null"}
    aux = {name: array(name, aux_of) for name in symbol.list_auxiliary_states()}
    stypes = declared_stypes(symbol._graph) | dict(stype_dict)
    for name in args.keys() & stypes.keys():
        args[name]._stored_as(stypes[name])
    for name in grads.keys() & with_sparse_gradients(symbol._graph, stypes):
        grads[name]._stored_as("row_sparse")
    return Executor(symbol, ctx, args, grads, requests, aux)
