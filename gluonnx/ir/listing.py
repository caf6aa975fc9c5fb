"""The text of `debug_str`."""

from __future__ import annotations

from gluonnx.ir.graph import Entry, Graph, Node


def _named(entry: Entry) -> str:
    return f"{entry.node.name}({entry.output})"


def _paragraph(node: Node) -> list[str]:
    if node.is_variable:
        return [f"Variable:{node.name}"]
    inputs = [f"\targ[{i}]={_named(entry)}" for i, entry in enumerate(node.inputs)]
    attrs = [f"\t{key}={value}" for key, value in sorted(node.attrs.items())]
    heading = ["-" * 20, f"Op:{node.op}, Name={node.name}", "Inputs:"]
    return [*heading, *inputs, *(["Attrs:", *attrs] if attrs else [])]


def listing(graph: Graph) -> str:
    """The outputs, and then every node with its inputs and attributes."""
    lines = ["Symbol Outputs:"]
    lines += [f"\toutput[{i}]={_named(entry)}" for i, entry in enumerate(graph.outputs)]
    lines += [line for node in graph.nodes for line in _paragraph(node)]
    return "\n".join(lines) + "\n"
