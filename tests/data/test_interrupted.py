"""What is on disk after a writer is killed, fails or is refused."""

import os
import sys
import time
from pathlib import Path

import pytest

import gluonnx as mx
from gluonnx import recordio
from gluonnx.converters.files import staged
from tests.data.test_recordio import RECORDS, write
from tests.support import python

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and fork")

NEW = [bytes([key]) * 9 for key in range(3)]
PACK = """
def pack():
    global writer
    writer = mx.recordio.MXIndexedRecordIO("a.idx", "a.rec", "w")
    for key in range(3):
        writer.write_idx(key, bytes([key]) * 9)
"""
KILLED = "pack(); os.kill(os.getpid(), 9)"
IN_WORKER = "import multiprocessing; multiprocessing.get_context('fork').Process(target={}).start()"
FAILING = [KILLED, "pack(); 1 / 0"]
UNCLOSED = ["pack()", IN_WORKER.format("pack")]
KILLED_SAVE = """
    from gluonnx.converters.files import staged
    with staged("a.params") as (draft,):
        draft.write_text("half")
        os.kill(os.getpid(), 9)
"""


def read(folder="."):
    reader = recordio.MXIndexedRecordIO(f"{folder}/a.idx", f"{folder}/a.rec", "r")
    return [*map(reader.read_idx, reader.keys)]


def listing():
    return sorted(os.listdir())


@pytest.mark.parametrize("ending", FAILING + UNCLOSED)
def test_records_outlive_their_writer(ending):
    python(PACK + ending)
    assert (read(), listing()) == (NEW, ["a.idx", "a.rec"])


@pytest.mark.parametrize("ending", UNCLOSED)
def test_a_writer_that_is_never_closed_replaces_the_older_file(ending):
    write()
    python(PACK + ending)
    assert (read(), listing()) == (NEW, ["a.idx", "a.rec"])


@pytest.mark.parametrize("ending", FAILING)
def test_a_dead_writer_leaves_the_older_records_and_its_own(ending):
    write()
    python(PACK + ending)
    mx.nd.save("other.params", [mx.nd.ones(1)])
    with pytest.warns(UserWarning, match=r"older file.*a\.rec\.unfinished"):
        assert read() == RECORDS
    assert read("a.rec.unfinished") == NEW
    write([b"complete"])
    assert (read(), listing()) == ([b"complete"], ["a.idx", "a.rec", "other.params"])


@pytest.mark.parametrize("older", [True, False])
def test_two_writers_of_one_name_do_not_mix(older):
    if older:
        write()
    first, second = (recordio.MXIndexedRecordIO("a.idx", "a.rec", "w") for _ in range(2))
    first.write_idx(0, b"a first and longer record")
    second.write_idx(0, b"second")
    first.close()
    assert Path("a.rec").read_bytes()[8:].startswith(b"a first")
    second.close()
    assert (read(), listing()) == ([b"second"], ["a.idx", "a.rec"])


def test_reading_an_unclosed_file_spares_the_older_one():
    older = write()
    writer = recordio.MXIndexedRecordIO("a.idx", "a.rec", "w")
    assert read() == RECORDS
    writer.write_idx(0, b"new")
    assert (read(), Path("a.rec").read_bytes()) == ([b"new"], older)


def test_a_failed_with_block_leaves_no_new_file():
    with pytest.raises(mx.MXNetError, match="must be bytes"):
        write([b"new", "text"])
    assert listing() == []


def test_a_full_disk_leaves_whole_records():
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (50, 50)); pack()"
    assert b"has room" in python(PACK + limit).stderr
    assert list(iter(recordio.MXRecordIO("a.rec", "r").read, None)) == read() == NEW[:2]


def test_the_next_save_removes_dead_drafts_and_no_others():
    with staged("slow.params") as (live,):
        live.write_text("whole")
        python(KILLED_SAVE)
        assert len(listing()) == 2
        mx.nd.save("b.params", [mx.nd.ones(1)])
        assert listing() == [live.parent.name, "b.params"]
    assert listing() == ["b.params", "slow.params"]


def test_drafts_of_unknown_writers_go_after_a_day_unless_they_hold_records(monkeypatch):
    python("import platform; platform.node = lambda: 'another'\nif True:" + KILLED_SAVE)
    for name, content in {"00000000/a.params": b"half", "11111111/b.rec": write()}.items():
        (draft := Path(f".gluonnx-{name}")).parent.mkdir()
        draft.write_bytes(content)
    mx.sym.var("x").save("x.json")
    assert len([*Path().glob(".gluonnx-*")]) == 3
    monkeypatch.setattr(time, "time", lambda later=time.time() + 10**5: later)  # noqa: B008
    mx.sym.var("x").save("x.json")
    assert [*Path().glob(".gluonnx-*")] == [Path(".gluonnx-11111111")]


def network():
    net = mx.gluon.nn.Dense(1, in_units=1)
    net.initialize()
    net.hybridize()
    net(mx.nd.ones((1, 1)))
    return net


SAVES = {
    "a.params": lambda: mx.nd.save("a.params", [mx.nd.ones(1)]),
    "b.params": lambda: network().save_parameters("b.params"),
    "a.json": lambda: mx.sym.var("x").save("a.json"),
    "a.onnx": lambda: network().export_onnx("a.onnx", mx.nd.ones((1, 1))),
    "a.states": lambda: mx.gluon.Trainer(network().collect_params(), "sgd").save_states("a.states"),
    "a-0000.params": lambda: network().export("a"),
    "a-symbol.json": lambda: network().export("a"),
    "b-0001.params": lambda: mx.model.save_checkpoint("b", 1, mx.sym.var("x"), {}, {}),
    "a.rec": write,
    "a.idx": write,
}


@pytest.mark.parametrize("content", [b"precious", b""])
@pytest.mark.parametrize("name", SAVES)
def test_a_write_protected_file_is_kept(name, content):
    Path(name).write_bytes(content)
    os.chmod(name, 0o444)
    with pytest.raises(mx.MXNetError, match=f"{name}: it is write-protected"):
        SAVES[name]()
    assert (Path(name).read_bytes(), listing()) == (content, [name])
