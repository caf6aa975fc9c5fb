"""A symbol stands for an array while a block is traced, wherever it was made, and only then."""

import pickle

import numpy as np
import pytest

import gluonnx as mx
from tests.support import assert_close

pytestmark = pytest.mark.filterwarnings("error")  # such as that the block runs imperatively

X = np.arange(6, dtype=np.float32).reshape(2, 3)


class Calling(mx.gluon.HybridBlock):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.weight = self.params.get("weight", shape=X.shape, init=mx.init.Constant(X))
        self.initialize()
        self.hybridize()

    def hybrid_forward(self, F, x, weight):
        return self.function(x)


def test_a_symbol_from_before_the_trace_has_a_shape_and_rows_in_it():
    net = Calling(lambda x: x * cached[1] + cached.shape[1] + len(cached))
    cached = net.weight.var()
    assert len(cached) == 1
    assert_close(net(mx.nd.array(X)), X * X[1] + 3 + 2)
    assert not hasattr(cached, "shape")


@pytest.mark.parametrize("front", [mx.nd, mx.np])
def test_traced_code_sees_the_public_class(front):
    def kind(x):
        return x + (type(x) is (mx.sym.Symbol if front is mx.nd else mx.sym.np._Symbol))

    assert_close(Calling(kind)(front.array(X)), X + 1)


def test_a_symbol_that_outlives_its_trace_is_a_plain_one(tmp_path):
    kept = []

    def keep(x):
        whole = x * 2
        kept[:] = whole, whole.reshape(-1)
        return whole

    Calling(keep).export_onnx(tmp_path / "net.onnx", X)
    whole, flat = kept
    assert (len(whole), hasattr(whole, "shape"), whole[0].name) == (1, False, whole.name)
    flat += 1  # inside the trace, this would have reached `whole`
    assert_close(whole.eval(data=mx.nd.array(X))[0], X * 2)
    assert_close(pickle.loads(pickle.dumps(flat)).eval(data=mx.nd.array(X))[0], X.ravel() * 2 + 1)


def test_a_write_reaches_a_view_of_a_view_that_is_gone():
    def write(x):
        whole = x * 1
        row = whole.reshape(3, 2)[1]
        whole += 10
        row *= 2
        return whole

    want = X + 10
    want.reshape(3, 2)[1] *= 2
    assert_close(Calling(write)(mx.nd.array(X)), want)
