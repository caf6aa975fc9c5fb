"""Long sums against float64. Equal terms are the hard case, since they all round the same way."""

import numpy as np
import pytest

import gluonnx as mx
from gluonnx.gluon import nn
from tests.support import rand
from tests.transforms.routes import arrays, each_route, exported, operators, result


def level(*shape, dtype="float32"):
    """Equal values, but for a few."""
    x = np.full(shape, 0.11, dtype)
    x.ravel()[::997] = 1.7
    return x


def assert_right(got, want, rtol=3e-6, atol=0.0):
    np.testing.assert_allclose(got.astype("float64"), np.reshape(want, got.shape), rtol, atol)


REDUCTIONS = {
    "sum": (lambda F, x, axis: F.sum(x, axis=axis), np.sum),
    "mean": (lambda F, x, axis: F.mean(x, axis=axis, keepdims=True), np.mean),
    "nansum": (lambda F, x, axis: F.nansum(x, axis=axis), np.sum),
    "norm": (lambda F, x, axis: F.norm(x, axis=axis), lambda x, a: np.sqrt(np.sum(x * x, a))),
    "variance": (lambda F, x, axis: F.moments(x, axes=axis)[1], np.var),
}


@each_route
@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((100_003, 3), (0,)),
        ((2, 100_000), (1,)),
        ((2, 65_536, 2), (1,)),
        ((300, 400, 3), (0, 1)),
        ((5000, 2, 4, 4), (0, 2, 3)),
        ((2, 2, 300, 300), (2, 3)),
    ],
)
def test_reductions(shape, axis, name, route):
    (function, reference), x = REDUCTIONS[name], level(*shape)
    got = result(route, lambda F, x: function(F, x, axis), x)
    assert_right(got, reference(x.astype("float64"), axis))


def test_a_sum_of_ever_new_lengths():
    net = nn.HybridLambda(lambda F, x: x.mean(axis=0))
    net.hybridize(executor="onnxruntime")
    for length in (*range(2, 9), 200_000):
        x = level(length, 3)
        assert_right(net(*arrays(x)).asnumpy(), x.mean(0, "float64"))


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def unit(F, x, axis):
    """A scale of 1 and a shift of 0 for an axis."""
    zeros = F.zeros_like(x.max(axis=axis, exclude=True))
    return zeros + 1, zeros


def pooled(**options):
    return lambda F, x: F.Pooling(x, pool_type="avg", **options)


STATISTICS = {
    "softmax": (lambda F, x: F.softmax(x, axis=2), lambda x: softmax(x, 2)),
    "log_softmax": (lambda F, x: F.log_softmax(x, axis=2), lambda x: np.log(softmax(x, 2))),
    "cumsum": (lambda F, x: F.cumsum(x, axis=2), lambda x: x.cumsum(2)),
    "layer norm": (
        lambda F, x: F.LayerNorm(x, *unit(F, x, 2), axis=2, eps=1e-5),
        lambda x: standardized(x, 2),
    ),
    "instance norm": (
        lambda F, x: F.InstanceNorm(x, *unit(F, x, 1), eps=1e-5),
        lambda x: standardized(x, (2, 3)),
    ),
    "unit length": (
        lambda F, x: F.L2Normalization(x),
        lambda x: x / np.sqrt(np.square(x).sum((1, 2, 3), keepdims=True)),
    ),
    "global pooling": (pooled(global_pool=True), lambda x: x.mean((2, 3))),
    "one window": (pooled(kernel=(70_000, 2), stride=(70_000, 2)), lambda x: x.mean((2, 3))),
}


@each_route
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("name", STATISTICS)
def test_statistics(name, dtype, route):
    (function, reference), x = STATISTICS[name], level(1, 2, 70_000, 2, dtype=dtype)
    got, want = result(route, function, x), reference(x.astype("float64"))
    assert got.dtype == dtype
    if dtype == "float16":
        assert_right(got, want, 2e-3, 1e-7)
    else:
        assert_right(got, want, atol=1e-6 * name.endswith("norm"))


@each_route
@pytest.mark.parametrize("count_include_pad", [False, True])
def test_large_windows_that_overlap(count_include_pad, route):
    options = {"kernel": (90, 80), "stride": (7, 9), "pad": (3, 2)}
    function, x = pooled(count_include_pad=count_include_pad, **options), level(1, 2, 100, 100)
    assert_right(result(route, function, x), result("imperative", function, x.astype("float64")))


@each_route
@pytest.mark.parametrize("name", ["mean", "variance", "norm"])
def test_float16_adds_up_in_float32(name, route):
    (function, reference), x = REDUCTIONS[name], level(300_000, 2, dtype="float16") * 4
    got = result(route, lambda F, x: function(F, x, (0,)), x)
    assert_right(got, reference(x.astype("float64"), 0), 2e-3)


@each_route
@pytest.mark.parametrize("size", [1e20, 1e-30])
def test_a_norm_whose_squares_are_out_of_range(size, route):
    assert_right(result(route, lambda F, x: F.norm(x), np.float32([3, 4]) * size), 5 * size)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_the_statistics_of_a_large_batch(prepare, dtype):
    net, x = nn.BatchNorm(momentum=0, in_channels=2), level(100_000, 2, 2, dtype=dtype) * 4
    net.initialize()
    with mx.autograd.record():
        y = prepare(net)(*arrays(x))
    y.backward()
    assert_right(net.running_mean.data().asnumpy(), x.mean((0, 2), "float64"))
    assert_right(net.running_var.data().asnumpy(), x.var((0, 2), "float64"))


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (lambda: nn.Dense(2, in_units=1), (200_000, 1)),
        (lambda: nn.Conv2D(2, 1, in_channels=1), (2, 1, 300, 300)),
        (lambda: nn.Conv2D(2, 1, in_channels=32), (10_000, 32, 2, 1)),
        (lambda: nn.Embedding(1, 2), (200_000,)),
    ],
)
def test_the_gradient_of_what_all_samples_share(prepare, layer, shape):
    net = prepare(layer())
    net.initialize()
    with mx.autograd.record():
        y = net(mx.nd.zeros(shape))
    y.backward(*arrays(head := level(*y.shape)))
    shared = net.bias if hasattr(net, "bias") else net.weight
    assert_right(shared.grad().asnumpy(), head.swapaxes(0, 1).reshape(2, -1).sum(1, "float64"))


def test_the_gradient_of_a_long_float16_mean(prepare):
    (x,) = arrays(np.ones(100_000, "float16"))
    x.attach_grad()
    with mx.autograd.record():
        y = prepare(nn.HybridLambda(lambda F, x: x.mean() * 1000))(x)
    y.backward()
    assert_right(x.grad.asnumpy(), np.full(x.shape, 0.01), 1e-3)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("name", ["var", "std", "mean", "average"])
def test_numpy_statistics(name, dtype):
    x = level(200_000, 2, dtype=dtype) * 4
    got = getattr(mx.np, name)(mx.np.array(x, dtype=dtype), axis=0).asnumpy()
    assert_right(got, getattr(np, name)(x.astype("float64"), 0), 3e-6 if x.itemsize == 4 else 2e-3)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_weighted_average(dtype):
    x, weights = level(200_000, 2, dtype=dtype) * 4, np.full(200_000, 0.9, dtype)
    got = mx.np.average(mx.np.array(x, dtype=dtype), 0, mx.np.array(weights, dtype=dtype))
    assert_right(got.asnumpy(), x.mean(0, "float64"), 3e-6 if x.itemsize == 4 else 2e-3)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("name", "want"),
    [("ce", np.log(4)), ("nll_loss", np.log(4)), ("mse", 1 / 16), ("mae", 1 / 4), ("loss", 1 / 4)],
)
def test_metrics(name, want, dtype):
    metric, chances = mx.metric.create(name), np.full((100_000, 4), 0.25, dtype)
    labels = np.zeros(len(chances) if name in ("ce", "nll_loss") else chances.shape, dtype)
    for _ in range(3):
        metric.update(arrays(labels), arrays(chances))
    assert metric.get()[1] == pytest.approx(want, 1e-6)


def test_short_sums_and_attention_export_as_they_are():
    def attention(F, x):
        return F.batch_dot(F.softmax(F.batch_dot(x, x, transpose_b=True)), x)

    path, _ = exported(attention, rand(2, 5, 4), dynamic=(0, 1))
    assert operators(path) == ["Transpose", "MatMul", "Softmax", "MatMul"]
    path, _ = exported(pooled(global_pool=True), rand(2, 5, 14, 14), dynamic=(0,))
    assert operators(path) == ["GlobalAveragePool"]


@pytest.mark.parametrize("route", ["imperative", "hybridized"])
def test_layer_norm_of_data_far_from_zero(route):
    x = rand(2, 3, 768) + 1000
    got = result(route, STATISTICS["layer norm"][0], x)
    assert_right(got, standardized(x.astype("float64"), 2), atol=3e-4)
