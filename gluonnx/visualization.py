"""`mx.viz`: a symbol as a table or a picture."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from gluonnx.base import ArgumentError, UnsupportedError, printable
from gluonnx.frontend.nodes import partial_shapes
from gluonnx.ir.types import as_dtype
from gluonnx.ops.nodes import auxiliary_variables, weight_names
from gluonnx.symbol.symbol import Symbol
from gluonnx.transforms.lower import Inference
from gluonnx.transforms.outline import Layer, outline, shape_text

__all__ = ["plot_network", "print_summary"]

# By a part of the operator's name, in lower case.
_COLOURS = {
    "conv": "#f4b6a8",
    "fullyconnected": "#f4b6a8",
    "gemm": "#f4b6a8",
    "norm": "#cfc6e8",
    "pool": "#a9cce8",
    "activation": "#fbeea8",
    "relu": "#fbeea8",
    "softmax": "#c4e3a5",
}


def _layers(symbol: Symbol, shape: Any, dtype: Any = None, count_aux: bool = True) -> list[Layer]:
    if not isinstance(symbol, Symbol):
        raise ArgumentError(f"symbol must be a Symbol, not {type(symbol).__name__}")
    graph, inference = symbol._graph, None
    if shape is not None or dtype is not None:
        dtypes = {name: as_dtype(each) for name, each in (dtype or {}).items()}
        inference = Inference(graph, partial_shapes(shape or {}), dtypes)
        if shape is not None:
            inference.lowered()
    uncounted = () if count_aux else (node.name for node in auxiliary_variables(graph))
    return outline(
        graph, inference, weight_names(graph) - set(shape or ()), dict.fromkeys(uncounted, 0)
    )


def print_summary(
    symbol: Symbol,
    shape: Mapping[str, Sequence[int]] | None = None,
    line_length: int = 120,
    positions: Sequence[float] = (0.44, 0.64, 0.74, 1.0),
) -> int:
    """Print each layer with its output shape and its number of weights, and return their total.

    `positions` are the right edges of the columns, as fractions of the line or in characters.
    """
    layers = _layers(symbol, shape, count_aux=False)
    edges = [int(line_length * edge if positions[-1] <= 1 else edge) for edge in positions]

    def print_row(*cells: object) -> None:
        widths = (right - left for left, right in zip([0, *edges], edges))
        print("".join(printable(str(cell))[:n].ljust(n) for cell, n in zip(cells, widths)))

    print("_" * line_length)
    print_row("Layer (type)", "Output Shape", "Param #", "Previous Layer")
    print("=" * line_length)
    for layer in layers:
        if not layer.is_weight:
            before = [layers[i].name for i, _ in layer.sources if not layers[i].is_weight] or [""]
            size = shape_text(layer.outputs[0][0] and layer.outputs[0][0][1:])
            print_row(f"{layer.name}({layer.op or 'null'})", size, layer.parameters, before[0])
            for name in before[1:]:
                print_row("", "", "", name)
            print("_" * line_length)
    total = sum(layer.parameters for layer in layers)
    print(f"Total params: {total}", "_" * line_length, sep="\n")
    return total


def plot_network(
    symbol: Symbol,
    title: str = "plot",
    save_format: str = "pdf",
    shape: Mapping[str, Sequence[int]] | None = None,
    dtype: Mapping[str, Any] | None = None,
    node_attrs: Mapping[str, str] | None = None,
    hide_weights: bool = True,
) -> Any:
    """A `graphviz.Digraph` of the symbol, with all shapes if `shape` gives the inputs'."""
    picture = draw_layers(_layers(symbol, shape, dtype), hide_weights, dtype is not None)
    picture.name, picture.filename, picture.format = title, f"{title}.gv", save_format
    picture.node_attr.update(node_attrs or {})
    return picture


def draw_layers(layers: Sequence[Layer], hide_weights: bool = True, dtypes: bool = False) -> Any:
    """Nodes are numbered and labels escaped, so that no name from a file is read as markup."""
    try:
        import graphviz
    except ImportError:
        raise UnsupportedError("plots need the graphviz package: pip install graphviz") from None

    def label(*lines: str) -> str:
        escaped = (
            printable(line).replace("\\", "\\\\").replace("&", "&amp;") for line in lines if line
        )
        return graphviz.nohtml("\\n".join(escaped))

    font = {"fontname": "Helvetica", "fontsize": "10"}
    picture = graphviz.Digraph(
        node_attr={"shape": "box", "style": "filled,rounded", **font}, edge_attr=font
    )
    read = {source for layer in layers for source, _ in layer.sources}
    for position, layer in enumerate(layers):
        if layer.is_weight and hide_weights:
            continue
        kind = (layer.op or "").lower()
        colour = next(
            (c for part, c in _COLOURS.items() if part in kind), "#e6e6e6" if kind else "#a8dcd1"
        )
        last = "" if position in read else shape_text(layer.outputs[0][0], ", ")
        text = label(layer.name[:80], layer.op or "", *textwrap.wrap(layer.detail[:200], 36), last)
        picture.node(str(position), text, fillcolor=colour)
        for source, output in layer.sources:
            if not (layers[source].is_weight and hide_weights):
                shape, dtype = layers[source].output(output)
                kind = f" {dtype}" if dtypes else ""
                picture.edge(
                    str(source), str(position), label(" " + shape_text(shape, ", ") + kind)
                )
    return picture
