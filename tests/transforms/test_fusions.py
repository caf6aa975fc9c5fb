"""Graphs that onnxruntime's optimizer gets wrong if they are written as they come."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import gluonnx as mx
from tests.support import assert_close, rand, run_onnx
from tests.transforms.routes import each_route, result


@each_route
@pytest.mark.parametrize("between", [lambda x: x, lambda x: x * 1 + 0], ids=["next", "idle steps"])
@pytest.mark.parametrize(
    "options",
    [
        {"pool_type": "max"},
        {"pool_type": "max", "pad": (1, 1)},
        {"pool_type": "avg", "count_include_pad": False},
        {"pool_type": "avg", "count_include_pad": False, "pad": (1, 1)},
    ],
)
def test_zeros_before_pooling_count(options, between, route):
    def function(F, x, weight):
        x = F.Convolution(x, weight, kernel=(1, 1), num_filter=1, no_bias=True)
        padded = F.pad(x, mode="constant", pad_width=(0, 0, 0, 0, 1, 1, 1, 1))
        return F.Pooling(between(padded), kernel=(3, 3), stride=(2, 2), **options)

    x, weight = -np.ones((1, 1, 3, 3), "float32"), np.ones((1, 1, 1, 1), "float32")
    zeros_around = mx.nd.array(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]))
    want = mx.nd.Pooling(zeros_around, kernel=(3, 3), stride=(2, 2), **options)
    assert_close(result(route, function, x, weight, dynamic=(0, 2, 3)), want)


NEAR_ONE = 1 + 1e-12
IN_FLOAT64 = {
    "plus": lambda F, x: F.abs(x) + 1e-60,
    "minus": lambda F, x: F.abs(x) - 1e-60,
    "from": lambda F, x: 1e-60 - F.abs(x),
    "times": lambda F, x: F.abs(x) * NEAR_ONE,
    "by": lambda F, x: F.abs(x) / NEAR_ONE,
    "over": lambda F, x: NEAR_ONE / (F.abs(x) + 1) * x,
    "relu6": lambda F, x: F.clip(F.relu(x), 0, 6),
    "scaled product": lambda F, x: F.batch_dot(x, x) * 0.1,
    "divided product": lambda F, x: F.batch_dot(x, x) / 3,
    "scaled factor": lambda F, x: F.batch_dot(x * 0.1, x / 7, transpose_b=True),
    "swish": lambda F, x: x * F.sigmoid(x * 1.702),
}


@each_route
@pytest.mark.parametrize("name", IN_FLOAT64)
def test_float64_keeps_its_numbers(name, route):
    x = np.float64([[[0, 0.3], [-0.7, 7]]])
    got = result(route, lambda F, x: F.negative(IN_FLOAT64[name](F, x)), x, dynamic=(0,))
    np.testing.assert_allclose(
        -got, IN_FLOAT64[name](mx.nd, mx.nd.array(x, dtype="d")).asnumpy(), 1e-14
    )


@each_route
def test_relu6_of_integers(route):
    got = result(route, lambda F, x: F.clip(F.relu(x), 0, 6), np.int32([-1, 3, 9]))
    np.testing.assert_array_equal(got, [0, 3, 6])


@pytest.mark.parametrize("between", ["Identity", "Neg"])
def test_a_cubic_resize_between_transposes(between):
    nodes = [
        helper.make_node("Transpose", ["table"], ["a"], perm=[0, 3, 1, 2]),
        helper.make_node(between, ["a"], ["b"]),
        helper.make_node("Resize", ["b", "", "", "sizes"], ["c"], mode="cubic"),
        helper.make_node("Transpose", ["c"], ["d"], perm=[0, 2, 3, 1]),
        helper.make_node("Add", ["x", "d"], ["y"]),
    ]
    ends = [[helper.make_tensor_value_info(name, 1, [1, 3, 4, 8])] for name in "xy"]
    stored = {"table": rand(1, 5, 5, 8), "sizes": np.int64([1, 8, 3, 4])}
    graph = helper.make_graph(
        nodes, "g", *ends, [numpy_helper.from_array(x, k) for k, x in stored.items()]
    )
    onnx.save(
        helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 18)]),
        "in.onnx",
    )
    net, x = mx.gluon.SymbolBlock.from_onnx("in.onnx"), np.zeros((1, 3, 4, 8), "float32")
    (want,) = run_onnx("in.onnx", x=x)
    assert_close(result("hybridized", net, x), want)
    for parameter in net.collect_params().values():
        parameter.set_data(parameter.data() * 2)
    assert_close(net(mx.nd.array(x)), want * 2)
