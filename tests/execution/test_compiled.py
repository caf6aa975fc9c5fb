import gc
import multiprocessing
import pickle
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import gluonnx as mx
from gluonnx import primitives as prim
from gluonnx.backends import session
from gluonnx.backends.choice import backend_for
from gluonnx.backends.executable import compile
from gluonnx.execution import prediction
from gluonnx.execution.cache import MOST_ENTRIES
from gluonnx.ir.types import Type
from gluonnx.primitives.program import Program
from tests.support import assert_close, rand


def dense(**options):
    net = mx.gluon.nn.Dense(40, in_units=30, use_bias=False, flatten=False)
    net.initialize()
    net.hybridize(**options)
    return net


def check(net, x):
    assert_close(net(mx.nd.array(x)), x @ net.weight.data().asnumpy().T)


def test_onnxruntime_is_the_default_and_takes_weights_as_constants(opened):
    net = dense()
    for _ in range(3):
        check(net, rand(2, 30))
    assert opened == [1]


def test_an_untuned_session_answers_first_where_the_weights_outweigh_the_work(opened):
    net = mx.gluon.nn.Dense(1024, in_units=1024, use_bias=False)
    net.initialize()
    net.hybridize()
    for sessions in ([2], [2, 1], [2, 1]):
        check(net, rand(2, 1024))
        assert opened == sessions
    check(net, rand(2048, 1024))
    assert opened == [2, 1, 1]


def test_numpy_can_be_chosen(opened, monkeypatch):
    check(dense(executor="numpy"), rand(2, 30))
    monkeypatch.setenv("GLUONNX_EXECUTOR", "numpy")
    check(dense(), rand(2, 30))
    assert opened == []
    monkeypatch.setenv("GLUONNX_EXECUTOR", "abacus")
    with pytest.raises(mx.MXNetError, match="GLUONNX_EXECUTOR is 'abacus'"):
        dense()


@pytest.mark.parametrize(
    "change",
    [
        lambda w: w.set_data(mx.nd.ones(w.shape)),
        lambda w: w.data().reshape(-1)[3:5].__iadd__(1),
        lambda w: w.data().detach().__setitem__((0, 1), 9),
        lambda w: mx.nd.relu(w.data(), out=w.data()),
        lambda w: w.initialize(mx.init.One(), force_reinit=True),
    ],
)
def test_a_changed_weight_is_noticed(executor, change):
    net = dense()
    check(net, rand(2, 30))
    change(net.weight)
    check(net, rand(2, 30))


def test_changing_weights_are_fed_until_they_settle(opened):
    net = dense()
    for _ in range(20):
        check(net, rand(2, 30))
        net.weight.data()[:] += 1
    assert opened == [1, 2]
    for _ in range(100):
        check(net, rand(2, 30))
    assert opened == [1, 2, 1]


def test_an_execution_provider_can_be_chosen_by_name(opened):
    check(dense(executor="CPUExecutionProvider"), rand(2, 30))
    assert opened == [1]
    with pytest.raises(mx.MXNetError, match="'CPUExecutionProvider'"):
        dense(executor="AbacusExecutionProvider")


def test_sessions_hold_no_more_copies_of_the_weights_than_allowed(opened, monkeypatch):
    monkeypatch.setattr(prediction, "MOST_COPIED_BYTES", 1)
    gc.collect()
    net, before = dense(), set(session._sessions)
    for shape in [(2, 30), (3, 2, 30), (4, 3, 2, 30)] * 2:
        check(net, rand(*shape))
        gc.collect()
        assert [len(x.get_inputs()) for x in set(session._sessions) - before].count(1) == 1


def test_a_new_kind_of_call_leaves_the_constants_to_a_dynamic_program_in_use(opened, monkeypatch):
    monkeypatch.setattr(prediction, "MOST_COPIED_BYTES", 1)
    net = dense()
    for rows in range(2, 8):
        check(net, rand(rows, 30))
    opened.clear()
    for shape in [(2, 3, 30), (8, 30), (9, 30)]:
        check(net, rand(*shape))
    assert opened == [2]


def test_a_shape_that_keeps_coming_gets_a_program_of_its_own(opened):
    net = dense()
    for rows in (*range(2, 10), *[9] * 100):
        check(net, rand(rows, 30))
    assert [9, 30] in [x.get_inputs()[0].shape for x in session._sessions]


def test_a_product_with_a_large_transposed_weight(opened):
    weight, x = mx.nd.array(rand(2100, 2048)), rand(2, 3, 2048)
    net = mx.gluon.nn.HybridLambda(lambda F, x: F.dot(x, weight.T))
    net.hybridize()
    assert_close(net(mx.nd.array(x)), x @ weight.asnumpy().T)


def test_a_product_with_a_cast_transpose_trains(opened):
    net, x = mx.gluon.nn.HybridLambda(lambda F, a, b: F.dot(a, b.T.astype("f"))), mx.nd.ones((2, 3))
    net.hybridize()
    x.attach_grad()
    with mx.autograd.record():
        y = net(x, mx.nd.ones((4, 3), dtype="int32"))
    y.backward()
    assert_close(x.grad, np.full((2, 3), 4))


def test_a_small_result_does_not_lie_in_its_sessions_memory(opened):
    net = mx.gluon.nn.HybridLambda(lambda F, x: F.exp(x).sum())
    net.hybridize()
    values = net(mx.nd.zeros((2000, 2000)))._data
    assert values.flags.owndata or values.base.flags.owndata


def test_sessions_are_bounded_in_number(opened):
    gc.collect()
    net, before = dense(), len(session._sessions)
    for rank in range(3 * MOST_ENTRIES):
        check(net, rand(*[1] * (rank % 5), rank + 1, 30))
    gc.collect()
    assert len(session._sessions) - before <= MOST_ENTRIES


def test_what_onnxruntime_lacks_runs_on_numpy_in_between(opened):
    x, values = mx.sym.var("x"), rand(4, dtype=np.float64)
    (result,) = (mx.sym.arctan(x * 2) + x).eval(x=mx.nd.array(values, dtype="float64"))
    assert_close(result, np.arctan(values * 2) + values, 1e-14)
    assert len(opened) == 2


def test_outputs_share_no_memory(prepare):
    net = prepare(
        mx.gluon.nn.HybridLambda(lambda F, x: (F.identity(x), F.reshape(x, (2,)), F.ones(2)))
    )
    x = mx.nd.ones(2)
    for _ in range(2):
        for output in net(x):
            assert_close(output, [1, 1])
            output += 1


def test_threads_share_one_block(executor):
    net = dense()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: check(net, rand(1 + i % 3, 30, seed=i)), range(100)))


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_block_survives_fork():
    nets = [dense()]
    check(nets[0], rand(2, 30))

    def child():
        check(nets[0], rand(2, 30))
        check(nets.pop(), rand(3, 30))
        gc.collect()

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(60)
    assert process.exitcode == 0


def test_a_hybridized_block_pickles(executor):
    net = dense()
    check(net, rand(2, 30))
    copy = pickle.loads(pickle.dumps(net))
    assert_close(copy(mx.nd.ones((2, 30))), net(mx.nd.ones((2, 30))))
    with mx.autograd.record():
        y = copy(mx.nd.ones((2, 30)))
    y.backward()
    assert_close(copy.weight.grad(), np.full((40, 30), 2))
    assert_close(net.weight.grad(), np.zeros((40, 30)))


def test_ever_new_shapes_come_to_share_sessions(opened):
    net = dense()
    for length in range(2, 30):
        x = mx.nd.array(rand(length, 40, 30))
        check(net, x.asnumpy())
        with mx.autograd.record():
            y = net(x)
        y.backward()
        assert_close(net.weight.grad(), np.tile(x.asnumpy().sum((0, 1)), (40, 1)))
    assert len(opened) == 5 * 3


@pytest.mark.parametrize(
    "function",
    [
        lambda F, x: F.squeeze(x[:, 2:]) * 2,
        lambda F, x: x[:, 2:] + x[:, :1],
        lambda F, x: F.Dropout(x, p=1e-9, mode="always") + F.ones_like(x).sum(),
        lambda F, x: F.reshape(x, (-1, 2)),
    ],
)
def test_a_shared_program_is_used_only_where_it_means_the_same(executor, function):
    net = mx.gluon.nn.HybridLambda(function)
    net.hybridize()
    for length in (*range(12, 2, -1), 4):
        x = mx.nd.array(rand(2, length))
        assert_close(net(x), function(mx.nd, x))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * 0.0,
        lambda x: 1 / (x * -0.0),
        lambda x: x.reshape(-1),
        lambda x: mx.nd.split(x, 2)[1],
        lambda x: mx.nd.identity(x).sum(1),
        lambda x: mx.nd.ones(2, mx.cpu(1)) + x[0, :2],
        lambda x: mx.nd.exp(x, out=x[:]),
        lambda x: mx.nd.take(indices=x, a=x + 1),
    ],
)
def test_repeated_imperative_calls_keep_their_meaning(function):
    want = function(mx.nd.array(rand(2, 4)))
    for _ in range(6):
        got = function(mx.nd.array(rand(2, 4)))
        np.testing.assert_array_equal(got.asnumpy(), want.asnumpy(), strict=True)
        assert got.context == want.context
        got += 1
    assert len({mx.nd.random.uniform().asscalar() for _ in range(8)}) == 8


@pytest.mark.parametrize(
    ("ours", "openmp", "count"), [("3", "2", 3), ("", "2", 2), ("", "4,2", 4), ("0", "2", 0)]
)
def test_the_environment_sets_the_number_of_threads(monkeypatch, ours, openmp, count):
    monkeypatch.setenv("GLUONNX_NUM_THREADS", ours)
    monkeypatch.setenv("OMP_NUM_THREADS", openmp)
    assert session.session_options().intra_op_num_threads == count
    monkeypatch.setenv("GLUONNX_NUM_THREADS", "many")
    with pytest.raises(mx.MXNetError, match="GLUONNX_NUM_THREADS is 'many'"):
        session.session_options()


def test_training_and_validating_in_turn_opens_no_more_sessions(opened):
    net, x = dense(), mx.nd.array(rand(2, 30))
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd")
    for step in range(60):
        with mx.autograd.record():
            y = net(x)
        y.backward()
        trainer.step(2)
        for _ in range(3):
            check(net, rand(5, 30))
        if step == 1:
            opened.clear()
    assert opened == []


@pytest.mark.parametrize("view", [lambda w: w, lambda w: w.reshape(-1)[1:]])
@pytest.mark.parametrize("retain", [False, True])
def test_a_write_copies_only_while_the_tape_holds_the_values(retain, view):
    weight = mx.nd.array(rand(2, 3))
    weight.attach_grad()
    with mx.autograd.record():
        y = view(weight) ** 2
    y.backward(retain_graph=retain)
    want, address = weight.grad.asnumpy(), weight._data.ctypes.data
    mx.optimizer.SGD(learning_rate=1).update(0, weight, weight.grad, None)
    assert (weight._data.ctypes.data != address) == retain
    if retain:
        y.backward()
        assert_close(weight.grad, want)


@pytest.mark.parametrize(("rows", "threads"), [(2, 1), (5_000, 2), (100_000, 3)])
def test_a_session_gets_threads_by_its_work(monkeypatch, rows, threads):
    monkeypatch.setenv("GLUONNX_NUM_THREADS", "3")
    net, before = dense(executor="onnxruntime"), set(session._sessions)
    check(net, rand(rows, 30))
    (new,) = set(session._sessions) - before
    assert new.get_session_options().intra_op_num_threads == threads


def test_a_dynamic_session_has_few_threads_only_while_its_work_is_small(monkeypatch):
    monkeypatch.setenv("GLUONNX_NUM_THREADS", "3")
    net, counts = dense(executor="onnxruntime"), []
    for rows in (2, 3, 4, 5, 6, 200_000):
        before = set(session._sessions)
        check(net, rand(rows, 30))
        counts += [
            x.get_session_options().intra_op_num_threads for x in {*session._sessions} - before
        ]
    assert counts == [1, 1, 1, 1, 2, 3]


def test_a_session_keeps_the_constants_that_it_reads_in_place():
    shift = rand(300, 400)
    held, want = weakref.ref(shift), shift + 1
    types = [Type(shift.shape, shift.dtype)]
    run = compile(Program.trace(partial(shifted, shift), types), backend_for(None)).run
    del shift
    gc.collect()
    assert held() is not None
    assert_close(run([np.ones_like(want)])[0], want)
    del run
    gc.collect()
    assert held() is None


def shifted(shift, x):
    return [x + prim.constant(shift)]
