"""Cutting what a Python function builds out of the surrounding graph, for control flow."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from gluonnx.attribute import AttrScope
from gluonnx.base import NotTraceable
from gluonnx.ir.graph import VARIABLE, Entry, Graph, Node
from gluonnx.ir.mode import mode
from gluonnx.ir.names import Names
from gluonnx.ops.nodes import SUBGRAPH_NAME, call_of, entry_name

_numbers = itertools.count()


class Cut(NamedTuple):
    """A subgraph, and for each of its variables the loop's own entry or the outer one."""

    graph: Graph
    sources: list[Entry]


class Scope(AttrScope):
    """A `with` block that marks the nodes made in it as those of one subgraph."""

    def __init__(self, name: str) -> None:
        self._mark = f"{name}{next(_numbers)}"
        super().__init__(**{SUBGRAPH_NAME: self._mark})

    def cut(self, outputs: Sequence[Entry], own: Sequence[Entry] = ()) -> Cut:
        """The subgraph of the marked nodes and of whatever depends on them or on `own`."""
        nodes = Graph(outputs).nodes
        names = Names(node.name for node in nodes if node.is_variable and Entry(node) not in own)
        copies: dict[Node, Node] = {}
        variables: dict[Entry | str, Node] = {}
        sources: dict[Node, Entry] = {}

        def inner(entry: Entry) -> Entry:
            if entry.node in copies:
                return Entry(copies[entry.node], entry.output)
            named = entry.node.is_variable and entry not in own
            key = entry.node.name if named and mode.trace is None else entry
            if key not in variables:
                repeated = any(node.name == entry.node.name for node in variables.values())
                name = entry_name(entry)
                variables[key] = Node(
                    VARIABLE, name if named and not repeated else names.claim(name)
                )
                sources[variables[key]] = entry
            return Entry(variables[key])

        for node in nodes:
            follows = any(entry.node in copies or entry in own for entry in node.inputs)
            if not node.is_variable and (follows or node.attrs.get(SUBGRAPH_NAME) == self._mark):
                _check_traceable(node)
                attrs = {key: value for key, value in node.attrs.items() if key != SUBGRAPH_NAME}
                copies[node] = replace(node, attrs=attrs, inputs=tuple(map(inner, node.inputs)))
        graph = Graph(_computed([*map(inner, outputs)]))
        return Cut(graph, [sources[node] for node in graph.variables])


def _computed(outputs: Sequence[Entry]) -> list[Entry]:
    """MXNet needs each output of a subgraph to come from an operator, and to be listed once."""
    return [
        Entry(Node("_copy", f"{entry.node.name}_copy{i}", {}, (entry,), np_shape=mode.np_shape))
        if entry.node.is_variable or entry in outputs[:i]
        else entry
        for i, entry in enumerate(outputs)
    ]


def _check_traceable(node: Node) -> None:
    if mode.trace is None:
        return
    op, attrs, _, _ = call_of(node)
    if op.aux and mode.training and not attrs.get("use_global_stats"):
        raise NotTraceable(f"{node!r} updates running statistics inside control flow")
    if op.name == "Custom":
        raise NotTraceable(f"{node!r} calls Python code inside control flow")
