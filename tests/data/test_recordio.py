"""Record files: damage, replacing, and sharing a reader."""

import os
import pickle
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import gluonnx as mx
from gluonnx import recordio

MAGIC = struct.pack("<I", 0xCED7230A)
RECORDS = [b"first", b"", b"abcd" + MAGIC + b"efgh" + MAGIC, b"last"]


def write(records=RECORDS):
    with recordio.MXIndexedRecordIO("a.idx", "a.rec", "w") as writer:
        for key, record in enumerate(records):
            writer.write_idx(key, record)
    return Path("a.rec").read_bytes()


def read():
    with recordio.MXRecordIO(Path("a.rec"), "r") as reader:
        return list(iter(reader.read, None))


@pytest.mark.parametrize("seed", range(5))
def test_random_records_come_back(seed):
    rng, pieces = np.random.default_rng(seed), [MAGIC, MAGIC[:3], b"\0", b"abcd"]
    records = [b"".join(pieces[i] for i in rng.integers(4, size=n)) for n in range(30)]
    write(records)
    assert read() == records


def test_a_file_of_no_records_reads_as_none():
    assert write([]) == b""
    assert read() == recordio.MXIndexedRecordIO("a.idx", "a.rec", "r").keys == []


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:-3], "truncated.*again"),
        (lambda data: data[:18], "truncated.*again"),
        (lambda data: data[:36], "truncated.*again"),
        (lambda data: MAGIC + struct.pack("<I", 2**29 - 1) + data, "truncated.*again"),
        (lambda data: MAGIC + struct.pack("<I", 3 << 29) + data, "damaged.*again"),
        (lambda data: data[:16] + b"junk" + data[16:], "byte 16.*damaged"),
        (lambda data: b"0\t0\n1\t16\n", "not a RecordIO file"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (lambda data: b"<!DOCTYPE html>", "web page"),
    ],
)
def test_damage_is_explained(damage, cause):
    Path("a.rec").write_bytes(damage(write()))
    with pytest.raises(mx.MXNetError, match=f"a.rec: .*{cause}"):
        read()


@pytest.mark.parametrize(
    ("index", "message"),
    [
        (b"0\t4\n", "a.rec: no record starts at byte 4.*index"),
        (b"0\t-8\n", "a.rec: .*outside the file"),
        (b"0\t" + b"9" * 30, "a.rec: .*outside the file"),
        (b"0 0\n", "a.idx: line 1"),
        (b"0\t0\n\xff\t0", "a.idx: line 2"),
    ],
)
def test_a_wrong_index_is_explained(index, message):
    write()
    Path("a.idx").write_bytes(index)
    with pytest.raises(mx.MXNetError, match=message):
        recordio.MXIndexedRecordIO("a.idx", "a.rec", "r").read_idx(0)


def test_any_changed_byte_gives_records_or_a_refusal():
    data = write([recordio.pack((0, [1, 2], 0, 0), x) for x in RECORDS])
    refused = 0
    for place in range(len(data)):
        Path("a.rec").write_bytes(data[:place] + b"\xfe" + data[place + 1 :])
        try:
            assert len([*map(recordio.unpack, read())]) <= len(RECORDS)
        except mx.MXNetError:
            refused += 1
    assert 0 < refused < len(data)


def test_a_failed_write_keeps_the_old_files():
    write()
    with pytest.raises(mx.MXNetError, match="must be bytes"):
        write([b"new", "text"])
    assert read() == RECORDS
    assert sorted(os.listdir()) == ["a.idx", "a.rec"]


def test_a_writer_that_is_dropped_or_left_open_can_be_read():
    recordio.MXRecordIO("a.rec", "w").write(b"dropped")
    assert read() == [b"dropped"]
    writer = recordio.MXRecordIO("a.rec", "w")
    writer.write(b"open")
    assert read() == [b"open"]
    writer.write(b"more")
    writer.close()
    assert read() == [b"open", b"more"]


def test_a_reader_serves_threads_and_pickles():
    write()
    reader = recordio.MXIndexedRecordIO("a.idx", "a.rec", "r")
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(reader.read_idx, reader.keys * 50)) == RECORDS * 50
    assert pickle.loads(pickle.dumps(reader)).read_idx(2) == RECORDS[2]


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: recordio.MXRecordIO("none.rec", "r"), "none.rec: no such file"),
        (lambda: recordio.MXRecordIO("none/a.rec", "w"), "cannot write none/a.rec"),
        (lambda: recordio.MXRecordIO("a.rec", "a"), "'r' or 'w'"),
        (lambda: recordio.MXRecordIO("a.rec", "w").read(), "open it with flag 'r'"),
        (lambda: recordio.unpack(b"\xff" * 40), "too short"),
        (lambda: recordio.pack((0, 1, -1, 0), b""), "ids from 0"),
    ],
)
def test_misuse_is_refused(misuse, message):
    with pytest.raises(mx.MXNetError, match=message):
        misuse()


@pytest.mark.parametrize("shape", [(4, 5), (4, 5, 3), (4, 5, 4)])
def test_packed_images_have_blue_first(shape):
    pixels = np.random.randint(0, 256, shape, np.uint8)
    record = recordio.pack_img((0, 2.0, 7, 0), pixels, 3, ".png")
    header, found = recordio.unpack_img(record)
    assert header == (0, 2.0, 7, 0)
    np.testing.assert_array_equal(found, pixels)
    red = mx.image.imdecode(recordio.unpack(record)[1]).asnumpy()[..., 0]
    np.testing.assert_array_equal(red, pixels[..., 2] if pixels.ndim == 3 else pixels)
