import numpy as np
import pytest

import gluonnx as mx
from gluonnx import primitives as prim
from gluonnx.executors.plan import Target
from gluonnx.gluon import nn
from gluonnx.ir.types import FLOAT32, Type
from gluonnx.primitives.program import Program


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "function",
    [
        lambda F, x: F.sigmoid(x),
        lambda F, x: F.log(F.sigmoid(x) * 0.5),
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


@pytest.mark.parametrize("gpu", [None, 0])
def test_only_a_gate_keeps_the_fast_sigmoid(gpu):
    def gated(a, b):
        gate = prim.sigmoid(a)
        return [gate * a + (1 - gate) * b, prim.sigmoid(b)]

    plain = Program.trace(gated, [Type((4,), FLOAT32)] * 2)
    steps = Target("onnxruntime", gpu).prepared(plain, lambda program: program).steps
    names = sorted(step.primitive.name for step in steps if "Sigmoid" in step.primitive.name)
    assert names == ["ExactSigmoid", "Sigmoid"]
