import numpy as np
import pytest

import gluonnx as mx
from tests.transforms.routes import each_route, result


@each_route
@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64"])
@pytest.mark.parametrize("axis", [(1,), (0, 2)])
@pytest.mark.parametrize("name", ["sum", "prod"])
def test_integers_are_exact_and_wrap(name, axis, dtype, route):
    x = np.random.default_rng(0).integers(1, np.iinfo(dtype).max, (3, 21, 2), dtype) | 1
    dynamic = [each for each in range(3) if name == "sum" or each not in axis]
    got = result(route, lambda F, x: getattr(F, name)(x, axis=axis), x, dynamic=dynamic)
    np.testing.assert_array_equal(got, getattr(np, name)(x, axis, dtype))


def test_a_product_of_ever_new_lengths():
    net = mx.gluon.nn.HybridLambda(lambda F, x: x.prod())
    net.hybridize(executor="onnxruntime")
    for length in range(2, 9):
        x = np.full(length, 1_000_003, "int64")
        assert net(mx.nd.array(x, dtype="int64")).asscalar() == x.prod()


@each_route
@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_the_lowest_integer_by_minus_one(dtype, route):
    lowest = np.iinfo(dtype).min
    a, b = np.array([lowest, 7, -7, lowest], dtype), np.array([-1, -1, 2, 3], dtype)
    quotients = result(route, lambda F, a, b: F.broadcast_div(a, b), a, b, dynamic=())
    np.testing.assert_array_equal(quotients, [lowest, -7, -3, -(-lowest // 3)])
    np.testing.assert_array_equal(result(route, lambda F, a: a / -1, a), [lowest, -7, 7, lowest])


@each_route
@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_remainders_by_minus_one_and_zero(dtype, route):
    lowest = np.iinfo(dtype).min
    a, b = np.array([lowest, 7, -7, 7], dtype), np.array([-1, 0, 3, -3], dtype)
    remainders = result(route, lambda F, a, b: F.broadcast_mod(a, b), a, b, dynamic=())
    np.testing.assert_array_equal(remainders, [0, 0, 2, -2])
    np.testing.assert_array_equal(result(route, lambda F, a: a % -1 + a % 0, a), [0] * 4)


@pytest.mark.parametrize("route", ["imperative", "hybridized"])
def test_a_quotient_by_zero_is_refused(route):
    with pytest.raises(mx.MXNetError, match="by zero"):
        result(route, lambda F, a, b: F.broadcast_div(a, b), np.int32([1]), np.int32([0]))


@each_route
@pytest.mark.parametrize(
    ("function", "reference"),
    [
        (lambda F, x: F.maximum(x, 7), lambda x: np.maximum(x, 7)),
        (lambda F, x: F.minimum(x, 5), lambda x: np.minimum(x, 5)),
        (lambda F, x: F.clip(x, 0, 10), lambda x: x.clip(0, 10)),
        (lambda F, x: F.sign(x), np.sign),
        (lambda F, x: F.max(x, axis=1), lambda x: x.max(1)),
        (lambda F, x: F.min(x, axis=1), lambda x: x.min(1)),
    ],
)
def test_comparisons_beyond_31_bits(function, reference, route):
    x = np.tile(np.int64([2**31 + 5, 3, 7, 2**32 - 1]), (2, 4))
    np.testing.assert_array_equal(result(route, function, x), reference(x))
