"""Looking into ONNX's messages: nested graphs, names, attributes and element types."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import onnx
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from gluonnx.base import MXNetError, UnsupportedError
from gluonnx.ir.types import DTYPES, Array, DType

Opsets = Mapping[str, int]
FunctionKey = tuple[str, str, str]
ELEMENT_TYPES: dict[int, DType] = {helper.np_dtype_to_tensor_dtype(each): each for each in DTYPES}


def dtype_of(code: int) -> DType:
    if code not in ELEMENT_TYPES:
        raise UnsupportedError(f"arrays cannot hold {type_name(code)}")
    return ELEMENT_TYPES[code]


def type_name(code: int) -> str:
    known = code in TensorProto.DataType.values()
    return TensorProto.DataType.Name(code).lower() if known else f"element type {code}"


def to_array(tensor: TensorProto) -> Array:
    dtype_of(tensor.data_type)
    try:
        if min(tensor.dims, default=0) < 0:
            raise ValueError("a size is negative")
        return numpy_helper.to_array(tensor)
    except (ValueError, TypeError, OverflowError) as error:
        raise MXNetError(
            f"the tensor {tensor.name!r:.120} is damaged: its data does not fit the shape "
            f"{tuple(tensor.dims[:8])} that it declares ({error})"
        ) from None


def domain_of(holder: NodeProto | onnx.OperatorSetIdProto) -> str:
    return "" if holder.domain == "ai.onnx" else holder.domain


def opsets_of(holder: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {domain_of(each): each.version for each in holder.opset_import}


def op_name(node: NodeProto) -> str:
    """`Conv` for a standard operator, `com.microsoft.Gelu` for another."""
    return f"{domain_of(node)}.{node.op_type}".lstrip(".")


def function_key(holder: NodeProto | onnx.FunctionProto) -> FunctionKey:
    """What a model's own function has in common with the nodes that call it."""
    name = holder.op_type if isinstance(holder, NodeProto) else holder.name
    return holder.domain, name, holder.overload


def schema_of(node: NodeProto, opsets: Opsets) -> Any:
    """The definition of a node's operator under these opsets, or None if ONNX has none."""
    domain = domain_of(node)
    try:
        return onnx.defs.get_schema(node.op_type, opsets.get(domain, 0), domain)
    except (onnx.defs.SchemaError, TypeError):
        return None


def runtime_schema_of(node: NodeProto) -> Any:
    """onnxruntime's definition of an operator, for those that it adds to ONNX's."""
    return _runtime_schemas().get((domain_of(node), node.op_type))


@functools.cache
def _runtime_schemas() -> dict[tuple[str, str], Any]:
    from onnxruntime.capi import onnxruntime_pybind11_state as runtime

    return {(schema.domain, schema.name): schema for schema in runtime.get_all_operator_schema()}


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def nested(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """These nodes and those of their subgraphs."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from nested(graph.node)


def reads(node: NodeProto) -> list[str]:
    """The values that a node needs: its inputs, and what its subgraphs take from outside."""
    names = [*node.input]
    for graph in subgraphs(node):
        own = {each.name for each in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        wanted = [name for inner in graph.node for name in reads(inner)]
        names += [name for name in (*wanted, *(x.name for x in graph.output)) if name not in own]
    return [name for name in dict.fromkeys(names) if name]


def free_inputs(nodes: Sequence[NodeProto]) -> list[str]:
    """The values that these nodes read and do not make."""
    made = {name for node in nodes for name in node.output}
    return [*dict.fromkeys(name for node in nodes for name in reads(node) if name not in made)]


def attribute_value(attribute: onnx.AttributeProto) -> Any:
    """As plain Python: text is decoded, lists are tuples and tensors are arrays."""

    def plain(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(plain, value))
        if isinstance(value, TensorProto):
            return to_array(value)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    return plain(helper.get_attribute_value(attribute))
