"""One engine's side of the sweep: `python -m sweeping.worker PACKAGE`, a case for each line."""

from __future__ import annotations

import faulthandler
import functools
import importlib
import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from sweeping.cases import Case, Input

PATIENCE = 15  # seconds for a case, after which the process ends as hung
SAMPLES = 1000  # of each result, to compare
WARM_UP, LEAST_CALLS, SECONDS = 3, 3, 0.02  # the first calls may compile


@functools.lru_cache(maxsize=32)
def values(spec: Input, seed: int) -> np.ndarray:
    x = np.random.RandomState(seed).uniform(spec.low, spec.high, spec.shape)
    if spec.form == "whole":
        x = np.floor(x)
    elif spec.form == "permutation":
        x = x.argsort(-1)
    elif spec.form == "simplex":
        x /= x.sum(-1, keepdims=True)
    elif spec.form in ("definite", "lower"):
        x = np.eye(len(x)) + x @ x.T / len(x) ** 2
        x = np.tril(x) if spec.form == "lower" else x
    elif spec.form in ("boxes", "regions"):  # the last four columns are corners
        x[..., -2:] = x[..., -4:-2] + 0.02 + x[..., -2:] / 4
        x[..., :-4] *= spec.form == "boxes"
    return np.asarray(x, spec.dtype)


def function_for(mx: Any, name: str) -> Callable[..., Any]:
    """The function that the engine generates from its registry."""
    if mx.__name__ == "mxnet":
        from mxnet.ndarray.register import _make_ndarray_function

        handle = mx.base.OpHandle()
        mx.base.check_call(mx.base._LIB.NNGetOpHandle(name.encode(), mx.base.ctypes.byref(handle)))
        return _make_ndarray_function(handle, name, name)
    from gluonnx.frontend import invoke

    numpy = name.startswith("_np")
    cls = mx.np.ndarray if numpy else mx.nd.NDArray
    return lambda *args, **kwargs: invoke.run(name, args, kwargs, lambda: cls, numpy)


def summary(array: Any) -> dict[str, object]:
    flat = array.asnumpy().ravel()
    places = np.random.RandomState(0).randint(max(flat.size, 1), size=min(flat.size, SAMPLES))
    return {"shape": array.shape, "sample": flat[places].astype(float).tolist()}


def timed(mx: Any, call: Callable[[], list[Any]]) -> dict[str, object]:
    """The first call's answer and time, and the least time of a later one."""

    def once() -> tuple[float, list[Any]]:
        start = time.process_time()
        results = call()
        mx.nd.waitall()
        return time.process_time() - start, results

    first, results = once()
    answer, times = [*map(summary, results)], [first]
    del results
    while len(times) < WARM_UP + LEAST_CALLS or sum(times[WARM_UP:]) < SECONDS:
        times.append(once()[0])
        if times[-1] > 10 * SECONDS and len(times) > WARM_UP:
            break
    return {"first": first, "seconds": min(times[WARM_UP:]), "answer": answer}


def measure(mx: Any, case: Case, backward: bool) -> dict[str, object]:
    """Time the operator alone or, with `backward`, recorded and then differentiated."""
    numpy = case.operator.startswith("_np")
    mx.npx.set_np(shape=numpy, array=numpy)
    make, function = (mx.np if numpy else mx.nd).array, function_for(mx, case.operator)
    inputs = [make(values(x, seed), dtype=x.dtype) for seed, x in enumerate(case.inputs)]
    attrs: dict[str, Any] = dict(case.attrs)
    if "out" in attrs:
        attrs["out"] = [inputs[position] for position in attrs["out"]]

    def forward() -> list[Any]:
        results = function(*inputs, **attrs)
        return list(results) if isinstance(results, list | tuple) else [results]

    if not backward:
        return timed(mx, forward)
    varied = [
        x for x, spec in zip(inputs, case.inputs) if spec.form not in ("whole", "permutation")
    ]
    for x in varied:
        x.attach_grad()
    with mx.autograd.record():
        out = forward()[0]
    head = make(values(Input(tuple(out.shape)), len(inputs)), dtype=out.dtype)

    def both() -> list[Any]:
        with mx.autograd.record():
            out = forward()[0]
        out.backward(head)
        return [x.grad for x in varied]

    return timed(mx, both)


def as_tuples(value: object) -> Any:
    return tuple(map(as_tuples, value)) if isinstance(value, list) else value


def main() -> None:
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # some of MXNet's operators print
    mx = importlib.import_module(sys.argv[1])
    for line in sys.stdin:
        (operator, variant, inputs, attrs), backward = json.loads(line)
        inputs = tuple(Input(*as_tuples(x)) for x in inputs)
        case = Case(operator, variant, inputs, {k: as_tuples(x) for k, x in attrs.items()})
        faulthandler.dump_traceback_later(PATIENCE, exit=True)
        try:
            reply = measure(mx, case, backward)
        except Exception as error:
            lines = str(error).strip().splitlines() or [repr(error)]
            reply = {"error": next((x for x in lines if "Error:" in x), lines[0])[:120]}
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
