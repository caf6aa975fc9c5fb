"""`If`: running one of two programs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from gluonnx.base import ShapeError
from gluonnx.ir.dims import substitute
from gluonnx.ir.equations import same_size
from gluonnx.ir.types import Array, Type
from gluonnx.primitives import bodies
from gluonnx.primitives.bodies import Bindings
from gluonnx.primitives.evaluator import evaluator
from gluonnx.primitives.gradient import gradients
from gluonnx.primitives.program import Program
from gluonnx.primitives.tensor import Tensor, Writer, expect_shape, has_shape, primitive

Branch = Callable[[list[Tensor]], Sequence[Tensor]]


def _types(*inputs: Tensor, then: Program, otherwise: Program, sizes: Bindings) -> list[Type]:
    return [Type(substitute(x.shape, dict(sizes)), x.dtype) for x in then.outputs]


@primitive("If", _types, sized=True, sparse_grads=True)
def _if(
    condition: Array, *inputs: Array, then: Program, otherwise: Program, sizes: Bindings
) -> list[Array]:
    return evaluator(then if condition else otherwise, sizes)(inputs)


@_if.onnx
def _if_onnx(
    writer: Writer,
    condition: Tensor,
    *inputs: Tensor,
    then: Program,
    otherwise: Program,
    sizes: Bindings,
) -> list[str]:
    first, second = (writer.subgraph(each, inputs) for each in (then, otherwise))
    return writer.nodes(len(then.outputs), "If", condition, then_branch=first, else_branch=second)


@_if.vjp
def _if_vjp(
    grads: Any,
    outs: Any,
    condition: Tensor,
    *inputs: Tensor,
    then: Program,
    otherwise: Program,
    sizes: Bindings,
) -> list[Tensor | None]:
    grads = grads if isinstance(grads, list) else [grads]
    seeded = [i for i in bodies.floating(then.outputs) if grads[i] is not None]
    wrt = bodies.floating(inputs)

    def backward(program: Program) -> Branch:
        def function(values: list[Tensor]) -> list[Tensor]:
            outputs = program.replay(values[: len(inputs)], sizes=dict(sizes))
            heads = values[len(inputs) :]
            return gradients([outputs[i] for i in seeded], heads, [values[i] for i in wrt])

        return function

    given = [*inputs, *(grads[i] for i in seeded)]
    results = branch(condition, backward(then), backward(otherwise), given) if wrt else []
    found = dict(zip(wrt, results))
    return [None, *map(found.get, range(len(inputs)))]


def _check_alike(first: Tensor, second: Tensor, position: int) -> None:
    for one, other in ((first, second), (second, first)):
        if not has_shape(one):
            expect_shape(one, other.shape, f"output {position}")
    alike = first.ndim == second.ndim and all(map(same_size, first.shape, second.shape))
    if not alike or first.dtype != second.dtype:
        raise ShapeError(
            f"output {position} is {first} in one branch and {second} in the other; "
            "they must have the same shape and dtype"
        )


def branch(
    condition: Tensor, then: Branch, otherwise: Branch, given: Sequence[Tensor]
) -> list[Tensor]:
    """`then(given)` if a bool of rank 0 holds, or else `otherwise(given)`. Only one of them runs.

    They may use no tensor but their arguments.
    """

    def both(inputs: list[Tensor]) -> list[Tensor]:
        first, second = then(inputs), otherwise(inputs)
        for position, pair in enumerate(zip(first, second, strict=True)):
            _check_alike(*pair, position)
        return [*first, *second]

    traced = bodies.trace(both, given)
    draws, count = bodies.draws_in(traced), len(traced.outputs) // 2
    (first, sizes), (second, more) = (
        bodies.close(Program((*traced.inputs, *draws), outputs))
        for outputs in (traced.outputs[:count], traced.outputs[count:])
    )
    inputs = (*given, *traced.inputs[len(given) :], *map(bodies.redraw, draws))
    return _if.several(condition, *inputs, then=first, otherwise=second, sizes=(*sizes, *more))
