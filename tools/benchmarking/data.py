"""Steps that read an epoch of data, and the files that they read."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from benchmarking.models import Step

BATCH, COLUMNS = 32, 100
MEAN, DEVIATION = (0.4, 0.3, 0.2), (0.2, 0.25, 0.3)


def _table(rows: int) -> np.ndarray:
    return np.random.default_rng(0).random((rows, COLUMNS), np.float32)


def write_csv(mx: Any, rows: int, stem: str) -> None:
    np.savetxt(f"{stem}.csv", _table(rows), "%.6f", ",")


class Photos(NamedTuple):
    count: int
    size: tuple[int, int]  # width and height, as stored
    resize: int
    crop: int


LARGE_PHOTOS, SMALL_PHOTOS = Photos(128, (500, 375), 256, 224), Photos(1024, (32, 32), 32, 28)


def write_photos(mx: Any, photos: Photos, stem: str) -> None:
    """A RecordIO file of smooth JPEG images."""
    import cv2

    random = np.random.default_rng(0)
    records = mx.recordio.MXIndexedRecordIO(f"{stem}.idx", f"{stem}.rec", "w")
    for index in range(photos.count):
        image = cv2.resize(random.integers(256, size=(30, 40, 3), dtype=np.uint8), photos.size)
        header = mx.recordio.IRHeader(0, index % 10, index, 0)
        records.write_idx(index, mx.recordio.pack_img(header, image, quality=90))
    records.close()


def _epoch(batches: Iterable[Any]) -> np.ndarray:
    """Wait for every batch. The answer is means of the last, which mirroring does not change."""
    for batch in batches:
        data = batch.data[0] if hasattr(batch, "pad") else batch[0]
        data.wait_to_read()
    return data.asnumpy()[:4].mean(axis=-1)


def _epochs(iterator: Any) -> Step:
    def step() -> np.ndarray:
        iterator.reset()
        return _epoch(iterator)

    return step


def csv(mx: Any, rows: int, stem: str) -> Step:
    """Opening the file counts, since one engine may parse it then and another as it goes."""
    return lambda: _epoch(mx.io.CSVIter(data_csv=f"{stem}.csv", data_shape=COLUMNS, batch_size=100))


def in_memory(mx: Any, rows: int, stem: str) -> Step:
    return _epochs(mx.io.NDArrayIter(_table(rows), np.arange(rows), BATCH))


def image_records(mx: Any, photos: Photos, stem: str) -> Step:
    colours = {"mean_r": 100, "mean_g": 80, "mean_b": 60, "std_r": 58, "std_g": 57, "std_b": 56}
    shapes = {
        "data_shape": (3, photos.crop, photos.crop),
        "batch_size": BATCH,
        "resize": photos.resize,
    }
    return _epochs(
        mx.io.ImageRecordIter(path_imgrec=f"{stem}.rec", rand_mirror=True, **shapes, **colours)
    )


def image_iter(mx: Any, photos: Photos, stem: str) -> Step:
    files = {"path_imgrec": f"{stem}.rec", "path_imgidx": f"{stem}.idx"}
    changes = {"resize": photos.resize, "rand_mirror": True, "mean": np.multiply(MEAN, 255)}
    return _epochs(mx.image.ImageIter(BATCH, (3, photos.crop, photos.crop), **files, **changes))


def _loaded(mx: Any, dataset: Any, *first: Any) -> Step:
    transforms = mx.gluon.data.vision.transforms
    last = transforms.RandomFlipLeftRight(), transforms.ToTensor()
    transform = transforms.Compose([*first, *last, transforms.Normalize(MEAN, DEVIATION)])
    loader = mx.gluon.data.DataLoader(dataset.transform_first(transform), BATCH)
    return lambda: _epoch(loader)


def loader_of_thumbnails(mx: Any, count: int, stem: str) -> Step:
    images = np.random.default_rng(0).integers(256, size=(count, 32, 32, 3), dtype=np.uint8)
    labels = np.arange(count, dtype=np.int32)
    return _loaded(mx, mx.gluon.data.ArrayDataset(mx.nd.array(images, dtype="uint8"), labels))


def loader_of_photos(mx: Any, photos: Photos, stem: str) -> Step:
    vision = mx.gluon.data.vision
    resize, crop = (
        vision.transforms.Resize(photos.resize),
        vision.transforms.CenterCrop(photos.crop),
    )
    return _loaded(mx, vision.ImageRecordDataset(f"{stem}.rec"), resize, crop)
