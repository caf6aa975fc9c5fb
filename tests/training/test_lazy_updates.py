"""Rows without a gradient stay as they are, whichever route the update takes."""

import pytest

import gluonnx as mx
from tests.support import assert_close

# Row 0 and then row 1 of a column of ones get the gradient 1. The values are MXNet 1.9.1's, except
# that its AdaGrad refuses weight decay with sparse gradients.
MOVED = {
    "sgd": (0.85, 0.85),
    "lbsgd": (0.85, 0.85),
    "adam": (0.8999994, 0.9255859),
    "ftrl": (0.4385366, 0.4385366),
    "lars": (0.9998608, 0.9998608),
    "adagrad": (0.85, 0.85),
}
SETTINGS = {"learning_rate": 0.1, "wd": 0.5}
ROWS = mx.nd.arange(3, dtype="int64")


def through_store(name, contexts):
    store = mx.kv.create("device")
    store.set_optimizer(mx.optimizer.create(name, rescale_grad=1 / len(contexts), **SETTINGS))
    store.init(0, mx.nd.ones((3, 1)).tostype("row_sparse"))
    for row in range(2):
        entries = [[1.0]], [row]
        store.push(0, [mx.nd.sparse.row_sparse_array(entries, (3, 1), ctx) for ctx in contexts])
    result = mx.nd.sparse.zeros("row_sparse", (3, 1))
    store.row_sparse_pull(0, result, row_ids=ROWS)
    return result


def through_trainer(name, contexts):
    net = mx.gluon.contrib.nn.SparseEmbedding(3, 1)
    net.initialize("ones", contexts)
    trainer = mx.gluon.Trainer(net.collect_params(), name, SETTINGS)
    for row in range(2):
        with mx.autograd.record():
            losses = [net(mx.nd.array([row], ctx)) for ctx in contexts]
        mx.autograd.backward(losses)
        trainer.step(len(contexts))
    return net.weight.row_sparse_data(ROWS)


def through_module(name, contexts):
    weight = mx.sym.var("table_weight", stype="row_sparse")
    loss = mx.sym.MakeLoss(mx.sym.Embedding(mx.sym.var("data"), weight, 3, 1, sparse_grad=True))
    module = mx.mod.Module(loss, label_names=None, context=contexts)
    module.bind([("data", (len(contexts),))])
    module.init_params(mx.init.One())
    module.init_optimizer(mx.kv.create("local"), name, SETTINGS)
    for row in range(2):
        module.forward_backward(mx.io.DataBatch([mx.nd.full(len(contexts), row)]))
        module.update()
    return module.get_params()[0]["table_weight"]


@pytest.mark.parametrize("copies", [1, 2])
@pytest.mark.parametrize("route", [through_store, through_trainer, through_module])
@pytest.mark.parametrize("name", MOVED)
def test_only_rows_with_a_gradient_move(name, route, copies):
    first, second = MOVED[name]
    assert_close(route(name, [mx.cpu(i) for i in range(copies)]), [[first], [second], [1]])
