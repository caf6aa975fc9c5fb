"""One workload on one engine, in a process of its own.

    python -m benchmarking.worker ENGINE KIND NAME FOLDER

It prints a line of JSON about its first calls. Then it answers each line `SECONDS COUNT` with the
times of at least that many steps, over at least that long.
"""

from __future__ import annotations

import importlib
import json
import os
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from benchmarking import programs

Step = Callable[[], Any]
COMPARED_STEPS = 3


def memory(field: str) -> float:
    """`VmHWM`, the peak, or `VmRSS`, the present size, in MiB. Without /proc, always the peak."""
    if not os.path.exists("/proc/self/status"):
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def _files_step(mx: Any, kind: str, name: str, stem: str) -> Step:
    """Write what the other engines start from."""
    network = (programs.TRAINING if kind == "training" else programs.INFERENCE)[name]
    net, x = programs.prepared(mx, network)
    trained = [p.data().asnumpy() for p in net.collect_params().values() if p.grad_req != "null"]
    if kind == "training":
        np.savez(f"{stem}.npz", *trained)
    elif kind == "export":
        net(x)
        net.export(stem)
    else:
        net.export_onnx(f"{stem}.onnx", x)
    return lambda: sum(each.nbytes for each in trained) / 2**20


def _plain_step(name: str, stem: str, report: dict[str, Any]) -> Step:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])
    start = time.perf_counter()
    session = onnxruntime.InferenceSession(f"{stem}.onnx", options, ["CPUExecutionProvider"])
    report["session"] = time.perf_counter() - start
    feeds = {"data": programs.data_for(programs.INFERENCE[name])}
    return lambda: session.run(None, feeds)[0]


def _export_step(mx: Any, name: str, stem: str) -> Step:
    files, shapes = (f"{stem}-symbol.json", f"{stem}-0000.params"), [programs.INFERENCE[name].shape]
    target = f"{stem}-{mx.__name__}.onnx"
    return lambda: os.path.getsize(mx.onnx.export_model(*files, shapes, [np.float32], target))


def _gluon_step(mx: Any, engine: str, kind: str, name: str) -> Step:
    if kind == "imperative":
        return programs.imperative_step(mx)
    if kind == "training":
        return programs.training_step(mx, *programs.prepared(mx, programs.TRAINING[name]))
    net, x = programs.prepared(mx, programs.INFERENCE[name])
    if engine == "mkldnn":
        states = [net.begin_state(x.shape[1])] if hasattr(net, "begin_state") else []
        static = {"static_alloc": True, "static_shape": True}
        net.optimize_for(x, *states, backend="MKLDNN", clear=True, **static)
    return programs.inference_step(net, x)


def make_step(engine: str, kind: str, name: str, folder: str, report: dict[str, Any]) -> Step:
    stem = os.path.join(folder, f"{kind}-{name}")
    if engine == "pytorch":
        from benchmarking import in_pytorch

        return in_pytorch.training_step(name, np.load(f"{stem}.npz"))
    if engine == "onnxruntime":
        return _plain_step(name, stem, report)
    mx = importlib.import_module("mxnet" if engine in ("mxnet", "mkldnn") else "gluonnx")
    if engine == "files":
        return _files_step(mx, kind, name, stem)
    if kind == "export":
        importlib.import_module("onnx")
        return _export_step(mx, name, stem)
    if engine == "gluonnx":  # as for the plain session, loading the libraries is not counted
        importlib.import_module("gluonnx.backends.cpu.backend")
    return _gluon_step(mx, engine, kind, name)


def timed(step: Step, seconds: float, count: int) -> list[float]:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(times) < count:
        step()
        times.append(time.perf_counter() - start)
    return times


def _listed(result: Any) -> list[float]:
    return np.ravel(result.asnumpy() if hasattr(result, "asnumpy") else result).tolist()


def main(engine: str, kind: str, name: str, folder: str) -> None:
    replies, sys.stdout = os.fdopen(os.dup(1), "w", buffering=1), sys.stderr
    os.dup2(2, 1)  # whatever the libraries print stays out of the replies
    report: dict[str, Any] = {}
    step = make_step(engine, kind, name, folder, report)
    report["before"], start = memory("VmRSS"), time.perf_counter()
    result = step()
    report["first"], report["answer"] = time.perf_counter() - start, _listed(result)
    for _ in range(COMPARED_STEPS - 1 if kind == "training" else 0):
        report["answer"] += _listed(step())
    print(json.dumps(report), file=replies)
    for line in sys.stdin:
        seconds, count = line.split()
        times = timed(step, float(seconds), int(count))
        sizes = {"peak": memory("VmHWM"), "present": memory("VmRSS")}
        print(json.dumps({"times": times, **sizes}), file=replies)


if __name__ == "__main__":
    main(*sys.argv[1:])
