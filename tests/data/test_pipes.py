"""Every reader and writer gives a pipe what it gives a file."""

import os
import pickle
import struct
import threading
from pathlib import Path

import numpy as np
import pytest

import gluonnx as mx
from gluonnx import recordio
from tests.data.test_recordio import RECORDS, write
from tests.support import python

pytestmark = pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")


def feed(sink, content):
    def trickle():
        with open(sink, "wb", buffering=0) as file:
            file.write(content[:1])
            file.write(content[1:])

    threading.Thread(target=trickle, daemon=True).start()


@pytest.fixture
def anonymous():
    sources = []

    def piped(path):
        source, sink = os.pipe()
        sources.append(source)
        feed(sink, Path(path).read_bytes())
        return f"/dev/fd/{source}"

    yield piped
    for source in sources:
        os.close(source)


def named(path):
    os.mkfifo(fifo := f"piped-{path}")
    feed(fifo, Path(path).read_bytes())
    return fifo


@pytest.fixture
def files():
    with recordio.MXIndexedRecordIO("i.idx", "i.rec", "w") as writer:
        for key in range(4):
            pixels = np.full((4, 4, 3), 9 * key, np.uint8)
            writer.write_idx(key, recordio.pack_img((0, key, key, 0), pixels, 3, ".png"))
    Path("a.csv").write_text("1,2\n3,4\n")
    Path("a.svm").write_text("1 0:2\n3 1:4\n")
    Path("images").write_bytes(struct.pack(">4I", 2051, 2, 2, 2) + bytes(range(8)))
    Path("labels").write_bytes(struct.pack(">2I", 2049, 2) + b"\3\4")
    net = dense()
    net.initialize()
    net.hybridize()
    net(mx.nd.ones((1, 2)))
    net.export("m")
    net.export_onnx("m.onnx", mx.nd.ones((1, 2)))
    net.save_parameters("a.params")
    np.savez("a.npz", x=np.arange(3.0))


def dense():
    return mx.gluon.nn.Dense(2, in_units=2, prefix="d_")


def loaded(path):
    net = dense()
    net.load_parameters(path)
    return net


def output(net):
    return net(mx.nd.ones((1, 2))).asnumpy().tolist()


def two_passes(batches):
    found = []
    for _ in range(2):
        found += [x.asnumpy().tolist() for batch in batches for x in batch.data + batch.label]
        batches.reset()
    return found


def by_key(reader):
    first = [reader.read_idx(key) for key in reversed(reader.keys)]
    reader.reset()
    return first, reader.keys, reader.read()


IMAGES = {"data_shape": (3, 4, 4), "batch_size": 2}
ROWS = {"data_shape": (2,), "batch_size": 2}
READERS = {
    "records": lambda at: list(iter(recordio.MXRecordIO(at("i.rec"), "r").read, None)),
    "indexed": lambda at: by_key(recordio.MXIndexedRecordIO(at("i.idx"), at("i.rec"), "r")),
    "ImageRecordIter": lambda at: two_passes(
        mx.io.ImageRecordIter(path_imgrec=at("i.rec"), **IMAGES)
    ),
    "ImageIter": lambda at: two_passes(mx.image.ImageIter(path_imgrec=at("i.rec"), **IMAGES)),
    "CSV": lambda at: two_passes(mx.io.CSVIter(data_csv=at("a.csv"), **ROWS)),
    "LibSVM": lambda at: two_passes(mx.io.LibSVMIter(data_libsvm=at("a.svm"), **ROWS)),
    "MNIST": lambda at: two_passes(
        mx.io.MNISTIter(image=at("images"), label=at("labels"), batch_size=2)
    ),
    "params": lambda at: output(loaded(at("a.params"))),
    "npz": lambda at: mx.nd.load(at("a.npz"))["x"].asnumpy().tolist(),
    "checkpoint": lambda at: output(
        mx.gluon.SymbolBlock.imports(at("m-symbol.json"), "data", at("m-0000.params"))
    ),
    "ONNX": lambda at: output(mx.gluon.SymbolBlock.from_onnx(at("m.onnx"))),
}


@pytest.mark.parametrize("kind", READERS)
def test_a_pipe_reads_as_the_file(kind, files, anonymous):
    want = READERS[kind](str)
    assert want
    assert READERS[kind](anonymous) == READERS[kind](named) == want


def test_records_arrive_before_the_pipe_ends():
    source, sink = os.pipe()
    with open(source, "rb"), open(sink, "wb", buffering=0) as file:
        file.write(write())
        reader = recordio.MXRecordIO(f"/dev/fd/{source}", "r")
        assert [reader.read() for _ in RECORDS] == RECORDS


def test_a_named_pipe_is_opened_again_for_the_next_pass():
    write()
    reader = recordio.MXRecordIO(named("a.rec"), "r")
    assert list(iter(reader.read, None)) == RECORDS
    reader.close()
    feed("piped-a.rec", write([b"next"]))
    reader.reset()
    assert list(iter(reader.read, None)) == [b"next"]


def test_what_a_pipe_cannot_do_is_refused(anonymous):
    write()
    reader = recordio.MXRecordIO(anonymous("a.rec"), "r")
    reader.reset()
    assert reader.read() == RECORDS[0]
    with pytest.raises(mx.MXNetError, match="only once"):
        reader.reset()
    with pytest.raises(mx.MXNetError, match="is a pipe"):
        pickle.dumps(reader)


@pytest.mark.parametrize("end", [10, 18, 36])
def test_a_pipe_that_ends_inside_a_record_is_refused(end, anonymous):
    Path("a.rec").write_bytes(write()[:end])
    with pytest.raises(mx.MXNetError, match="truncated"):
        list(iter(recordio.MXRecordIO(anonymous("a.rec"), "r").read, None))


@pytest.mark.parametrize("ends", [("stdin", "stdout"), ("/dev/stdin", "/dev/stdout")])
def test_records_pass_through_the_standard_streams(ends):
    program = f"""
        reader, writer = map(mx.recordio.MXRecordIO, {ends}, "rw")
        for record in iter(reader.read, None):
            writer.write(record)
    """
    assert python(program, input=write()).stdout == write()


@pytest.mark.parametrize(
    "save", ["mx.nd.save({!r}, [mx.nd.ones(2)])", "mx.sym.var('x').save({!r})"]
)
def test_a_save_goes_to_a_pipe_or_a_device(save):
    done = python("\n".join(map(save.format, ["file", "/dev/stdout", os.devnull])))
    assert (done.stdout, done.stderr) == (Path("file").read_bytes(), b"")
    assert os.listdir() == ["file"]
