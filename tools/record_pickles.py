"""Have a released gluonnx pickle arrays, symbols and blocks, which every later one must open.

PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tools/record_pickles.py COMMIT
"""

from __future__ import annotations

import gzip
import pickle
import sys
import tempfile
from pathlib import Path

import numpy as np

import gluonnx as mx
from gluonnx.gluon import nn, rnn

FOLDER = Path(__file__).parent.parent / "tests" / "fixtures" / "pickles"
VALUES = np.linspace(-1, 1, 24, dtype=np.float32).reshape(2, 3, 4)


def arrays() -> dict[str, mx.nd.NDArray]:
    dense, leaf = mx.nd.array(VALUES), mx.nd.array(VALUES, mx.cpu(1), "float64")
    leaf.attach_grad()
    sparse = {kind: dense[0].relu().tostype(kind) for kind in ("csr", "row_sparse")}
    return {"dense": dense, "view": dense[1], "leaf": leaf, "np": mx.np.array(3), **sparse}


def symbols() -> dict[str, mx.sym.Symbol]:
    x = mx.sym.var("x")
    rows, _ = mx.sym.contrib.foreach(lambda row, state: (row * 2, state), x, [])
    layer = mx.sym.softmax(x.reshape((2, -1)))
    return {"layer": layer, "loop": rows, "np": x.as_np_ndarray().sum(axis=1)}


def blocks(folder: Path) -> dict[str, mx.gluon.Block]:
    x, net = mx.nd.array(VALUES), nn.HybridSequential()
    net.add(nn.Conv1D(3, 2), nn.BatchNorm(), nn.Activation("relu"), nn.Dense(2))
    found = {"hybridized": net, "recurrent": rnn.GRU(3), "deferred": nn.Dense(2)}
    for block in found.values():
        block.initialize(mx.init.Constant(0.25))
        block.hybridize()
    with mx.autograd.record():
        loss = net(x) ** 2
    loss.backward()
    mx.gluon.Trainer(net.collect_params(), "sgd").step(2)
    symbol_file, params_file = net.export(folder / "net")
    found["checkpoint"] = mx.gluon.SymbolBlock.imports(symbol_file, "data", params_file)
    found["onnx"] = mx.gluon.SymbolBlock.from_onnx(net.export_onnx(folder / "net.onnx", x))
    for name in ("checkpoint", "onnx"):
        found[name]._files = tuple(Path(path).name for path in found[name]._files)
    return found


def main(commit: str) -> None:
    """Each case is a pickle, and the values that it holds or gives for `VALUES`."""
    x = mx.nd.array(VALUES)
    cases = {f"array {k}": (pickle.dumps(v), v.asnumpy()) for k, v in arrays().items()}
    for name, symbol in symbols().items():
        cases[f"symbol {name}"] = pickle.dumps(symbol), symbol.eval(x=x)[0].asnumpy()
    with tempfile.TemporaryDirectory() as folder:
        for name, block in blocks(Path(folder)).items():
            unused = pickle.dumps(block)
            result = block(x).asnumpy()
            cases[f"block {name}"] = unused if name == "deferred" else pickle.dumps(block), result
    plain = {name: (data, values.tolist()) for name, (data, values) in cases.items()}
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / f"{commit}.pickle.gz").write_bytes(gzip.compress(pickle.dumps(plain), mtime=0))


if __name__ == "__main__":
    main(*sys.argv[1:])
