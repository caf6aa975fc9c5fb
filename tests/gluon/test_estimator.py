"""`gluon.contrib.estimator` against a loop written out, and its handlers."""

from pathlib import Path

import pytest

import gluonnx as mx
from gluonnx.gluon.contrib import estimator as est
from tests.support import assert_close, rand

LOSS = mx.gluon.loss.SoftmaxCrossEntropyLoss()


def loader():
    data = mx.gluon.data.ArrayDataset(rand(8, 3), (rand(8, seed=1) > 0).astype("float32"))
    return mx.gluon.data.DataLoader(data, 4)


def estimator(rate=0.5, context=None):
    net = mx.gluon.nn.Dense(2, in_units=3)
    net.initialize(mx.init.Constant(rand(2, 3)), context)
    net.hybridize()
    trainer = mx.gluon.Trainer(
        net.collect_params(), "sgd", {"learning_rate": rate, "momentum": 0.5}
    )
    return est.Estimator(net, LOSS, trainer=trainer, context=context)


@pytest.mark.parametrize("context", [None, [mx.cpu(0), mx.cpu(1)]])
def test_fit_makes_the_steps_of_a_plain_loop(context, capsys):
    fitted, plain = estimator(context=context), estimator()
    fitted.fit(loader(), loader(), batches=3)
    for x, y in [*loader(), *loader()][:3]:
        with mx.autograd.record():
            LOSS(plain.net(x), y).backward()
        plain.trainer.step(4)
    assert_close(fitted.net.weight.list_data()[0], plain.net.weight.data())
    wanted = sum(LOSS(plain.net(x), y).sum().asscalar() for x, y in loader()) / 8
    name, value = fitted.val_metrics[1].get()
    assert name == "validation softmaxcrossentropyloss"
    assert value == pytest.approx(wanted)
    assert f"{name}: {value:.4f}" in capsys.readouterr().out


@pytest.mark.parametrize(("rate", "epochs"), [(0, 3), (0.1, 6)])
def test_early_stopping_waits_while_a_loss_falls(rate, epochs):
    fitted = estimator(rate)
    handler = est.EarlyStoppingHandler(fitted.train_metrics[1], patience=2)
    fitted.fit(loader(), epochs=6, event_handlers=handler)
    assert handler.current_epoch == epochs


def epochs_until_stopped(metric, values):
    handler = est.EarlyStoppingHandler(metric, patience=1)
    for epoch, value in enumerate(values, 1):
        metric.get = lambda value=value: (metric.name, value)
        if handler.epoch_end(None):
            return epoch


@pytest.mark.parametrize(
    ("metric", "higher"),
    [
        (mx.metric.Accuracy(name="top1"), True),
        (mx.metric.F1(name="error detection"), True),
        (mx.metric.Loss("accumulated loss"), False),
        (mx.metric.Loss("kl"), False),
        (mx.metric.RMSE(name="metres"), False),
        (mx.metric.CustomMetric(max, "word error rate"), False),
        (mx.metric.CustomMetric(max, "pixel accuracy"), True),
    ],
)
def test_auto_mode_knows_scores_from_errors(metric, higher):
    assert epochs_until_stopped(metric, [1, 2, 3, 2]) == (4 if higher else 2)


@pytest.mark.parametrize("name", ["mAP", "mIoU", "auc"])
def test_auto_mode_maximizes_other_metrics_as_mxnet_did(name):
    with pytest.warns(UserWarning, match="higher values"):
        assert epochs_until_stopped(mx.metric.CustomMetric(max, name), [1, 2, 3, 2]) == 4


def test_training_resumes_from_the_latest_checkpoint():
    def fit(epochs, folder):
        fitted = estimator()
        options = {"max_checkpoints": 1, "resume_from_checkpoint": True, "save_best": True}
        handler = est.CheckpointHandler(folder, "m", fitted.train_metrics[1], **options)
        fitted.fit(loader(), epochs=epochs, event_handlers=[handler])
        return fitted.net.weight.data()

    fit(2, "parts")
    assert_close(fit(5, "parts"), fit(5, "whole"))
    stems = {path.stem for path in Path("parts").iterdir()}
    assert stems == {"m-epoch1batch4", "m-epoch4batch10", "m-best", "m-symbol"}
    with pytest.raises(ValueError, match="was complete"):
        fit(5, "parts")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either epochs or batches"),
        ({"epochs": 1, "event_handlers": [print]}, "of type EventHandler"),
        ({"epochs": 1, "event_handlers": est.LoggingHandler(metrics=mx.metric.F1())}, "its own"),
    ],
)
def test_fit_refuses(arguments, message):
    with pytest.raises(ValueError, match=message):
        estimator().fit(loader(), **arguments)


def test_a_checkpoint_is_written_with_its_states_or_not_at_all():
    Path("saved/model-epoch0batch2.states").mkdir(parents=True)
    with pytest.raises(mx.MXNetError, match="cannot write"):
        estimator().fit(loader(), epochs=1, event_handlers=[est.CheckpointHandler("saved")])
    assert not [*Path("saved").glob("*.params")]
