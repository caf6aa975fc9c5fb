import sys

import pytest

import gluonnx as mx
from tests.support import assert_close


def test_dist_sync_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    with pytest.raises(mx.MXNetError, match=r"mpi4py"):
        mx.kv.create("dist_sync")


def stocked(kind="local"):
    store = mx.kv.create(kind)
    store.init(3, mx.nd.array([[1], [2], [3]]))
    return store


def test_rows_are_pulled():
    outs = [mx.nd.ones((3, 1)) for _ in range(2)]
    stocked().row_sparse_pull(3, outs, row_ids=[mx.nd.array([2, 0, 2]), mx.nd.array([1])])
    assert [x.asnumpy().ravel().tolist() for x in outs] == [[1, 0, 3], [0, 2, 0]]


def test_a_stores_optimizer_resumes():
    first, second, out = stocked(), stocked(), mx.nd.zeros((3, 1))
    first.set_optimizer(mx.optimizer.SGD(learning_rate=1, momentum=0.5))
    first.push(3, mx.nd.ones((3, 1)))
    first.save_optimizer_states("store.states", dump_optimizer=True)
    second.set_optimizer(mx.optimizer.Adam())
    second.load_optimizer_states("store.states")
    second.pushpull(3, mx.nd.zeros((3, 1)), out)
    assert_close(out, [[0.5], [1.5], [2.5]])


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: stocked().init(3, mx.nd.ones(1)), "already initialized"),
        (lambda: stocked().init("a", mx.nd.ones(1)), "mixes int and str"),
        (lambda: stocked().push(4, mx.nd.ones(1)), "call init"),
        (lambda: stocked().push(3, mx.nd.ones(1)), "has shape"),
        (lambda: stocked().pull(3), "needs an NDArray"),
        (lambda: stocked().pull([3, 4], [mx.nd.ones(1)]), "2 keys"),
        (lambda: stocked().save_optimizer_states("a"), "set_optimizer"),
        (lambda: stocked().set_gradient_compression({"type": "2bit"}), "use device"),
        (lambda: stocked("device").set_gradient_compression({"type": "1bit"}), "1bit"),
    ],
)
def test_refusal(attempt, message):
    with pytest.raises(mx.MXNetError, match=message):
        attempt()
