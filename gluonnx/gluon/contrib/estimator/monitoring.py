"""The handlers that watch a metric: checkpoints and early stopping.

Their `mode` is `min`, `max`, or `auto`, which takes lower to be better for losses and errors.
"""

from __future__ import annotations

import math
import re
import warnings
from pathlib import Path
from typing import Any

from gluonnx import metric
from gluonnx.base import ArgumentError
from gluonnx.converters.files import PathLike, staged
from gluonnx.gluon.contrib.estimator.events import BatchEnd, EpochEnd, TrainBegin, TrainEnd, is_due
from gluonnx.gluon.downloading import make_folder

_SCORES = (
    *(metric.Accuracy, metric.TopKAccuracy, metric.F1),
    *(metric.MCC, metric.PCC, metric.PearsonCorrelation),
)
_ERRORS = (
    *(metric.MAE, metric.MSE, metric.RMSE),
    *(metric.CrossEntropy, metric.NegativeLogLikelihood, metric.Perplexity),
)
_ERROR_NAMES = re.compile("loss|err|entropy|perplexity|mse|mae|nll", re.I)
_SCORE_NAMES = re.compile("acc|f1|mcc|pcc|pearson", re.I)


def _direction(monitor: Any, mode: str) -> int:
    """1 if higher values are better, and -1 if lower ones are."""
    if not isinstance(monitor, metric.EvalMetric) or isinstance(
        monitor, metric.CompositeEvalMetric
    ):
        raise ArgumentError("monitor must be one of the estimator's train_metrics or val_metrics")
    if mode not in ("auto", "min", "max"):
        raise ArgumentError(f"mode is {mode!r}, but must be auto, min or max")
    if mode != "auto":
        return 1 if mode == "max" else -1
    if isinstance(monitor, _SCORES):
        return 1
    if isinstance(monitor, _ERRORS) or _ERROR_NAMES.search(monitor.name):
        return -1
    if _SCORE_NAMES.search(monitor.name):
        return 1
    if isinstance(monitor, metric.Loss):
        return -1
    warnings.warn(
        f"higher values of {monitor.name} count as better; set mode to 'max' or 'min'", stacklevel=3
    )
    return 1


def _reading(monitor: Any) -> float:
    name, value = monitor.get()
    if math.isnan(value):
        warnings.warn(f"the metric {name} has no value to go by", RuntimeWarning, stacklevel=2)
    return value


class EarlyStoppingHandler(TrainBegin, EpochEnd, TrainEnd):
    """Ends the training once `patience` epochs in a row have not beaten the best by `min_delta`.

    The first best is `baseline`, if given.
    """

    def __init__(
        self,
        monitor: Any,
        min_delta: float = 0,
        patience: int = 0,
        mode: str = "auto",
        baseline: float | None = None,
    ) -> None:
        self.monitor, self._sign = monitor, _direction(monitor, mode)
        self.min_delta, self.patience, self.baseline = min_delta, patience, baseline
        self._restart()

    def _restart(self) -> None:
        self.wait = self.stopped_epoch = self.current_epoch = 0
        self.best = -self._sign * math.inf if self.baseline is None else self.baseline
        self.stop_training = False

    def train_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        self._restart()

    def epoch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> bool:
        value = _reading(self.monitor)
        if self._sign * (value - self.best) > self.min_delta:
            self.best, self.wait = value, 0
        elif not math.isnan(value):
            self.wait += 1
            if self.wait >= self.patience:
                self.stopped_epoch, self.stop_training = self.current_epoch, True
        self.current_epoch += 1
        return self.stop_training

    def train_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        if self.stop_training:
            message = "[Epoch %d] Stopped early, since %s did not improve"
            estimator.logger.info(message, self.stopped_epoch, self.monitor.name)


class CheckpointHandler(TrainBegin, BatchEnd, EpochEnd):
    """Writes `PREFIX-epochEbatchB.params` and `.states` every so many epochs or batches.

    A hybridized network's graph goes to `PREFIX-symbol.json`.

    Args:
        save_best: whether to keep `PREFIX-best.params` and `.states` too, judged by `monitor`.
        max_checkpoints: how many of those that this training writes are kept.
        resume_from_checkpoint: whether to go on from the latest one in `model_dir`.
    """

    def __init__(
        self,
        model_dir: PathLike,
        model_prefix: str = "model",
        monitor: Any = None,
        verbose: int = 0,
        save_best: bool = False,
        mode: str = "auto",
        epoch_period: int | None = 1,
        batch_period: int | None = None,
        max_checkpoints: int = 5,
        resume_from_checkpoint: bool = False,
    ) -> None:
        self._sign = _direction(monitor, mode) if save_best else 1
        make_folder(Path(model_dir))
        self.model_dir, self.model_prefix, self.verbose = model_dir, model_prefix, verbose
        self.monitor, self.save_best = monitor, save_best
        self.epoch_period, self.batch_period = epoch_period, batch_period
        self.max_checkpoints, self.resume_from_checkpoint = max_checkpoints, resume_from_checkpoint
        self.saved_checkpoints: list[str] = []
        self._restart()

    def _restart(self) -> None:
        self.current_epoch = self.current_batch = 0
        self._first_epoch = self._first_batch = 0  # what an earlier training has done
        self.best = -self._sign * math.inf

    def _files(self, stem: str) -> tuple[Path, Path]:
        return Path(self.model_dir, f"{stem}.params"), Path(self.model_dir, f"{stem}.states")

    def _write(self, estimator: Any, stem: str) -> None:
        params, states = self._files(stem)
        with staged(params, states) as (params_draft, states_draft):
            estimator.net.save_parameters(params_draft)
            estimator.trainer.save_states(states_draft)
        if self.verbose:
            estimator.logger.info("[Epoch %d] Saved %s", self.current_epoch, params)

    def _checkpoint(self, estimator: Any) -> None:
        epoch = self._first_epoch + self.current_epoch
        batch = self._first_batch + self.current_batch
        stem = f"{self.model_prefix}-epoch{epoch}batch{batch}"
        self._write(estimator, stem)
        self.saved_checkpoints = [*(x for x in self.saved_checkpoints if x != stem), stem]
        while len(self.saved_checkpoints) > self.max_checkpoints:
            for path in self._files(self.saved_checkpoints.pop(0)):
                path.unlink(missing_ok=True)
        if self.save_best and self._sign * ((value := _reading(self.monitor)) - self.best) > 0:
            self._write(estimator, f"{self.model_prefix}-best")
            self.best = value

    def _resume(self, estimator: Any) -> None:
        by_epochs = bool(estimator.max_epoch)
        if (bool(self.epoch_period), bool(self.batch_period)) != (by_epochs, not by_epochs):
            raise ArgumentError("to resume, give epoch_period alone with epochs, or batch_period")
        pattern = re.compile(rf"{re.escape(self.model_prefix)}-epoch(\d+)batch(\d+)\.params")
        matches = [pattern.fullmatch(path.name) for path in Path(self.model_dir).iterdir()]
        if not (found := [(int(x[1]), int(x[2]), x[0]) for x in matches if x]):
            return
        epoch, batch, name = max(found)
        limit, done = ("max_epoch", epoch + 1) if by_epochs else ("max_batch", batch + 1)
        if done >= getattr(estimator, limit):
            raise ArgumentError(f"the training was complete at {name}; ask for a longer one")
        params, states = self._files(name.removesuffix(".params"))
        estimator.net.load_parameters(params, ctx=estimator.context)
        estimator.trainer.load_states(states)
        setattr(estimator, limit, getattr(estimator, limit) - done)
        self._first_epoch, self._first_batch = epoch + 1, batch if by_epochs else done
        estimator.logger.warning("Going on from %s", params)

    def train_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        self._restart()
        if self.resume_from_checkpoint:
            self._resume(estimator)

    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        if self.current_batch == 0 and (graph := getattr(estimator.net, "_cached_graph", ())):
            graph[1].save(Path(self.model_dir, f"{self.model_prefix}-symbol.json"))
        if is_due(self.current_batch + 1, self.batch_period):
            self._checkpoint(estimator)
        self.current_batch += 1

    def epoch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        if is_due(self.current_epoch + 1, self.epoch_period):
            self._checkpoint(estimator)
        self.current_epoch += 1
