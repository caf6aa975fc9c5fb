"""Folders for files that are being written, and how to tell that their writer has died."""

from __future__ import annotations

import os
import platform
import re
import secrets
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

RECORD_MAGIC = (0xCED7230A).to_bytes(4, "little")

_OWNER = ".gluonnx-owner"  # locked by the writer, and holds the name of its machine
_HIDDEN = re.compile(r"\.gluonnx-[0-9a-f]{8}")
_DAY = 24 * 3600
_ENTRIES_PER_SAVE = 256
_saves_until_sweep: dict[Path, int] = {}


def lock(file: BinaryIO) -> bool | None:
    """Lock a file until it is closed. False if someone else has, None if there are no locks."""
    if sys.platform == "win32":
        return None
    import fcntl

    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return False if isinstance(error, BlockingIOError) else None
    return True


class DraftFolder:
    """A new folder that counts as in use until it is released, or its process ends."""

    def __init__(self, path: Path) -> None:
        path.mkdir()
        self.path = path
        try:
            self._owner = open(path / _OWNER, "xb", buffering=0)  # noqa: SIM115
            if lock(self._owner):
                self._owner.write(platform.node().encode())
        except OSError:
            shutil.rmtree(path, ignore_errors=True)
            raise

    @classmethod
    def hidden_in(cls, parent: Path) -> DraftFolder:
        """One under a hidden name. Those of dead writers make way for it."""
        _sweep(parent)
        return cls(parent / f".gluonnx-{secrets.token_hex(4)}")

    def release(self) -> None:
        self._owner.close()

    def remove(self) -> None:
        self.release()
        shutil.rmtree(self.path, ignore_errors=True)


def is_abandoned(folder: Path) -> bool:
    """Whether this is a `DraftFolder` that nobody uses any longer.

    A lock may not be seen from another machine, so a folder made there must also be a day old.
    """
    try:
        with open(folder / _OWNER, "r+b") as owner:
            if not (machine := owner.read(256)):  # it is not locked yet, or cannot be
                return _is_old(folder)
            here = machine == platform.node().encode()
            return bool(lock(owner)) and (here or _is_old(folder))
    except OSError:
        return False


def _is_old(folder: Path) -> bool:
    return all(time.time() - x.lstat().st_mtime > _DAY for x in (folder, *folder.rglob("*")))


def _is_unowned_litter(folder: Path) -> bool:
    """A folder without an owner is an older release's, which kept unfinished records there too."""
    if (folder / _OWNER).exists() or not _is_old(folder):
        return False
    for path in filter(Path.is_file, folder.iterdir()):
        with open(path, "rb") as file:
            if file.read(4) == RECORD_MAGIC:
                return False
    return not any(folder.glob("*.idx"))


def _sweep(parent: Path) -> None:
    """A large folder is listed only now and then, so that filling it takes linear time."""
    if left := _saves_until_sweep.pop(parent, 0):
        _saves_until_sweep[parent] = left - 1
        return
    with suppress(OSError):
        names = os.listdir(parent)
        if len(names) >= _ENTRIES_PER_SAVE:
            _saves_until_sweep[parent] = len(names) // _ENTRIES_PER_SAVE
        for folder in (parent / name for name in names if _HIDDEN.fullmatch(name)):
            with suppress(OSError):
                if is_abandoned(folder) or _is_unowned_litter(folder):
                    shutil.rmtree(folder)
