"""On seeded random graphs, every way of running gives the same values and gradients."""

import random

import numpy as np
import pytest

import gluonnx as mx
from gluonnx import gluon, nd
from tests.support import assert_close, rand, run_onnx

SHAPES = [(2, 3, 4), (2, 3, 4), (3, 1)]
LENGTH = 12

# Each takes operands of any shape and keeps values near 1, so that rounding errors stay small.
UNARY = [
    lambda F, x: F.tanh(x),
    lambda F, x: F.sigmoid(x * 2) - 0.3,
    lambda F, x: F.relu(x),
    lambda F, x: F.sin(x) * x,
    lambda F, x: F.log1p(F.square(x)),
    lambda F, x: F.expm1(F.softsign(x)),
    lambda F, x: F.rsqrt(F.abs(x) + 1),
    lambda F, x: F.erf(x),
    lambda F, x: F.clip(x, -0.61, 0.73),
    lambda F, x: F.smooth_l1(x, scalar=1.5),
    lambda F, x: 1.5 ** F.cos(x),
    lambda F, x: F.LeakyReLU(x, act_type="elu"),
    lambda F, x: F.Activation(x, act_type="softrelu"),
    lambda F, x: F.stop_gradient(x) + x / 2,
    lambda F, x: F.cast(F.cast(x, "float64") / 3, "float32"),
    lambda F, x: F.transpose(x),
    lambda F, x: F.flatten(x),
]
ALONG_AN_AXIS = [
    lambda F, x, axis: F.softmax(x, axis=axis),
    lambda F, x, axis: F.log_softmax(x, axis=axis) / 2,
    lambda F, x, axis: F.mean(x, axis=axis, keepdims=True),
    lambda F, x, axis: F.sum(x, axis=axis) / 3,
    lambda F, x, axis: F.prod(F.cos(x), axis=axis),
    lambda F, x, axis: F.max(x, axis=axis, keepdims=True),
    lambda F, x, axis: F.flip(x, axis=axis),
    lambda F, x, axis: F.swapaxes(x, 0, axis),
    lambda F, x, axis: F.expand_dims(x, axis),
    lambda F, x, axis: F.slice_axis(x, axis=axis, begin=-1, end=None),
    lambda F, x, axis: F.broadcast_sub(x, F.slice_axis(x, axis=axis, begin=0, end=1)),
    lambda F, x, axis: F.repeat(x, 2, axis=axis),
    lambda F, x, axis: F.concat(x, -x, dim=axis),
    lambda F, x, axis: F.take(x, F.arange(3) * 2 - 1, axis=axis),
]
BINARY = [
    lambda F, a, b: F.broadcast_add(a, b) / 2,
    lambda F, a, b: F.broadcast_sub(a, b),
    lambda F, a, b: F.broadcast_mul(a, F.tanh(b)),
    lambda F, a, b: F.broadcast_div(a, F.square(b) + 1),
    lambda F, a, b: F.broadcast_maximum(a, b + 0.013),
    lambda F, a, b: F.broadcast_hypot(a, F.exp(F.tanh(b))),
    lambda F, a, b: F.broadcast_power(F.sigmoid(a) + 0.5, F.sin(b)),
    lambda F, a, b: F.broadcast_mul(F.broadcast_greater(a, b + 0.013), a),
]


def _broadcasts(a, b):
    return all(1 in (m, n) or m == n for m, n in zip(a.shape[::-1], b.shape[::-1]))


def _multiplies(a, b):
    return b.shape[0] == a.shape[-1] and a.ndim + b.ndim < 7


def _random_step(source, pools):
    """A function, the positions of operands that suit it in each pool, and its other arguments."""
    count = len(pools[0])
    first = source.randrange(count // 2, count)
    x, kind = pools[0][first], source.random()

    def partners(fits):
        return [i for i in range(count) if all(fits(pool[first], pool[i]) for pool in pools)]

    if kind < 0.25:
        return source.choice(UNARY), [first], []
    if kind < 0.55:
        return source.choice(ALONG_AN_AXIS), [first], [source.randrange(x.ndim)]
    if kind < 0.65 and (fitting := partners(_multiplies)):
        return (lambda F, a, b: F.dot(a, b) / 3), [first, source.choice(fitting)], []
    second = source.choice(partners(_broadcasts))
    return source.choice(BINARY), source.sample([first, second], 2), []


class RandomGraph(gluon.HybridBlock):
    """Its outputs are the values that no step reads, so that every step counts."""

    def __init__(self, seed, *shapes):
        super().__init__()
        source, pools = random.Random(seed), [[*map(nd.zeros, each)] for each in shapes]
        self.steps = []
        for _ in range(LENGTH):
            function, operands, others = step = _random_step(source, pools)
            for pool in pools:
                pool.append(function(nd, *(pool[i] for i in operands), *others))
            self.steps.append(step)

    def hybrid_forward(self, F, *inputs):
        pool = list(inputs)
        for function, operands, others in self.steps:
            pool.append(function(F, *(pool[i] for i in operands), *others))
        read = {i for _, operands, _ in self.steps for i in operands}
        return [F.sin(x) for i, x in enumerate(pool) if i not in read]


def values_and_gradients(net, arrays):
    inputs = [*map(nd.array, arrays)]
    for x in inputs:
        x.attach_grad()
    with mx.autograd.record():
        outputs = net(*inputs)
    mx.autograd.backward(outputs)
    return [*outputs, *(x.grad for x in inputs)]


def exported(net, arrays):
    feeds = {f"x{i}": x for i, x in enumerate(arrays)}
    outputs = mx.sym.Group(net.hybrid_forward(mx.sym, *map(mx.sym.var, feeds)))
    both = mx.sym.Group([outputs, outputs.gradient(list(feeds))])
    shapes = [feeds[name].shape for name in both.list_arguments()]
    mx.onnx.export_model(both, {}, shapes, [np.float32] * len(shapes), "graph.onnx")
    return run_onnx("graph.onnx", **feeds)


@pytest.mark.filterwarnings("error:.*runs imperatively")
@pytest.mark.parametrize("seed", range(60))
def test_every_route_agrees(seed):
    net = RandomGraph(seed, SHAPES)
    arrays = [rand(*shape, seed=seed * len(SHAPES) + i) for i, shape in enumerate(SHAPES)]
    expected = values_and_gradients(net, arrays)
    assert all(np.isfinite(x.asnumpy()).all() for x in expected)
    routes = [exported(net, arrays)]
    for executor in ("numpy", "onnxruntime"):
        net.hybridize(executor=executor)
        routes.append(values_and_gradients(net, arrays))
    for results in routes:
        for got, want in zip(results, expected, strict=True):
            assert_close(got, want, 1e-4)


# Sizes that meet each other, and 1, only after the program that they share has been built.
SIZES = [(2, 5), (3, 6), (5, 7), (6, 9), (7, 8), (2, 11), (4, 4), (1, 5), (3, 1), (5, 2), (1, 1)]


@pytest.mark.filterwarnings("error:.*runs imperatively")
@pytest.mark.parametrize("seed", range(30))
def test_many_shapes_in_a_row_agree(seed):
    shapes = [[(batch, length, 4), (batch, length, 4), (length, 1)] for batch, length in SIZES]
    imperative, hybridized = (RandomGraph(seed, *shapes) for _ in range(2))
    hybridized.hybridize(executor="numpy" if seed % 3 == 0 else "onnxruntime")
    for each in shapes:
        arrays = [rand(*shape, seed=seed * len(each) + i) for i, shape in enumerate(each)]
        expected = values_and_gradients(imperative, arrays)
        predicted = hybridized(*map(nd.array, arrays))
        for results in (values_and_gradients(hybridized, arrays), predicted):
            for got, want in zip(results, expected):
                assert_close(got, want, 1e-4)


def test_an_exported_gradient_sums_an_axis_that_turns_out_to_be_broadcast():
    a, b = mx.sym.var("a"), mx.sym.var("b")
    slopes = mx.sym.broadcast_mul(a, b).gradient(["a", "b"])
    mx.onnx.export_model(slopes, {}, [("M", 2), ("N", 2)], onnx_file_path="slopes.onnx")
    x, y = rand(3, 2), rand(3, 2, seed=1)
    for rows, want in ((3, x), (1, x.sum(0, keepdims=True))):
        for_a, for_b = run_onnx("slopes.onnx", a=x, b=y[:rows])
        assert_close(for_a, np.broadcast_to(y[:rows], x.shape))
        assert_close(for_b, want)
