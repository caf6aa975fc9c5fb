"""Image files and resizing, where MXNet cannot be recorded."""

import struct
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import gluonnx as mx
from gluonnx.gluon.data import DataLoader, SimpleDataset, vision
from tests.support import run_onnx
from tools.recording.data.images import encoded, picture

HEADER = 0, 0, 0, 0


def by_every_route(data, side):
    """A square image with red first, from each way of reading it."""
    Path("root/a").mkdir(parents=True)
    Path("root/a/x.jpg").write_bytes(data)
    with mx.recordio.MXIndexedRecordIO("a.idx", "a.rec", "w") as writer:
        writer.write_idx(0, record := mx.recordio.pack(HEADER, data))
    options = {"path_imgrec": "a.rec", "data_shape": (3, side, side), "batch_size": 1}
    batches = mx.io.ImageRecordIter(**options), mx.image.ImageIter(**options)
    images = [
        mx.image.imdecode(data),
        mx.image.imread("root/a/x.jpg"),
        vision.ImageFolderDataset("root")[0][0],
        vision.ImageRecordDataset("a.rec")[0][0],
        *(x.next().data[0][0].transpose((1, 2, 0)) for x in batches),
    ]
    return [mx.recordio.unpack_img(record, 1)[1][..., ::-1], *(x.asnumpy() for x in images)]


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, -1), (8, 1)])
def test_edited_photos_are_upright_too(kind, orientation, turns):
    exif, pixels = Image.Exif(), picture(0, 8, 8)
    exif[0x0112] = orientation
    stored = mx.image.imdecode(encoded(pixels, kind)).asnumpy()
    for image in by_every_route(encoded(pixels, kind, exif=exif), 8):
        np.testing.assert_array_equal(image, np.rot90(stored, turns))


@pytest.mark.parametrize(("missing", "whole_rows"), [(1, 64), (2, 64), (200, 40), (1200, 12)])
def test_a_jpeg_that_ends_early_gives_the_rows_that_it_has(missing, whole_rows):
    data = encoded(picture(0, 64, 64), "JPEG")
    whole = mx.image.imdecode(data).asnumpy()
    for image in by_every_route(data[:-missing], 64):
        np.testing.assert_array_equal(image[:whole_rows], whole[:whole_rows])
        assert whole_rows == 64 or (image[-1, -1] == 128).all()


def test_records_with_16_bits_and_alpha_give_their_high_bytes():
    pixels = np.random.randint(0, 2**16, (2, 3, 4), np.uint16)
    with mx.recordio.MXRecordIO("a.rec", "w") as writer:
        writer.write(mx.recordio.pack_img(HEADER, pixels, img_fmt=".png"))
    batch = mx.io.ImageRecordIter(path_imgrec="a.rec", data_shape=(4, 2, 3), batch_size=1).next()
    np.testing.assert_array_equal(
        batch.data[0].asnumpy()[0], pixels.transpose(2, 0, 1)[[2, 1, 0, 3]] >> 8
    )


def enormous():
    data = encoded(picture(), "BMP")
    return data[:18] + struct.pack("<2i", 50_000, 50_000) + data[26:]


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"\xff\xd8\xff", "damaged"), (enormous(), "too large")],
    ids=["header", "enormous"],
)
def test_a_bad_file_is_named(data, cause):
    Path("é.jpg").write_bytes(data)
    with pytest.raises(mx.MXNetError, match=rf"^é\.jpg: .*{cause}"):
        mx.image.imread("é.jpg")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mx.recordio.pack_img(HEADER, picture(), img_fmt=".doc"), "as '.doc'"),
        (lambda: mx.recordio.pack_img(HEADER, picture() * 1j), "complex128"),
        (lambda: mx.recordio.pack_img(HEADER, picture()[..., :2]), "1, 3 or 4 channels"),
        (lambda: mx.recordio.pack_img(HEADER, np.zeros((1, 70_000), "u1")), "cannot write"),
        (lambda: mx.image.imresize(mx.nd.ones((2, 2, 3)), 0, 4), "need pixels"),
        (lambda: mx.image.imdecode(b""), "0 bytes are not an image"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(mx.MXNetError, match=message):
        call()


def test_without_opencv_the_extra_is_named_and_operators_still_run(monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    image = mx.nd.array(picture(), dtype="uint8")
    for call in (
        lambda: mx.image.imdecode(encoded(picture())),
        lambda: mx.image.imresize(image, 2, 2),
        lambda: mx.recordio.pack_img(HEADER, picture()),
    ):
        with pytest.raises(ImportError, match=r"pip install 'gluonnx\[images\]'") as caught:
            call()
        assert isinstance(caught.value, mx.MXNetError)
    assert vision.transforms.Resize(2)(image).shape == (2, 2, 3)
    assert not mx.runtime.Features().is_enabled("OPENCV")
    monkeypatch.undo()
    assert mx.runtime.Features().is_enabled("OPENCV")


@pytest.mark.parametrize("interp", range(5))
@pytest.mark.parametrize("size", [(20, 11), (90, 71), (20, 71)])
def test_resizing_is_the_same_in_opencv_in_graphs_and_in_exports(interp, size, prepare):
    image = mx.nd.array(picture(0, 37, 53), dtype="uint8")
    want = mx.image.imresize(image, *size, interp).asnumpy()
    block = prepare(vision.transforms.Resize(size, interpolation=interp))
    np.testing.assert_array_equal(block(image).asnumpy(), want)
    block.export_onnx("m.onnx", image)
    np.testing.assert_array_equal(run_onnx("m.onnx", data=image.asnumpy())[0], want)


@pytest.mark.parametrize(("dtype", "channels"), [("float32", 200), ("int64", 3), ("float16", 1)])
def test_any_array_can_be_resized(dtype, channels):
    pixels = np.random.randint(0, 20, (6, 6, channels)) * 9
    got = mx.image.imresize(mx.nd.array(pixels, dtype=dtype), 2, 2, 3)
    assert got.dtype == np.dtype(dtype)
    np.testing.assert_allclose(got.asnumpy(), pixels.reshape(2, 3, 2, 3, -1).mean((1, 3)), 1e-3)


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked on Linux")
def test_forked_workers_do_not_use_the_threads_of_their_parent(request):
    def sample(seed):
        image = mx.image.imresize(mx.nd.array(picture(seed, 600, 600)), 500, 500)
        return image, cv2.getNumThreads()

    before = cv2.getNumThreads()
    request.addfinalizer(lambda: cv2.setNumThreads(before))
    cv2.setNumThreads(3)
    want = [sample(seed)[0].asnumpy() for seed in range(2)]
    ((images, threads),) = DataLoader(SimpleDataset(range(2)).transform(sample), 2, num_workers=1)
    np.testing.assert_array_equal(images.asnumpy(), want)
    assert (threads.asnumpy().tolist(), cv2.getNumThreads()) == ([1, 1], 3)
