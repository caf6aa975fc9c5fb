"""Steps that stand for a whole MXNet operator, or for something that MXNet lacks."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from gluonnx import primitives as prim
from gluonnx.base import MXNetError, UnsupportedError
from gluonnx.ir.graph import Graph, topological_order
from gluonnx.ir.mode import mode, switched
from gluonnx.ir.types import Array, DType, Type
from gluonnx.ops.registry import find
from gluonnx.primitives.program import Program, array_of
from gluonnx.primitives.tensor import Key, Primitive, Step, Tensor, placeholder
from gluonnx.transforms.decompose import Subgraph


class Inexpressible(Primitive):
    """A primitive that has no MXNet form, and knows why."""

    title: str
    reason: MXNetError


def _run(
    inputs: Sequence[Tensor], op: str, attrs: Mapping[str, Any], subgraphs: Sequence[Graph] = ()
) -> list[Tensor]:
    operator = find(op)
    counted = {"num_args": len(inputs)} if "num_args" in operator.parsers else {}
    parsed = operator.parse({**counted, **attrs})
    with switched(np_shape=False):
        results = operator(inputs, parsed, [*map(Subgraph, subgraphs)])
    return results[: len(operator.output_names(parsed))]


def _kernel(*arrays: Array, **call: Any) -> list[Array]:
    with switched(building=False):
        return [*map(array_of, _run([*map(prim.constant, arrays)], **call))]


def _types(*inputs: Tensor, **call: Any) -> list[Type]:
    return [x.type for x in _run([placeholder(*x.type, x.name) for x in inputs], **call)]


# An operator may draw numbers, so the step is never folded.
LAYER = Primitive("Layer", _kernel, _types, standard=False, random=True)


def layer_outputs(op: str, *inputs: Tensor | None, **attrs: Any) -> list[Tensor]:
    """Apply the MXNet operator `op`. In a program that is one step, which raising keeps whole."""
    given = [x for x in inputs if x is not None]
    try:
        if all(x.array is not None for x in given):
            return _run(given, op, attrs)
        return LAYER.several(*given, op=op, attrs=attrs)
    except MXNetError as error:  # ONNX may allow what MXNet's operator does not
        raise UnsupportedError(str(error)) from error


def layer(op: str, *inputs: Tensor | None, **attrs: Any) -> Tensor:
    return layer_outputs(op, *inputs, **attrs)[0]


def with_layers_inlined(results: Sequence[Tensor], inputs: Collection[Key]) -> list[Tensor]:
    """The results of the current node, with the primitives of each layer in place of its step."""

    def own(tensors: Sequence[Tensor]) -> list[Step]:
        steps = (x.step for x in tensors if x.key not in inputs and x.array is None)
        return [step for step in steps if step and step.scope == mode.scope and step.results]

    def inline(step: Step, operands: list[Tensor], attrs: dict[str, Any]) -> list[Tensor] | None:
        return _run(operands, **attrs) if step.primitive is LAYER else None

    steps = topological_order(own(results), lambda step: own((*step.inputs, *step.after)))
    if not any(step.primitive is LAYER for step in steps):
        return [*results]
    read = [*results, *(x for step in steps for x in (*step.inputs, *step.after))]
    outer = [*{x.key: x for x in read if x.step and not own([x])}.values()]
    return Program(outer, results).replay(outer, inline)


def named_after(x: Tensor, weight: Tensor) -> Tensor:
    """`x`, which is `weight` in another layout, as the constant that takes its place and name."""
    return x if x.step is not None else prim.constant(x.array, name=weight.name)


def converted(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype == dtype else named_after(prim.cast(x, dtype), x)
