"""Checking a converted model against the numpy reference, and against recorded outputs."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gluonnx.backends.choice import backend_for
from gluonnx.backends.executable import compile
from gluonnx.base import MXNetError, ShapeError, listed
from gluonnx.cli.checkpoint import Checkpoint
from gluonnx.cli.guess import infer, trial_sizes
from gluonnx.cli.onnx_file import Run
from gluonnx.converters.files import naming
from gluonnx.converters.params import read_params
from gluonnx.ir.dims import substitute
from gluonnx.ir.graph import Entry, Graph, Node
from gluonnx.ir.mode import mode, switched
from gluonnx.ir.types import FLOAT16, Array, DType, Type
from gluonnx.ops.nodes import entry_name, internal_entries
from gluonnx.primitives.program import Program, array_of
from gluonnx.primitives.tensor import constant
from gluonnx.transforms.decompose import apply_node
from gluonnx.transforms.legalize import all_steps
from gluonnx.transforms.lower import lower

Feeds = dict[str, Array]

# Where a rounding error can change which elements are chosen.
_CHOOSING = {"ArgMax", "ArgMin", "TopK", "NonZero", "Equal", "Less", "Greater", "Floor", "Round"}


def sample_inputs(model: Checkpoint, types: Mapping[str, Type]) -> Feeds:
    """Seeded inputs, with sizes for the dynamic axes that the model accepts."""
    dtypes = {name: each.dtype for name, each in types.items()}
    errors = []
    for sizes in trial_sizes({name: each.shape for name, each in types.items()}):
        shapes = {name: substitute(each.shape, sizes) for name, each in types.items()}
        try:
            infer(model, shapes, dtypes).lowered()
        except ShapeError as error:
            errors.append(error)
            continue
        random = np.random.default_rng(0)
        return {name: _sample(random, shape, dtypes[name]) for name, shape in shapes.items()}
    raise MXNetError(f"found no size to verify at ({errors[0]}); give --reference or --no-verify")


def _sample(random: np.random.Generator, shape: tuple[int, ...], dtype: DType) -> Array:
    """Values whose whole parts are valid as token ids and, in a vector, as lengths."""
    low = 1 if len(shape) < 2 else 0
    return np.asarray(random.uniform(low, 2, shape)).astype(dtype)


def _program(model: Checkpoint, graph: Graph, feeds: Feeds) -> tuple[Program, list[Array]]:
    arrays = model.weights | feeds
    program = lower(graph, {name: Type(x.shape, x.dtype) for name, x in arrays.items()}).program
    return program, [arrays[x.name] for x in program.inputs]


def run_on_numpy(model: Checkpoint, feeds: Feeds) -> list[Array]:
    program, arrays = _program(model, model.graph, feeds)
    return program.run(arrays)


def difference(got: Array, want: Array) -> tuple[float, bool]:
    """The largest absolute difference, and whether rounding explains it."""
    if got.size != want.size or (got.shape != want.shape and got.size != 1):
        return math.inf, False
    a, b = got.astype(np.float64).ravel(), want.astype(np.float64).ravel()
    with np.errstate(invalid="ignore"):
        gaps = np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.abs(a - b))
    gaps[np.isnan(gaps)] = math.inf
    sizes = np.where(np.isfinite(b), np.abs(b), 0)
    ordinary = sizes[sizes < 1e15]  # larger values are masks
    typical = math.sqrt(np.mean(ordinary**2)) if ordinary.size else 0
    tolerance = 2e-2 if FLOAT16 in (got.dtype, want.dtype) else 1e-3 * (want.dtype.kind == "f")
    return float(gaps.max(initial=0)), bool((gaps <= tolerance * (sizes + typical + 1e-4)).all())


def _agree(got: Array, want: Array) -> bool:
    return difference(got, want)[1]


def _largest(got: Sequence[Array], want: Sequence[Array]) -> tuple[float, bool]:
    pairs = [difference(a, b) for a, b in zip(got, want, strict=True)]
    return max(gap for gap, _ in pairs), all(close for _, close in pairs)


def verify(model: Checkpoint, feeds: Feeds, run_onnx: Run) -> dict[str, Any]:
    """Compare onnxruntime on the file with the numpy reference on the symbol graph."""
    program, arrays = _program(model, model.graph, feeds)
    got, want = run_onnx(feeds), program.run(arrays)
    shapes = {name: list(x.shape) for name, x in feeds.items()}
    if any(step.primitive.random for step in all_steps(program)):
        return {"shapes": shapes, "difference": None, "note": "the model draws random numbers"}
    gap, close = _largest(got, want)
    if close:
        return {"shapes": shapes, "difference": gap, "note": None}
    layer, on_its_own = first_differing_layer(model, feeds)
    choosing = {step.scope for step in program.steps if _chooses(step.primitive)}
    if layer is not None and not on_its_own and layer.name in choosing:
        note = f"rounding decides a near tie in {layer!r}; on equal inputs every layer agrees"
        return {"shapes": shapes, "difference": gap, "note": note}
    where = f"the first layer that differs is {layer!r}" if layer else "each layer agrees alone"
    raise MXNetError(
        f"verification failed: onnxruntime and the numpy reference differ by up to {gap:.3g}, "
        f"and {where}. Nothing was written; --no-verify writes the file anyway"
    )


def _chooses(primitive: Any) -> bool:
    return primitive.name in _CHOOSING or "Suppress" in primitive.name


def first_differing_layer(model: Checkpoint, feeds: Feeds) -> tuple[Node | None, bool]:
    """The first layer that differs between the executors, and whether it does on equal inputs."""
    entries = [entry for entry in internal_entries(model.graph) if not entry.node.is_variable]
    program, arrays = _program(model, Graph(entries), feeds)
    theirs = dict(zip(entries, compile(program, backend_for(None)).run(arrays)))
    theirs |= {Entry(node): (model.weights | feeds)[node.name] for node in model.graph.variables}
    with switched(scope="", np_shape=mode.np_shape), np.errstate(all="ignore"):
        for node in dict.fromkeys(entry.node for entry in entries):
            results = apply_node(node, [constant(theirs[entry]) for entry in node.inputs])
            if not all(_agree(theirs[Entry(node, i)], array_of(x)) for i, x in enumerate(results)):
                return node, True
    pairs = zip(entries, program.run(arrays))
    differing = (entry.node for entry, x in pairs if not _agree(theirs[entry], x))
    return next(differing, None), False


class Reference:
    """Arrays that the user recorded: the inputs by name, and outputs or inner layers."""

    def __init__(self, path: str, inputs: Sequence[str]) -> None:
        self._path = path
        stored = read_params(path)
        with naming(path):
            if not isinstance(stored, dict) or not stored.keys() > set(inputs):
                raise MXNetError(
                    f"it must hold the inputs {listed(inputs)} under their names, and the outputs; "
                    f"write it with np.savez(path, {inputs[0]}=x, output=y)"
                )
        self.inputs = {name: stored[name] for name in inputs}
        self._outputs = {name: x for name, x in stored.items() if name not in inputs}

    def check(self, model: Checkpoint, names: Sequence[str], feeds: Feeds, run: Run) -> float:
        """The largest difference from the outputs, which are matched by name or else by order."""
        spellings = [(name, entry_name(e)) for name, e in zip(names, model.graph.outputs)]
        keys = [next((key for key in pair if key in self._outputs), None) for pair in spellings]
        inner = {
            entry_name(e): e
            for e in internal_entries(model.graph)
            if entry_name(e) in self._outputs
        }
        if None in keys:
            keys = [key for key in self._outputs if key not in inner]
        with naming(self._path):
            if len(keys) != len(names):
                raise MXNetError(
                    f"it holds {listed(self._outputs)}, but the outputs are {listed(names)}"
                )
            got, want = run(feeds), [self._outputs[str(key)] for key in keys]
            gap, close = _largest(got, want)
            if close:
                return gap
            wrong = next(name for name, a, b in zip(names, got, want) if not _agree(a, b))
            raise MXNetError(
                f"verification failed: the result differs from it by up to {gap:.3g}, first in "
                f"{self._first_wrong(model, inner, feeds) or wrong!r}. Nothing was written"
            )

    def _first_wrong(
        self, model: Checkpoint, inner: Mapping[str, Entry], feeds: Feeds
    ) -> str | None:
        results = zip(inner, run_on_numpy(replace(model, graph=Graph(inner.values())), feeds))
        return next((name for name, x in results if not _agree(x, self._outputs[name])), None)
