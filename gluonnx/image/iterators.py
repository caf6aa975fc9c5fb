"""Batches of images from a record file or a list of files, through augmenters."""

from __future__ import annotations

import logging
import os
import random
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gluonnx import recordio
from gluonnx.base import ArgumentError, MXNetError, ShapeError, listed, located
from gluonnx.converters.files import PathLike, reading, shown
from gluonnx.image.augmenters import CreateAugmenter, statistic
from gluonnx.image.box_augmenters import CreateDetAugmenter
from gluonnx.image.loading import delivered, imdecode
from gluonnx.io.base import DataBatch, DataIter, check_last_batch, check_part
from gluonnx.io.formats import read_image_list
from gluonnx.ir.types import Array
from gluonnx.ndarray.ndarray import NDArray
from gluonnx.pixels import codec
from gluonnx.pixels.opencv import opencv

_LABEL_TYPES = ("int32", "float32", "int64", "float64")


def _listing(path: PathLike | None, rows: Any, dtype: str) -> dict[Any, tuple[Any, str]] | None:
    """The label and the file name for each key."""
    if path:
        entries: dict[Any, Any] = read_image_list(path)
    elif isinstance(rows, list):
        entries = {str(number): (row[:-1], row[-1]) for number, row in enumerate(rows, 1)}
    else:
        return None
    return {
        key: (delivered(np.asarray(label, float).astype(dtype).ravel()), name)
        for key, (label, name) in entries.items()
    }


def _augmenters(create: Any, given: Any, data_shape: Any, options: dict[str, Any]) -> list[Any]:
    if given is None:
        return create(data_shape, **options)
    if options:
        warnings.warn(f"{', '.join(options)} has no effect beside aug_list", stacklevel=3)
    return given


class ImageIter(DataIter):
    """Batches of images of `data_shape`, (3, height, width), and their labels, as float32.

    Args:
        path_imgrec, path_imgidx: a record file, and the index that shuffling and parts need.
        path_imglist, imglist: a `.lst` file or a list of `[label, file name]`, with names under
            `path_root`. Beside a record file, the `.lst` file replaces the labels.
        part_index, num_parts: read only that one of so many equal parts.
        aug_list: augmenters; by default `CreateAugmenter(data_shape, **kwargs)`.
        last_batch_handle: "pad" fills a short last batch from the start, "discard" drops it,
            and "roll_over" begins the next pass with it.
    """

    def __init__(
        self,
        batch_size: int,
        data_shape: Sequence[int],
        label_width: int = 1,
        path_imgrec: PathLike | None = None,
        path_imglist: PathLike | None = None,
        path_root: PathLike | None = None,
        path_imgidx: PathLike | None = None,
        shuffle: bool = False,
        part_index: int = 0,
        num_parts: int = 1,
        aug_list: list[Any] | None = None,
        imglist: list[Any] | None = None,
        data_name: str = "data",
        label_name: str = "softmax_label",
        dtype: str = "float32",
        last_batch_handle: str = "pad",
        **kwargs: Any,
    ) -> None:
        super().__init__(batch_size)
        if dtype not in _LABEL_TYPES:
            raise ArgumentError(f"dtype is {dtype!r}, but must be one of {listed(_LABEL_TYPES)}")
        self.check_data_shape(data_shape)
        self.data_shape, self.label_width = tuple(data_shape), label_width
        self.provide_data: Any = [(data_name, (batch_size, *data_shape))]
        label_shape = (batch_size, label_width) if label_width > 1 else (batch_size,)
        self.provide_label: Any = [(label_name, label_shape)]
        self.path_root, self.shuffle = path_root, shuffle
        self.last_batch_handle = check_last_batch(last_batch_handle, batch_size)
        self.imglist = _listing(path_imglist, imglist, dtype)
        self.seq = self._open(path_imgrec, path_imgidx)
        check_part(part_index, num_parts)
        if self.seq is not None:
            count = len(self.seq) // num_parts
            self.seq = self.seq[part_index * count : (part_index + 1) * count]
        elif shuffle or num_parts > 1:
            raise ArgumentError("shuffle and num_parts need the index file; give path_imgidx")
        self.num_image = None if self.seq is None else len(self.seq)
        self.auglist = _augmenters(CreateAugmenter, aug_list, data_shape, kwargs)
        self._source = "the image"  # where the last sample came from, for messages
        self.hard_reset()

    def _open(self, records: PathLike | None, index: PathLike | None) -> list[Any] | None:
        """The keys of the samples, unless they can only be read in the file's order."""
        self.imgrec: Any = None
        if records and index:
            self.imgrec = recordio.MXIndexedRecordIO(index, records, "r")
            return list(self.imgrec.keys)
        if records:
            self.imgrec = recordio.Rewindable(records, "r")
            return None
        if self.imglist is None:
            raise ArgumentError("give the images as path_imgrec, path_imglist or imglist")
        return list(self.imglist)

    def _rewind(self) -> None:
        self.cur = 0
        if self.imgrec is not None and self.seq is None:
            self.imgrec.reset()

    def reset(self) -> None:
        """Start the next pass, keeping what "roll_over" has left for it."""
        if self.shuffle and self.seq is not None:
            random.shuffle(self.seq)
        self._rewind()
        self._ended = False

    def hard_reset(self) -> None:
        """Start the next pass, without what is left over from this one."""
        self._left_over: list[tuple[Array, Array]] = []
        ImageIter.reset(self)

    def next_sample(self) -> tuple[Any, bytes]:
        """The next label and encoded image. Raises StopIteration at the end."""
        if self.seq is not None and self.cur >= len(self.seq):
            raise StopIteration
        key = self.cur if self.seq is None else self.seq[self.cur]
        self.cur += 1
        if self.imgrec is None and self.imglist is not None:
            label, name = self.imglist[key]
            self._source = shown(name)
            return label, self.read_image(name)
        record = self.imgrec.read() if self.seq is None else self.imgrec.read_idx(key)
        if record is None:
            raise StopIteration
        self._source = f"{shown(self.imgrec.uri)}, record {key}"
        header, body = self._located(recordio.unpack, record)
        if self.imglist is None:
            return header.label, body
        if (key := header.id if self.seq is None else key) not in self.imglist:
            raise MXNetError(f"{self._source}: the image list has no line for the key {key}")
        return self.imglist[key][0], body

    def _located(self, function: Any, *args: Any) -> Any:
        try:
            return function(*args)
        except MXNetError as error:
            raise located(error, self._source) from None

    def _prepared(self, label: Any, image: NDArray) -> tuple[Any, Any] | None:
        """The augmented image and its label, or None for a sample to be skipped."""
        try:
            self.check_valid_image(image)
        except RuntimeError as error:
            logging.debug("skipping %s: %s", self._source, error)
            return None
        return self.augmentation_transform(image), label

    def _samples(self) -> Iterator[tuple[Any, Any]]:
        while True:
            try:
                label, encoded = self.next_sample()
            except StopIteration:
                return
            if sample := self._prepared(label, self.imdecode(encoded)):
                yield sample

    def _label_row(self, label: Any) -> Array:
        values, shape = np.asarray(label, np.float32), self.provide_label[0][1][1:]
        if values.size not in (1, np.prod(shape)):
            raise ShapeError(f"there are {values.size} labels; set label_width={values.size}")
        return np.resize(values, shape)

    def _row(self, image: Any, label: Any) -> tuple[Array, Array]:
        pixels = np.asarray(self.postprocess_data(image), np.float32)
        if pixels.shape != self.data_shape:
            raise ShapeError(
                f"the image has shape {pixels.shape}, but data_shape is {self.data_shape}; "
                "add an augmenter that resizes or crops"
            )
        return pixels, self._label_row(label)

    def _take(self, count: int) -> list[tuple[Array, Array]]:
        return [self._located(self._row, *x) for _, x in zip(range(count), self._samples())]

    def next(self) -> DataBatch:
        if self._ended:
            raise StopIteration
        carried, self._left_over = self._left_over, []
        rows = carried + self._take(self.batch_size - len(carried))
        pad = self.batch_size - len(carried or rows)
        if len(rows) < self.batch_size:
            self._ended = True
            if self.last_batch_handle == "roll_over":
                self._left_over = rows
            if self.last_batch_handle != "pad" or not rows:
                raise StopIteration
            self._rewind()
            rows += self._take(pad)
            rows = [rows[i % len(rows)] for i in range(self.batch_size)]
        data, labels = (delivered(np.stack(column)) for column in zip(*rows))
        return DataBatch([data], [labels], pad=pad)

    # Steps that subclasses replace

    def check_data_shape(self, data_shape: Sequence[int]) -> None:
        if len(data_shape) != 3 or data_shape[0] != 3:
            raise ArgumentError(f"data_shape is {data_shape}, but must be (3, height, width)")

    def check_valid_image(self, data: Any) -> None:
        """Raise RuntimeError for an image that is to be skipped."""
        if not data[0].shape:
            raise MXNetError("the image has no pixels")

    def imdecode(self, s: bytes) -> Any:
        return self._located(imdecode, s)

    def read_image(self, fname: str) -> bytes:
        """The bytes of a file under `path_root`."""
        with reading(os.path.join(self.path_root or "", fname)) as file:
            return file.read()

    def augmentation_transform(self, data: Any) -> Any:
        for step in self.auglist:
            data = step(data)
        return data

    def postprocess_data(self, datum: Any) -> Any:
        """Put the channels first."""
        return datum.transpose((2, 0, 1))


class ImageDetIter(ImageIter):
    """As `ImageIter`, with labels of (objects, width), filled up with -1.

    A stored label is the length of its header, the width of an object, the rest of the header,
    and then the objects: class, left, top, right, bottom, and anything else.
    """

    def __init__(
        self,
        batch_size: int,
        data_shape: Sequence[int],
        path_imgrec: PathLike | None = None,
        path_imglist: PathLike | None = None,
        path_root: PathLike | None = None,
        path_imgidx: PathLike | None = None,
        shuffle: bool = False,
        part_index: int = 0,
        num_parts: int = 1,
        aug_list: list[Any] | None = None,
        imglist: list[Any] | None = None,
        data_name: str = "data",
        label_name: str = "label",
        last_batch_handle: str = "pad",
        **kwargs: Any,
    ) -> None:
        paths = path_imgrec, path_imglist, path_root, path_imgidx
        steps = _augmenters(CreateDetAugmenter, aug_list, data_shape, kwargs)
        order = shuffle, part_index, num_parts
        rest: tuple[Any, ...] = steps, imglist, data_name, label_name, "float32", last_batch_handle
        super().__init__(batch_size, data_shape, 1, *paths, *order, *rest)
        self.label_shape = self._estimate_label_shape()
        self.provide_label = [(label_name, (batch_size, *self.label_shape))]

    def _estimate_label_shape(self) -> tuple[int, ...]:
        self.reset()
        shapes = {
            self._located(self._parse_label, label).shape
            for label, _ in iter(self.next_sample, None)
        }
        self.reset()
        if len(widths := {width for _, width in shapes}) != 1:
            raise MXNetError(
                f"the objects need one width, but have {sorted(widths)}; check the labels"
            )
        return max(shapes)

    def _parse_label(self, label: Any) -> Array:
        """The objects that have an area."""
        values = np.asarray(label).ravel()
        header, width = np.nan_to_num(values[:2]).astype(int) if values.size >= 7 else (0, 0)
        if header < 2 or width < 5 or (values.size - header) % width:
            raise MXNetError(
                f"a label of {values.size} numbers that starts with {values[:2].tolist()} is not "
                "[header length, object width, ..., objects]; pack the labels for detection"
            )
        objects = values[header:].reshape(-1, width)
        objects = objects[(objects[:, 3:5] > objects[:, 1:3]).all(axis=1)]
        if not len(objects):
            raise MXNetError("no object has an area; give boxes as left, top, right, bottom")
        return objects

    def _prepared(self, label: Any, image: NDArray) -> tuple[Any, Any] | None:
        try:
            self.check_valid_image([image])
            objects = self._parse_label(label)
        except RuntimeError as error:
            logging.debug("skipping %s: %s", self._source, error)
            return None
        image, objects = self.augmentation_transform(image, objects)
        usable = (objects[:, 0] >= 0) & (objects[:, 3] > objects[:, 1])
        return (image, objects) if usable.any() else None

    def _label_row(self, label: Any) -> Array:
        if len(label) > self.label_shape[0]:
            raise ShapeError(f"{len(label)} objects exceed label_shape; enlarge it with reshape")
        row = np.full(self.label_shape, -1, np.float32)
        row[: len(label)] = label
        return row

    def augmentation_transform(self, data: Any, label: Array) -> Any:  # type: ignore[override]
        for step in self.auglist:
            data, label = step(data, label)
        return data, label

    def check_label_shape(self, label_shape: Sequence[int]) -> None:
        count, width = self.label_shape
        if len(label_shape) != 2 or label_shape[0] < count or label_shape[1] != width:
            raise ArgumentError(
                f"label_shape is {label_shape}, but must be (at least {count}, {width})"
            )

    def reshape(
        self, data_shape: Sequence[int] | None = None, label_shape: Sequence[int] | None = None
    ) -> None:
        """Change the shape of an image or a label. The augmenters must give the new image size."""
        if data_shape is not None:
            self.check_data_shape(data_shape)
            self.data_shape = tuple(data_shape)
            self.provide_data = [(self.provide_data[0][0], (self.batch_size, *data_shape))]
        if label_shape is not None:
            self.check_label_shape(label_shape)
            self.label_shape = tuple(label_shape)
            self.provide_label = [(self.provide_label[0][0], (self.batch_size, *label_shape))]

    def sync_label_shape(self, it: ImageDetIter, verbose: bool = False) -> ImageDetIter:
        """Give this iterator and `it` the larger of their label shapes, and return `it`."""
        if not isinstance(it, ImageDetIter):
            raise ArgumentError(f"it must be an ImageDetIter, not {type(it).__name__}")
        shape = max(self.label_shape, it.label_shape)
        if verbose and self.label_shape != it.label_shape:
            logging.info("Resized label_shape to %s.", shape)
        for each in (self, it):
            each.reshape(label_shape=shape)
        return it

    def draw_next(
        self,
        color: Sequence[int] | None = None,
        thickness: int = 2,
        mean: Any = None,
        std: Any = None,
        clip: bool = True,
        waitKey: int | None = None,
        window_name: str = "draw_next",
        id2labels: dict[int, str] | None = None,
    ) -> Iterator[Array]:
        """The remaining samples with their boxes drawn in, as uint8 with blue first.

        `mean` and `std` undo the normalization, and `id2labels` names the classes.
        """
        if waitKey is not None:
            raise ArgumentError(f"waitKey cannot open {window_name!r}; show the arrays yourself")
        mean, std = statistic("mean", mean), statistic("std", std)
        for image, objects in self._samples():
            pixels = image.asnumpy() * (1 if std is None else std) + (0 if mean is None else mean)
            pixels = (pixels.clip(0, 255) if clip else pixels).astype(np.uint8)
            pixels = np.ascontiguousarray(pixels)
            _draw_boxes(pixels, objects, color, thickness, id2labels or {})
            yield codec.swap_red_and_blue(pixels)


def _draw_boxes(
    pixels: Array, objects: Array, color: Sequence[int] | None, width: int, names: dict[int, str]
) -> None:
    with opencv("draw the boxes", "check color, thickness and id2labels") as cv2:
        font = cv2.FONT_HERSHEY_SIMPLEX, 0.5
        for row in objects[objects[:, 1] >= 0]:
            left, top, right, bottom = (row[1:5] * (pixels.shape[1::-1] * 2)).astype(int).tolist()
            outline = tuple(map(int, color or np.random.randint(0, 256, 3)))
            cv2.rectangle(pixels, (left, top), (right, bottom), outline, width)
            if name := names.get(int(row[0])):
                (_, height), _ = cv2.getTextSize(name, *font, 2)
                cv2.putText(pixels, name, (left + 5, top + height + 5), *font, (255, 255, 255), 2)
