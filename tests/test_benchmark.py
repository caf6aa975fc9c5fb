"""The benchmark's check of the engines' answers, its table and its targets. Nothing is timed."""

import importlib
import math
from pathlib import Path

import pytest


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent / "tools")
    return lambda name: importlib.import_module(f"benchmarking.{name}")


@pytest.mark.parametrize("wrong", [[1.0, 2.1], [1.0], [1.0, math.nan]])
def test_an_engine_with_another_answer_is_named(load, wrong):
    contest = load("contest")
    answers = {"gluonnx": [1.0, 2.0], "mxnet": [1.0001, 2.0]}
    contest.check_answers("mlp", answers)
    with pytest.raises(contest.BenchmarkError, match="mlp: pytorch differs from gluonnx"):
        contest.check_answers("mlp", {**answers, "pytorch": wrong})


def test_targets_take_the_faster_peer_and_name_the_worst_row(load):
    def row(**times):
        return {k: load("contest").Result([x], peak=1e4 * x) for k, x in times.items()}

    rows = {
        "inference/a": row(gluonnx=0.01, mxnet=0.18, onnxruntime=0.03, openvino=0.008),
        "data/b": row(gluonnx=0.02, mxnet=0.01),
    }
    report = load("report")
    assert [*map(str, report.targets(rows))] == [
        "met    all over MXNet, geometric mean of 2: 3.00 (at least 2.0)",
        "MISSED all over MXNet, lowest (data/b; 1 below): 0.50 (at least 1.0)",
        "MISSED inference over onnxruntime or OpenVINO, geometric mean of 1: 0.80 (at least 1.15)",
        "MISSED inference over onnxruntime or OpenVINO, lowest (inference/a; 1 below): 0.80 "
        "(at least 0.9)",
        "met    peak memory in inference, in MXNet's, highest (inference/a): 0.06 (at most 1.0)",
    ]
    assert report.table_line("a", rows["inference/a"]) == (
        "| a | 10 | 180 | 18.00 | onnxruntime 30, OpenVINO 8 | 0.80 | 100 / 1800 |"
    )
