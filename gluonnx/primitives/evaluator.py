"""A small program as a bare sequence of numpy kernels."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from gluonnx.ir.dims import Size, depends_on_data, substitute
from gluonnx.ir.types import Array
from gluonnx.primitives.program import Program
from gluonnx.primitives.tensor import Tensor


def evaluator(
    program: Program, sizes: Iterable[tuple[str, Size]] = ()
) -> Callable[[Sequence[Array]], list[Array]]:
    """`program.run` without the bookkeeping, which would outweigh the kernels."""
    known = dict(sizes)
    if any(depends_on_data(x.shape) for step in program.steps for x in step.results):
        return functools.partial(program.run, sizes=known)
    slots = {x.key: i for i, x in enumerate(program.inputs)}
    inner: list[Array] = []

    def slot(x: Tensor) -> int:
        if x.step is None or x.key not in slots:
            slots[x.key] = len(program.inputs) + len(inner)
            inner.append(np.empty(0) if x.array is None else x.array)
        return slots[x.key]

    plan = []
    for step in program.steps:
        attrs = {name: substitute(value, known) for name, value in step.attrs.items()}
        kernel = functools.partial(step.primitive.kernel, **attrs)
        plan.append((kernel, [*map(slot, step.inputs)], [*map(slot, step.outputs())]))
    outputs = [*map(slot, program.outputs)]

    def run(arrays: Sequence[Array]) -> list[Array]:
        values = [*arrays, *inner]
        for kernel, sources, targets in plan:
            result = kernel(*[values[i] for i in sources])
            if type(result) is np.ndarray:
                values[targets[0]] = result
                continue
            for i, each in zip(targets, result if type(result) in (tuple, list) else [result]):
                values[i] = np.asarray(each)
        return [values[i] for i in outputs]

    return run
