"""The programs inside control flow: tracing them, running them often, and their gradients.

A loop's body takes its carried values, one row of each scanned tensor and its captured tensors.
It returns the new carried values and one row of each stacked result.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from gluonnx.base import UnsupportedError
from gluonnx.ir.dims import Atom, Dim, Shape, Size, depends_on_data, substitute, symbol, symbols_in
from gluonnx.ir.mode import switched
from gluonnx.primitives.gradient import gradients
from gluonnx.primitives.program import Program
from gluonnx.primitives.tensor import (
    INPUT,
    Key,
    Pending,
    RankUnknown,
    Step,
    Tensor,
    expect_shape,
    has_shape,
    placeholder,
)

Bindings = tuple[tuple[str, Size], ...]  # each symbol of a body, and what it is outside

_VIEWS = ("Expand", "Reshape", "Slice", "Split", "Transpose")  # cheaper to redo than to keep


def trace(function: Callable[[list[Tensor]], Sequence[Tensor]], like: Sequence[Tensor]) -> Program:
    """What `function` builds from inputs like these. Shapes that it infers reach the originals.

    Tensors whose data-dependent sizes the inputs have follow them as further inputs.
    """
    inputs: list[Tensor] = [
        Pending(x.dtype, x.shape if has_shape(x) else None, x.name) for x in like
    ]
    try:
        with switched(building=True):
            outputs = function(inputs)
    finally:
        for outer, inner in zip(like, inputs):
            if has_shape(inner):
                expect_shape(outer, inner.shape, "an input")
    sizes = symbols_in([x.shape for x in inputs])
    sources = {atom.source.key: atom.source for atom in sizes if atom.source is not None}
    program = Program((*inputs, *sources.values()), outputs)
    if any(step.primitive is INPUT for step in program.steps):  # a part could not be built yet
        raise RankUnknown()
    return program


def draws_in(program: Program) -> list[Tensor]:
    """The random values of a program. They are drawn outside it, where gradients can see them."""
    steps = [step for step in program.steps if step.primitive.random]
    for step in steps:
        if step.inputs or "shape" not in step.attrs:
            raise UnsupportedError(
                f"{step.primitive} in {step.scope!r} cannot run inside control flow; "
                "move it out, or use the functions of mx.nd.contrib"
            )
    return [x for step in steps for x in step.outputs()]


def redraw(draw: Tensor, leading: Shape = ()) -> Tensor:
    """New values from the distribution of `draw`, with `leading` axes in front."""
    assert draw.step is not None
    return draw.step.primitive(**draw.step.attrs | {"shape": (*leading, *draw.shape)})


def invariants(program: Program, varying: Iterable[Tensor]) -> list[Tensor]:
    """The tensors that are the same in every iteration, and that the varying part reads."""
    changing = {x.key for x in varying}
    read = list(program.outputs)
    for step in program.steps:
        if any(x.key in changing for x in (*step.inputs, *step.after)):
            changing.update(x.key for x in step.outputs())
            read += (*step.inputs, *step.after)
    return [*{x.key: x for x in read if x.step is not None and x.key not in changing}.values()]


def close(program: Program) -> tuple[Program, Bindings]:
    """A copy that refers to nothing outside it, not even to the source of a size."""
    outer = {atom.text: atom for atom in symbols_in([x.shape for x in program.inputs])}
    counted = [name for name, atom in outer.items() if atom.source is not None]
    renamed = {name: symbol(f"{name}_inner", least=0) for name in counted}
    inputs = [placeholder(substitute(x.shape, renamed), x.dtype, x.name) for x in program.inputs]
    with switched(building=True, equations=None):
        body = Program(inputs, program.replay(inputs, sizes=renamed))
    mentioned = [x.shape for x in inputs], [[*step.attrs.values()] for step in body.steps]
    sizes = {atom.text: _size(atom) for atom in symbols_in(mentioned) if atom.source is None}
    sizes.update({inner.text: _size(outer[name]) for name, inner in renamed.items()})
    if any(depends_on_data(x.shape) for x in body.outputs):
        raise UnsupportedError(
            "the shape of a result depends on values inside the control flow; pad it to a fixed one"
        )
    return body, tuple(sizes.items())


def _size(atom: Atom) -> Size:
    return Dim({(atom,): 1})


def floating(tensors: Sequence[Tensor], start: int = 0, stop: int | None = None) -> list[int]:
    """The positions in a range of the tensors that have gradients."""
    return [i for i in range(len(tensors))[start:stop] if tensors[i].dtype.kind == "f"]


class Product(NamedTuple):
    """A term `left.T @ right` of the gradient for the input at `position`."""

    position: int
    left: Key
    right: Key


class Pullback:
    """The body of the loop that sends gradients back through the iterations of another.

    `program` carries the gradients of the inputs at `flowing` and the running totals for those at
    `summed`. It scans `residuals`, which are values of the forward body, and then the gradients of
    the outputs at `seeded`. It captures what the forward body does, and stacks `stacked`.

    Attributes:
        rows: for the position of each scanned input, the key of its gradient.
        products: left out of the totals, to be taken over all iterations as one matrix product.
    """

    def __init__(self, body: Program, carried: int, scanned: int, seeded: Sequence[int]) -> None:
        varying = carried + scanned
        self.flowing = floating(body.inputs, 0, carried)
        self.products: list[Product] = []
        outputs = [body.outputs[i] for i in (*self.flowing, *seeded)]
        heads = [placeholder(x.shape, x.dtype) for x in outputs]
        wrt = floating(body.inputs)
        with switched(building=True, equations=None):
            grads = dict(zip(wrt, gradients(outputs, heads, [body.inputs[i] for i in wrt])))
            self.rows = {i: grads[i].key for i in wrt if carried <= i < varying and grads[i].step}
            stacked = {key: grads[i] for i, key in self.rows.items()}
            terms = {i: self._left_to_sum(i, grads[i], stacked) for i in wrt if i >= varying}
            self.summed = [i for i, each in terms.items() if each]
            totals = [placeholder(*body.inputs[i].type) for i in self.summed]
            results = [grads[i] for i in self.flowing]
            results += [sum(terms[i], total) for i, total in zip(self.summed, totals)]
        captured, count = body.inputs[varying:], len(self.flowing)
        offered = [*body.inputs[:varying], *filter(_worth_keeping, _made_by(body))]
        used = Program((*offered, *captured, *heads, *totals), (*results, *stacked.values())).used
        self.residuals = [x for x in offered if x.key in used]
        kept = {x.key for x in self.residuals}
        self.stacked = [x for key, x in stacked.items() if key not in kept]
        self.program = Program(
            (*heads[:count], *totals, *self.residuals, *heads[count:], *captured),
            (*results, *self.stacked),
        )

    def _left_to_sum(self, position: int, grad: Tensor, stacked: dict[Key, Tensor]) -> list[Tensor]:
        """The terms of a gradient, apart from the products, whose factors go into `stacked`."""
        terms, pending = [], [grad]
        while pending:
            x = pending.pop()
            if x.step is not None and _is_plain_sum(x.step):
                pending += x.step.inputs
            elif x.step is not None and _is_product_over_rows(x.step):
                left, right = x.step.inputs
                stacked.update({left.key: left, right.key: right})
                self.products.append(Product(position, left.key, right.key))
            elif x.array is None or x.array.any():
                terms.append(x)
        return terms


def _made_by(body: Program) -> list[Tensor]:
    return [x for step in body.steps for x in step.outputs()]


def _worth_keeping(x: Tensor) -> bool:
    is_computed = x.step is not None and x.step.primitive.name not in _VIEWS
    return is_computed and not depends_on_data(x.shape)


def _is_plain_sum(step: Step) -> bool:
    """Whether it adds up two gradients, at least one of them a product."""
    if step.primitive.name != "Add" or step.inputs[0].shape != step.inputs[1].shape:
        return False
    return any(x.step is not None and _is_product_over_rows(x.step) for x in step.inputs)


def _is_product_over_rows(step: Step) -> bool:
    return (
        step.primitive.name == "Gemm"
        and len(step.inputs) == 2
        and (step.attrs.get("transA", 0), step.attrs.get("transB", 0)) == (1, 0)
        and all(x.step is not None and not depends_on_data(x.shape) for x in step.inputs)
    )
