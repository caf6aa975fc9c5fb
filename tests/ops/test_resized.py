"""On every recorded case, a program with dynamic axes means what one for the very sizes means."""

import os
import random

import numpy as np
import pytest

import gluonnx as mx
from gluonnx.backends.buffer import Buffer
from gluonnx.execution.graph import CompiledGraph
from gluonnx.ir.dims import symbol
from gluonnx.ir.types import Type
from gluonnx.primitives import random as draws
from tests.support import assert_close, recorded_cases

# Sessions for all cases take minutes, so by default only numpy runs them.
EXECUTOR = os.environ.get("GLUONNX_EXECUTOR", "numpy")


def outcome(graph, arrays, wrt):
    """The outputs and the gradients, or None for a refusal."""
    buffers = [Buffer(arrays[name].copy()) for name in graph.names]
    draws.seed(0)
    try:
        if not wrt:
            return [x.host for x in graph.predict(buffers, False, None)]
        run = graph.forward(buffers, True, None, tuple(map(graph.names.index, wrt)))
        heads = [Buffer(np.cos(x.host).astype(x.dtype)) for x in run.outputs]
        grads = run.backward([None if x.dtype == bool else x for x in heads])
        return [x.host for x in (*run.outputs, *grads)]
    except mx.MXNetError:
        return None


def resized(x, sizes):
    for axis, size in enumerate(x.shape):
        x = x.take(np.arange(sizes.get(size, size)) % max(size, 1), axis)
    return np.asarray(x, order="C")


@pytest.mark.parametrize("case", [pytest.param(x, id=name) for name, x in recorded_cases()])
def test_other_sizes_give_the_exact_result_or_its_refusal(case):
    arrays, source = case["arrays"], random.Random(0)
    sizes = sorted({size for name in case["inputs"] for size in arrays[name].shape if size > 1})
    with mx.np_shape(case["numpy"]), np.errstate(all="ignore"):
        graph = mx.sym.load_json(case["symbol"])._graph
        wrt = [*(case["train"] or {"grads": ()})["grads"]]
        for size in source.sample(sizes, min(len(sizes), 2)):
            axis = {size: symbol("n", least=2)}
            types = {
                name: Type(tuple(axis.get(n, n) for n in x.shape), x.dtype)
                for name, x in arrays.items()
                if name in case["inputs"]
            }
            shared = CompiledGraph(graph, (), EXECUTOR, types)
            for other in dict.fromkeys((size, 2, 3, size + 1, 2 * size)):
                given = arrays | {name: resized(arrays[name], {size: other}) for name in types}
                want = outcome(CompiledGraph(graph, (), EXECUTOR), given, wrt)
                got = outcome(shared, given, wrt)
                assert (got is None) == (want is None), f"{size} as {other}"
                for a, b in zip(got or (), want or (), strict=True):
                    assert_close(a, b, (2e-2 if b.dtype == np.float16 else 1e-4) * case["slack"])
