"""The RecordIO format.

A chunk is a magic number, a word with its kind and length, and its bytes padded to a multiple of 4.
A record is cut into several chunks wherever it holds the magic number at an aligned place.
"""

from __future__ import annotations

import os
import struct
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

from gluonnx.base import ArgumentError, MXNetError
from gluonnx.converters.drafts import RECORD_MAGIC as _MAGIC
from gluonnx.converters.files import check_start, opening, reading, shown, spooled, text_lines
from gluonnx.converters.record_writer import newest, warn_of_unfinished

_LENGTH_BITS = 29
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)
_AGAIN = "download or pack the file again"


def _header(head: bytes, place: int, start: int) -> tuple[bool, int]:
    """For the chunk at `place` of the record at `start`: whether more follow, and its length."""
    if not _MAGIC.startswith(head[:4]):
        if place == 0:
            raise MXNetError("this is not a RecordIO file; give the path of a .rec file")
        raise MXNetError(
            f"no record starts at byte {place}: the file is damaged, or the index belongs "
            f"to another; {_AGAIN}, with its index"
        )
    if len(head) < 8:
        raise _truncated(place, place + len(head))
    kind, length = divmod(int.from_bytes(head[4:], "little"), 1 << _LENGTH_BITS)
    if kind not in ((_WHOLE, _FIRST) if place == start else (_MIDDLE, _LAST)):
        raise MXNetError(f"the parts of the record at byte {start} are damaged; {_AGAIN}")
    return kind in (_FIRST, _MIDDLE), length


def _truncated(place: int, size: int) -> MXNetError:
    return MXNetError(
        f"the file is truncated: the record at byte {place} does not fit into its "
        f"{size} bytes; {_AGAIN}"
    )


class RecordStream:
    """Reads the records of a pipe as they arrive."""

    def __init__(self, path: str) -> None:
        self.path, self._process, self.place, self._failed = path, os.getpid(), 0, False
        with opening(path):
            self._file = open(path, "rb")  # noqa: SIM115
        self.close = weakref.finalize(self, self._file.close)

    def __reduce__(self) -> tuple[Any, ...]:
        raise _not_shared(self.path)

    def read(self) -> bytes | None:
        """The next record, or None at the end."""
        if self._process != os.getpid():
            raise _not_shared(self.path)
        with opening(self.path):
            if self._failed:
                raise MXNetError("an earlier read failed in the middle of a record; open it again")
            if not self._file.peek(1):
                return None
            parts, start, more, self._failed = [], self.place, True, True
            while more:
                more, length = _header(self._file.read(8), self.place, start)
                parts.append(self._file.read(length))
                if len(parts[-1]) < length:
                    raise _truncated(self.place, self.place + 8 + len(parts[-1]))
                self.place += 8 + length + len(self._file.read(-length % 4))
            self._failed = False
            return _MAGIC.join(parts)


def _not_shared(path: str) -> ArgumentError:
    return ArgumentError(
        f"{shown(path)} is a pipe, whose reader cannot be copied to another process; "
        "save the records to a file first"
    )


class RecordReader:
    """Reads records by their place in the file. Threads and forked processes can share it.

    A pipe is first copied to a temporary file.
    """

    def __init__(self, path: str) -> None:
        self.path, self._absolute, self.is_copy = path, os.path.abspath(path), False
        with opening(path):
            self._source = os.path.abspath(newest(path))
            self._file: BinaryIO = open(self._source, "rb", buffering=0)  # noqa: SIM115
            if not self._file.seekable():
                with self._file as pipe:
                    self._file, self.is_copy = spooled(pipe), True
            self.close = weakref.finalize(self, self._file.close)
            self._lock = threading.Lock()
            self.size = self._file.seek(0, os.SEEK_END)
            if self.size:  # an empty file holds no records
                check_start(self._bytes(0, min(self.size, 512)))
        warn_of_unfinished(path)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.is_copy:
            raise _not_shared(self.path)
        return type(self), (self._source if os.path.exists(self._source) else self._absolute,)

    def _bytes(self, start: int, count: int) -> bytes:
        if hasattr(os, "pread"):  # wherever processes fork, and so share the file's position
            data = os.pread(self._file.fileno(), count, start)
        else:
            with self._lock:
                self._file.seek(start)
                data = self._file.read(count)
        if len(data) != count:
            raise MXNetError("the file was truncated while it was open; open it again")
        return data

    def _spans(self, start: int) -> tuple[list[tuple[int, int]], int]:
        """Where the parts of a record lie, and where the next record starts."""
        spans: list[tuple[int, int]] = []
        place, more = start, True
        while more:
            if not 0 <= place < self.size:
                raise MXNetError(
                    f"the record at byte {start} reaches outside the file's {self.size} bytes: "
                    f"it is truncated, or the index belongs to another; {_AGAIN}"
                )
            more, length = _header(self._bytes(place, min(8, self.size - place)), place, start)
            if place + 8 + length > self.size:
                raise _truncated(place, self.size)
            spans.append((place + 8, length))
            place = min(place + 8 + length + -length % 4, self.size)
        return spans, place

    def read(self, start: int) -> tuple[bytes, int]:
        """The record at `start`, and the place of the next."""
        with opening(self.path):
            spans, end = self._spans(start)
            return _MAGIC.join(self._bytes(*span) for span in spans), end

    def places(self) -> list[int]:
        """Where each record starts."""
        starts = [0]
        with opening(self.path):
            while starts[-1] < self.size:
                starts.append(self._spans(starts[-1])[1])
        return starts[:-1]


def _parts(record: bytes) -> Iterator[bytes]:
    start, found = 0, record.find(_MAGIC)
    while found >= 0:
        if found % 4 == 0:
            yield record[start:found]
            start = found + 4
        found = record.find(_MAGIC, found + 1)
    yield record[start:]


def _chunks(record: bytes) -> Iterator[bytes]:
    parts = list(_parts(record))
    kinds = [_WHOLE] if len(parts) == 1 else [_FIRST, *[_MIDDLE] * (len(parts) - 2), _LAST]
    for kind, part in zip(kinds, parts):
        yield from (_MAGIC, struct.pack("<I", kind << _LENGTH_BITS | len(part)), part)
    yield bytes(-len(record) % 4)


def encode(record: bytes) -> bytes:
    """The record as it stands in a file."""
    if len(record) >= 1 << _LENGTH_BITS:
        raise ArgumentError(f"a record must be under 512 MiB, not {len(record)} bytes; split it")
    return b"".join(_chunks(record))


def read_index(path: str, key_type: Callable[[str], Any] = int) -> list[tuple[Any, int]]:
    """The keys and the places in an index file."""
    path = newest(path)
    if os.path.isfile(path) and not os.path.getsize(path):
        return []
    entries = []
    with reading(path) as file:
        for number, line in text_lines(file):
            try:
                if fields := line.decode("utf-8-sig").strip():
                    key, place = fields.split("\t")[:2]
                    entries.append((key_type(key), int(place)))
            except ValueError:
                raise MXNetError(
                    f"line {number} is {line[:40]!r}, but an index has a key, a tab and a number "
                    "on each line; give the path of the .idx file, and check key_type"
                ) from None
    return entries
