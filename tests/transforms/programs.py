"""Building and running the small programs on which tuning is tested."""

from gluonnx.backends.choice import backend_for
from gluonnx.backends.executable import compile
from gluonnx.ir.types import Type
from gluonnx.primitives.program import Program
from gluonnx.primitives.windows import Window
from tests.support import rand

SAME = Window.of((3, 3), pads=(1, 1, 1, 1))


def arrays_of(*shapes):
    return [rand(*shape, seed=i) for i, shape in enumerate(shapes)]


def traced(function, arrays):
    return Program.trace(lambda *x: [function(*x)], [Type(x.shape, x.dtype) for x in arrays])


def names(program):
    return [step.primitive.name for step in program.steps]


def run(program, arrays):
    return compile(program, backend_for(None)).run(arrays)
