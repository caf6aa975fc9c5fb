"""The gradients of the layers' primitives, and the gradients of those, by finite differences."""

import numpy as np
import pytest

from gluonnx import primitives as prim
from gluonnx.backends.choice import backend_for
from gluonnx.backends.executable import compile
from gluonnx.ir.dims import symbol
from gluonnx.ir.types import FLOAT32, FLOAT64, Type
from gluonnx.primitives import activation, normalization, resize
from gluonnx.primitives.convolution import conv, conv_transpose
from gluonnx.primitives.pooling import average_pool, max_pool
from gluonnx.primitives.program import Program
from gluonnx.primitives.windows import Window, unfold
from tests.support import assert_close, rand

IMAGE, VECTOR = (2, 4, 6, 5), (4,)
UNEVEN = Window.of((3, 2), strides=(2, 3), pads=(1, 0, 2, 1))
DILATED = Window.of((2, 2), pads=(0, 1, 1, 0), dilations=(2, 3))
TILES = Window.of((2, 2), strides=(2, 2))

FUNCTIONS = {
    "conv": (lambda *xs: conv(*xs, window=UNEVEN), (3, 4, 3, 2), (3,)),
    "conv in groups": (lambda *xs: conv(*xs, window=DILATED, group=2), (6, 2, 2, 2)),
    "conv depthwise": (lambda *xs: conv(*xs, window=UNEVEN, group=4), (4, 1, 3, 2)),
    "conv pointwise": (lambda *xs: conv(*xs, window=Window.of((1, 1))), (3, 4, 1, 1)),
    "conv_transpose": (
        lambda *xs: conv_transpose(*xs, window=UNEVEN, group=2, output_padding=(1, 2)),
        (4, 3, 3, 2),
        (6,),
    ),
    "unfold": (lambda x: unfold(x, window=DILATED),),
    "max_pool": (lambda x: max_pool(x, UNEVEN),),
    "max_pool dilated": (lambda x: max_pool(x, DILATED),),
    "average_pool": (lambda x: average_pool(x, UNEVEN),),
    "average_pool dilated": (lambda x: average_pool(x, DILATED, True),),
    "average_pool tiles": (lambda x: average_pool(x, TILES),),
    "batch_normalization": (
        lambda x, a, b, c, d: normalization.batch_normalization(x, a, b, c, d + 2, epsilon=0.1),
        *[VECTOR] * 4,
    ),
    "normalize_batch": (lambda *xs: normalization.normalize_batch(*xs, 0.1)[0], VECTOR, VECTOR),
    "layer_normalization": (
        lambda x, *xs: normalization.layer_normalization(
            prim.move_axis(x, 1, 3), *xs, axis=-1, epsilon=0.1
        ),
        VECTOR,
        VECTOR,
    ),
    "instance_normalization": (
        lambda *xs: normalization.instance_normalization(*xs, epsilon=0.1),
        VECTOR,
        VECTOR,
    ),
    "lrn": (lambda x: normalization.lrn(x, 3, 0.9, 0.75, 1),),
    "leaky_relu": (lambda x: activation.leaky_relu(x, alpha=0.2),),
    "prelu": (activation.prelu, (4, 1, 1)),
    "elu": (lambda x: activation.elu(x, alpha=0.7),),
    "selu": (activation.selu,),
    "enlarge": (lambda x: resize.enlarge(x, factors=(2, 3)),),
    "interpolate": (lambda x: resize.interpolate(x, (4, 8), "half_pixel"),),
}


def gradient_of(function):
    """The gradients of the sum of the sines of what `function` gives."""

    def gradient(*inputs):
        outputs = [*map(prim.sin, function(*inputs))]
        return prim.gradients(outputs, [*map(prim.ones_like, outputs)], inputs)

    return gradient


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_gradient_agrees_with_finite_differences(name, order):
    layer, *shapes = FUNCTIONS[name]
    shapes, step = [IMAGE, *shapes], 1e-7

    def plain(*inputs):
        return [layer(*inputs)]

    function = plain if order == 1 else gradient_of(plain)
    types = [Type(shape, FLOAT64) for shape in shapes]
    point = [rand(*shape, seed=i, dtype=FLOAT64) for i, shape in enumerate(shapes)]
    forward = Program.trace(function, types)
    for i, grad in enumerate(Program.trace(gradient_of(function), types).run(point)):
        direction = rand(*grad.shape, seed=9, dtype=FLOAT64)
        ahead, behind = (
            sum(np.sin(y).sum() for y in forward.run([*point[:i], moved, *point[i + 1 :]]))
            for moved in (point[i] + step * direction, point[i] - step * direction)
        )
        assert_close((grad * direction).sum(), (ahead - behind) / (2 * step), 1e-5)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_gradient_for_dynamic_sizes_is_the_same_on_both_executors(name):
    layer, *shapes = FUNCTIONS[name]
    image = (symbol("N"), 4, symbol("H"), symbol("W"))
    types = [Type(shape, FLOAT32) for shape in (image, *shapes)]
    program = Program.trace(gradient_of(lambda *inputs: [layer(*inputs)]), types)
    runner = compile(program, backend_for(None)).run
    for sizes in (IMAGE, (1, 4, 7, 9)):
        point = [rand(*shape, seed=i) for i, shape in enumerate((sizes, *shapes))]
        for got, want in zip(runner(point), program.run(point), strict=True):
            assert_close(got, want, 1e-4)
