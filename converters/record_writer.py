"""Writing a record file and its index, so that a writer's death loses no record, old or new."""

from __future__ import annotations

import itertools
import multiprocessing.util
import os
import shutil
import warnings
import weakref
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from gluonnx.base import MXNetError
from gluonnx.converters.drafts import DraftFolder, is_abandoned, lock
from gluonnx.converters.files import check_writable, is_stream, put_in_place, shown, writing
from gluonnx.exiting import ending_in_error

_drafting: weakref.WeakValueDictionary[Path, RecordWriter] = weakref.WeakValueDictionary()


def _unfinished(target: Path) -> Iterator[Path]:
    """The names that folders for drafts of `target` take in turn."""
    yield target.with_name(f"{target.name}.unfinished")
    for number in itertools.count(2):
        yield target.with_name(f"{target.name}.unfinished-{number}")


def _abandoned(target: Path) -> list[Path]:
    return [*filter(is_abandoned, itertools.takewhile(os.path.lexists, _unfinished(target)))]


def _new_folder(target: Path) -> DraftFolder:
    names = _unfinished(target)
    while True:
        with suppress(FileExistsError):
            return DraftFolder(next(names))


def newest(path: str) -> str:
    """Where to read a file: in its draft, if this process has written one and not closed it."""
    target = Path(os.path.realpath(path))
    if (writer := _drafting.get(target)) and writer.size and target in writer.drafts:
        return str(writer.drafts[target])
    return path


def warn_of_unfinished(path: str) -> None:
    target = Path(os.path.realpath(path))
    for folder in _abandoned(target) if target.name else ():
        if (folder / target.name).exists():
            warnings.warn(
                f"{shown(path)} is the older file: a writer ended before it could replace it. "
                f"Its records are in {shown(folder)}; move them here, or delete that folder",
                stacklevel=5,
            )


class RecordWriter:
    """Appends to a record file and, given a second path, to its index.

    It writes to the files themselves, unless one of them holds something. Then it writes drafts
    in a folder `NAME.unfinished`, which replace the files on `close`.
    """

    def __init__(self, *paths: str) -> None:
        self._paths, self._process, self.size = paths, os.getpid(), 0
        self._files: list[BinaryIO] = []
        self._folders: dict[Path, DraftFolder] = {}  # by the folder of their targets
        self.drafts: dict[Path, Path] = {}  # by target
        self._targets: list[Path] = []
        self._created: list[Path] = []
        # Unlike atexit's handlers, this one also runs when a worker process ends.
        self._exit = multiprocessing.util.Finalize(None, _at_exit, (weakref.ref(self),), None, -100)
        try:
            with writing(*paths):
                self._open()
        except BaseException:
            self.discard()
            raise

    def _open(self) -> None:
        targets = {x: Path(os.path.realpath(x)) for x in self._paths if not is_stream(x)}
        for target in targets.values():
            check_writable(target)
        if any(map(_is_taken, targets.values())):
            for target in targets.values():
                if target.parent not in self._folders:
                    self._folders[target.parent] = _new_folder(target)
                self.drafts[target] = self._folders[target.parent].path / target.name
                _drafting[target] = self
        else:
            self._created = [target for target in targets.values() if not target.exists()]
        self._targets = list(targets.values())
        for path in self._paths:
            place = self.drafts.get(targets[path], path) if path in targets else path
            # Unbuffered: a kill loses nothing, and a forked process writes nothing a second time.
            self._files.append(open(place, "wb", buffering=0))  # noqa: SIM115
            if path in targets:
                lock(self._files[-1])
        for target in filter(Path.exists, self.drafts):
            shutil.copymode(target, self.drafts[target])  # a private file's draft may stay

    def write(self, chunks: bytes) -> None:
        """Append a record, as `records.encode` gives it."""
        self._append(0, chunks)
        self.size += len(chunks)

    def note(self, key: object, place: int) -> None:
        """Add a line to the index."""
        self._append(1, f"{key}\t{place}\n".encode())

    def _append(self, number: int, data: bytes) -> None:
        if self._process != os.getpid() or not self._files:
            raise MXNetError(
                f"{shown(self._paths[0])}: this writer has failed or belongs to another process; "
                "open a new one"
            )
        file, rest = self._files[number], memoryview(data)
        with writing(self._paths[number]):
            try:
                while rest:
                    rest = rest[file.write(rest) :]
            except OSError:
                with suppress(OSError):  # back to the last whole record or line
                    file.truncate(file.tell() - len(data) + len(rest))
                self.discard() if self.drafts else self.abandon()
                raise

    def close(self) -> None:
        """Finish the files. What dead writers left of the same files is then out of date."""
        if self._process != os.getpid() or not self._files:
            return
        try:
            with writing(*self._paths):
                for file in self._files:
                    file.close()
                put_in_place(self.drafts)
            for folder in [x for target in self._targets for x in _abandoned(target)]:
                shutil.rmtree(folder, ignore_errors=True)
            for own in self._folders.values():
                own.remove()
        finally:
            self.abandon()

    __del__ = close

    def abandon(self) -> None:
        """Stop, and leave everything where it is, as a kill would."""
        self._exit.cancel()
        for file in self._files:
            file.close()
        for folder in self._folders.values():
            folder.release()
        self._files, self._folders, self.drafts, self._targets = [], {}, {}, []

    def discard(self) -> None:
        """Stop, and leave the files as they were before."""
        if self._process != os.getpid():
            return
        folders, written = list(self._folders.values()), [] if self.drafts else self._targets
        self.abandon()
        for folder in folders:
            folder.remove()
        for target in written:
            with suppress(OSError):
                target.unlink() if target in self._created else os.truncate(target, 0)


def _is_taken(target: Path) -> bool:
    """Whether the file holds something, or another writer is about to fill it."""
    if not target.exists():
        return False
    if target.stat().st_size:
        return True
    with open(target, "ab") as file:
        return lock(file) is False


def _at_exit(reference: weakref.ref[RecordWriter]) -> None:
    if writer := reference():
        writer.abandon() if ending_in_error() else writer.close()
