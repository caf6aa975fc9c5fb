"""Running the workers of several engines turn about."""

from __future__ import annotations

import contextlib
import importlib.util
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np
from benchmarking.workloads import WORKLOADS

TOOLS = Path(__file__).resolve().parent.parent
TOLERANCE = 2e-3  # of the largest value in the answer
_COMPARED_STEPS = 3
_WARMING_TURNS = 3
_NEW_PROCESSES = 3  # at most, where only a first step is timed


class BenchmarkError(Exception):
    """An engine failed, or gave another answer."""


@dataclass(frozen=True)
class Setup:
    mxnet: str | None  # the interpreters that have them
    pytorch: str | None
    threads: int
    rounds: int
    seconds: float  # of each turn
    folder: str

    def python(self, engine: str) -> str | None:
        if engine == "openvino" and not importlib.util.find_spec("openvino"):
            return None
        others = {"mxnet": self.mxnet, "mkldnn": self.mxnet, "pytorch": self.pytorch}
        return others.get(engine, sys.executable)

    def environment(self) -> dict[str, str]:
        names = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
        paths = os.pathsep.join(map(str, (TOOLS, TOOLS.parent)))
        threads = dict.fromkeys(names, str(self.threads))
        # Installed libraries come with bytecode, so gluonnx may keep its own.
        python = {"PYTHONPATH": paths, "PYTHONDONTWRITEBYTECODE": ""}
        return {**os.environ, **threads, **python, "ORT_DISABLE_TELEMETRY": "1"}


@dataclass
class Result:
    """What has been measured of one engine. Times are in seconds, and sizes in MiB."""

    times: list[float] = field(default_factory=list)
    peak: float = 0.0
    added: float = 0.0  # how far the peak lies above the size before the last turn

    def add(self, turn: dict[str, Any]) -> None:
        self.times += turn["times"]
        self.peak, self.added = max(self.peak, turn["peak"]), turn["peak"] - turn["before"]

    @property
    def median(self) -> float:
        return statistics.median(self.times)


class Worker:
    """The process of one engine. It is stopped between turns, so that no thread of it spins."""

    def __init__(self, title: str, process: subprocess.Popen[str], log: IO[str]) -> None:
        self._title, self._process, self._log = title, process, log

    def reply(self) -> dict[str, Any]:
        if line := next(self._process.stdout or iter(()), ""):
            self._process.send_signal(signal.SIGSTOP)
            return json.loads(line)
        self._log.seek(0)
        raise BenchmarkError(f"{self._title} failed:\n{self._log.read()[-2000:]}")

    def run(self, seconds: float = 0, count: int = 1) -> dict[str, Any]:
        self._process.send_signal(signal.SIGCONT)
        print(seconds, count, file=self._process.stdin, flush=True)
        return self.reply()


@contextlib.contextmanager
def started(setup: Setup, name: str, engines: Sequence[str]) -> Iterator[dict[str, Worker]]:
    """Workers that are ready for their first step."""
    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    stem, workers = os.path.join(setup.folder, name.replace("/", "-")), {}
    with contextlib.ExitStack() as stack:
        for engine in engines:
            command = [str(setup.python(engine)), "-m", "benchmarking.worker", engine, name, stem]
            log = stack.enter_context(tempfile.TemporaryFile("w+"))
            process = subprocess.Popen(command, stderr=log, env=setup.environment(), **pipes)
            stack.callback(stack.enter_context(process).kill)
            workers[engine] = Worker(f"{name} on {engine}", process, log)
        for worker in workers.values():
            worker.reply()
        yield workers


def check_answers(title: str, answers: dict[str, Sequence[float]]) -> None:
    (first, want), *others = ((name, np.array(each)) for name, each in answers.items())
    for engine, got in others:
        error = np.abs(got - want).max() / np.abs(want).max() if got.shape == want.shape else np.inf
        if not error <= TOLERANCE:
            raise BenchmarkError(f"{title}: {engine} differs from {first} by {error:.1e}")


def _round(name: str, workers: dict[str, Worker], seconds: float, check: bool) -> dict[str, Any]:
    turns = {engine: worker.run(seconds) for engine, worker in workers.items()}
    if check:
        check_answers(name, {engine: turn["answer"] for engine, turn in turns.items()})
    return turns


def _rounds(setup: Setup, name: str, engines: Sequence[str]) -> Iterator[dict[str, Any]]:
    workload = WORKLOADS[name]
    if workload.once:
        for _ in range(min(setup.rounds, _NEW_PROCESSES)):
            with started(setup, name, engines) as workers:
                yield _round(name, workers, 0, check=True)
        return
    with started(setup, name, engines) as workers:
        for _ in range(_COMPARED_STEPS):
            _round(name, workers, 0, check=True)
        _round(name, workers, _WARMING_TURNS * setup.seconds, check=False)
        for _ in range(setup.rounds):
            yield _round(name, workers, setup.seconds, check=not workload.learns)


def contest(setup: Setup, name: str) -> dict[str, Result]:
    """Time a workload on those of its engines that are installed."""
    if WORKLOADS[name].write:
        with started(setup, name, ["files"]):
            pass
    results = {engine: Result() for engine in filter(setup.python, WORKLOADS[name].steps)}
    for turns in _rounds(setup, name, [*results]):
        for engine, turn in turns.items():
            results[engine].add(turn)
    return results


def import_times(setup: Setup, modules: Sequence[str]) -> list[float]:
    """The median time that a new interpreter takes to import each module."""

    def once(module: str) -> float:
        code = (
            f"import time; t = time.perf_counter(); import {module}; print(time.perf_counter()-t)"
        )
        return float(subprocess.check_output([sys.executable, "-c", code], env=setup.environment()))

    rounds = [[*map(once, modules)] for _ in range(setup.rounds + 1)]
    return [*map(statistics.median, zip(*rounds[1:]))]
