"""`mx.recordio`: files that hold a sequence of byte strings, and labelled records for them."""

from __future__ import annotations

import numbers
import os
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from gluonnx.base import ArgumentError, MXNetError
from gluonnx.converters.files import PathLike, is_pipe, shown
from gluonnx.converters.record_writer import RecordWriter
from gluonnx.converters.records import RecordReader, RecordStream, encode, read_index
from gluonnx.ir.types import Array
from gluonnx.pixels import codec

__all__ = [
    "IRHeader",
    "MXIndexedRecordIO",
    "MXRecordIO",
    "pack",
    "pack_img",
    "unpack",
    "unpack_img",
]

_HEADER = struct.Struct("<IfQQ")
_STANDARD_STREAMS = {"stdin": "/dev/stdin", "stdout": "/dev/stdout"}


class MXRecordIO:
    """Reads (`flag="r"`) or writes (`"w"`) records one after the other.

    A file's reader can be pickled and used in forked processes. An older file is replaced when the
    writer is closed or dropped. If the writer's `with` block fails, nothing changes.
    """

    _revisits = False  # whether records are read again, so that those of a pipe must be kept

    def __init__(self, uri: PathLike, flag: str) -> None:
        self.uri, self.flag = os.fspath(uri), flag
        self._file: RecordReader | RecordStream | RecordWriter | None = None
        self.open()

    @property
    def is_open(self) -> bool:
        return self._file is not None

    @property
    def writable(self) -> bool:
        return self.flag == "w"

    def open(self) -> None:
        """Start at the beginning of the file."""
        if self.flag not in ("r", "w"):
            raise ArgumentError(f"flag is {self.flag!r}, but must be 'r' or 'w'")
        self._position = 0
        if isinstance(self._file, RecordReader) and self._file.is_copy:
            return
        if isinstance(self._file, RecordStream):
            if not self._file.place:
                return
            if not os.path.exists(os.path.realpath(self._file.path)):  # a named one is fed anew
                raise ArgumentError(
                    f"{shown(self.uri)} is a pipe, which can be read only once; "
                    "save the records to a file first"
                )
        self.close()
        path = _STANDARD_STREAMS.get(self.uri, self.uri)
        if self.writable:
            self._file = self._new_writer(path)
        else:
            streams = is_pipe(path) and not self._revisits
            self._file = RecordStream(path) if streams else RecordReader(path)

    def _new_writer(self, path: str) -> RecordWriter:
        return RecordWriter(path)

    def close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            file.close()

    def reset(self) -> None:
        """Go back to the first record. A writer starts the file afresh."""
        self.open()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, *error: object) -> None:
        if kind is not None and isinstance(self._file, RecordWriter):
            self._file.discard()
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        if isinstance(self._file, RecordWriter):
            raise ArgumentError(f"cannot copy the open writer of {shown(self.uri)}; close it first")
        return vars(self) | {"_position": 0}

    def _opened(self, kind: type, flag: str) -> Any:
        if not isinstance(self._file, kind):
            state = f"open with flag {self.flag!r}" if self.is_open else "closed"
            raise ArgumentError(f"{shown(self.uri)} is {state}; open it with flag {flag!r}")
        return self._file

    def write(self, buf: bytes) -> None:
        """Append one record."""
        if not isinstance(buf, bytes | bytearray | memoryview):
            raise ArgumentError(f"a record must be bytes, not {type(buf).__name__}")
        self._opened(RecordWriter, "w").write(encode(bytes(buf)))

    def read(self) -> bytes | None:
        """The next record, or None at the end."""
        if isinstance(self._file, RecordStream):
            return self._file.read()
        reader = self._opened(RecordReader, "r")
        if self._position == reader.size:
            return None
        record, self._position = reader.read(self._position)
        return record


class Rewindable(MXRecordIO):
    """A reader for several passes, even over a pipe."""

    _revisits = True


class MXIndexedRecordIO(Rewindable):
    """A record file with an index file, so that records can be read by key, also from threads.

    Attributes:
        keys: the keys, in the order of the index.
        idx: the place in the file for each key.
    """

    def __init__(
        self, idx_path: PathLike, uri: PathLike, flag: str, key_type: Callable[[Any], Any] = int
    ) -> None:
        self.idx_path, self.key_type = os.fspath(idx_path), key_type
        super().__init__(uri, flag)

    def open(self) -> None:
        same_pipe = isinstance(self._file, RecordReader) and is_pipe(self.idx_path)
        super().open()
        if same_pipe:
            return
        entries = [] if self.writable else read_index(self.idx_path, self.key_type)
        self.idx: dict[Any, int] = dict(entries)
        self.keys: list[Any] = [key for key, _ in entries]

    def _new_writer(self, path: str) -> RecordWriter:
        return RecordWriter(path, self.idx_path)

    def seek(self, idx: Any) -> None:
        """Make the record with this key the next one to be read."""
        self._opened(RecordReader, "r")
        self._position = self.idx[idx]

    def tell(self) -> int:
        """The place at which the next record will be written."""
        return self._opened(RecordWriter, "w").size

    def read_idx(self, idx: Any) -> bytes:
        """The record with this key."""
        record, self._position = self._opened(RecordReader, "r").read(self.idx[idx])
        return record

    def write_idx(self, idx: Any, buf: bytes) -> None:
        """Append a record under a key."""
        key, position = self.key_type(idx), self.tell()
        if set(str(key)) & set("\t\r\n"):
            raise ArgumentError(f"the key {key!r:.80} holds a tab or a line break; choose another")
        self.write(buf)
        self._opened(RecordWriter, "w").note(key, position)
        self.idx[key] = position
        self.keys.append(key)


class IRHeader(NamedTuple):
    """What precedes a record's body. `flag` counts the labels, or is 0 for a single number."""

    flag: int
    label: Any
    id: int
    id2: int


def pack(header: Sequence[Any], s: bytes) -> bytes:
    """A record made of an `IRHeader`, whose label is a number or an array, and the bytes `s`."""
    _, label, *ids = header
    single = isinstance(label, numbers.Number)
    try:
        labels = np.asarray([] if single else label, "<f4")
        return _HEADER.pack(labels.size, label if single else 0, *ids) + labels.tobytes() + s
    except (struct.error, OverflowError, TypeError, ValueError) as error:
        raise ArgumentError(
            f"cannot pack {header!r:.120} with {type(s).__name__}: {error}; "
            "give numbers as labels, ids from 0 to 2**64 - 1, and bytes"
        ) from None


def unpack(s: bytes) -> tuple[IRHeader, bytes]:
    """The header and the body of a record that `pack` made."""
    if s is None:
        raise ArgumentError("the record is None, which is what read() gives at the end of a file")
    count = int.from_bytes(s[:4], "little")
    end = _HEADER.size + 4 * count
    if len(s) < end:
        raise MXNetError(
            f"a record of {len(s)} bytes is too short for a header with {count} labels; "
            "unpack only records that pack or pack_img made"
        )
    header = IRHeader(*_HEADER.unpack_from(s))
    if count:
        header = header._replace(label=np.frombuffer(s, "<f4", count, _HEADER.size))
    return header, s[end:]


def pack_img(header: Sequence[Any], img: Array, quality: int = 95, img_fmt: str = ".jpg") -> bytes:
    """A record with an encoded image. As in OpenCV, colour channels are blue, green, red.

    `quality` is JPEG's, from 0 to 100, or PNG's compression level, from 0 to 9.
    """
    return pack(header, codec.encode(np.asarray(img), img_fmt, quality))


def unpack_img(s: bytes, iscolor: int = -1) -> tuple[IRHeader, Array]:
    """The header and the image: blue, green, red if `iscolor` is 1, grey if 0, as stored if -1."""
    header, body = unpack(s)
    return header, codec.decode(body, iscolor)
