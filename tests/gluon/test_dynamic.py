"""A block that meets ever new shapes comes to share a trace and a program, under guards."""

import math

import numpy as np
import pytest

import gluonnx as mx
from gluonnx.execution import graph
from gluonnx.gluon import nn
from tests.support import assert_close, rand

pytestmark = pytest.mark.filterwarnings("error:.*runs imperatively")
EARLY = [(2, 12), (3, 13), (4, 14), (5, 15), (6, 17)]
LATE = [(7, 19), (2, 21), (9, 25)]
ODD = [(3, 3), (4, 4), (1, 8), (8, 1), (2, 2), (5, 10), (11, 3), (1, 1), (2, 30)]


def written_row(F, x):
    y = x * 1
    row = y[:1, :2]
    row *= 2
    return y


SHARED = {
    "heads": lambda F, x: F.softmax(x.reshape((*x.shape[:2], 2, -1)).swapaxes(1, 2)) * x.shape[0],
    "mean": lambda F, x: x.sum(1) / x.shape[1],
    "positions": lambda F, x: x + F.arange(x.shape[1]).reshape((1, -1, 1)),
    "mask": lambda F, x: F.ones((x.shape[1], x.shape[1])) * x.mean(),
    "half": lambda F, x: x[:, x.shape[1] // 2 :] * x[:, -1:],
    "threshold": lambda F, x: x * 2 if x.shape[1] > 9 else -x,
    "square": lambda F, x: x.swapaxes(0, 1) + x if x.shape[0] == x.shape[1] else x * 3,
    "parity": lambda F, x: x * 2 if x.shape[1] % 2 else x[:, ::2],
    "cap": lambda F, x: x[:, : min(x.shape[1], 8)],
    "either end": lambda F, x: x[:, : x.shape[1] - 11 or None] * 2 if x.shape[1] > 5 else x,
    "squeeze": lambda F, x: F.squeeze(x[:, : (x.shape[1] + 1) // 2]),
    "product": lambda F, x: x.reshape(np.prod(x.shape[:2]), -1),
}
EXACT = {
    "loop": lambda F, x: sum(x[i] * i for i in range(len(x))),
    "root": lambda F, x: x / math.sqrt(x.shape[1]),
    "type": lambda F, x: x * (x.shape[1] if isinstance(x.shape[1], int) else 1),
    "text": lambda F, x: x * {"4": 5}.get(str(x.shape[1]), 1),
    "constant": lambda F, x: x.sum() * F.array(x.shape),
    "view": written_row,
}


def value_and_gradient(function, shape):
    x = mx.nd.array(rand(*shape, 4))
    x.attach_grad()
    with mx.autograd.record():
        y = function(x)
        loss = y.sin()
    loss.backward()
    return function(x), y, x.grad


@pytest.mark.parametrize("name", [*SHARED, *EXACT])
def test_every_shape_gives_the_imperative_result(executor, monkeypatch, name):
    function, lowered, lower = (SHARED | EXACT)[name], [], graph.lower
    monkeypatch.setattr(graph, "lower", lambda *args: lowered.append(args) or lower(*args))
    net = nn.HybridLambda(function)
    net.hybridize()
    for shapes in (EARLY, LATE, ODD):
        lowered.clear()
        for shape in shapes:
            want = value_and_gradient(lambda x: function(mx.nd, x), shape)
            for pair in zip(value_and_gradient(net, shape), want):
                assert_close(*pair, 1e-4)
        if shapes is LATE and name in SHARED:
            assert lowered == []


def test_a_size_that_is_needed_as_a_number_leaves_the_others_dynamic():
    traces = []
    net = nn.HybridLambda(lambda F, x: traces.append(None) or x.sum(0) / len(x) / x.shape[1])
    net.hybridize()
    for shapes in (EARLY, [(2, 30), (3, 31)], [(2 + n % 2, n) for n in range(32, 40)]):
        traces.clear()
        for shape in shapes:
            assert_close(net(mx.nd.ones(shape)), np.full(shape[1], 1 / shape[1]))
    assert traces == []


def test_the_shape_of_an_input_that_is_otherwise_unused(executor):
    net = nn.HybridLambda(lambda F, x, like: x * like.shape[0])
    net.hybridize()
    for size in range(2, 10):
        assert net(mx.nd.ones(1), mx.nd.zeros(size)).asscalar() == size


def test_sizes_that_do_not_fit_are_refused_by_name(executor):
    net = nn.HybridLambda(lambda F, a, b: F.elemwise_add(a[1:], b, name="total"))
    net.hybridize()
    for size in range(3, 10):
        assert net(mx.nd.ones(size + 1), mx.nd.ones(size)).shape == (size,)
    for sizes in ((5, 5), (2, 7)):
        with pytest.raises(mx.MXNetError, match="total"):
            net(*map(mx.nd.ones, sizes))


def test_backward_passes_of_several_shapes_may_wait(executor):
    net = nn.HybridLambda(lambda F, x: (x * x[:1], x * 3))
    net.hybridize()
    inputs = [mx.nd.array(rand(size)) for size in range(2, 10)]
    for x in inputs:
        x.attach_grad()
    with mx.autograd.record():
        outputs = [net(x)[0] for x in inputs]
    mx.autograd.backward(outputs)
    for x in inputs:
        assert_close(x.grad[1:], np.full(len(x) - 1, x[0].asscalar()))
        assert_close(x.grad[0], x.sum() + x[0])
