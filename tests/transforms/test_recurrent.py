"""NaN goes through a fused recurrent layer as it does through its steps."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import gluonnx as mx
from tests.support import rand
from tests.transforms.routes import ROUTES, exported, results

GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}
WIDTH, UNITS, BATCH = 3, 6, 3
# The input to spoil, where, and with what. Places in the weights count in rows of all gates.
FAULTS = {
    "none": (0, (), 0.5),
    "input": (0, (-2, 1, 2), np.nan),
    "one infinite input": (0, (-1, 0, 1), -np.inf),
    "input weight": (1, lambda rows: WIDTH + 1, np.nan),
    "weight of the last gate": (1, lambda rows: rows * WIDTH - 1, np.nan),
    "state weight": (1, lambda rows: rows * WIDTH + 2, np.nan),
    "bias": (1, lambda rows: -1, np.nan),
    "state": (2, (0, 1, 2), np.nan),
    "last state": (-1, (-1, 2, 4), np.nan),
}


def case(mode, steps=4, sides=1, lengths=False):
    count = sides * GATES[mode] * UNITS * (WIDTH + UNITS + 2)
    states = [rand(sides, BATCH, UNITS, seed=i) for i in range(1 + (mode == "lstm"))]
    options = {"mode": mode, "state_size": UNITS, "num_layers": 1, "bidirectional": sides == 2}

    def function(F, *inputs):
        given = {"sequence_length": inputs[-1], "use_sequence_length": True} if lengths else {}
        return F.RNN(*inputs[: 2 + len(states)], state_outputs=True, **options, **given)

    return function, [rand(steps, BATCH, WIDTH), rand(count, seed=3), *states]


def assert_as_imperative(route, function, values):
    want = results("imperative", function, *values)
    for got, each in zip(results(route, function, *values, dynamic=(0,)), want, strict=True):
        np.testing.assert_allclose(got, each, rtol=1e-4, atol=1e-5)
    return want


@pytest.mark.parametrize("route", ["hybridized", "exported dynamic"])
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(
    ("mode", "steps", "sides", "lengths"),
    [
        ("lstm", 1, 1, None),
        ("lstm", 4, 2, [1, 2, 4]),
        ("lstm", 4, 2, None),
        ("gru", 4, 2, [0, 3, 4]),
        ("gru", 4, 1, None),
        ("rnn_tanh", 4, 2, None),
    ],
)
def test_nan_spreads_as_it_does_step_by_step(mode, steps, sides, lengths, fault, route):
    (function, values), (which, place, value) = case(mode, steps, sides, lengths), FAULTS[fault]
    place = place(GATES[mode] * UNITS) if callable(place) else place
    values[which][(0, *place[1:]) if which == 0 and steps == 1 else place] = value
    want = assert_as_imperative(
        route, function, values + ([np.float32(lengths)] if lengths else [])
    )
    assert lengths or np.isnan(want[0]).any() == np.isnan(value)


@pytest.mark.parametrize("route", ROUTES[1:])
@pytest.mark.parametrize("mode", GATES)
def test_infinite_inputs_that_cancel(mode, route):
    function, values = case(mode)
    values[0][1, 0] = -np.inf
    got = results(route, function, *values, dynamic=(0,))[0]
    assert np.isnan(got[2:, 0]).all()
    assert np.isfinite(got[:, 1:]).all()


@pytest.mark.parametrize("route", ROUTES[1:])
@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_nan_in_a_stored_weight(kind, dtype, route):
    net = getattr(mx.gluon.rnn, kind)(UNITS, 2, input_size=WIDTH, dtype=dtype)
    net.initialize()
    net.l1_h2h_weight.data()[2, 1] = np.nan
    (got,) = results(route, net, rand(3, BATCH, WIDTH, dtype=dtype), dynamic=(0, 1))
    assert np.isnan(got[1:]).all()
    assert (np.isnan(got[0]) == (np.arange(UNITS) == 2)).all()


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_nan_in_an_imported_layer(kind):
    net, x = getattr(mx.gluon.rnn, kind)(UNITS, input_size=WIDTH), rand(3, BATCH, WIDTH)
    net.initialize()
    path, _ = exported(net, x, dynamic=(0, 1))
    x[1, 0, 0] = np.nan
    want = net(mx.nd.array(x)).asnumpy()
    for again in (mx.gluon.SymbolBlock.from_onnx(path), mx.onnx.import_to_gluon(path, mx.cpu())):
        np.testing.assert_allclose(results("hybridized", again, x)[0], want, atol=1e-6)


@pytest.mark.parametrize("route", ROUTES[:3])
@pytest.mark.parametrize(("kind", "gates"), [("LSTM", 4), ("GRU", 3)])
def test_nan_in_a_layer_of_another_exporter(kind, gates, route):
    x = rand(3, BATCH, WIDTH)
    x[1, 0, 0] = np.nan
    weights = {"w": rand(1, gates * UNITS, WIDTH), "r": rand(1, gates * UNITS, UNITS)}
    graph = helper.make_graph(
        [helper.make_node(kind, ["data", "w", "r"], ["y"], hidden_size=UNITS)],
        "net",
        [helper.make_tensor_value_info("data", 1, x.shape)],
        [helper.make_tensor_value_info("y", 1, (3, 1, BATCH, UNITS))],
        [numpy_helper.from_array(each, name) for name, each in weights.items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]), "in.onnx")
    (got,) = results(route, mx.gluon.SymbolBlock.from_onnx("in.onnx"), x)
    assert np.isnan(got[1:, :, 0]).all()
    assert np.isnan(got).sum() == 2 * UNITS
