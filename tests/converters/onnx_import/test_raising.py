"""The form of the symbol JSON. tools/check_in_mxnet.py shows why real MXNet needs it."""

import json

import numpy as np
import pytest

import gluonnx as mx
from gluonnx.base import DynamicShapeError
from gluonnx.cli import main
from gluonnx.converters.onnx_import import reader
from tests.converters.onnx_import.cases import CASES, build, classifier, oracle, save
from tests.support import assert_close, rand

BY_NAME = {case.name: case for case in CASES}


def nodes_of(model):
    return json.loads(mx.onnx.import_model(save(model))[0].tojson())["nodes"]


def operators(model):
    return [node["op"] for node in nodes_of(model) if node["op"] != "null"]


def test_layers_come_back_as_layers_under_their_names():
    layers = [(x["name"], x["op"]) for x in nodes_of(classifier()) if x["op"] != "null"]
    assert layers == [
        ("conv", "Convolution"),
        ("norm", "BatchNorm"),
        ("relu", "Activation"),
        ("pool", "Pooling"),
        ("flat", "Flatten"),
        ("dense", "FullyConnected"),
    ]
    symbol, args, aux = mx.contrib.onnx.import_model("model.onnx")
    assert symbol.list_auxiliary_states() == [*aux] == ["mean", "var"]
    assert symbol.list_arguments() == ["x", *args]
    x = rand(3, 2, 4, 6)
    block = mx.contrib.onnx.import_to_gluon("model.onnx", mx.cpu())
    assert_close(block(mx.nd.array(x)), oracle(classifier(), {"x": x})[0])


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("dense", ["FullyConnected"]),
        ("layer-norm-spelled", ["LayerNorm"]),
        ("gelu-spelled", ["LeakyReLU"]),
        ("deconv", ["Deconvolution"]),
        ("conv-uneven", ["Pad", "Convolution"]),
        ("heads", ["Reshape", "transpose", "Reshape"]),
    ],
)
def test_several_nodes_become_few(case, expected):
    assert operators(BY_NAME[case].model()) == expected


@pytest.mark.parametrize(("case", "count"), [("lstm", 1), ("gru", 1), ("lstm-lengths", 2)])
def test_recurrent_nodes_become_the_fused_layer(case, count):
    assert operators(BY_NAME[case].model()).count("RNN") == count


def test_a_layer_whose_own_value_is_needed_is_kept_from_its_activation():
    assert operators(BY_NAME["before-and-after"].model()) == [
        *("Convolution", "Reshape", "Activation"),
        *("FullyConnected", "Reshape", "Activation", "transpose"),
    ]


def test_only_the_shortcuts_that_mxnet_merges_wrongly_are_kept_apart():
    assert operators(BY_NAME["shortcuts"].model()).count("Reshape") == 4
    body = "a = Conv(x, w) b = Conv(a, w) r = Relu(b) c = Conv(r, w) s = Add(c, a) y = Relu(s)"
    assert "Reshape" not in operators(build("float[N,2,H,W] x", body, w=(2, 2, 1, 1)))


@pytest.mark.parametrize(
    ("case", "avoided"),
    [("large-integers", "_mod_scalar"), ("scatter-dynamic", "scatter_nd")],
)
def test_operators_that_would_fail_in_mxnet_are_avoided(case, avoided):
    assert avoided not in operators(BY_NAME[case].model())


@pytest.mark.parametrize(("numpy_mode", "shape"), [(False, "(0, 3)"), (True, "(-1, 3)")])
def test_scalars_and_dynamic_axes_in_both_shape_modes(numpy_mode, shape):
    model = build("float[N,3] x, float z", "s = ReduceSum<keepdims=0>(x) y = Mul(s, z)")
    with mx.np_shape(numpy_mode):
        assert nodes_of(model)[0]["attrs"]["__shape__"] == shape
        block = mx.onnx.import_to_gluon("model.onnx")
        for z in (np.float32(4), np.float32([4])):
            assert_close(block(mx.nd.ones((2, 3)), mx.nd.array(z)), np.float32(24))


def test_constants_are_not_trained():
    body = "p = ConstantOfShape<value=float[1] {2}>(s) h = Concat<axis=1>(x, p) y = Mul(h, w)"
    block = mx.onnx.import_to_gluon(save(build("float[1,3] x", body, s=[1, 2], w=(5,))))
    trained = [name for name, x in block.collect_params().items() if x.grad_req != "null"]
    assert (trained, len(block.collect_params().keys())) == (["w"], 2)


def test_a_dynamic_axis_that_mxnet_cannot_express_asks_for_a_shape(capsys):
    model = build("float[N,S] x", "y = Squeeze(x)")
    with pytest.raises(DynamicShapeError, match=r"(?s)Squeeze 'y'.*--shape.*input_shapes="):
        mx.onnx.import_model(save(model))
    symbol, _, _ = mx.onnx.import_model("model.onnx", {"x": (1, 4)})
    assert symbol.infer_shape(x=(1, 4))[1] == [(4,)]
    assert main(["convert", "model.onnx", "-o", "net"]) == 1
    assert "--shape" in capsys.readouterr().err
    assert main(["convert", "model.onnx", "-o", "net", "--shape", "x=1,4"]) == 0


def test_all_that_cannot_be_expressed_is_listed_at_once():
    body = 'a = BitwiseNot(x) b = BitwiseNot(a) c = Abs(b) ["distinct"] y = Unique(c)'
    with pytest.raises(
        mx.MXNetError, match=r"(?s)BitwiseNot 'a', 'b'.*Unique 'distinct'.*from_onnx"
    ):
        mx.onnx.import_model(save(build("int64[3] x", body, 18)))


@pytest.mark.parametrize(
    ("inputs", "shapes", "cause"),
    [
        ("uint16[3] x", {}, "MXNet has no uint16"),
        ("float[0,3] x", {}, "has size 0"),
        ("float[] x", {}, "declares no shape for 'x'"),
        ("float[N,3] x", {"data": (1, 3)}, "there is no input 'data'"),
        ("float[N,3] x", {"x": (3,)}, r"cannot be \(3,\)"),
    ],
)
def test_inputs_that_mxnet_cannot_take(inputs, shapes, cause):
    with pytest.raises(mx.MXNetError, match=cause):
        mx.onnx.import_model(save(build(inputs, "y = Identity(x)")), shapes)


@pytest.mark.parametrize("shape", [(2, 40, 6), ("N", "boxes", 6)])
@pytest.mark.parametrize("options", [{}, {"id_index": 0}, {"id_index": 0, "topk": 9}])
def test_suppression_into_a_mask_comes_back_as_box_nms(shape, options):
    rows = abs(rand(2, 40, 6))
    rows[..., 0], rows[..., 4:] = np.floor(rows[..., 0] * 3), rows[..., 4:] + 1
    symbol = mx.sym.contrib.box_nms(mx.sym.var("data"), valid_thresh=0.2, **options)
    (want,) = symbol.eval(data=mx.nd.array(rows))
    assert 0 < (want[..., 1] > 0).sum() < (rows[..., 1] > 0.2).sum()
    block = mx.onnx.import_to_gluon(mx.onnx.export_model(symbol, {}, [shape]))
    assert_close(block(mx.nd.array(rows)), want)


def test_a_size_from_the_data_does_not_ask_for_a_shape():
    model = build("float[N,3] x", "p = NonZero(x) s = Shape(p) y = ConstantOfShape(s)")
    with pytest.raises(mx.MXNetError, match="depends on the data") as caught:
        mx.onnx.import_model(save(model))
    assert "--shape" not in str(caught.value)


def test_the_command_line_parses_the_file_once(monkeypatch):
    parsed, parse = [], reader._parse
    monkeypatch.setattr(reader, "_parse", lambda content: parsed.append(1) or parse(content))
    assert main(["convert", save(classifier()), "-o", "net"]) == 0
    assert len(parsed) == 1
