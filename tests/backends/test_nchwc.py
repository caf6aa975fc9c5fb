"""The rewrites for constant weights and NCHWc images, against the plain program on numpy."""

import numpy as np
import pytest

import gluonnx as mx
from gluonnx import primitives as prim
from gluonnx.backends.cpu import tuning
from gluonnx.backends.cpu.blocks import nchwc_block_size
from gluonnx.backends.cpu.tuning import layout, nchwc, nchwc_layout, nchwc_tiles, strips, winograd
from gluonnx.backends.cpu.tuning.filters import Filters
from gluonnx.backends.cpu.tuning.lines import Lines
from gluonnx.backends.cpu.tuning.polynomials import POINTS
from gluonnx.backends.cpu.tuning.strips import Strips
from gluonnx.backends.cpu.tuning.winograd import Tiling
from gluonnx.execution import heavy
from gluonnx.primitives.activation import leaky_relu
from gluonnx.primitives.convolution import conv
from gluonnx.primitives.normalization import batch_normalization
from gluonnx.primitives.pooling import average_pool, max_pool
from gluonnx.primitives.program import Program
from gluonnx.primitives.windows import Window
from tests.support import assert_close, rand
from tests.transforms.programs import SAME, arrays_of, names, run, traced

BLOCK_SIZE = nchwc_block_size()
needs_nchwc = pytest.mark.skipif(
    not BLOCK_SIZE, reason="onnxruntime has no NCHWc kernels for this processor"
)


@pytest.fixture(autouse=True)
def default_settings(monkeypatch):
    monkeypatch.delenv("GLUONNX_TUNE", raising=False)
    monkeypatch.delenv("GLUONNX_EXECUTOR", raising=False)
    # These programs end in a convolution, which would keep the direct form for that reason.
    monkeypatch.setattr(tuning, "with_direct_convolutions", lambda program, training: program)
    monkeypatch.setattr(heavy, "_signatures", type(heavy._signatures)())  # keeps none built so


@pytest.fixture
def stacks(request, monkeypatch):
    """Strips go through each alone, a few together or all together."""
    cached, values = {"alone": (1e9, 1), "few": (0, 1000), "all": (0, 1e9)}[request.param]
    monkeypatch.setattr(strips, "_CACHED_WEIGHTS", cached)
    monkeypatch.setattr(strips, "_STACK_VALUES", values)


each_stack = pytest.mark.parametrize("stacks", ["alone", "few", "all"], indirect=True)


def in_float64(window, *arrays):
    return conv(*(prim.constant(x.astype(np.float64)) for x in arrays), window=window).array


def by_strips(method, x, weight, bias=None):
    def function(x):
        image = Lines.of(nchwc.to_nchwc(x), BLOCK_SIZE)
        return nchwc.from_nchwc(
            strips.convolve(image, weight, bias, method, Filters(BLOCK_SIZE)).image
        )

    return run(traced(function, [x]), [x])[0]


def by_tiles(tiling, x, *weights):
    def function(x):
        image, fixed = prim.move_axis(x, 1, 3), map(prim.constant, weights)
        return prim.move_axis(
            nchwc_tiles.convolve(image, *fixed, tiling=tiling, filters=Filters(BLOCK_SIZE)), 3, 1
        )

    program = traced(function, [x])
    return run(program, [x])[0], names(program)


@needs_nchwc
@each_stack
@pytest.mark.parametrize("points", POINTS)
@pytest.mark.parametrize(
    ("kernel", "pads", "channels"),
    [
        ((3, 3), (1, 1, 1, 1), 128),
        ((3, 3), (0, 0, 0, 0), 16),
        ((3, 5), (2, 0, 1, 2), 32),
        ((2, 1), (0, 1, 1, 0), 48),
        ((3, 1), (1, 0, 1, 0), 16),
    ],
)
def test_strips(kernel, pads, channels, points, stacks):
    arrays = arrays_of((2, channels, 16, 9), (80, channels, *kernel), (80,))
    method = Strips(Window.of(kernel, pads=pads), points)
    for given in (arrays, arrays[:2]):
        assert_close(by_strips(method, *given), in_float64(method.window, *given), 2e-5)


@needs_nchwc
@pytest.mark.parametrize("tall", range(2, max(POINTS)))
@pytest.mark.parametrize("height", [1, 9])
def test_strips_round_little_at_any_height_of_the_kernel(tall, height):
    x, weight = arrays_of((1, 64, height, 14), (16, 64, tall, 3))
    window = Window.of((tall, 3), pads=(tall - 1, 1, tall // 2, 1))
    got = by_strips(Strips(window, max(POINTS)), np.abs(x), weight)
    want = in_float64(window, np.abs(x), weight)
    assert np.abs(got - want).max() < 2e-5 * np.abs(want).max()


@needs_nchwc
@each_stack
def test_a_nan_stays_in_the_strips_and_the_columns_that_read_it(stacks):
    x, weight = arrays_of((2, 16, 21, 13), (16, 16, 3, 3))
    x[1, 0, 0, 5] = np.nan
    got = by_strips(Strips(SAME, 9), x, weight)
    reached = np.zeros(got.shape, bool)
    reached[1, :, :7, 4:7] = True
    np.testing.assert_array_equal(np.isnan(got), reached)


@needs_nchwc
@pytest.mark.parametrize(
    ("kernel", "tile"), [(k, side - k + 1) for side in winograd.PATCHES for k in range(2, side)]
)
def test_tiles(kernel, tile):
    pads = (0, 1, kernel - 1, kernel - 2)
    shape = (2, 32, 2 * tile, 11 * tile - 1)
    arrays = arrays_of(shape, (48, 32, kernel, kernel), (48,))
    for given in (arrays, arrays[:2]):
        got, steps = by_tiles(Tiling(kernel, tile, pads), *given)
        assert "NchwcConv" in steps
        assert_close(got, in_float64(Window.of((kernel, kernel), pads=pads), *given), 2e-5)


@needs_nchwc
@pytest.mark.parametrize("channels", [48, 96, 128, 384])
@pytest.mark.parametrize("tile", [2, 4])
def test_tiles_take_many_channels_in_parts(channels, tile):
    arrays = arrays_of((3, channels, 9, 10), (32, channels, 3, 3), (32,))
    got, steps = by_tiles(Tiling(3, tile, SAME.pads), *arrays)
    assert "NchwcConv" in steps
    assert_close(got, in_float64(SAME, *arrays), 2e-5)


@needs_nchwc
def test_a_large_batch_of_tiles_goes_through_in_runs(monkeypatch):
    monkeypatch.setattr(winograd, "_RUN_ELEMENTS", 5000)
    arrays = arrays_of((5, 16, 8, 8), (16, 16, 3, 3), (16,))
    got, steps = by_tiles(Tiling(3, 4, SAME.pads), *arrays)
    assert steps.count("NchwcConv") == 3
    assert_close(got, in_float64(SAME, *arrays), 2e-5)


def layer(x, filters=32, kernel=3, stride=1, dilation=1, group=1):
    """A convolution whose weights keep the values near 1."""
    shape = (filters, x.shape[1] // group, kernel, kernel)
    weight, bias = (
        rand(*shape, seed=kernel) * np.float32(2 / np.prod(shape[1:]) ** 0.5),
        rand(filters),
    )
    pads = (kernel // 2 * dilation,) * 4
    window = Window.of(shape[2:], (stride, stride), pads, (dilation, dilation))
    return conv(x, prim.constant(weight), prim.constant(bias), window=window, group=group)


def normalized(x):
    *vectors, variance = map(prim.constant, arrays_of(*[x.shape[1:2]] * 4))
    return batch_normalization(x, *vectors, variance + 1, epsilon=0.1)


def twice_read(x):
    y = layer(x, kernel=1)
    return prim.relu(y) + y


def force(monkeypatch, choose):
    """Convolve by `choose(window)` wherever the channels allow it, whatever that costs."""

    def best(each):
        return choose(each.window) if each.is_nchwc and each.window == SAME else None

    for module in (layout, nchwc_layout):
        monkeypatch.setattr(module, "best_winograd", best)


def tuned_steps(function, shape=(2, 32, 11, 10), block_size=nchwc_block_size):
    plain = traced(function, arrays := arrays_of(shape))
    tuned = tuning.for_inference(plain, block_size)
    assert_close(run(tuned, arrays)[0], plain.run(arrays)[0], 3e-5)
    return names(tuned)


POOL = Window.of((3, 2), (2, 1), (1, 0, 1, 1))
NCHWC = {
    "residual": lambda x: prim.relu(layer(prim.relu(x)) + x),
    "arithmetic": lambda x: (0.5 - layer(x, kernel=1)) * x - layer(x) * 2,
    "shortcut": lambda x: prim.relu(layer(layer(x, stride=2)) + layer(x, kernel=1, stride=2)),
    "two sums": lambda x: x + (layer(x, kernel=1) + x) + 1,
    "sum after activation": lambda x: prim.relu(layer(x, kernel=1)) + x,
    "doubled": lambda x: (y := layer(x, kernel=1)) + y,
    "twice read": twice_read,
    "two activations": lambda x: prim.relu(prim.clip(layer(x, kernel=1), -0.25, 0.5)),
    "clip": lambda x: prim.clip(layer(prim.clip(x, -1, 0.25), kernel=1), -0.25, 0.5),
    "leaky": lambda x: leaky_relu(layer(x, kernel=5), alpha=0.3),
    "dilated": lambda x: layer(x, 48, dilation=2),
    "depthwise": lambda x: layer(x, group=32),
    "normalized": lambda x: prim.relu(normalized(prim.relu(x))),
    "largest": lambda x: max_pool(x, POOL),
    "average": lambda x: average_pool(x, POOL) + average_pool(x, POOL, True),
    "joined": lambda x: prim.relu(prim.concat([layer(x, 16, 1), x], 1)),
}
NCHW = {
    "odd channels": lambda x: layer(layer(x, 20, 1), 32, 1),
    "groups": lambda x: layer(x, group=2),
    "multiplier": lambda x: layer(x, 64, group=32),
    "broadcast": lambda x: x * prim.reduce_mean(x, (2, 3), True),
    "constant": lambda x: x + prim.constant(rand(*x.shape)),
    "by channel": lambda x: x - prim.constant(rand(32, 1, 1)),
    "computed bound": lambda x: prim.maximum(x, prim.reduce_mean(x)) + prim.reduce_mean(x),
    "joined rows": lambda x: prim.concat([x, x], 2),
    "joined odd": lambda x: prim.relu(prim.concat([layer(x, 12, 1), layer(x, 4, 1)], 1)),
    "other function": prim.tanh,
}


@needs_nchwc
@pytest.mark.parametrize("case", {**NCHWC, **NCHW})
@pytest.mark.parametrize("stacks", ["alone", "all"], indirect=True)
def test_layers_between_strips(case, stacks, monkeypatch):
    force(monkeypatch, lambda window: Strips(window, 6))
    steps = tuned_steps(lambda x: layer({**NCHWC, **NCHW}[case](layer(x))))
    changes = steps.count("NchwcReorderInput"), steps.count("NchwcReorderOutput")
    assert (changes == (1, 1)) == (case in NCHWC)


@needs_nchwc
@pytest.mark.parametrize("case", {**NCHWC, **NCHW})
def test_layers_between_tiles(case, monkeypatch):
    force(monkeypatch, lambda window: Tiling(3, 2, window.pads))
    steps = tuned_steps(lambda x: layer({**NCHWC, **NCHW}[case](layer(x))))
    assert "Conv" not in steps or case in NCHW


@needs_nchwc
def test_sums_and_activations_join_the_convolution(monkeypatch):
    force(monkeypatch, lambda window: Strips(window, 6))
    steps = tuned_steps(lambda x: layer(prim.relu(layer(y := layer(x), kernel=1) + y)))
    assert not {"Add", "Relu"} & set(steps)


@needs_nchwc
@pytest.mark.parametrize("channels", [1, 3, 7])
def test_a_first_layer_reads_its_image_in_nchw(channels, monkeypatch):
    force(monkeypatch, lambda window: Strips(window, 6))
    steps = tuned_steps(lambda x: layer(layer(x, kernel=7, stride=2)), (2, channels, 15, 16))
    assert not {"Conv", "NchwcReorderInput"} & set(steps)


@needs_nchwc
def test_an_nchwc_image_can_be_an_output_too(monkeypatch):
    force(monkeypatch, lambda window: Strips(window, 6))

    def outputs(x):
        inner = layer(layer(x), kernel=1)
        return [inner, layer(prim.relu(inner)), prim.move_axis(inner, 1, 3)]

    plain = Program.trace(outputs, [prim.constant(x := rand(2, 32, 5, 6)).type])
    tuned = tuning.for_inference(plain, nchwc_block_size)
    for got, want in zip(run(tuned, [x]), plain.run([x]), strict=True):
        assert_close(got, want, 3e-5)


@needs_nchwc
@pytest.mark.parametrize(
    "method", [Strips(SAME, 6), Tiling(3, 2, SAME.pads), Tiling(3, 3, SAME.pads)]
)
def test_layers_that_share_a_weight_share_its_reordered_form(method, monkeypatch):
    force(monkeypatch, lambda window: method)
    wide, narrow = (prim.constant(x / 20) for x in arrays_of((32, 32, 3, 3), (32, 32, 1, 1)))

    def function(x):
        for _ in range(3):
            x = conv(conv(x, narrow, window=Window.of((1, 1))), wide, window=SAME)
        return x

    plain = traced(function, arrays := arrays_of((1, 32, 8, 8)))
    tuned = tuning.for_inference(plain, nchwc_block_size)
    constants = [x.array for step in tuned.steps for x in step.inputs if x.array is not None]
    weights = {x.ctypes.data for x in constants if x.dtype.kind == "f" and x.size >= 32 * 32}
    assert len(weights) == 3  # the first layer is left to onnxruntime
    assert_close(run(tuned, arrays)[0], plain.run(arrays)[0])


def test_layers_that_gain_nothing_are_left_to_onnxruntime():
    steps = tuned_steps(lambda x: prim.move_axis(layer(layer(x, kernel=1), stride=2), 1, 3))
    assert steps == ["Conv", "Conv", "Transpose"]


@needs_nchwc
def test_a_large_weight_is_reordered_for_onnxruntime():
    steps = tuned_steps(lambda x: layer(x, 512, kernel=1), (1, 512, 4, 4))
    assert "NchwcConv" in steps


def test_without_nchwc_operators_only_standard_ones_are_used():
    steps = tuned_steps(lambda x: layer(x, 256), (1, 256, 28, 28), lambda: None)
    assert "MatMul" in steps
    assert not any(name.startswith("Nchwc") for name in steps)


def test_a_computed_bias_keeps_a_layer_in_nchw():
    def function(x):
        weight = prim.constant(rand(256, 256, 3, 3) / 50)
        return conv(x, weight, prim.reduce_mean(x, (0, 2, 3)), window=SAME)

    assert "NchwcConv" not in tuned_steps(function, (1, 256, 14, 14))


@pytest.mark.parametrize(
    "change",
    [(nchwc, "_DOMAIN", "no.such.domain"), (Filters, "reordered", lambda self, weight: weight)],
    ids=["missing", "different"],
)
def test_nchwc_operators_that_fail_their_trial_are_not_used(change, monkeypatch):
    monkeypatch.setattr(*change)
    assert nchwc_block_size.__wrapped__() is None


@needs_nchwc
def test_a_hybridized_network_is_tuned_and_predicts_as_the_imperative_one(monkeypatch):
    calls, original = [], strips.convolve
    monkeypatch.setattr(strips, "convolve", lambda *a: calls.append(a) or original(*a))
    net, x = mx.gluon.model_zoo.vision.resnet18_v2(), mx.nd.array(rand(1, 3, 224, 224))
    net.initialize(mx.init.Xavier())
    want = net(x)
    net.hybridize()
    for _ in range(2):  # the first call is untuned
        assert_close(net(x), want)
    assert calls
