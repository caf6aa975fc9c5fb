"""From a graph with ONNX nodes to one of MXNet operators alone."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gluonnx import primitives as prim
from gluonnx.base import DynamicShapeError, MXNetError, UnsupportedError, listed
from gluonnx.converters.raising import (  # noqa: F401 (they register their rules)
    elementwise,
    indexing,
    linear,
    movement,
    recurrent,
    reduction,
)
from gluonnx.converters.raising.builder import Builder, held_dtype
from gluonnx.converters.raising.layers import LAYER
from gluonnx.converters.raising.limits import MXNET_DTYPES
from gluonnx.converters.raising.unfusing import unfused
from gluonnx.ir.dims import Dim
from gluonnx.ir.graph import VARIABLE, Entry, Graph, Node
from gluonnx.ir.mode import mode, switched
from gluonnx.ir.names import Names
from gluonnx.ir.types import DTYPES, Array, Type
from gluonnx.ops.attributes import spell
from gluonnx.ops.foreign import FOREIGN, title
from gluonnx.ops.nodes import auxiliary_variables, call_of
from gluonnx.ops.registry import refusal
from gluonnx.primitives.program import REFUSALS, Program
from gluonnx.primitives.tensor import Tensor, placeholder

# Of the nodes that come from one ONNX node, one of these gets its name, or else the last.
_LAYERS = (
    *("Convolution", "Deconvolution", "FullyConnected", "Pooling", "RNN"),
    *("BatchNorm", "InstanceNorm", "LayerNorm"),
)
_MOST_LISTED = 20
_FROZEN = {"__lr_mult__": "0", "__wd_mult__": "0"}


class Raised(NamedTuple):
    """`inputs` holds them all, though `graph` lacks any of which only a fixed shape is used."""

    graph: Graph
    args: dict[str, Array]
    aux: dict[str, Array]
    inputs: dict[str, Type]
    outputs: list[Type]


def raise_graph(graph: Graph, weights: Mapping[str, Array], inputs: Mapping[str, Type]) -> Raised:
    """A `DynamicShapeError` means that fixed input shapes would overcome every refusal."""
    if odd := [name for name, each in inputs.items() if each.dtype not in MXNET_DTYPES]:
        raise UnsupportedError(f"MXNet has no {inputs[odd[0]].dtype}, the dtype of {listed(odd)}")
    np_shape = mode.np_shape
    state = {"building": True, "training": False, "equations": None, "np_shape": False}
    with switched(scope="", **state), np.errstate(all="ignore"):
        program = _program(graph, weights, inputs)
        mode.scope = ""
        variables = {x.key: _variable(x.name, x.type, np_shape) for x in program.inputs}
        builder = Builder(program, variables)
        names = (entry.node.name for entry in graph.outputs)
        draft = Graph(_output(builder, x, name) for x, name in zip(program.outputs, names))
    _check(draft, builder)
    result, arrays = _named(unfused(draft), builder, inputs)
    states = {node.name for node in auxiliary_variables(result)}
    args, aux = ({k: x for k, x in arrays.items() if (k in states) == kind} for kind in (0, 1))
    return Raised(result, args, aux, dict(inputs), [x.type for x in program.outputs])


def _program(graph: Graph, weights: Mapping[str, Array], inputs: Mapping[str, Type]) -> Program:
    """The weights are named constants, and so is what is computed from them alone."""
    given = {name: placeholder(*each, name) for name, each in inputs.items()}
    values: dict[Entry, Tensor] = {}
    for node in graph.nodes:
        operands = [values[entry] for entry in node.inputs]
        if node.is_variable:
            name = node.name
            results = [given[name] if name in given else prim.constant(weights[name], name=name)]
        else:
            results = _translated(node, operands)
        values.update((Entry(node, i), x) for i, x in enumerate(results))
    return Program(given.values(), (values[entry] for entry in graph.outputs))


def _named_constant(x: Tensor, name: str) -> Tensor:
    if x.array is None or x.name or x.dtype.kind != "f":
        return x
    return prim.constant(x.array, name=name)


def _translated(node: Node, operands: Sequence[Tensor]) -> list[Tensor]:
    mode.scope = node.name
    try:
        if node.op == FOREIGN:
            weight = next((x.name for x in operands if x.array is not None and x.name), "")
            return [_named_constant(x, weight) for x in node.attrs["call"].translated(operands)]
        if node.np_shape:
            raise UnsupportedError("an operator in numpy mode cannot share a file with ONNX nodes")
        return LAYER.several(*operands, op=node.op, attrs=node.attrs, subgraphs=node.subgraphs)
    except REFUSALS as error:
        raise refusal(error, title(node), call_of(node).inputs, operands) from None


def _variable(name: str, known: Type, np_shape: bool, **notes: str) -> Node:
    unknown = -1 if np_shape else 0
    sizes = tuple(unknown if isinstance(size, Dim) else size for size in known.shape)
    attrs = {"__dtype__": str(DTYPES.index(known.dtype)), **notes}
    attrs |= {"__shape__": spell(sizes)} if sizes else {}
    return Node(VARIABLE, name, attrs, np_shape=np_shape)


def _output(builder: Builder, x: Tensor, name: str) -> Entry:
    builder.scope = name
    try:
        entry = builder.cast(builder[x], held_dtype(x.dtype), x.dtype)
    except MXNetError as error:
        return builder.refuse("output", error)
    if not x.ndim:
        return builder.op("_np_reshape", entry, newshape=())
    return builder.op("_copy", entry) if entry.node.is_variable else entry


def _check(draft: Graph, builder: Builder) -> None:
    """Refuse all that cannot be expressed at once, grouped by operator and cause."""
    groups: dict[tuple[str, str], dict[str, None]] = {}
    errors = []
    for node in draft.nodes:
        if node in builder.refused:
            what, error = builder.refused[node]
            groups.setdefault((what, f"{error!s:.160}"), {})[node.name] = None
            errors.append(error)
    if not errors:
        return
    lines = [f"  {what} {listed(names, 4)}: {cause}" for (what, cause), names in groups.items()]
    if len(lines) > _MOST_LISTED:
        lines[_MOST_LISTED:] = [f"  and {len(lines) - _MOST_LISTED} more"]
    message = "\n".join(["MXNet's operators cannot express these nodes:", *lines])
    fixed = "fixed input shapes (--shape on the command line, input_shapes= in Python)"
    dynamic = [isinstance(error, DynamicShapeError) for error in errors]
    if all(dynamic):
        raise DynamicShapeError(f"{message}\nGive {fixed}")
    hint = f"; those with a dynamic size need {fixed}" if any(dynamic) else ""
    raise UnsupportedError(
        f"{message}\nCut them from the model, or run it with gluon.SymbolBlock.from_onnx{hint}"
    )


def _named(
    draft: Graph, builder: Builder, inputs: Collection[str]
) -> tuple[Graph, dict[str, Array]]:
    """Give every node a name of its own, and each stored array its variable."""
    chief: dict[str, Node] = {}
    for node in draft.nodes:
        ahead = chief.get(node.name)
        if not node.is_variable and (ahead is None or ahead.op not in _LAYERS):
            chief[node.name] = node
    names, arrays = Names(inputs), {}
    new: dict[Node, Node] = {}
    for node in (node for node in draft.variables if node in builder.stored):
        array, is_weight = builder.stored[node]
        name = names.claim(_legible(node.name))
        new[node] = _variable(
            name, Type(array.shape, array.dtype), False, **{} if is_weight else _FROZEN
        )
        arrays[name] = np.ascontiguousarray(array)
    for node in draft.nodes:
        if not node.is_variable:
            suffix = "" if chief[node.name] is node else f"_{node.op.strip('_').lower()}"
            sources = tuple(Entry(new.get(each, each), index) for each, index in node.inputs)
            new[node] = replace(
                node, name=names.claim(_legible(node.name) + suffix), inputs=sources
            )
    return Graph(Entry(new[node], index) for node, index in draft.outputs), arrays


def _legible(name: str) -> str:
    """MXNet's JSON reader has no escapes for control characters."""
    return name if name.isprintable() else "".join(c if c.isprintable() else "_" for c in name)
