"""Symbol JSON holds what MXNet 1.9.1 runs on a CPU, or comes with a warning that names the node."""

import json
from pathlib import Path

import numpy as np
import pytest

import gluonnx as mx
from gluonnx.gluon import SymbolBlock, nn
from tests.support import assert_close, rand
from tools.recording.numpy_harness import applied, arrays_for, gradients, name_of, written

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*reads `shape`")

# Real MXNet runs a block with these only if no gradient can reach them.
UNDIFFERENTIATED = ("_slice_assign", "_npi_insert", "_npi_delete", "_histogram")
CALLS = [
    lambda npx, a: (npx.activation(a * 30, "mish"), npx.activation(a * 30, "log_sigmoid")),
    lambda a, v: (written(a, 1, v), written(a, (..., 0), 5), written(a, (0, 0), v[1])),
    lambda a, b, m: (written(a, m, b[m]), written(a, m[:, 0], b[0]), written(a, a > 9, b[a > 9])),
    lambda a, m, s: (a * written(m, 0, True), written(s, ..., 2) * s, s[None]),
    lambda np, a, j: (
        np.insert(a, 1, 9, 0),
        np.insert(a, j, a[:, :3], 1),
        np.insert(a, 2, a[0, 0]),
    ),
    lambda np, a, j: (np.delete(a, -1, 0), np.delete(a, slice(0, 9, 2)), np.delete(a, j, 1)),
    lambda np, a: (*np.histogram(a, 3, (-1, 1)), a * 2),
    lambda np, a, i: (a // 0.3, i // 3, 7 // (i + 9), np.fmod(a, 0.3), np.copysign(a, -1)),
    lambda np, a, b: (np.fmax(np.log(a), b), np.fmin(a, 0), np.logaddexp(a, b), np.logaddexp(a, a)),
    lambda np, a, m: (a * np.logical_or(m, a > 0.5), np.logical_xor(a, 0), np.logical_and(m, a)),
    lambda np, a, v: (np.triu(a, 1), np.triu(v), np.tri(3, 4) * a, np.rollaxis(a, -1)),
    lambda npx, a, m: (npx.masked_softmax(a, m, temperature=2), npx.masked_log_softmax(a, m)),
    lambda np, a, i, j: (np.concatenate([a, i]), a.T @ i, i @ i.T, (a > 0).T, a[j[0]]),
]


def nodes_of(path="net-symbol.json"):
    return json.loads(Path(path).read_text())["nodes"]


class Calling(mx.gluon.HybridBlock):
    def __init__(self, call):
        super().__init__()
        self.call = call

    def forward(self, *arrays):
        return applied(self.call, mx, arrays)


@pytest.mark.parametrize("call", CALLS, ids=name_of)
def test_substitutes_keep_values_and_gradients(call):
    block, arrays = Calling(call), arrays_for(mx, call)
    with mx.np_shape():
        want = block(*arrays)
        block.export("net")
        names = [f"data{i}" for i in range(len(arrays))] if arrays[1:] else ["data"]
        again = SymbolBlock.imports("net-symbol.json", names, "net-0000.params")
        for got, expected in zip(again(*arrays), want, strict=True):
            assert got.dtype == expected.dtype
            assert_close(got, expected)
        for pair in zip(gradients(mx, call, again), gradients(mx, call, block), strict=True):
            assert_close(*pair)
        symbol = mx.sym.load("net-symbol.json")
        assert len(json.loads(symbol.tojson())["nodes"]) == len(nodes_of())
    nodes = nodes_of()
    for node in nodes:
        assert node.get("attrs", {}).get("act_type") not in ("mish", "log_sigmoid")
        if any(nodes[source]["op"].startswith(UNDIFFERENTIATED) for source, *_ in node["inputs"]):
            assert node["op"] == "BlockGrad"


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (lambda: nn.Conv2D(3, (3, 2), padding=1, layout="NHWC"), (2, 5, 4, 2)),
        (lambda: nn.Conv3D(2, 2, groups=2, layout="NDHWC"), (1, 3, 4, 3, 2)),
        (lambda: nn.Conv2DTranspose(3, 2, strides=2, layout="NHWC"), (1, 3, 4, 2)),
    ],
)
def test_channels_last_layers_keep_their_weights(layer, shape):
    block, x = layer(), mx.nd.array(rand(*shape))
    block.initialize()
    want = block(x)
    block.export("net")
    assert not any("layout" in node.get("attrs", {}) for node in nodes_of())
    again = SymbolBlock.imports("net-symbol.json", ["data"], "net-0000.params")
    assert_close(again(x), want)
    assert_close(again.collect_params()[block.weight.name].data(), block.weight.data())


def test_a_symbol_keeps_its_names_and_infers_its_weights_on_every_route():
    data = mx.sym.var("data")
    conv = mx.sym.Convolution(data, kernel=(2,), num_filter=3, layout="NWC", name="conv")
    symbol = mx.sym.Activation(conv, act_type="mish", name="act")
    symbol.save("a.json")
    mx.model.save_checkpoint("net", 0, symbol, {}, {})
    assert Path("a.json").read_text() == Path("net-symbol.json").read_text() == symbol.tojson()
    assert not {"mish", "NWC"} & {
        x for n in nodes_of() if n["op"] != "null" for x in n.get("attrs", {}).values()
    }
    again = mx.sym.load("a.json")
    assert again.list_arguments() == symbol.list_arguments()
    assert {"conv_output", "act_output"} < {*again.get_internals().list_outputs()}
    assert again.infer_shape(data=(1, 5, 2)) == symbol.infer_shape(data=(1, 5, 2))


def test_the_body_of_a_loop_gets_substitutes_too():
    def body(x, state):
        return mx.sym.Activation(x, act_type="mish") + state, state

    symbol = mx.sym.contrib.foreach(body, mx.sym.var("x"), mx.sym.var("s"))[0]
    text, arrays = symbol.tojson(), {"x": mx.nd.array(rand(3, 2)), "s": mx.nd.ones(2)}
    assert '"mish"' not in text
    assert_close(mx.sym.load_json(text).eval(**arrays)[0], symbol.eval(**arrays)[0])


@pytest.mark.parametrize(
    ("body", "dtype", "cause"),
    [
        (lambda F, x: F.digamma(x, name="odd"), "float32", "no such operator"),
        (lambda F, x: F.dot(x, x.T, name="odd"), "float16", "float16 on a CPU"),
        (lambda F, x: F.LRN(x[None], nsize=3, name="odd"), "float64", "no kernel for float64"),
        (lambda F, x: F.LRN(x, nsize=3, name="odd"), "float32", "no kernel for 3 axes"),
        (lambda F, x: F.cast(x * 9, "int16", name="odd"), "float32", "has no int16"),
        (lambda F, x: F.im2col(x, kernel=(2,), name="odd"), "float32", "not two axes"),
    ],
)
def test_what_has_no_substitute_is_written_with_a_warning(body, dtype, cause):
    block, x = nn.HybridLambda(body), mx.nd.array(abs(rand(2, 3, 3)), dtype=dtype)
    want = block(x)
    with pytest.warns(UserWarning, match=f"only gluonnx will run.*odd': .*{cause}") as caught:
        block.export("net")
    assert len(caught) == 1
    assert_close(SymbolBlock.imports("net-symbol.json", ["data"])(x), want, 2e-3)


def test_integers_reach_a_product_as_floats():
    data = mx.sym.var("data", dtype="int32")
    nodes = json.loads(mx.sym.dot(data, data).tojson())["nodes"]
    (product,) = (node for node in nodes if node["op"] == "dot")
    assert {nodes[i]["attrs"]["dtype"] for i, *_ in product["inputs"]} == {"float64"}
    x = np.int32([[2**15, 1], [3, 1]])
    again = mx.sym.load_json(mx.sym.dot(data, data).tojson())
    assert (again.eval(data=mx.nd.array(x, dtype="int32"))[0].asnumpy() == x @ x).all()
