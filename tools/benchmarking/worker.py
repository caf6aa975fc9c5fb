"""One workload on one engine, in a process of its own.

    python -m benchmarking.worker ENGINE WORKLOAD STEM

It answers each line `SECONDS COUNT` with a line of JSON about at least that many steps, over at
least that long. The engine `files` only writes what the others start from.
"""

from __future__ import annotations

import importlib
import json
import os
import resource
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from benchmarking import in_runtimes
from benchmarking.models import Step
from benchmarking.workloads import WORKLOADS

COMPARED_VALUES = 1009  # a prime, so that the sample does not keep to one column
_MODULES = {"files": "gluonnx", "mkldnn": "mxnet", "pytorch": "benchmarking.in_pytorch"}


def memory(field: str) -> float:
    """`VmHWM`, the peak, or `VmRSS`, the present size, in MiB. Without /proc, always the peak."""
    if not os.path.exists("/proc/self/status"):
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def _peak() -> float:
    """Of this process, or of a command that it ran."""
    unit = 2**20 if sys.platform == "darwin" else 1024
    return max(memory("VmHWM"), resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / unit)


def _library(engine: str) -> Any:
    if engine in ("onnxruntime", "openvino"):
        return getattr(in_runtimes, engine)()
    return importlib.import_module(_MODULES.get(engine, engine))


def _sample(answer: Any) -> list[float]:
    values = np.ravel(answer.asnumpy() if hasattr(answer, "asnumpy") else answer)
    places = np.linspace(0, values.size - 1, min(values.size, COMPARED_VALUES))
    return values[places.astype(int)].tolist()


def _turn(step: Step, seconds: float, count: int) -> dict[str, Any]:
    times: list[float] = []
    before, end = memory("VmRSS"), time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(times) < count:
        answer = step()
        times.append(time.perf_counter() - start)
    sizes = {"before": before, "peak": _peak(), "present": memory("VmRSS")}
    return {"times": times, **sizes, "answer": _sample(answer)}


def main(engine: str, name: str, stem: str) -> None:
    replies, sys.stdout = os.fdopen(os.dup(1), "w", buffering=1), sys.stderr
    os.dup2(2, 1)  # whatever the libraries print stays out of the replies
    workload = WORKLOADS[name]
    make = workload.write if engine == "files" else workload.steps[engine]
    step = make(_library(engine), workload.subject, stem)
    print("{}", file=replies)
    for line in sys.stdin:
        seconds, count = line.split()
        print(json.dumps(_turn(step, float(seconds), int(count))), file=replies)


if __name__ == "__main__":
    main(*sys.argv[1:])
