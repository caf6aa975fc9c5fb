"""Python state that a hybridized block reads or writes behaves as it does imperatively."""

import collections
import dataclasses
import logging
import threading
import warnings

import numpy as np
import pytest

import gluonnx as mx
from gluonnx import gluon
from gluonnx.gluon import nn
from tests.gluon.building import block
from tests.support import assert_close, rand

ONE = mx.nd.ones(1)
SCALE, SETTINGS, STEPS = 1, {"scale": 1}, 0
pytestmark = pytest.mark.filterwarnings("ignore:.*runs imperatively")


@dataclasses.dataclass
class Config:
    scales: list


def calls(net, count):
    return [net(ONE).asscalar() for _ in range(count)]


HELD = {
    "list": (lambda: [1], lambda x: x[0], lambda x: x.__setitem__(0, 5)),
    "length": (lambda: [0], len, lambda x: x.extend([0] * 4)),
    "dict": (lambda: {"a": 1}, lambda x: x["a"], lambda x: x.update(a=5)),
    "key": (lambda: {1: None}, max, lambda x: x.update({5: x.pop(1)})),
    "set": (lambda: {1}, max, lambda x: x.add(5)),
    "deque": (lambda: collections.deque([1], 1), max, lambda x: x.append(5)),
    "numpy": (lambda: np.ones(3), lambda x: float(x[1]), lambda x: x.__imul__(5)),
    "nested": (lambda: ({"a": [1]},), lambda x: x[0]["a"][0], lambda x: x[0]["a"].insert(0, 5)),
    "object": (lambda: Config([1]), lambda x: x.scales[0], lambda x: setattr(x, "scales", [5])),
    "array": (lambda: [ONE * 1], lambda x: x[0], lambda x: x.__setitem__(0, ONE * 5)),
}


@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize(("make", "read", "change"), HELD.values(), ids=HELD)
def test_a_change_inside_what_a_block_holds_counts(make, read, change, inside):
    inner = block(lambda self, F, x: x * read(self.held), held=make())
    net = block(lambda self, F, x: self.inner(x), inner=inner) if inside else inner
    net.hybridize()
    with warnings.catch_warnings(action="error"):
        assert calls(net, 3) == [1] * 3
        change(inner.held)
        assert calls(net, 2) == [5] * 2


def test_a_change_in_a_layers_options_or_children_counts():
    net, x = nn.HybridSequential(), mx.nd.ones((1, 1, 8))
    net.add(nn.MaxPool1D(2), nn.MaxPool1D(2))
    net.hybridize()
    assert net(x).shape == (1, 1, 2)
    net[0]._kwargs["stride"] = (1,)
    assert net(x).shape == (1, 1, 3)
    net._children.popitem()
    assert net(x).shape == (1, 1, 7)


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.update(b=x["a"]),
        lambda x: x.setdefault("c", x["a"]),
        lambda x: x.__ior__({"c": x["b"]}),
        lambda x: x.__delitem__("a"),
        lambda x: x.pop("b"),
        lambda x: x.move_to_end("a"),
        lambda x: x.clear(),
    ],
)
def test_every_way_to_change_the_children_counts(change):
    net = nn.HybridSequential()
    net.register_child(nn.HybridLambda(lambda F, x: x + 2), "a")
    net.register_child(nn.HybridLambda(lambda F, x: x * 5), "b")
    net.hybridize()
    assert calls(net, 3) == [15] * 3
    change(net._children)
    hybridized = calls(net, 1)
    net.hybridize(False)
    assert hybridized == calls(net, 1) != [15]


def scaled(x):
    return x * SETTINGS["scale"]


def test_globals_closures_and_class_attributes_count(monkeypatch):
    own = 1

    class Net(gluon.HybridBlock):
        shared = 1

        def hybrid_forward(self, F, x):
            return scaled(x) * SCALE * own * self.shared

    net = Net()
    net.hybridize()
    assert calls(net, 2) == [1, 1]
    monkeypatch.setitem(globals(), "SCALE", 2)
    assert calls(net, 1) == [2]
    monkeypatch.setitem(SETTINGS, "scale", 3)
    assert calls(net, 1) == [6]
    own = 5
    assert calls(net, 1) == [30]
    Net.shared = 7
    assert calls(net, 1) == [210]


def in_an_attribute(self):
    self.count += 1
    return self.count


def in_a_list(self):
    self.log.append(None)
    return len(self.log)


def in_numpy(self):
    self.counts += 1
    return self.counts[0]


def in_a_global(self):
    global STEPS
    STEPS += 1
    return STEPS


@pytest.mark.parametrize("step", [in_an_attribute, in_a_list, in_numpy, in_a_global])
@pytest.mark.parametrize("reads_values", [False, True])
def test_a_counter_goes_on_whether_or_not_it_shows_at_once(monkeypatch, step, reads_values):
    def forward(self, F, x):
        late = step(self) > 4
        return (x * x.asscalar() if reads_values else x) * (2 if late else 1)

    monkeypatch.setitem(globals(), "STEPS", 0)
    net = block(forward, count=0, log=[], counts=np.zeros(1))
    net.hybridize()
    assert calls(net, 6) == [1, 1, 1, 1, 2, 2]


def test_an_initializer_that_holds_an_array_still_gives_a_graph():
    net = nn.Dense(1, in_units=1, weight_initializer=mx.init.Constant(mx.nd.array([[3]])))
    net.initialize()
    net.hybridize()
    with warnings.catch_warnings(action="error"):
        assert calls(net, 1) == [3]


def test_export_leaves_a_counter_alone():
    net = block(lambda self, F, x: x * in_an_attribute(self), count=0)
    net(ONE)
    net.export("net")
    net.export_onnx("net.onnx", ONE)
    assert net.count == 1


def test_a_noted_shape_follows_each_call():
    def forward(self, F, x):
        self.sizes = []
        self.sizes.append(x.shape[0])
        return x

    net = block(forward)
    net.hybridize()
    with warnings.catch_warnings(action="error"):
        for size in (2, 3, 2, 4, 5, 6, 7, 8, 7):
            net(mx.nd.ones(size))
            assert net.sizes == [size]


def test_what_no_result_depends_on_causes_no_new_trace():
    traces = []

    def forward(self, F, x):
        traces.append(None)
        self.logger.debug("called")
        return x

    net = block(forward, history=[], logger=logging.getLogger("net"))
    net.hybridize()
    for step in range(3):
        net.history.append(step)
        net(ONE)
    assert len(traces) == 1


def test_a_first_call_in_the_middle_of_a_write_keeps_no_half_written_weights():
    net, x = nn.Dense(300, in_units=300, use_bias=False), mx.nd.array(rand(2, 300))
    net.initialize()
    net.hybridize()
    buffer = net.weight.data()._buffer
    with buffer.writing() as values:
        values[:150] = 1
        net(x)
        values[150:] = 2
    assert_close(net(x), x.asnumpy() @ net.weight.data().asnumpy().T)


def test_a_trace_that_waits_holds_up_no_other_block():
    started, go_on = threading.Event(), threading.Event()

    def waiting(F, x):
        started.set()
        return x * go_on.wait(60)

    slow, quick, results = nn.HybridLambda(waiting), nn.Dense(1), []
    quick.initialize()
    for net in (slow, quick):
        net.hybridize()
    thread = threading.Thread(target=lambda: results.extend(calls(slow, 1)))
    thread.start()
    started.wait(60)
    quick(ONE)
    go_on.set()
    thread.join()
    assert results == [1]
