"""The one program that updates all the weights of a step."""

import copy
import pickle

import numpy as np
import pytest

import gluonnx as mx
from gluonnx.backends.backend import NUMPY
from gluonnx.backends.executable import Executable
from gluonnx.execution import update
from tests.support import assert_close, rand
from tests.training.problem import OPTIMIZERS, TWO, parameters, train


def record(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(args) or function(*args))
    return calls


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_changing_a_setting_compiles_nothing(name, monkeypatch):
    params = parameters()
    trainer = mx.gluon.Trainer(params, name, {"clip_gradient": 1, "wd": name != "groupadagrad"})
    train(params, trainer, 1)
    compiled = record(monkeypatch, update, "compile")
    for _ in range(3):
        for key, value in vars(trainer.optimizer).items():
            if isinstance(value, float) or key in ("wd", "clip_gradient"):
                setattr(trainer.optimizer, key, value * 0.9)
        params["a"].lr_mult *= 2
        train(params, trainer, 1)
    assert compiled == []


@pytest.mark.parametrize(
    ("ctx", "on_store", "runs"), [(None, None, 1), (TWO, True, 1), (TWO, False, 2)]
)
def test_a_step_is_one_run_for_each_context_that_updates(ctx, on_store, runs, monkeypatch):
    params = parameters(ctx, "abc")
    trainer = mx.gluon.Trainer(params, "adam", update_on_kvstore=on_store)
    train(params, trainer, 1)
    calls = record(monkeypatch, Executable, "__call__")
    for param in params.values():
        for weight in param.list_data():
            weight._fresh_grad = True
    trainer.step(1)
    assert len(calls) == runs


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_running_in_place_gives_what_the_plain_kernels_give(name, stype, monkeypatch):
    options = {"momentum": 0.9} if hasattr(mx.optimizer.create(name), "momentum") else {}
    results = []
    for backend in (update.IN_PLACE, NUMPY):
        monkeypatch.setattr(update, "IN_PLACE", backend)
        mx.random.seed(0)
        optimizer = mx.optimizer.create(name, wd=name != "groupadagrad", **options)
        weight, updater = mx.nd.array(rand(300, 250)), mx.optimizer.get_updater(optimizer)
        for step in range(3):
            grad = rand(300, 250, seed=step + 1)
            grad[step::4] = 0
            updater(0, mx.nd.array(grad).tostype(stype), weight)
        results.append(weight)
    assert_close(*results, 0)


def test_no_decay_keeps_an_infinite_weight_and_decay_can_begin():
    optimizer, weight = mx.optimizer.SGD(learning_rate=0.5), mx.nd.array([np.inf, 2])
    optimizer.update(0, weight, mx.nd.zeros(2), None)
    assert weight.asnumpy().tolist() == [np.inf, 2]
    optimizer.wd = 1
    optimizer.update(0, weight, mx.nd.zeros(2), None)
    assert weight.asnumpy()[1] == 1


def test_updates_that_share_memory_happen_in_turn():
    a, b = mx.nd.ones(2), mx.nd.full(2, 10)
    mx.optimizer.get_updater(mx.optimizer.Test())([0, 1, 2, 3], [b, a, a, b[:1]], [a, b, a, a[1:]])
    assert_close([a.asnumpy(), b.asnumpy()], [[22, 43], [21, 21]], 0)


def test_the_weights_before_a_refused_one_have_moved_and_been_counted():
    optimizer, weights = mx.optimizer.SGD(learning_rate=1), [mx.nd.ones(1), mx.nd.ones(2)]
    with pytest.raises(mx.MXNetError, match="gradient's is"):
        mx.optimizer.get_updater(optimizer)([0, 1], [mx.nd.ones(1)] * 2, weights)
    assert (weights[0].asscalar(), optimizer._index_update_count) == (0, {0: 1})


@pytest.mark.parametrize("method", ["update", "update_multi_precision"])
def test_a_method_replaced_on_an_instance_gets_each_weight(method, monkeypatch):
    params = parameters(TWO)
    trainer = mx.gluon.Trainer(params, "adam")
    calls = record(monkeypatch, trainer.optimizer, method)
    train(params, trainer, 1)
    assert [call[0] for call in calls] == [0, 1]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_and_files_hold_nothing_compiled(duplicate):
    params = parameters()
    trainer = mx.gluon.Trainer(params, "adam")
    train(params, trainer, 1)
    assert b"_compiled" not in pickle.dumps(trainer) + trainer._updaters[0].get_states(True)
    assert_close(train(*duplicate((params, trainer)), 2), train(params, trainer, 2), 0)


def test_lbsgd_goes_on_from_a_sum_saved_as_a_numpy_array():
    optimizer = mx.optimizer.LBSGD(learning_rate=1, batch_scale=2, warmup_epochs=0)
    weight = mx.nd.zeros(2)
    optimizer.update(0, weight, mx.nd.ones(2), None)
    optimizer._sums = {key: total.asnumpy() for key, total in optimizer._sums.items()}
    optimizer.update(0, weight, mx.nd.full(2, 3), None)
    assert_close(weight, [-4, -4], 0)


@pytest.mark.parametrize("name", sorted({*OPTIMIZERS} - {"groupadagrad"}))
def test_a_scalar_moves_as_a_vector_of_one_does(name):
    results = []
    for shape in [(), (1,)]:
        mx.random.seed(0)
        weights = [mx.np.ones(shape), mx.np.ones((0, 2))]
        updater = mx.optimizer.get_updater(mx.optimizer.create(name))
        updater([0, 1], [x * 0.5 for x in weights], weights)
        results.append(weights[0].item())
    assert results[0] == results[1] != 1
