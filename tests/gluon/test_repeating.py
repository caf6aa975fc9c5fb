"""Whatever differs from the call before, a hybridized block answers as the imperative one does."""

import numpy as np
import pytest

import gluonnx as mx
from gluonnx.gluon import nn
from tests.support import assert_close, rand


class Net(mx.gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.dense, self.factor = nn.Dense(3, in_units=4), 2

    def hybrid_forward(self, F, x, shift=0):
        y = self.dense(x.astype("float32")) * self.factor / x.shape[0] + shift
        return -y if mx.autograd.is_training() else y + np.dtype(x.dtype).itemsize


def called_often(active):
    net, x = Net(), mx.nd.array(rand(2, 4))
    net.initialize(mx.init.Constant(0.5), [mx.cpu(0), mx.cpu(1)])
    net.hybridize(active, executor="onnxruntime")
    net(x), net(x), net(x)
    return net, x


def after(change):
    def case(net, x):
        change(net, x)
        return net(x)

    return case


def in_training(net, x):
    with mx.autograd.train_mode():
        return net(x)


def gradient(net, x):
    with mx.autograd.record(train_mode=False):
        y = net(x)
    y.backward()
    return net.dense.weight.grad(x.context)


def captured(net, x):
    with mx.gluon.capture(net, "dense") as inner:
        net(x)
    return inner["dense"]


def inside_another(net, x):
    outer = nn.HybridLambda(lambda F, y: y + net(x))
    outer.hybridize(net._active)
    y = mx.nd.zeros((2, 3))
    net(x), outer(y)
    net.dense.bias.set_data(mx.nd.ones(3))
    return outer(y)


def written_by_another_library(net, x):
    shared = net.dense.bias.data(x.context).to_dlpack_for_write()
    alias = mx.nd.from_dlpack(shared)
    net(x), net(x), net(x)
    alias._data[...] = 3
    return net(x)


CASES = {
    "values": after(lambda net, x: x.__iadd__(1)),
    "shape": lambda net, x: net(x[:1]),
    "dtype": lambda net, x: net(x.astype("float16")),
    "context": lambda net, x: net(x.copyto(mx.cpu(1))),
    "keyword": lambda net, x: net(x, shift=5),
    "argument": lambda net, x: net(x, 5),
    "weight": after(lambda net, x: net.dense.bias.data(x.context).__iadd__(1)),
    "view": after(lambda net, x: net.dense.weight.data(x.context)[1].__iadd__(1)),
    "new values": after(lambda net, x: net.initialize(mx.init.One(), x.context, force_reinit=True)),
    "new copies": after(lambda net, x: setattr(net.dense.bias, "_data", [mx.nd.ones(3)])),
    "new copy": after(lambda net, x: net.dense.bias._data.__setitem__(0, mx.nd.ones(3))),
    "shared": written_by_another_library,
    "attribute": after(lambda net, x: setattr(net, "factor", 7)),
    "hook": after(lambda net, x: net.dense.register_forward_hook(lambda b, x, y: y.__imul__(3))),
    "training": in_training,
    "recording": gradient,
    "capture": captured,
    "trace": inside_another,
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_difference_is_noticed(case):
    got, want = (case(*called_often(active)) for active in (True, False))
    assert_close(got, want)
    assert got.context == want.context


def test_an_executor_that_resizes_its_output_is_noticed():
    executor = mx.sym.contrib.boolean_mask(mx.sym.var("a"), mx.sym.var("b")).bind(
        mx.cpu(), {"a": mx.nd.array([1, 2, 4]), "b": mx.nd.array([1, 0, 0])}
    )
    (kept,), x = executor.forward(), mx.nd.ones(2)
    net = nn.HybridLambda(lambda F, y: y * kept)
    net.hybridize()
    net(x), net(x), net(x)
    executor.arg_dict["b"][:] = mx.nd.array([0, 1, 1])
    net(x)
    executor.forward()
    assert_close(net(x), [2, 4])
