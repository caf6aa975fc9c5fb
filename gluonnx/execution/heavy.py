"""Heavy imperative calls, as compiled graphs of one node.

The choice follows from shapes and from the calls so far, never from a clock, so that a program
gives the same results on each run.
"""

from __future__ import annotations

import math
import os
import weakref
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from typing import Any

from gluonnx.backends.buffer import Buffer
from gluonnx.backends.choice import executor_name
from gluonnx.backends.work import work_of
from gluonnx.execution.graph import CompiledGraph
from gluonnx.ir.dims import is_static
from gluonnx.ir.graph import VARIABLE, Entry, Graph, Node
from gluonnx.ir.mode import mode
from gluonnx.ir.types import FLOAT16, FLOAT32, FLOAT64, Type
from gluonnx.ops.nodes import output_count
from gluonnx.ops.registry import Operator
from gluonnx.primitives.program import REFUSALS, Program
from gluonnx.transforms.legalize import all_steps, loses_precision

_LEAST_ELEMENTS = 1 << 14  # of all inputs; fewer are not even considered
_ELEMENTS_FOR_A_SESSION = 1 << 22  # numpy takes about as long over these as opening one does
_LEAST_WORK = 1_000_000  # multiply-adds; less is over before a session's run has begun
_MOST_SIGNATURES = 256
_WEIGHT_ROLES = ("weight", "parameters")
# numpy does one of these in a single pass, nearly as fast as onnxruntime.
_ONE_PASS = {"Add", "Cast", "Concat", "Div", "Expand", "Mul", "Neg", "Slice", "Split", "Sub"}
_FREE = {"Reshape", "WithGradient"}


class _Signature:
    """What is known of the calls of one operator with the same attributes, dtypes and ranks."""

    def __init__(self, node: Node, weights: Sequence[int]) -> None:
        self._node, self._weights = node, weights
        self._calls = self._elements = 0  # so far
        self._light, self._heavy = 0, math.inf  # the numbers of elements found to be so
        self._is_one_pass = False
        self._shared: CompiledGraph | None = None
        # By a weight, its version in the first call, and later the graph that has it as a constant.
        self._layers = weakref.WeakKeyDictionary[Buffer, Hashable | CompiledGraph]()

    def graph(
        self, op: Operator, attrs: dict[str, Any], buffers: Sequence[Buffer], elements: int
    ) -> CompiledGraph | None:
        self._calls, self._elements = self._calls + 1, self._elements + elements
        if self._calls < 2 and elements < _ELEMENTS_FOR_A_SESSION:
            return None
        if self._light < elements < self._heavy:
            self._weigh(op, attrs, buffers, elements)
        is_early = self._is_one_pass and (
            self._calls < 2 or self._elements < 2 * _ELEMENTS_FOR_A_SESSION
        )
        if elements < self._heavy or is_early:
            return None
        if self._weights and not mode.recording and (layer := self._layer(buffers)):
            return layer
        self._shared = self._shared or self._compiled(())
        return self._shared

    def _weigh(
        self, op: Operator, attrs: dict[str, Any], buffers: Sequence[Buffer], elements: int
    ) -> None:
        try:
            program = Program.trace(
                lambda *x: op(x, attrs), [Type(x.shape, x.dtype) for x in buffers]
            )
        except REFUSALS:
            return
        names = [step.primitive.name for step in program.steps if step.primitive.name not in _FREE]
        self._is_one_pass = len(names) < 2 and _ONE_PASS.issuperset(names)
        least = _LEAST_WORK * (4 if self._is_one_pass else 1)
        if names and _suits_a_session(program) and work_of(program) >= least:
            self._heavy = elements
        else:
            self._light = elements

    def _layer(self, buffers: Sequence[Buffer]) -> CompiledGraph | None:
        weight = buffers[self._weights[0]]
        known = self._layers.get(weight)
        if not isinstance(known, CompiledGraph):
            is_same = known == weight.version
            known = self._compiled(self._weights) if is_same else weight.version
            self._layers[weight] = known
        return known if isinstance(known, CompiledGraph) else None

    def _compiled(self, weights: Sequence[int]) -> CompiledGraph:
        from gluonnx.backends.cpu.arena import SHARING_CPU  # importing onnxruntime takes a while

        _owner[:] = [os.getpid()]
        outputs = (Entry(self._node, i) for i in range(output_count(self._node)))
        return CompiledGraph(Graph(outputs), [str(i) for i in weights], SHARING_CPU)


def _suits_a_session(program: Program) -> bool:
    """onnxruntime's fast kernels are for float32, and it rounds float16 elsewhere than numpy."""
    steps = all_steps(program)
    dtypes = {x.dtype for x in (*program.inputs, *program.outputs)}
    return (
        FLOAT32 in dtypes
        and not dtypes & {FLOAT16, FLOAT64}
        and is_static([x.shape for x in program.outputs])
        and all(x.primitive.has_onnx_form and not x.primitive.prefer_numpy for x in steps)
        and not any(map(loses_precision, steps))
    )


_signatures: OrderedDict[Hashable, _Signature] = OrderedDict()  # the least recently used first
_owner: list[int] = []  # the process that has the arena, whose lock a forked child may find taken


def graph_for(
    op: Operator, attrs: dict[str, Any], buffers: Sequence[Buffer]
) -> CompiledGraph | None:
    """The graph that is to run a call, whose names are the inputs' positions; or None for numpy."""
    elements = sum([math.prod(x.shape) for x in buffers])
    if elements < _LEAST_ELEMENTS or op.mutates or op.states or op.takes_any_attribute:
        return None
    if executor_name() == "numpy" or (_owner and _owner[0] != os.getpid()):
        return None
    roles = op.input_names(attrs, len(buffers))[: len(buffers)]
    weights = [i for i, role in enumerate(roles) if role.endswith(_WEIGHT_ROLES)]
    weights += [i for i, role in enumerate(roles) if weights and role == "bias"]
    fixed = weights + [i for i, role in enumerate(roles) if role == "gamma"]  # tell layers apart
    types = [(x.shape if i in fixed else len(x.shape), x.dtype) for i, x in enumerate(buffers)]
    key = op.name, repr(attrs), *types, mode.training, mode.np_shape
    if (signature := _signatures.pop(key, None)) is None:
        inputs = tuple(Entry(Node(VARIABLE, str(i))) for i in range(len(buffers)))
        signature = _Signature(Node(op.name, op.name, attrs, inputs, (), mode.np_shape), weights)
        if len(_signatures) >= _MOST_SIGNATURES:
            _signatures.popitem(last=False)
    _signatures[key] = signature
    return signature.graph(op, attrs, buffers, elements)
