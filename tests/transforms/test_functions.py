import math

import numpy as np
import pytest

import gluonnx as mx
from gluonnx.gluon import nn
from tests.transforms.routes import arrays, each_route, exported, operators, result


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "function",
    [
        lambda F, x: F.sigmoid(x),
        lambda F, x: F.log(F.sigmoid(x) * 0.5),
        lambda F, x: F.sigmoid(x) * x,
        lambda F, x: F.log(F.sigmoid(x) * F.ones_like(x) + (1 - F.sigmoid(x)) * F.zeros_like(x)),
        lambda F, x: F.sigmoid(x) * F.sigmoid(x * 0.1),
        lambda F, x: F.contrib.foreach(lambda row, _: (F.log(F.sigmoid(row)), []), x, [])[0],
        lambda F, x: F.contrib.cond(x.sum() < 0, lambda: F.log(F.sigmoid(x)), lambda: x * 2),
    ],
)
def test_small_values_of_a_sigmoid_are_right(function, dtype):
    x, net = mx.nd.array([[-70, -27, -17], [-9, 0, 3]], dtype=dtype), nn.HybridLambda(function)
    x.attach_grad()
    results = []
    for active in (False, True):
        net.hybridize(active, executor="onnxruntime")
        with mx.autograd.record():
            y = net(x)
        y.backward()
        results.append([y.asnumpy(), x.grad.asnumpy(), net(x).asnumpy()])
    assert np.isfinite(results).all()
    np.testing.assert_allclose(*results, rtol=1e-5)


def exponential(x, alpha):
    return np.where(x > 0, x, alpha * np.expm1(x))


FUNCTIONS = {
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softrelu": lambda x: np.logaddexp(x, 0),
    "log_sigmoid": lambda x: -np.logaddexp(-x, 0),
    "mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "tanh": np.tanh,
    "erf": np.vectorize(math.erf),
    "elu": lambda x: exponential(x, 0.25),
    "selu": lambda x: 1.0507009873554805 * exponential(x, 1.6732632423543772),
}


@each_route
@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_keep_small_values_and_nan(name, route):
    def function(F, x):
        layer = F.LeakyReLU if name in ("elu", "selu") else F.Activation
        return F.erf(x) if name == "erf" else layer(x, act_type=name)

    sizes = np.logspace(-30, 1.9, 200, dtype="float32")
    x = np.concatenate([sizes, -sizes, np.float32([0, np.nan])])
    with np.errstate(invalid="ignore"):
        want = FUNCTIONS[name](x.astype("float64"))
    np.testing.assert_allclose(result(route, function, x), want, rtol=2e-6)


def test_gelu_exports_without_a_test_for_nan():
    path, _ = exported(nn.GELU(), np.ones(3, "float32"))
    assert operators(path) == ["Div", "Erf", "Add", "Mul", "Mul"]


@pytest.mark.parametrize("layer_after", [False, True])
def test_swish_keeps_the_plain_sigmoid_only_between_layers(layer_after):
    net = nn.HybridSequential()
    net.add(nn.Dense(4), nn.Swish(), *[nn.Dense(2)] * layer_after)
    net.initialize()
    net(*arrays(x := np.ones((2, 3), "float32")))
    assert ("Sigmoid" in operators(exported(net, x)[0])) == layer_after


def test_an_exported_sigmoid_comes_back_as_one():
    path, _ = exported(lambda F, x: F.sigmoid(x), values := np.float32([-200, -20, 0]))
    assert '"act_type": "sigmoid"' in mx.onnx.import_model(path)[0].tojson()
    (x,) = arrays(values)
    x.attach_grad()
    with mx.autograd.record():
        y = mx.gluon.SymbolBlock.from_onnx(path)(x)
    y.backward()
    np.testing.assert_allclose(x.grad.asnumpy(), [0, np.exp(-20), 0.25], rtol=1e-6)
