"""Time a transformer on ever new lengths, in gluonnx and in plain onnxruntime, and give the peaks.

python tools/benchmark_lengths.py MODEL.onnx

The model takes int64 `input_ids` and the like, as Hugging Face's exports do. One that also takes
float inputs is a decoder with a key-value cache: those are its outputs after the first, of shape
(batch, heads, length, width). It decodes three prompts, a token at a time. Any other model gets
one text of each length.
"""

from __future__ import annotations

import argparse
import json
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

LENGTHS, PROMPTS, TOKENS, ROUNDS = range(5, 129), (7, 12, 9), 60, 3


class Engine(NamedTuple):
    run: Callable[[list[Any]], list[Any]]
    array: Callable[[np.ndarray], Any]


def engine(name: str, path: str, inputs: list[str]) -> Engine:
    if name == "plain":
        import onnxruntime

        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        return Engine(lambda arrays: session.run(None, dict(zip(inputs, arrays))), np.asarray)
    import gluonnx as mx

    net = mx.gluon.SymbolBlock.from_onnx(path)

    def run(arrays: list[Any]) -> list[Any]:
        results = net(*arrays)
        first, *others = results if isinstance(results, list) else [results]
        return [first.asnumpy(), *others]

    return Engine(run, lambda x: mx.nd.array(x, dtype=x.dtype))


def ports(path: str) -> dict[str, list[int] | None]:
    """For each input, the shape of an empty cache, or None if it takes integers."""
    import onnx

    found: dict[str, list[int] | None] = {}
    for each in onnx.load(path, load_external_data=False).graph.input:
        tensor = each.type.tensor_type
        sizes = [size.dim_value for size in tensor.shape.dim]
        is_cache = tensor.elem_type == onnx.TensorProto.FLOAT
        found[each.name] = [1, sizes[1], 0, sizes[3]] if is_cache else None
    return found


def calls(on: Engine, inputs: dict[str, Any]) -> Iterator[tuple[float, float]]:
    """The seconds of each call, and the largest value of its first output."""
    empty = {k: on.array(np.zeros(shape, "f")) for k, shape in inputs.items() if shape}
    runs = [[n, *[1] * TOKENS] for n in PROMPTS] if empty else [[n] for n in LENGTHS]
    for lengths in runs:
        past, cache = 0, empty
        for length in lengths:
            places = np.arange(past, past + length)[None]
            given = {"input_ids": places * 37 + 101, "position_ids": places}
            given |= {"attention_mask": np.ones((1, past + length), np.int64)}
            arrays = [
                cache[k] if k in cache else on.array(given.get(k, 0 * places)) for k in inputs
            ]
            start = time.perf_counter()
            first, *others = on.run(arrays)
            yield time.perf_counter() - start, float(first.max())
            past, cache = past + length, dict(zip(empty, others))


def measure(name: str, path: str, inputs: dict[str, Any]) -> dict[str, Any]:
    seconds, values = zip(*calls(engine(name, path, [*inputs]), inputs))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    return {"seconds": seconds, "values": values, "peak": peak}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--child", nargs="+", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        name, *given = args.child
        found = measure(name, args.model, json.loads(*given)) if given else ports(args.model)
        print(json.dumps(found))
        return

    def child(*words: str) -> Any:
        command = [sys.executable, __file__, args.model, "--child", *words]
        return json.loads(subprocess.check_output(command))

    inputs = json.dumps(child("ports"))
    rounds = [{name: child(name, inputs) for name in ("gluonnx", "plain")} for _ in range(ROUNDS)]
    np.testing.assert_allclose(*(x["values"] for x in rounds[0].values()), rtol=1e-3, atol=1e-3)
    figures = {}
    for name in rounds[0]:
        best = np.min([each[name]["seconds"] for each in rounds], axis=0)
        figures[name] = statistics.median(best), max(each[name]["peak"] for each in rounds)
        median, peak = figures[name]
        print(f"{name:8} {median * 1e3:6.2f} ms a call, {best.sum():5.2f} s for all, {peak} MiB")
    print("ratios   {:.2f} in time, {:.2f} in memory".format(*np.divide(*figures.values())))


if __name__ == "__main__":
    main()
