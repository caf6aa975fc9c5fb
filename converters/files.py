"""Reading users' files with clear errors, and writing them all at once or not at all."""

from __future__ import annotations

import codecs
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO, TypeAlias

from gluonnx.base import MXNetError, located, printable
from gluonnx.converters.drafts import DraftFolder

PathLike: TypeAlias = str | os.PathLike[str]

_DESCRIPTOR = re.compile(r"/dev/std(out|err)|/(dev|proc/\w+)/fd/\d+")


class FileError(MXNetError, OSError):
    """A file that cannot be opened, read or written."""


def shown(path: PathLike) -> str:
    return printable(os.fspath(path))


@contextmanager
def naming(*paths: PathLike) -> Iterator[None]:
    """Put the files' names in front of any refusal from inside."""
    try:
        yield
    except MXNetError as error:
        if not paths:
            raise
        raise located(error, " with ".join(map(shown, paths))) from None


@contextmanager
def opening(path: PathLike) -> Iterator[None]:
    """Explain a failure to open or read this file."""
    with naming(path):
        try:
            yield
        except FileNotFoundError:
            raise FileError("no such file; check the path") from None
        except OSError as error:
            raise FileError(f"cannot be read: {error.strerror or error}") from None


def spooled(pipe: BinaryIO) -> BinaryIO:
    """The rest of a pipe, as a temporary file that has a size and can be read in any order."""
    with ExitStack() as stack:
        copy = stack.enter_context(tempfile.TemporaryFile())
        shutil.copyfileobj(pipe, copy)
        copy.seek(0)
        stack.pop_all()
    return copy


@contextmanager
def reading(path: PathLike) -> Iterator[BinaryIO]:
    """Open a file or a pipe, after ruling out what a failed download leaves in its place."""
    with opening(path), open(path, "rb") as raw, raw if raw.seekable() else spooled(raw) as file:
        check_start(file.read(512))
        file.seek(0)
        yield file


def text_lines(file: BinaryIO) -> Iterator[tuple[int, bytes]]:
    """The lines with their numbers, whether they end in LF, CR LF or CR."""
    if file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        raise MXNetError("the text is UTF-16; save it as UTF-8")
    file.seek(0)
    return enumerate((line for lines in file for line in lines.splitlines()), 1)


def check_start(start: bytes) -> None:
    if not start:
        raise MXNetError("the file is empty; download or save it again")
    if start.startswith(b"version https://git-lfs"):
        raise MXNetError("this is a Git LFS pointer and not the file itself; run `git lfs pull`")
    if start.startswith(b"\x1f\x8b\x08"):
        raise MXNetError("this is a gzip archive; extract it and use the files inside")
    if start.lstrip(b"\xef\xbb\xbf \t\r\n").lower().startswith((b"<!doctype", b"<html", b"<?xml")):
        raise MXNetError("this is a web page (HTML) and not a model; download the raw file")


@contextmanager
def writing(*paths: PathLike) -> Iterator[None]:
    """Explain a failure to write these files."""
    try:
        yield
    except OSError as error:
        if isinstance(error, MXNetError):
            raise
        names = " and ".join(map(shown, paths))
        remedy = "check that the folder exists, is writable and has room"
        raise FileError(f"cannot write {names}: {error.strerror or error}; {remedy}") from None


def is_pipe(path: PathLike) -> bool:
    """Whether this is a pipe or a device."""
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def is_stream(path: PathLike) -> bool:
    """Whether this is a pipe, a device or an open descriptor, none of which can be replaced."""
    return is_pipe(path) or bool(_DESCRIPTOR.fullmatch(os.path.abspath(path)))


def check_writable(target: Path) -> None:
    """Renaming ignores a file's permissions, and the system lets root ignore them too."""
    if target.is_dir():
        raise FileError(f"cannot write {shown(target)}: it is a folder; name a file")
    if target.exists() and not (target.stat().st_mode & 0o222 and os.access(target, os.W_OK)):
        raise FileError(
            f"cannot write {shown(target)}: it is write-protected; "
            "choose another name, or give yourself permission to write it"
        )


def put_in_place(drafts: Mapping[Path, Path]) -> None:
    """Replace each target by its draft, which takes over its permissions."""
    for target in drafts:
        check_writable(target)
    for target, draft in drafts.items():
        if target.exists():
            shutil.copymode(target, draft)
        os.replace(draft, target)


@contextmanager
def staged(*paths: PathLike) -> Iterator[list[Path]]:
    """Temporary paths with the same file names, which replace `paths` if the block succeeds.

    A pipe or a device is sent the content of its draft instead.
    """
    with writing(*paths), ExitStack() as stack:
        folders: dict[Path, DraftFolder] = {}
        drafts, replacing, sending = [], {}, {}
        for path in paths:
            if is_stream(path):
                scratch = DraftFolder.hidden_in(Path(tempfile.gettempdir()))
                stack.callback(scratch.remove)
                scratch.path.chmod(0o700)
                draft = sending[path] = scratch.path / os.path.basename(path)
            else:
                check_writable(target := Path(os.path.realpath(path)))
                if target.parent not in folders:
                    folders[target.parent] = DraftFolder.hidden_in(target.parent)
                    stack.callback(folders[target.parent].remove)
                draft = replacing[target] = folders[target.parent].path / target.name
            drafts.append(draft)
        yield drafts
        for path, draft in sending.items():
            with open(draft, "rb") as source, open(path, "wb") as sink:
                shutil.copyfileobj(source, sink)
        put_in_place(replacing)
