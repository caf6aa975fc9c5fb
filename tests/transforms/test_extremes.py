import numpy as np
import pytest

import gluonnx as mx
from tests.support import rand
from tests.transforms.routes import each_route, result


def hybridized(function, x):
    return result("hybridized", function, x)


@each_route
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("axis", [0, 1, None])
@pytest.mark.parametrize("name", ["max", "min", "argmax", "argmin"])
def test_nan_wins(name, axis, dtype, route):
    x = rand(6, 37).astype(dtype)
    x[0, 0] = x[1, 20] = x[1, 30] = x[2, 36] = np.nan
    x[1:5:3, 3], x[1:5:3, 4] = np.inf, -np.inf
    got = result(route, lambda F, x: getattr(F, name)(x, axis=axis), x)
    np.testing.assert_array_equal(got, np.atleast_1d(getattr(np, name)(x, axis)))


def test_nan_wins_inside_a_loop():
    def maxima(F, x):
        return F.contrib.foreach(lambda row, _: (row.max(axis=1), []), x, [])[0]

    x = rand(3, 2, 5)
    x[1, 0, 2] = np.nan
    np.testing.assert_array_equal(hybridized(maxima, x), x.max(2))


@each_route
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("global_pool", [False, True])
def test_pooling_skips_nan(global_pool, dtype, route):
    x = np.tile(np.array([4, 3, 2, 1], dtype), (6, 1))
    x[range(4), range(4)], x[4], x[5] = np.nan, np.nan, -np.inf
    pool = mx.gluon.nn.GlobalMaxPool2D() if global_pool else mx.gluon.nn.MaxPool2D()
    lowest = np.finfo(dtype).min
    got = result(route, pool, x.reshape(1, 6, 2, 2))
    np.testing.assert_array_equal(got.ravel(), [3, 4, 4, 4, lowest, lowest])


@pytest.mark.parametrize(("values", "mean"), [([-1, -2, -3], np.nan), ([1, -2, 3], 2)])
def test_the_mean_of_a_selection_that_may_be_empty(values, mean):
    got = hybridized(lambda F, x: F.contrib.boolean_mask(x, x > 0).mean(), np.float32(values))
    np.testing.assert_array_equal(got, [mean])


@pytest.mark.parametrize("size", range(4, 7))
def test_positions_in_a_selection_with_and_without_nan(size):
    x = rand(size, 5)
    x[:, 0] = np.arange(size) % 2
    x[3, 2] = np.nan if size % 2 else 0
    got = hybridized(lambda F, x: F.contrib.boolean_mask(x, x[:, 0]).argmax(axis=1), x)
    np.testing.assert_array_equal(got, x[1::2].argmax(1))


def test_positions_in_a_loop_over_ever_new_shapes():
    def positions(F, x):
        return F.contrib.foreach(lambda row, _: (row.argmin(axis=1), []), x, [])[0]

    net = mx.gluon.nn.HybridLambda(positions)
    net.hybridize(executor="onnxruntime")
    for size in range(2, 14):
        x = rand(3, size, size + 1)
        x[1, 1, size] = np.nan
        np.testing.assert_array_equal(net(mx.nd.array(x)).asnumpy(), x.argmin(2))
