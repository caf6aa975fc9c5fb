"""The symbol graph: MXNet operators by name, with their attributes as the user spelled them.

Nodes are told apart by identity, because real files repeat names. What they compute never changes,
but `Symbol._set_attr` may add notes.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

VARIABLE = "null"
T = TypeVar("T")
Links = list[tuple[int, int]]


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    op: str
    name: str
    attrs: Mapping[str, Any] = field(default_factory=dict)  # text, unless a value is dynamic
    inputs: tuple[Entry, ...] = ()
    subgraphs: tuple[Graph, ...] = ()
    np_shape: bool = False  # whether shapes in `attrs` mark an unknown size with -1 and not 0
    serial: int = field(default_factory=itertools.count().__next__)  # in order of creation

    @property
    def is_variable(self) -> bool:
        return self.op == VARIABLE

    def __repr__(self) -> str:
        return f"{'variable' if self.is_variable else self.op} {self.name!r}"


class Entry(NamedTuple):
    """One output of a node."""

    node: Node
    output: int = 0


class Graph:
    """Everything that some outputs depend on."""

    def __init__(self, outputs: Iterable[Entry]) -> None:
        self.outputs = tuple(outputs)

    @cached_property
    def nodes(self) -> list[Node]:
        """In MXNet's order: depth first, inputs before the node that reads them."""
        heads = [entry.node for entry in self.outputs]
        return topological_order(heads, lambda node: [entry.node for entry in node.inputs])

    @cached_property
    def variables(self) -> list[Node]:
        return [node for node in self.nodes if node.is_variable]

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle and copy as a flat table, because both recurse through nested nodes."""
        number = {node: i for i, node in enumerate(self.nodes)}

        def links(entries: Iterable[Entry]) -> Links:
            return [(number[node], output) for node, output in entries]

        table = [(replace(node, inputs=()), links(node.inputs)) for node in self.nodes]
        return _relink, (table, links(self.outputs))

    def rewrite(self, change: Callable[[Node], Node | Sequence[Entry]]) -> Graph:
        """Pass each node, its inputs already rewritten, to `change`.

        It returns the node to use, or one entry for each of the node's outputs.
        """
        new: dict[Node, Node | Sequence[Entry]] = {}

        def moved(entry: Entry) -> Entry:
            target = new[entry.node]
            return Entry(target, entry.output) if isinstance(target, Node) else target[entry.output]

        for node in self.nodes:
            inputs = tuple(map(moved, node.inputs))
            new[node] = change(node if inputs == node.inputs else replace(node, inputs=inputs))
        return Graph(map(moved, self.outputs))


def _relink(table: list[tuple[Node, Links]], outputs: Links) -> Graph:
    nodes: list[Node] = []
    for node, links in table:
        nodes.append(replace(node, inputs=tuple(Entry(nodes[i], output) for i, output in links)))
    return Graph(Entry(nodes[i], output) for i, output in outputs)


def topological_order(heads: Iterable[T], sources: Callable[[T], Iterable[T]]) -> list[T]:
    """Depth-first post-order, without recursion, so that depth is no limit."""
    order: list[T] = []
    seen: set[T] = set()
    stack: list[tuple[Any, Any]] = [(None, iter(heads))]
    while stack:
        item, pending = stack[-1]
        for source in pending:
            if source not in seen:
                seen.add(source)
                stack.append((source, iter(sources(source))))
                break
        else:
            stack.pop()
            order.append(item)
    return order[:-1]
