"""What region pooling and sampling do where MXNet's CPU build has no answer to record."""

import numpy as np
import pytest

import gluonnx as mx
from tests.support import assert_close, rand, run_onnx

contrib = mx.sym.contrib
BINS = {"pooled_size": (2, 2), "spatial_scale": 0.5}
GROUPS = {"pooled_size": 2, "group_size": 2, "output_dim": 1, "spatial_scale": 0.5}
POOLINGS = {
    "max": (mx.sym.ROIPooling, 5, BINS),
    "align": (contrib.ROIAlign, 5, BINS),
    "centered": (contrib.ROIAlign, 5, BINS | {"aligned": True, "sample_ratio": 2}),
    "rotated": (contrib.RROIAlign, 6, BINS),
    "sensitive": (contrib.PSROIPooling, 5, GROUPS),
    "deformable": (contrib.DeformablePSROIPooling, 5, GROUPS | {"no_trans": True}),
}


@pytest.fixture(params=POOLINGS)
def pooling(request):
    """A symbol of `data` and `rois`, and the number of columns of `rois`."""
    function, columns, attrs = POOLINGS[request.param]
    return function(mx.sym.var("data"), mx.sym.var("rois"), **attrs), columns


def run(symbol, **arrays):
    (out,) = symbol.eval(**{name: mx.nd.array(x, dtype=x.dtype) for name, x in arrays.items()})
    return out.asnumpy()


def regions(images, columns):
    low = np.abs(rand(len(images), 2)) * 4 + 1
    rows = np.column_stack([images, low, low + np.abs(rand(len(images), 2, seed=1)) * 6 + 1])
    return np.column_stack([rows, rand(len(images)) * 90])[:, :columns].astype("float32")


def test_regions_without_an_image_or_a_place_give_zeros(pooling, executor):
    symbol, columns = pooling
    data, rois = rand(2, 4, 6, 7) + 2, regions([1, -1, 2, np.nan, 0, 0, 0], columns)
    rois[4:, 3] = np.nan, np.inf, 1e12
    out = run(symbol, data=data, rois=rois)
    assert out[0].min() > 0
    assert_close(out[:1], run(symbol, data=data, rois=rois[:1]))
    assert not out[1:].any()


def test_a_dynamic_file_pools_any_batch_and_size(pooling, monkeypatch):
    symbol, columns = pooling
    monkeypatch.setenv("GLUONNX_EXECUTOR", "numpy")
    shapes = [(None, 4, None, None), ("regions", columns)]
    mx.onnx.export_model(symbol, {}, shapes, [np.float32] * 2, "pool.onnx")
    for shape, images in (((1, 4, 5, 9), [0]), ((3, 4, 8, 6), [2, 0, 1, 2, -1])):
        inputs = {"data": rand(*shape), "rois": regions(images, columns)}
        assert_close(run_onnx("pool.onnx", **inputs)[0], run(symbol, **inputs))


def test_float16_is_pooled_in_float32(pooling, executor):
    symbol, columns = pooling
    data, rois = rand(2, 4, 6, 7, dtype=np.float16), regions([1, 0], columns).astype(np.float16)
    out = run(symbol, data=data, rois=rois)
    assert out.dtype == np.float16
    assert_close(out, run(symbol, data=data.astype("f"), rois=rois.astype("f")), 1e-3)


def modulated():
    attrs = {"kernel": (2, 2), "num_filter": 2, "num_deformable_group": 2, "no_bias": True}
    shapes = {"data": (2, 2, 3, 4), "offset": (2, 16, 2, 3), "mask": (2, 8, 2, 3)}
    shapes["weight"] = (2, 2, 2, 2)
    symbol = contrib.ModulatedDeformableConvolution(*map(mx.sym.var, shapes), **attrs)
    return symbol, {name: rand(*shape, dtype="d") for name, shape in shapes.items()}, [*shapes]


def rotated():
    symbol = contrib.RROIAlign(mx.sym.var("data"), mx.sym.var("rois"), **BINS)
    arrays = {"data": rand(2, 2, 5, 6, dtype="d"), "rois": regions([1, 0, 1], 6).astype("d")}
    return symbol, arrays, ["data"]


@pytest.mark.parametrize("build", [modulated, rotated])
def test_gradients_match_finite_differences(build, executor):
    symbol, arrays, varied = build()
    bound = {name: mx.nd.array(x, dtype=x.dtype) for name, x in arrays.items()}
    grads = {name: mx.nd.zeros_like(bound[name]) for name in varied}
    runner = symbol.bind(mx.cpu(), bound, grads)
    head = rand(*runner.forward(is_train=True)[0].shape, seed=2, dtype="d")
    runner.backward(mx.nd.array(head, dtype=head.dtype))
    for name in varied:
        step = rand(*arrays[name].shape, seed=3, dtype="d") * 1e-6
        after, before = (run(symbol, **arrays | {name: arrays[name] + x}) for x in (step, -step))
        slope = (grads[name].asnumpy() * step).sum()
        assert slope == pytest.approx(((after - before) * head).sum() / 2, rel=1e-5)


@pytest.mark.parametrize("name", POOLINGS)
def test_an_empty_map_pools_to_zeros(name, prepare):
    function, columns, attrs = POOLINGS[name]

    def pooled(F, x, rois):
        return getattr(F if name == "max" else F.contrib, function.__name__)(
            x[:, :, 3:], rois, **attrs
        )

    net, rois = (
        prepare(mx.gluon.nn.HybridLambda(pooled)),
        mx.nd.array([[0, 1, 1, 6, 7, 0][:columns]]),
    )
    for height in (*range(4, 10), 3):  # the last goes to a program with a dynamic height
        y = net(x := mx.nd.ones((1, 4, height, 5)), rois)
    assert y.size
    assert not y.asnumpy().any()
    (got,) = run_onnx(net.export_onnx("net.onnx", x, rois), data0=x.asnumpy(), data1=rois.asnumpy())
    assert_close(got, y)
