"""Imperative calls that go to onnxruntime give what numpy gives."""

import multiprocessing
import sys
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gluonnx as mx
from gluonnx.execution import heavy
from gluonnx.gluon import nn
from tests.support import assert_close, python, rand

IMAGES = 4, 16, 24, 24


@pytest.fixture(autouse=True)
def nothing_known(monkeypatch):
    monkeypatch.setattr(heavy, "_signatures", OrderedDict())


def convolution():
    layer = nn.Conv2D(16, 3, in_channels=16)
    layer.initialize()
    return layer


def on_both(monkeypatch, work):
    results = []
    for executor in ("numpy", "onnxruntime"):
        monkeypatch.setenv("GLUONNX_EXECUTOR", executor)
        mx.random.seed(0)
        results.append(work())
    for want, got in zip(*results, strict=True):
        assert_close(got, want, 1e-4)


def test_a_call_gets_a_session_when_it_repeats(opened):
    x = mx.nd.array(rand(256, 512))
    first = mx.nd.softmax(x)
    assert not opened
    for _ in range(3):
        assert_close(mx.nd.softmax(x), first)
    assert opened == [1]


def test_a_very_large_call_gets_one_at_once(opened):
    x = rand(2048, 2048)
    assert_close(mx.nd.tanh(mx.nd.array(x)), np.tanh(x))
    assert opened == [1]


@pytest.mark.parametrize(
    ("shape", "dtype"), [((8, 8), "float32"), ((256, 512), "float64"), ((256, 512), "float16")]
)
def test_small_calls_and_other_precisions_stay_on_numpy(opened, shape, dtype):
    for _ in range(5):
        mx.nd.softmax(mx.nd.ones(shape, dtype=dtype))
    assert not opened


def test_the_numpy_executor_opens_nothing(opened, monkeypatch):
    monkeypatch.setenv("GLUONNX_EXECUTOR", "numpy")
    for _ in range(3):
        mx.nd.softmax(mx.nd.ones((256, 512)))
    assert not opened


def test_a_layer_follows_its_weights(opened, monkeypatch):
    def work():
        layer, x, outputs = convolution(), mx.nd.array(rand(*IMAGES)), []
        for _ in range(3):
            outputs += [layer(x) for _ in range(4)]
            layer.weight.data()[0] += 1
            layer.bias.data()[:] = len(outputs)
        return outputs

    on_both(monkeypatch, work)
    assert 1 in opened  # one session had the weights as constants


def test_training_gives_the_same_weights_and_statistics(opened, monkeypatch):
    def work():
        net = nn.Sequential()
        net.add(convolution(), nn.BatchNorm(), nn.Activation("tanh"), nn.Dropout(0.2))
        net.add(nn.AvgPool2D(), nn.Dense(32))
        net.initialize()
        trainer = mx.gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.01})
        for step in range(4):
            with mx.autograd.record():
                loss = net(mx.nd.array(rand(32, *IMAGES[1:], seed=step))).square().mean()
            loss.backward()
            trainer.step(1)
        return [x.data() for x in net.collect_params().values()]

    on_both(monkeypatch, work)
    assert len(opened) > 4


def test_second_order_gradients(opened):
    x = mx.nd.array(rand(512, 512))
    x.attach_grad()
    for _ in range(3):
        with mx.autograd.record():
            (slope,) = mx.autograd.grad(mx.nd.erf(x), [x], create_graph=True)
        slope.backward()
    data = x.asnumpy()
    assert_close(x.grad, -4 * data * np.exp(-data * data) / np.sqrt(np.pi))
    assert opened


def test_a_wrong_call_gets_the_usual_message(opened):
    x = mx.nd.ones((256, 512))
    for _ in range(3):
        mx.nd.dot(x, x.T)
    assert opened
    with pytest.raises(mx.MXNetError, match=r"dot on lhs .* sizes 512 and 256"):
        mx.nd.dot(x, x)


def test_results_are_arrays_of_their_own(opened):
    x = mx.np.array(rand(256, 512))
    results = [mx.npx.softmax(x) for _ in range(4)]
    results[2][:] = 0
    assert opened
    assert all(type(y) is mx.np.ndarray for y in results)
    assert_close(results[3], results[0])


def test_threads_share_the_sessions(opened):
    layer, inputs = convolution(), [mx.nd.array(rand(*IMAGES, seed=i)) for i in range(16)]
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(layer, inputs))
    for x, y in zip(inputs, outputs):
        assert_close(y, layer(x), 1e-4)
    assert opened


def _row_sums(seed):
    return mx.nd.softmax(mx.nd.array(rand(256, 512, seed=seed))).asnumpy().sum(1)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork")
def test_a_forked_child_computes_too(opened):
    for seed in range(3):
        _row_sums(seed)
    assert opened
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_close(np.array(pool.map_async(_row_sums, range(3)).get(60)), np.ones((3, 256)))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_growing_inputs_leave_no_memory_behind():
    program = """
def resident():
    return int(open("/proc/self/statm").read().split()[1]) >> 8

peaks = []
for rows in range(1000, 1200):
    mx.nd.softmax(mx.nd.ones((rows, 1024)))
    peaks.append(resident())
assert max(peaks) - peaks[1] < 300, peaks
"""
    python(program, check=True)
