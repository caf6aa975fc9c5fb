"""The recurrent primitives mean what onnxruntime's operators mean."""

import numpy as np
import pytest

from gluonnx.backends.choice import backend_for
from gluonnx.backends.executable import compile
from gluonnx.ir.types import Type
from gluonnx.primitives.program import Program
from gluonnx.primitives.recurrent import GATES, Layer, recurrent
from tests.support import assert_close, rand

CASES = [
    (Layer("LSTM"), ""),
    (Layer("LSTM", "bidirectional"), "B sequence_lens initial_h initial_c P"),
    (Layer("LSTM", "reverse", clip=0.4), "B initial_c"),
    (Layer("LSTM", input_forget=True), "B initial_c"),
    (Layer("LSTM", activations=("Tanh", "Relu", "Sigmoid")), "B"),
    (Layer("GRU", "reverse"), "B sequence_lens initial_h"),
    (Layer("GRU", linear_before_reset=True), "initial_h"),
    (Layer("GRU", "bidirectional", linear_before_reset=True, clip=0.5), "B"),
    (Layer("RNN", "bidirectional", activations=("Relu", "Tanh")), "B sequence_lens initial_h"),
    (Layer("RNN", clip=0.3), "B"),
]


@pytest.mark.parametrize(("layer", "optional"), CASES)
def test_numpy_agrees_with_onnxruntime(layer, optional):
    count, rows = len(layer.reversals), 2 * GATES[layer.kind]
    shapes = {"X": (4, 3, 5), "W": (count, rows, 5), "R": (count, rows, 2), "B": (count, 2 * rows)}
    shapes |= {"initial_h": (count, 3, 2), "initial_c": (count, 3, 2), "P": (count, 6)}
    every = {name: rand(*shape, seed=i) for i, (name, shape) in enumerate(shapes.items())}
    every["sequence_lens"] = np.array([4, 0, 2], np.int32)
    names = ["X", "W", "R", *optional.split()]
    arrays = [every[name] for name in names]
    program = Program.trace(
        lambda *inputs: recurrent(layer, **dict(zip(names, inputs))),
        [Type(x.shape, x.dtype) for x in arrays],
    )
    assert program.steps[-1].primitive.name == layer.kind
    for got, want in zip(program.run(arrays), compile(program, backend_for(None)).run(arrays)):
        assert_close(got, want)
