"""Zeros and whole numbers stay exact in layers that are wide enough for Winograd's method."""

import numpy as np
import pytest

import gluonnx as mx
from gluonnx.backends.cpu.tuning import costs, layout, nchwc_layout
from gluonnx.gluon import nn
from tests.support import assert_close, rand


@pytest.fixture(autouse=True)
def default_settings(monkeypatch):
    monkeypatch.delenv("GLUONNX_TUNE", raising=False)
    monkeypatch.delenv("GLUONNX_EXECUTOR", raising=False)


def mask():
    x = np.ones((1, 64, 56, 56), "float32")
    x[..., 10:41, 13:38] = 0
    return mx.nd.array(x)


def layer(weight=None, **options):
    init = mx.init.Xavier() if weight is None else mx.init.Constant(weight)
    return nn.Conv2D(64, 3, padding=1, in_channels=64, weight_initializer=init, **options)


def network(*blocks):
    net = nn.HybridSequential()
    net.add(*(x if isinstance(x, nn.Block) else nn.HybridLambda(x) for x in blocks))
    net.initialize()
    return net


def head():
    """Ends what came before, as the last layers of a classifier do."""
    return nn.GlobalAvgPool2D(), nn.Dense(2, bias_initializer="ones")


def both_ways(net, state):
    x, results = mask(), []
    for active in (False, True):
        net.hybridize(active)
        if state == "changed":
            net(x)
            for parameter in net.collect_params().values():
                parameter.set_data(parameter.data().copy())
        with mx.autograd.record() if state == "trained" else mx.autograd.pause():
            results.append(net(x).asnumpy())
    return results


each_state = pytest.mark.parametrize("state", ["constant", "changed", "trained"])


@each_state
@pytest.mark.parametrize("use_bias", [False, True])
@pytest.mark.parametrize("weight", [None, 1, 1 / 9])
def test_zeros_reach_the_caller(weight, use_bias, state):
    want, got = both_ways(network(layer(weight, use_bias=use_bias)), state)
    assert (want[0, 0] == 0).sum() == 29 * 23
    np.testing.assert_array_equal(got == 0, want == 0)


@each_state
def test_zeros_pass_through_layers_without_a_bias(state):
    net = network(layer(use_bias=False), nn.Activation("tanh"), nn.MaxPool2D(), layer())
    want, got = both_ways(net, state)
    assert (want == 0).any()
    np.testing.assert_array_equal(got == 0, want == 0)


@each_state
@pytest.mark.parametrize(
    "reader",
    [
        lambda F, x: x > 0,
        lambda F, x: F.sign(F.relu(x * 2)),
        lambda F, x: F.ceil(x),
        lambda F, x: x / (x + 1e-12),
        lambda F, x: F.where(x, F.ones_like(x), F.zeros_like(x)),
    ],
)
def test_zeros_reach_a_step_that_tells_them_from_noise(reader, state):
    want, got = both_ways(network(layer(np.abs(rand(64, 64, 3, 3)) / 1000), reader, *head()), state)
    assert_close(got, want)


@pytest.mark.parametrize("weight", [np.round(rand(64, 64, 3, 3) * 40), 1 / 9])
def test_a_designed_filter_is_exact_wherever_it_stands(weight):
    passing = nn.Conv2D(64, 1, bias_initializer=mx.init.Constant(1e-9))
    net = network(layer(weight), passing)
    want, got = both_ways(net, "constant")
    np.testing.assert_array_equal(got[..., 12:39, 15:36], want[..., 12:39, 15:36])


def test_no_gradient_passes_a_rectifier_at_zero():
    net, grads = network(layer(activation="relu"), *head()), []
    for active in (False, True):
        net.hybridize(active)
        with mx.autograd.record():
            y = net(mask())
        y.backward()
        grads.append(net[0].bias.grad().asnumpy())
    assert_close(*grads)


@each_state
def test_the_inner_layers_of_a_network_may_use_winograds_method(state, monkeypatch):
    asked = []
    for module in (layout, nchwc_layout):
        monkeypatch.setattr(
            module, "best_winograd", lambda x: asked.append(x) or costs.best_winograd(x)
        )
    want, got = both_ways(network(layer(), nn.BatchNorm(), nn.Activation("relu"), *head()), state)
    assert asked
    assert_close(got, want, 1e-4)


def test_an_infinite_gradient_reaches_only_the_largest_of_a_window():
    net, x = network(nn.MaxPool2D(), lambda F, x: F.sqrt(x)), mx.nd.array([[[[-1, 0], [-1, -1]]]])
    net.hybridize()
    x.attach_grad()
    with mx.autograd.record():
        y = net(x)
    y.backward()
    np.testing.assert_array_equal(x.grad.asnumpy().ravel(), [0, np.inf, 0, 0])


def test_a_convolution_without_channels_is_refused():
    with mx.np_shape(True):
        conv = mx.sym.Convolution(
            mx.sym.var("x"), mx.sym.var("w"), kernel=(3, 2), num_filter=2, no_bias=True
        )
        with pytest.raises(mx.MXNetError, match="no channels"):
            conv.eval(x=mx.nd.zeros((2, 0, 6, 5)), w=mx.nd.zeros((2, 0, 3, 2)))
