"""Which arguments and gradients MXNet stores sparsely. Lazy updates depend on that."""

from __future__ import annotations

from collections.abc import Mapping

from gluonnx.ir.graph import Graph, Node
from gluonnx.ops.nodes import call_of

STORAGE_TYPES = ("default", "row_sparse", "csr")


def declared_stypes(graph: Graph) -> dict[str, str]:
    """The `stype` that each variable was made with."""
    by_code = {str(code): stype for code, stype in enumerate(STORAGE_TYPES)}
    return {
        node.name: by_code.get(node.attrs.get("__storage_type__", ""), "default")
        for node in graph.variables
    }


def _reads_rows(node: Node, stypes: Mapping[str, str]) -> bool:
    """Whether the node reads only some rows of its second input."""
    call = call_of(node)
    if call.operator.name == "dot":
        return stypes.get(node.inputs[0].node.name) == "csr" and not call.attrs["transpose_a"]
    return call.operator.name == "_contrib_SparseEmbedding" or bool(call.attrs.get("sparse_grad"))


def with_sparse_gradients(graph: Graph, stypes: Mapping[str, str]) -> set[str]:
    """The variables that are only ever read row by row."""
    sparse: dict[str, bool] = {}
    for node in graph.nodes:
        for position, (source, _) in enumerate(node.inputs):
            if source.is_variable and sparse.get(source.name, True):
                sparse[source.name] = position == 1 and _reads_rows(node, stypes)
    return {name for name, rows_only in sparse.items() if rows_only}
