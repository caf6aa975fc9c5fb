"""Time every operator imperatively, at a large size, against real MXNet.

    python tools/sweep_operators.py --mxnet MXNET_PYTHON [PATTERN]

Each engine has a process and one thread, and times are CPU times. "backward" is a recorded call and
its gradient. A ratio is MXNet's time over gluonnx's, so more is better; "first" is the time of the
first call. The exit status is 1 if an answer differs from MXNet's.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sweeping import cases
from sweeping.cases import Case

from gluonnx.ops.registry import Operator, operators

TOOLS = Path(__file__).resolve().parent
TOLERANCE = 2e-3  # of the largest value in a result
Reply = dict[str, Any]

# Their answers are draws, or are defined only up to signs and order. Shapes are still compared.
UNREPEATABLE = re.compile(
    r"_random_(?!pdf)|_sample_|_shuffle|Dropout|syevd|gelqf|_npi_(svd|eigh?$|eigvals$|uniform|normal"
    r"|gumbel|logistic|exponential|rayleigh|weibull|pareto|powerd|gamma|bernoulli|choice|multinom)"
)
# docs/differences.md lists MXNet's as wrong.
WRONG_GRADIENT = re.compile(r"(selu|rarctan2|_std|_var|rot90|where_.scalar).* backward")
NO_GRADIENT = re.compile(r"_update|_random_(?!pdf)|_sample_|multi_|reset_arrays|_assign|_set_nd")


class Engine:
    """The process of one engine. It starts again after a crash."""

    def __init__(self, python: str, package: str) -> None:
        self._command = [python, "-m", "sweeping.worker", package]
        self._process = self._start()

    def _start(self) -> subprocess.Popen[str]:
        threads = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "GLUONNX_NUM_THREADS")
        paths = os.pathsep.join([str(TOOLS), str(TOOLS.parent)])
        return subprocess.Popen(
            self._command,
            env={**os.environ, **dict.fromkeys(threads, "1"), "PYTHONPATH": paths},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )

    def measure(self, case: Case, backward: bool) -> Reply:
        print(json.dumps([case, backward]), file=self._process.stdin, flush=True)
        if line := next(self._process.stdout or iter(()), ""):
            return json.loads(line)
        self.close()
        status, self._process = self._process.returncode, self._start()
        return {"error": f"the process crashed or hung, and ended with status {status}"}

    def close(self) -> None:
        self._process.communicate()


class Row(NamedTuple):
    title: str
    ours: float
    first: float
    theirs: float

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours


def default_case(op: Operator) -> Case | None:
    """Square matrices for all inputs, if the operator needs nothing more particular."""
    attrs: dict[str, object] = {"scalar": cases.SCALAR} if "scalar" in op.parsers else {}
    required = op.parsers.keys() - op.defaults.keys() - attrs.keys()
    if op.variadic or not required <= cases.REQUIRED.keys():
        return None
    attrs |= {name: cases.REQUIRED[name] for name in required}
    return Case(op.name, "", (cases.P,) * len(op.input_names(op.parse(attrs))), attrs)


def cases_for(op: Operator) -> list[Case]:
    listed = [case for case in cases.CASES if case.operator == op.name]
    return listed or [*filter(None, [default_case(op)])]


def difference(ours: Reply, theirs: Reply, compare_values: bool) -> str | None:
    for index, (got, want) in enumerate(zip(ours["answer"], theirs["answer"], strict=True)):
        if got["shape"] != want["shape"]:
            return f"result {index} has shape {got['shape']}, not {want['shape']}"
        a, b = np.array(got["sample"]), np.array(want["sample"])
        margin = TOLERANCE * np.abs(b[np.isfinite(b)]).max(initial=1e-3)
        wrong = ~np.isclose(a, b, rtol=0, atol=margin, equal_nan=True)
        if compare_values and wrong.any():
            return f"result {index} has {a[wrong][0]:g} for {b[wrong][0]:g} ({wrong.mean():.1%})"
    return None


def is_zero(reply: Reply) -> bool:
    return not any(any(result["sample"]) for result in reply["answer"])


def contests(case: Case, engines: list[Engine]) -> Iterator[tuple[str, Reply, Reply]]:
    """The replies of both engines, forward and then backward."""
    for backward in (False, True):
        with ThreadPoolExecutor() as pool:
            ours, theirs = pool.map(Engine.measure, engines, [case] * 2, [backward] * 2)
        yield case.title + " backward" * backward, ours, theirs
        is_real = any(x.dtype[0] == "f" and x.form != "whole" for x in case.inputs)
        if "error" in ours | theirs or not is_real or NO_GRADIENT.search(case.operator):
            return


def report(rows: list[Row], untimed: dict[str, str], differences: dict[str, str]) -> None:
    print(f"{'ms':52}{'ratio':>7}{'gluonnx':>9}{'first':>9}{'MXNet':>9}")
    for row in sorted(rows, key=lambda row: row.ratio):
        times = "".join(f"{1e3 * each:9.2f}" for each in row[1:])
        print(f"{row.title:52}{row.ratio:7.2f}{times}")
    for heading, notes in (("Not timed", untimed), ("Answers that differ", differences)):
        print(f"\n{heading}: {len(notes)}", *(f"{k}: {x}" for k, x in notes.items()), sep="\n  ")
    if ratios := [row.ratio for row in rows]:
        below = ", ".join(f"{sum(x < limit for x in ratios)} below {limit}" for limit in (1, 0.5))
        print(
            f"\n{len(rows)} rows, geometric mean {statistics.geometric_mean(ratios):.2f}, {below}"
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--mxnet", required=True, help="a Python that has MXNet 1.9.1")
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for names")
    options = parser.parse_args()
    engines = [Engine(sys.executable, "gluonnx"), Engine(options.mxnet, "mxnet")]
    rows, untimed, differences = [], {}, {}
    for op in dict.fromkeys(operators().values()):
        if not op.in_mxnet or not re.search(options.pattern, op.name):
            continue
        if not (chosen := cases_for(op)):
            untimed[op.name] = "it has no case"
        for title, ours, theirs in (each for case in chosen for each in contests(case, engines)):
            if "non-differentiable" in theirs.get("error", ""):
                continue
            if "error" in ours | theirs:
                untimed[title] = f"MXNet: {theirs['error']}" if "error" in theirs else ours["error"]
                continue
            if title.endswith("backward") and is_zero(theirs) and not is_zero(ours):
                untimed[title] = "MXNet computes no gradient"
                continue
            rows.append(Row(title, ours["seconds"], ours["first"], theirs["seconds"]))
            comparable = not (UNREPEATABLE.search(op.name) or WRONG_GRADIENT.search(title))
            if found := difference(ours, theirs, comparable):
                differences[title] = found
    for engine in engines:
        engine.close()
    report(rows, untimed, differences)
    return bool(differences)


if __name__ == "__main__":
    sys.exit(main())
