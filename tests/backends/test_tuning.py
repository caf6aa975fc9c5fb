"""Each tuning pass against the plain program in float64: outputs, and gradients of two orders."""

import numpy as np
import onnx
import pytest

import gluonnx as mx
from gluonnx import primitives as prim
from gluonnx.backends.cpu import tuning
from gluonnx.backends.cpu.blocks import nchwc_block_size
from gluonnx.backends.cpu.tuning import costs, im2col, layout, winograd
from gluonnx.backends.cpu.tuning.masks import with_mask_gradients
from gluonnx.backends.cpu.tuning.winograd import Tiling
from gluonnx.gluon import nn
from gluonnx.primitives.convolution import conv
from gluonnx.primitives.normalization import batch_normalization, normalize_batch
from gluonnx.primitives.pooling import max_pool
from gluonnx.primitives.program import Program
from gluonnx.primitives.windows import Window
from gluonnx.transforms.legalize import legalize
from tests.support import assert_close, rand
from tests.transforms.programs import SAME, arrays_of, names, run, traced


@pytest.fixture(autouse=True)
def default_settings(monkeypatch):
    monkeypatch.delenv("GLUONNX_TUNE", raising=False)
    monkeypatch.delenv("GLUONNX_EXECUTOR", raising=False)


def for_training(program):
    return tuning.for_training(program, nchwc_block_size)


def differentiated(program):
    """The outputs, and the gradients of half their squares."""
    grads = prim.gradients(program.outputs, program.outputs, program.inputs)
    return Program(program.inputs, [*program.outputs, *grads])


def assert_same(program, function, arrays, orders):
    wide = [x.astype(np.float64) for x in arrays]
    plain = traced(function, wide)
    for _ in range(orders):
        program, plain = differentiated(program), differentiated(plain)
    for got, want in zip(run(program, arrays), plain.run(wide), strict=True):
        assert_close(got, want, 2e-5)


def channels_last(function, x, *others, **options):
    return prim.move_axis(function(prim.move_axis(x, 1, 3), *others, **options), 3, 1)


@pytest.mark.parametrize("pads", [(0, 0, 0, 0), (1, 1, 1, 1), (0, 1, 1, 0)])
@pytest.mark.parametrize(
    ("kernel", "tile"), [(k, side - k + 1) for side in winograd.PATCHES for k in range(2, side)]
)
def test_winograd(kernel, tile, pads):
    arrays = arrays_of((2, 3, 7, 10), (4, 3, kernel, kernel), (4,))
    window, tiling = Window.of((kernel, kernel), pads=pads), Tiling(kernel, tile, pads)
    tuned = traced(lambda *x: channels_last(winograd.convolve, *x, tiling=tiling), arrays)
    assert_same(tuned, lambda *x: conv(*x, window=window), arrays, 1 + (kernel == 3))


def test_a_large_batch_goes_through_in_runs(monkeypatch):
    monkeypatch.setattr(winograd, "_RUN_ELEMENTS", 1000)
    arrays, tiling = arrays_of((5, 3, 8, 8), (4, 3, 3, 3)), Tiling(3, 4, SAME.pads)
    tuned = traced(lambda *x: channels_last(winograd.convolve, *x, tiling=tiling), arrays)
    assert "Split" in names(tuned)
    assert_same(tuned, lambda *x: conv(*x, window=SAME), arrays, 1)


@pytest.mark.parametrize(
    ("sizes", "filters", "window"),
    [
        ((5, 6), 4, SAME),
        ((5, 6), 2, Window.of((3, 2), pads=(2, 0, 0, 1))),
        ((2, 2), 16, SAME),
        ((1, 1), 4, SAME),
        ((1, 4), 4, SAME),
        ((5, 6), 4, Window.of((1, 1))),
        ((5, 6), 4, Window.of((1, 1), (2, 2))),
        ((7, 6), 4, Window.of((3, 2), (2, 3), (1, 0, 2, 1))),
    ],
)
def test_im2col(sizes, filters, window):
    arrays = arrays_of((2, 3, *sizes), (filters, 3, *window.kernel_shape))
    tuned = traced(lambda *x: channels_last(im2col.convolve, *x, window=window), arrays)
    assert_same(tuned, lambda *x: conv(*x, window=window), arrays, 2)


needs_nchwc = pytest.mark.skipif(not nchwc_block_size(), reason="no NCHWc kernels")


@needs_nchwc
@pytest.mark.parametrize(
    ("sizes", "window"),
    [
        ((4, 5), SAME),
        ((1, 1), SAME),
        ((2, 1), Window.of((5, 5), pads=(2, 2, 2, 2))),
        ((8, 7), SAME._replace(strides=(2, 2))),
        ((4, 5), Window.of((2, 3), (2, 2), (1, 1, 0, 1))),
        ((9, 12), Window.of((3, 2), (3, 4))),
        ((9, 8), Window.of((3, 3), (1, 2), (2, 4, 1, 0), (2, 3))),
        ((3, 4), Window.of((1, 1), (2, 1))),
    ],
)
def test_depthwise_convolution(sizes, window):
    def function(*inputs):
        return conv(*inputs, window=window, group=32)

    arrays = arrays_of((3, 32, *sizes), (32, 1, *window.kernel_shape), (32,))
    tuned = for_training(traced(function, arrays))
    assert "DepthwiseConv" in names(tuned)
    assert_same(tuned, function, arrays, 2)
    both = differentiated(tuned)
    for on_numpy, got in zip(both.run(arrays), run(both, arrays)):
        assert_close(on_numpy, got)


@needs_nchwc
def test_depthwise_convolution_with_a_constant_weight_and_gradient():
    x, weight, head = arrays_of((2, 32, 4, 5), (32, 1, 3, 3), (2, 32, 4, 5))

    def function(x, other):
        return conv(
            conv(x, prim.constant(weight), window=SAME, group=32), other, window=SAME, group=32
        )

    plain = traced(function, [x, weight])
    tuned, plain = (
        Program(p.inputs, prim.gradients(p.outputs, [prim.constant(head)], p.inputs))
        for p in (for_training(plain), plain)
    )
    for got, want in zip(run(tuned, [x, weight]), plain.run([x, weight])):
        assert_close(got, want)


def normalized(x, scale, bias, own):
    if own:
        return normalize_batch(x, scale, bias, 0.1)[0]
    return batch_normalization(x, scale, bias, bias, scale + 2, epsilon=0.1)


@needs_nchwc
@pytest.mark.parametrize("sizes", [(3, 4), (18, 17), (1, 300)])
@pytest.mark.parametrize(("own", "shared"), [(True, False), (True, True), (False, False)])
def test_images_stay_blocked_around_a_depthwise_layer(sizes, own, shared):
    def function(x, weight, *vectors):
        y = prim.clip(normalized(x, *vectors, own), -5, 5) * 2
        z = normalized(conv(y, weight, window=SAME, group=16), *vectors, own)
        return z * (y if shared else x)

    arrays = arrays_of((2, 16, *sizes), (16, 1, 3, 3), (16,), (16,))
    tuned = for_training(traced(function, arrays))
    assert names(tuned).count("Block") == names(tuned).count("Unblock") == 1
    assert names(tuned).count("DepthwiseConv") == (3 if shared else 5)
    assert_same(tuned, function, arrays, 2)
    for_inference = tuning.for_inference(traced(function, arrays), nchwc_block_size)
    assert_same(for_inference, function, arrays, 0)


@needs_nchwc
def test_the_statistics_of_a_large_blocked_image_are_accurate():
    x = np.full((3, 16, 150, 150), 1000.1, np.float32)
    x[:, :, ::2] += 0.7

    def statistics(x, weight, vector):
        y, mean, variance = normalize_batch(x, vector, vector, 0.1)
        return [mean, variance, conv(y, weight, window=SAME, group=16)]

    arrays = [x, *arrays_of((16, 1, 3, 3), (16,))]
    tuned = for_training(Program.trace(statistics, [prim.constant(x).type for x in arrays]))
    assert "BatchNormalizationTraining" not in names(tuned)
    mean, variance, _ = run(tuned, arrays)
    np.testing.assert_allclose(mean, x.mean(dtype=np.float64), rtol=2e-6)
    np.testing.assert_allclose(variance, x.var(dtype=np.float64), rtol=2e-5)


def back_and_forth(x):
    """Starts a run of channels-last steps."""
    return prim.move_axis(prim.neg(prim.move_axis(x, 1, 3)), 3, 1)


IMAGE, VECTOR = (3, 4, 5, 6), (4,)
FOLLOWERS = {
    "residual": (lambda x, y: prim.relu(x + y) * 2, IMAGE),
    "broadcast": (lambda x, y: prim.clip(y - x, -0.5, 0.5), (1, 4, 1, 6)),
    "join": (lambda x, y: prim.concat([y, x], 1), (3, 2, 5, 6)),
    "join of lines": (lambda x, y: prim.concat([x, y], 2), (3, 4, 1, 6)),
    "own statistics": (lambda x, a, b: normalize_batch(x, a, b, 0.1)[0] * x, VECTOR, VECTOR),
    "given statistics": (
        lambda x, a, b, c, d: batch_normalization(x, a, b, c, d + 2, epsilon=0.1),
        *[VECTOR] * 4,
    ),
}


@pytest.mark.parametrize("case", FOLLOWERS.values(), ids=FOLLOWERS)
def test_layers_stay_channels_last(case):
    def function(x, *others):
        return case[0](back_and_forth(x), *others)

    arrays = arrays_of(IMAGE, *case[1:])
    tuned = layout.channels_last(with_mask_gradients(traced(function, arrays)), training=True)
    assert names(tuned)[-1] == "Transpose"
    assert_same(tuned, function, arrays, 2)


def test_the_readers_of_an_image_share_one_transpose():
    def function(x, y):
        return (back_and_forth(x) + y) * y

    arrays = arrays_of(IMAGE, IMAGE)
    tuned = layout.channels_last(traced(function, arrays), training=True)
    assert names(tuned).count("Transpose") == 3  # one for each input and one for the output
    assert_same(tuned, function, arrays, 2)


@pytest.mark.parametrize("group", [1, 2])
@pytest.mark.parametrize(
    "window",
    [SAME, Window.of((1, 1)), Window.of((3, 2), (2, 1), (0, 1, 1, 0)), Window.of((3,), (2,))],
)
def test_the_weight_gradient_of_a_layer_that_is_read_channels_last(window, group):
    def function(x, weight):
        return prim.neg(prim.move_axis(conv(x, weight, window=window, group=group), 1, -1))

    sizes = (7, 6)[: window.rank]
    arrays = arrays_of((5, 2, *sizes), (4, 2 // group, *window.kernel_shape))
    program = traced(function, arrays)
    assert_same(program, function, arrays, 2)
    steps = legalize(differentiated(program), exact=True).steps
    products = [step.attrs.get("transA") for step in steps if step.primitive.name == "Gemm"]
    assert products == ([1] if group == 1 else [])


@pytest.mark.parametrize(
    ("channels", "window"),
    [
        *((n, Window.of(k, k)) for n in (3, 32) for k in [(2, 2), (3, 2), (1, 4)]),
        (32, SAME),
        (32, SAME._replace(strides=(2, 2))),
        (32, Window.of((2, 1), (3, 2), (1, 0, 0, 0))),
    ],
)
def test_the_first_largest_gets_the_gradient(channels, window):
    x = np.round(rand(2, channels, 6, 4) * 2)
    x[0, 0], x[0, 1, 0, 0], x[0, 2] = -np.inf, np.nan, np.nan

    def function(x):
        column = prim.reshape(max_pool(x, window), (-1, 1))
        return prim.tanh(prim.gemm(column, prim.constant([[0.5]], x.dtype))) + 2

    plain = traced(function, [x])
    tuned = differentiated(for_training(plain))
    assert "MaxPoolIndices" not in names(tuned)
    assert_close(run(tuned, [x])[1], differentiated(plain).run([x])[1])


@pytest.mark.parametrize("guards_a_root", [False, True])
def test_clip_masks_by_a_product_only_between_convolutions(guards_a_root):
    def function(x, weight):
        y = prim.clip(x, 0, 0.5)
        return conv(prim.sqrt(y) if guards_a_root else y, weight, window=SAME)

    arrays = arrays_of(IMAGE, (2, 4, 3, 3))
    arrays[0][0, 0, 0, 0] = 0.5
    tuned = for_training(traced(function, arrays))
    assert ("Where" in names(differentiated(tuned))) == guards_a_root
    assert_same(tuned, function, arrays, 1)


def test_the_gradient_of_relu_is_exact():
    x = np.tile(np.float32([-np.inf, -1, -0.0, 0, 1e-37, 1e-9, 3e38, np.inf, np.nan]), 5)
    plain = traced(prim.relu, [x])
    grads = [
        Program(p.inputs, prim.gradients(p.outputs, [prim.ones_like(p.outputs[0])], p.inputs))
        for p in (for_training(plain), plain)
    ]
    assert "Sign" not in names(grads[0])
    np.testing.assert_array_equal(*(run(each, [x]) for each in grads))


@pytest.mark.parametrize("bias", [[], [prim.constant(rand(4))]])
@pytest.mark.parametrize("shared", [False, True])
def test_batch_norm_is_folded_unless_the_convolution_has_other_readers(bias, shared):
    weight, *vectors = map(prim.constant, arrays_of((4, 4, 3, 3), *[VECTOR] * 4))

    def function(x):
        y = conv(x, weight, *bias, window=SAME)
        return batch_normalization(y, *vectors, epsilon=1.5) + (y if shared else 0)

    plain = traced(function, arrays := arrays_of(IMAGE))
    tuned = tuning.for_inference(plain, nchwc_block_size)
    assert ("BatchNormalization" in names(tuned)) == shared
    assert_close(run(tuned, arrays)[0], plain.run(arrays)[0])


@pytest.mark.parametrize("block_size", [None, 8, 16])
@pytest.mark.parametrize(
    "window",
    [
        SAME._replace(strides=(2, 2)),
        SAME._replace(dilations=(2, 2)),
        SAME._replace(pads=(3, 3, 3, 3)),
        Window.of((1, 7)),
    ],
)
def test_winograd_is_never_chosen_for_a_window_that_it_cannot_compute(window, block_size):
    assert costs.best_winograd(costs.Layer(window, (1, 56, 56), 64, 64, True, block_size)) is None


def network():
    net = nn.HybridSequential()
    net.add(nn.Conv2D(96, 3, padding=1), nn.MaxPool2D())
    for stride in (1, 2):
        net.add(nn.Conv2D(96, 3, stride, 1), nn.BatchNorm(), nn.Activation("softrelu"))
    net.initialize(mx.init.Xavier())
    return net, mx.nd.array(rand(4, 3, 24, 24))


def trained_and_predicted(net, x):
    with mx.autograd.record():
        y = net(x)
    y.backward(mx.nd.array(rand(*y.shape)))
    trained = [p for p in net.collect_params().values() if p.grad_req != "null"]
    return [y, np.concatenate([p.grad().asnumpy().ravel() for p in trained]), net(x)]


def test_a_tuned_block_trains_and_predicts_as_the_imperative_one(monkeypatch):
    tilings, original = [], winograd.in_runs
    monkeypatch.setattr(winograd, "in_runs", lambda *a: tilings.append(a[2]) or original(*a))
    net, x = network()
    net(x)
    net.save_parameters("start.params")
    want = trained_and_predicted(net, x)
    for setting in "01":
        assert not tilings
        monkeypatch.setenv("GLUONNX_TUNE", setting)
        net.load_parameters("start.params")
        net.hybridize()
        for got, each in zip(trained_and_predicted(net, x), want):
            assert_close(got, each)
    assert tilings


def test_exported_files_stay_plain():
    net, x = network()
    net.hybridize()
    net(x)
    kinds = [node.op_type for node in onnx.load(net.export_onnx("net.onnx", x)).graph.node]
    assert kinds.count("Conv") == 3
    assert not {"Gather", "MatMul", "Transpose"} & set(kinds)


def test_a_bad_setting_is_refused(monkeypatch):
    monkeypatch.setenv("GLUONNX_TUNE", "yes")
    with pytest.raises(mx.MXNetError, match="GLUONNX_TUNE is 'yes'"):
        tuning.for_inference(traced(prim.relu, [rand(2)]), nchwc_block_size)


@pytest.mark.parametrize(
    ("filters", "shared", "joins"), [(2, False, 0), (2, True, 1), (5, False, 1)]
)
def test_a_narrow_convolution_reads_the_parts_of_a_join(filters, shared, joins):
    weight, bias = map(prim.constant, arrays_of((filters, 7, 3, 3), (filters,)))

    def function(a, b):
        joined = prim.concat([a, b], 1)
        y = conv(max_pool(joined, SAME), weight, bias, window=SAME)
        return y + prim.reduce_mean(joined) if shared else y

    plain = traced(function, arrays := arrays_of(IMAGE, (3, 3, 5, 6)))
    tuned = tuning.for_inference(plain, nchwc_block_size)
    assert names(tuned).count("Concat") == joins
    assert_close(run(tuned, arrays)[0], plain.run(arrays)[0])
