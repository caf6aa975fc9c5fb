"""The values and the gradients inside a graph, for monitors.

They come from a run of their own, on numpy. It leaves the random generator as it found it, so the
real run that follows draws the same numbers.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from gluonnx.backends.buffer import Buffer
from gluonnx.execution.graph import CompiledGraph
from gluonnx.ir.graph import VARIABLE, Entry, Graph, Node
from gluonnx.ir.types import Array
from gluonnx.ops.nodes import (
    auxiliary_variables,
    call_of,
    entry_name,
    internal_entries,
    output_count,
)
from gluonnx.primitives.random import drawing_from, generator

Named = list[tuple[str, Array]]


def _slots(node: Node) -> Iterator[tuple[str, Entry]]:
    return zip(() if node.is_variable else call_of(node).inputs, node.inputs)


def _input_name(node: Node, role: str) -> str:
    unnamed = node.op in ("Activation", "SoftmaxActivation")  # MXNet has no name for their input
    return f"{node.name}_{'input0' if unnamed else role}"


class Layers:
    """One run of a graph on arrays given by name."""

    def __init__(self, graph: Graph, arrays: Mapping[str, Array], training: bool) -> None:
        self._graph, self._training = graph, training
        self._arrays = {name: x.copy() for name, x in arrays.items()}
        self._draws = generator().bit_generator.state
        entries = internal_entries(graph)
        compiled = CompiledGraph(Graph(entries), (), "numpy")
        inputs = [Buffer(self._arrays[name]) for name in compiled.names]
        with drawing_from(self._draws):
            results = compiled.predict(inputs, training, None)
        self._values = {entry: x.host for entry, x in zip(entries, results)}

    def values(self, with_inputs: bool = False) -> Named:
        """Each layer's outputs, and before them its variables and its inputs as `LAYER_ROLE`."""
        found = []
        for node in self._graph.nodes:
            if node.is_variable:
                continue
            for role, entry in _slots(node) if with_inputs else ():
                found += [(entry.node.name, entry)] if entry.node.is_variable else []
                found.append((_input_name(node, role), entry))
            outputs = (Entry(node, i) for i in range(output_count(node)))
            found += [(entry_name(entry), entry) for entry in outputs]
        return [(name, self._values[entry]) for name, entry in found]

    def by_operator(self, with_inputs: bool) -> Iterator[tuple[str, str, Array]]:
        """The name, the operator and the value of each layer's inputs and outputs."""
        for node in self._graph.nodes:
            for role, entry in _slots(node) if with_inputs else ():
                yield _input_name(node, role), node.op, self._values[entry]
            for i in () if node.is_variable else range(output_count(node)):
                yield entry_name(Entry(node, i)), node.op, self._values[Entry(node, i)]

    def gradients(self, heads: Sequence[Buffer | None]) -> Named:
        """What each layer passes back to each input, as `LAYER_backward_ROLE`, the last first."""
        graph, probes = self._probed()
        if not probes:
            return []
        compiled = CompiledGraph(graph, (), "numpy")
        arrays = self._arrays | {name: zeros for name, (_, zeros) in probes.items()}
        inputs = [Buffer(arrays[name].copy()) for name in compiled.names]
        places = {name: i for i, name in enumerate(compiled.names)}
        wrt = tuple(places[name] for name in probes)
        with drawing_from(self._draws):
            grads = compiled.forward(inputs, self._training, None, wrt).backward(heads)
        return [(label, grad.host) for (label, _), grad in zip(probes.values(), grads)][::-1]

    def _probed(self) -> tuple[Graph, dict[str, tuple[str, Array]]]:
        """The graph with a variable of zeros added to each input, which then has its gradient."""
        states, originals = auxiliary_variables(self._graph), iter(self._graph.nodes)
        probes: dict[str, tuple[str, Array]] = {}

        def change(node: Node) -> Node:
            inputs = list(node.inputs)
            for i, (role, entry) in enumerate(_slots(next(originals))):
                if self._values[entry].dtype.kind == "f" and entry.node not in states:
                    name = f"<probe {len(probes)}>"
                    probes[name] = (
                        f"{node.name}_backward_{role}",
                        np.zeros_like(self._values[entry]),
                    )
                    operands = inputs[i], Entry(Node(VARIABLE, name))
                    inputs[i] = Entry(Node("elemwise_add", name, {}, operands))
            return node if node.is_variable else replace(node, inputs=tuple(inputs))

        return self._graph.rewrite(change), probes
