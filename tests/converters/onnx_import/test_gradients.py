"""Gradients that finite differences cannot check: past integers, and over sizes from the data."""

# ruff: noqa: E501 (a model on each line)

import numpy as np
import pytest

import gluonnx as mx
from tests.converters.onnx_import.cases import build, oracle, save
from tests.support import assert_close, rand, value

X = np.float32([[0.33, -2, 50], [-20, 12.7, 0.01]])
INSIDE = np.float32([[1, 1, 0], [0, 1, 1]])
SCALED = {"s": 0.1, "z": np.int8(0)}
WEIGHT = np.uint8(abs(rand(3, 2)) * 20)


def gradient(model, prepare, x=X, head=1.0, train_mode=True):
    block, data = prepare(mx.gluon.SymbolBlock.from_onnx(save(model))), mx.nd.array(x)
    data.attach_grad()
    with mx.autograd.record(train_mode):
        y = block(data)
    assert_close(y, oracle(model, {"x": x})[0])
    y.backward(mx.nd.ones_like(y) * head, train_mode=train_mode)
    return value(data.grad)


@pytest.mark.parametrize("train_mode", [False, True])
@pytest.mark.parametrize(
    ("body", "arrays", "expected"),
    [
        ("q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)", SCALED, INSIDE),
        (
            "q = QuantizeLinear(x, s) y = DequantizeLinear(q, t)",
            {"s": 0.1, "t": 0.2},
            (X > 0) * INSIDE * 2,
        ),
        (
            "q = QuantizeLinear(x, s, z) t = Transpose(q) f = Flatten(t) y = DequantizeLinear(f, s, z)",
            SCALED,
            INSIDE,
        ),
        (
            "q = QuantizeLinear<axis=0>(x, s, z) y = DequantizeLinear<axis=0>(q, s, z)",
            {"s": [1.0, 0.1], "z": np.int8([0, 100])},
            [[1, 1, 1], [1, 0, 1]],
        ),
        (
            "q = QuantizeLinear(x, s, z) a = DequantizeLinear(q, s, z) b = DequantizeLinear(q, s, z) y = Add(a, b)",
            SCALED,
            INSIDE * 2,
        ),
        (
            "q, s, z = DynamicQuantizeLinear(x) m = MatMulInteger(q, w, z) f = Cast<to=1>(m) y = Mul(f, s)",
            {"w": WEIGHT},
            np.ones((2, 2)) @ WEIGHT.T,
        ),
        (
            "q = QuantizeLinear(x, s, z) m = QLinearMatMul(q, s, z, w, t, wz, u, z) y = DequantizeLinear(m, u, z)",
            {"s": 0.1, "z": np.uint8(128), "w": WEIGHT, "t": 0.01, "wz": np.uint8(0), "u": 0.07},
            np.ones((2, 2)) @ WEIGHT.T * 0.01 * INSIDE,
        ),
    ],
)
def test_quantization_is_straight_through_inside_its_range(
    prepare, train_mode, body, arrays, expected
):
    got = gradient(build("float[N,3] x", body, **arrays), prepare, head=0.3, train_mode=train_mode)
    assert_close(got, np.float32(expected) * 0.3)


def test_a_weight_trains_through_its_quantization(prepare):
    body = "q = QuantizeLinear(w, s, z) d = DequantizeLinear(q, s, z) y = Mul(x, d)"
    block = prepare(
        mx.gluon.SymbolBlock.from_onnx(save(build("float[2,3] x", body, w=X, **SCALED)))
    )
    with mx.autograd.record():
        y = block(mx.nd.array(rand(2, 3)))
    y.backward()
    assert_close(block.collect_params()["w"].grad(), rand(2, 3) * INSIDE)


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ("q = QuantizeLinear(x, s, z) n = Neg(q)", "result of QuantizeLinear"),
        ("q = QuantizeLinear(x, s, z) n = com.microsoft.QLinearSigmoid(q, s, z, s, z)", "Sigmoid"),
        ("n = com.microsoft.QuantizeLinear(x, s, z)", "QuantizeLinear"),
    ],
)
def test_a_gradient_past_other_integer_nodes_is_refused(prepare, body, named):
    model = build("float[N,3] x", f"{body} y = DequantizeLinear(n, s, z)", **SCALED)
    with pytest.raises(mx.MXNetError, match=f"{named}.* no gradient"):
        gradient(model, prepare)


def test_a_range_follows_its_start():
    body = "m = ReduceMax<keepdims=0>(x) y = Range(m, end, step)"
    model = build("float[N,3] x", body, end=53.5, step=1.0)
    got = gradient(model, lambda block: block.hybridize(False) or block)
    assert_close(got, (X == 50) * 4)


@pytest.mark.parametrize("train_mode", [False, True])
def test_nodes_after_a_length_that_the_data_decides(prepare, train_mode):
    """As in a voice, whose durations decide how many frames its decoder gets."""
    body = """
        m = Greater(x, zero) k = Flatten<axis=0>(m) c = Squeeze(k, first) a = Compress(x, c)
        u = Unsqueeze(a, leading) r = LeakyRelu(u) v = Conv<pads=[1,1]>(r, w) l = LeakyRelu(v)
        y = Conv(l, w)
    """
    model = build(
        "float[2,3] x", body, zero=0.0, first=[0], leading=[0, 1], w=np.ones((1, 1, 3), "f")
    )
    got = gradient(model, prepare, train_mode=train_mode)
    assert_close(got, np.float32([[3, 0, 5], [0, 5, 3]]))
