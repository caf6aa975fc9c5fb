import copy
import runpy

import numpy as np
import pytest

import gluonnx as mx
from tests.support import ROOT, assert_close, run_onnx
from tests.training.problem import TWO, backward, parameters, train, values

RATE = {"learning_rate": 0.25}
SETUPS = [(None, None), (TWO, True), (TWO, False)]


@pytest.mark.parametrize(("ctx", "on_store"), [(None, None), (TWO, False)])
def test_a_stale_gradient_stops_the_step_unless_ignored(ctx, on_store):
    params = parameters(ctx)
    trainer = mx.gluon.Trainer(params, "sgd", RATE, update_on_kvstore=on_store)
    before = train(params, trainer, 1)
    backward({"a": params["a"]})
    with pytest.raises(UserWarning, match=r"'b' on cpu\(0\) is stale"):
        trainer.step(1)
    assert_close(values(params), before, 0)
    trainer.step(1, ignore_stale_grad=True)
    assert_close(values(params), [(before[0] + 1) / 2, before[1]])


def test_a_store_refuses_a_stale_gradient_at_first_and_later_warns_and_uses_it():
    params = parameters(TWO, "a")
    trainer = mx.gluon.Trainer(params, "sgd", RATE)
    with pytest.raises(UserWarning, match="is stale"):
        trainer.step(1)
    (start,) = values(params)
    (once,) = train(params, trainer, 1)
    with pytest.warns(UserWarning, match="the old gradient counts again"):
        trainer.step(1)
    assert_close(values(params), [once + (once - start)])


def test_sparse_gradients_leave_the_update_to_the_trainer():
    weight = mx.gluon.Parameter("w", shape=(2, 1), grad_stype="row_sparse")
    weight.initialize("zeros", TWO)
    trainer = mx.gluon.Trainer([weight], "sgd", RATE)
    with mx.autograd.record():
        mx.autograd.backward([copy[:1] * 1 for copy in weight.list_data()])
    trainer.allreduce_grads()
    assert_close(weight.grad(TWO[1]).data, [[2]])


@pytest.mark.parametrize("on_store", [True, False])
def test_an_idle_context_adds_nothing_and_keeps_up(on_store):
    params = parameters(TWO, "a")
    trainer = mx.gluon.Trainer(params, "sgd", RATE, update_on_kvstore=on_store)
    (before,) = train(params, trainer, 1)
    backward(params, TWO[:1])
    trainer.step(1, ignore_stale_grad=True)
    for weight in params["a"].list_data():
        assert_close(weight, before - (before - 1) / 4)


def test_gradients_can_be_changed_between_the_halves_of_a_step():
    params = parameters(TWO, "a")
    (before,) = values(params)
    trainer = mx.gluon.Trainer(params, "sgd", RATE, update_on_kvstore=False)
    backward(params)
    trainer.allreduce_grads()
    for grad in params["a"].list_grad():
        assert_close(grad, 2 * (before - 1))
        grad[:] = 8
    trainer.update(2)
    assert_close(values(params), [before - 1])


@pytest.mark.parametrize(("ctx", "on_store"), SETUPS)
def test_the_trainer_follows_new_values_and_a_new_rate(ctx, on_store):
    params = parameters(ctx, "a")
    trainer = mx.gluon.Trainer(params, "sgd", RATE, update_on_kvstore=on_store)
    train(params, trainer, 1)
    params["a"].set_data(mx.nd.full((2, 3), 5))
    trainer.set_learning_rate(0.125)
    assert trainer.learning_rate == 0.125
    assert_close(train(params, trainer, 1), np.full((1, 2, 3), 4))


def test_states_move_with_the_parameters_and_with_a_copy():
    steady, moved = parameters(), parameters()
    want = train(steady, mx.gluon.Trainer(steady, "adam", RATE), 6)
    trainer = mx.gluon.Trainer(moved, "adam", RATE)
    for ctx in (mx.cpu(), TWO[::-1], mx.cpu(2)):
        moved, trainer = copy.deepcopy((moved, trainer))
        for param in moved.values():
            param.reset_ctx(ctx)
        got = train(moved, trainer, 2)
    assert_close(got, want)


@pytest.mark.parametrize("ctx", [None, TWO])
def test_shapes_may_be_settled_after_the_trainer_is_made(ctx):
    used, unused = mx.gluon.nn.Dense(1, use_bias=False), mx.gluon.nn.Dense(1)
    for layer in (used, unused):
        layer.initialize(mx.init.One(), ctx)
    trainer = mx.gluon.Trainer([used.weight, used.weight, unused.weight], "sgd", RATE)
    assert used.weight._trainer is trainer
    with mx.autograd.record():
        outputs = [used(mx.nd.ones((1, 2), each)) for each in used.weight.list_ctx()]
    mx.autograd.backward(outputs)
    trainer.step(len(outputs), ignore_stale_grad=True)
    assert_close(used.weight.list_data()[-1], [[0.75, 0.75]])


def test_a_store_of_ones_own_sums_the_gradients():
    class Doubling(mx.kv.KVStoreBase):
        def is_capable(self, capability):
            return False

        def broadcast(self, key, value, out, priority=0):
            out[0][:] = 3

        def pushpull(self, key, value, out=None, priority=0):
            value[0][:] = 2

    params = parameters(names="a")
    trainer = mx.gluon.Trainer(params, "sgd", RATE, Doubling())
    assert_close(train(params, trainer, 2), np.full((1, 2, 3), 2))
    with pytest.raises(ValueError, match="update_on_kvstore=False"):
        mx.gluon.Trainer(params, "sgd", RATE, Doubling(), update_on_kvstore=True).step(1)


def test_a_subclass_can_sum_the_gradients_itself():
    class Tripling(mx.gluon.Trainer):
        def _allreduce_grads(self):
            self._params[0].grad()[:] = 3

    params = parameters(names="a")
    (start,) = values(params)
    assert_close(train(params, Tripling(params, "sgd", RATE), 1), [start - 0.75])


def test_the_store_opens_on_first_use_or_on_request():
    trainer = mx.gluon.Trainer(parameters(TWO), "sgd", RATE, "local")
    assert (trainer._kv_initialized, trainer._kvstore) == (False, None)
    trainer._init_kvstore()
    trainer._init_params()
    assert (trainer._kvstore.type, trainer._params_to_init) == ("local", [])


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: mx.gluon.Trainer(mx.gluon.nn.Dense(1), "sgd"), "dict or list of Parameters"),
        (lambda: mx.gluon.Trainer([], "sgd"), "no parameters"),
        (lambda: mx.gluon.Trainer([mx.gluon.Parameter()], "sgd"), "not been initialized"),
        (lambda: mx.gluon.Trainer(parameters() | parameters(TWO, "c"), "sgd"), "reset_ctx"),
        (lambda: mx.gluon.Trainer(parameters(), mx.optimizer.SGD(), RATE), "optimizer_params"),
        (lambda: mx.gluon.Trainer(parameters(), "sgd", kvstore="dist_async"), "use dist_sync"),
        (lambda: mx.gluon.Trainer(parameters(), "sgd", kvstore="horovod"), "no kvstore"),
        (lambda: mx.gluon.Trainer(parameters(TWO), "sgd").update(1), "update_on_kvstore=False"),
        (lambda: mx.gluon.Trainer(parameters(), "sgd").step(0), "batch_size"),
    ],
)
def test_refusal(attempt, message):
    with pytest.raises(mx.MXNetError, match=message):
        attempt()


def test_the_example_learns_digits_and_exports_them(capsys):
    runpy.run_path(str(ROOT / "examples/train_digits.py"))["main"]("trained.onnx")
    with np.load(ROOT / "examples/digits/digits.npz") as digits:
        images, labels = digits["images"][-360:, None], digits["labels"][-360:]
    (scores,) = run_onnx("trained.onnx", data=images.astype(np.float32) / 16)
    accuracy = np.mean(scores.argmax(1) == labels)
    assert accuracy > 0.97
    assert f"{accuracy:.1%}" in capsys.readouterr().out


def test_a_store_with_copies_of_its_own_learns_of_new_values():
    class Keeping(mx.kv.KVStoreBase):
        def is_capable(self, capability):
            return True

        def set_optimizer(self, optimizer):
            self.updater = mx.optimizer.get_updater(optimizer)

        def broadcast(self, key, value, out, priority=0):
            self.weight = value.copy()

        def pushpull(self, key, value, out=None, priority=0):
            self.updater(key, value[0] * 0 + 4, self.weight)
            out[0][:] = self.weight

    params = parameters(names="a")
    trainer = mx.gluon.Trainer(params, "sgd", RATE, Keeping())
    train(params, trainer, 1)
    params["a"].set_data(mx.nd.full((2, 3), 9))
    assert_close(train(params, trainer, 1), np.full((1, 2, 3), 8))


def test_backward_after_a_step_uses_the_recorded_weights(prepare):
    net, x = prepare(mx.gluon.nn.Dense(1, in_units=1, use_bias=False)), mx.nd.ones((1, 1))
    net.initialize(mx.init.Constant(2))
    x.attach_grad()
    with mx.autograd.record():
        first, second = net(x), net(x)
    first.backward()
    mx.gluon.Trainer(net.collect_params(), "sgd", RATE).step(1)
    second.backward()
    assert (net.weight.data().asscalar(), x.grad.asscalar()) == (1.75, 2)


def test_a_fixed_gamma_counts_as_one_and_is_left_alone(prepare):
    net = prepare(mx.gluon.nn.BatchNorm(scale=False, gamma_initializer=mx.init.Constant(3)))
    net.initialize()
    with mx.autograd.record():
        result = net(mx.nd.array([[-5], [5]]))
    result.backward()
    assert_close(result, [[-1], [1]])
    assert net.gamma.data().asscalar() == 3
