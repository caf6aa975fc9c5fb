"""What a released gluonnx pickled, as tools/record_pickles.py recorded it, still works."""

import gzip
import pickle

import numpy as np
import pytest

import gluonnx as mx
from tests.support import FIXTURES, assert_close
from tools.record_pickles import VALUES

CASES = {
    f"{name} of {path.name.partition('.')[0]}": case
    for path in sorted((FIXTURES / "pickles").iterdir())
    for name, case in pickle.loads(gzip.decompress(path.read_bytes())).items()
}


def cases(kind):
    return pytest.mark.parametrize("name", [name for name in CASES if name.startswith(kind)])


@cases("array")
def test_an_array_has_its_values_and_takes_a_write(name):
    x, want = pickle.loads(CASES[name][0]), np.array(CASES[name][1])
    assert x.stype == next((kind for kind in ("csr", "row_sparse") if kind in name), "default")
    assert isinstance(x, mx.np.ndarray) == (" np " in name)
    x *= 2
    assert_close(x, want * 2)


@cases("symbol")
def test_a_symbol_runs(name):
    data, want = CASES[name]
    assert_close(pickle.loads(data).eval(x=mx.nd.array(VALUES))[0], want)


@cases("block")
def test_a_block_runs_exports_and_trains(name):
    net, want, x = pickle.loads(CASES[name][0]), CASES[name][1], mx.nd.array(VALUES)
    if "deferred" not in name:
        net.export("before_any_call")
    assert net._active
    assert_close(net(x), want)
    with mx.autograd.record():
        loss = net(x) ** 2
    loss.backward()
    mx.gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1}).step(2)
    assert not np.allclose(net(x).asnumpy(), want)
