"""Image data sets. A sample is a uint8 image of (height, width, channels) and its label."""

from __future__ import annotations

import os
import shutil
import tarfile
import warnings
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from gluonnx import recordio
from gluonnx.base import MXNetError
from gluonnx.converters.files import FileError, PathLike, naming, reading, shown, staged
from gluonnx.gluon.data.dataset import (
    Dataset,
    RecordFileDataset,
    Transform,
    _DownloadedDataset,
    transformed,
)
from gluonnx.gluon.downloading import (
    DownloadError,
    check_sha1,
    data_folder,
    download,
    repository_file_url,
)
from gluonnx.image.loading import delivered, imdecode, imread
from gluonnx.io.formats import read_mnist
from gluonnx.ir.mode import mode
from gluonnx.ir.types import Array

__all__ = [
    "CIFAR10",
    "CIFAR100",
    "MNIST",
    "FashionMNIST",
    "ImageFolderDataset",
    "ImageRecordDataset",
]

_HOME = data_folder() / "datasets"


class _Published(_DownloadedDataset):
    """A well-known data set. Files under `root` are used as they are; missing ones are fetched."""

    _namespace: ClassVar[str]
    _checksums: ClassVar[dict[str, str]]

    def __init__(self, root: PathLike, train: bool, transform: Transform | None) -> None:
        self._train = train
        super().__init__(root, transform)

    def _is_foreign(self, path: Path) -> bool:
        """Whether this is another data set's published file of the same name."""
        return False

    def _file(self, name: str) -> Path:
        if (path := Path(self._root, name)).is_file() and not self._is_foreign(path):
            return path
        url = repository_file_url(f"gluon/dataset/{self._namespace}", name)
        try:
            return Path(download(url, path, sha1_hash=self._checksums[name]))
        except DownloadError as error:
            remedy = f"put {name} into {shown(self._root)}"
            if path.is_file():
                remedy = f"choose another root, since {shown(path)} belongs to another data set"
            raise type(error)(f"{error}, or {remedy}") from None

    def _keep(self, images: Array, labels: Array) -> None:
        labels = labels.astype(np.int32)
        self._data, self._label = delivered(images), delivered(labels) if mode.np_array else labels


class MNIST(_Published):
    """Handwritten digits of 28 by 28 grey pixels, from the four IDX files, gzipped or not."""

    _namespace = "mnist"
    _checksums: ClassVar = {
        "train-images-idx3-ubyte.gz": "6c95f4b05d2bf285e1bfb0e7960c31bd3b3f8a7d",
        "train-labels-idx1-ubyte.gz": "2a80914081dc54586dbdf242f9805a6b8d2a15fc",
        "t10k-images-idx3-ubyte.gz": "c3a25af1f52dad7f726cce8cacb138654b760d48",
        "t10k-labels-idx1-ubyte.gz": "763e7fa3757d93b0cdec073cef058b2004252c17",
    }

    def __init__(
        self,
        root: PathLike = str(_HOME / "mnist"),
        train: bool = True,
        transform: Transform | None = None,
    ) -> None:
        super().__init__(root, train, transform)

    def _is_foreign(self, path: Path) -> bool:
        published = {kind._checksums[path.name] for kind in (MNIST, FashionMNIST)}
        return any(check_sha1(path, x) for x in published - {self._checksums[path.name]})

    def _get_data(self) -> None:
        split = "train" if self._train else "t10k"
        plain = [Path(self._root, f"{split}-{x}-ubyte") for x in ("images-idx3", "labels-idx1")]
        images, labels = read_mnist(
            *(x if x.is_file() else self._file(f"{x.name}.gz") for x in plain)
        )
        self._keep(images[..., None], labels)


class FashionMNIST(MNIST):
    """Pictures of clothes in ten classes, in the format of `MNIST`."""

    _namespace = "fashion-mnist"
    _checksums: ClassVar = {
        "train-images-idx3-ubyte.gz": "0cf37b0d40ed5169c6b3aba31069a9770ac9043d",
        "train-labels-idx1-ubyte.gz": "236021d52f1e40852b06a4c3008d8de8aef1e40b",
        "t10k-images-idx3-ubyte.gz": "626ed6a7c06dd17c0eec72fa3be1740f146a2863",
        "t10k-labels-idx1-ubyte.gz": "17f9ab60e7257a1620f4ad76bbbaf857c3920701",
    }

    def __init__(
        self,
        root: PathLike = str(_HOME / "fashion-mnist"),
        train: bool = True,
        transform: Transform | None = None,
    ) -> None:
        super().__init__(root, train, transform)


def _extract(archive: Path, targets: Sequence[Path]) -> None:
    """Take the members with these files' names. The archive's own paths are never used."""
    with naming(archive), staged(*targets) as drafts:
        wanted = {draft.name: draft for draft in drafts}
        try:
            with tarfile.open(archive) as tar:
                for member in tar:
                    name = os.path.basename(member.name)
                    if member.isfile() and name in wanted and (source := tar.extractfile(member)):
                        with open(wanted.pop(name), "wb") as file:
                            shutil.copyfileobj(source, file)
        except (tarfile.TarError, EOFError, zlib.error):
            raise MXNetError("the archive is damaged; delete it and download it again") from None
        if wanted:
            raise MXNetError(f"it lacks {', '.join(wanted)}; use the data set's binary version")


class CIFAR10(_Published):
    """Colour pictures of 32 by 32 pixels in ten classes, from the binary files or their archive."""

    _namespace = "cifar10"
    _checksums: ClassVar = {"cifar-10-binary.tar.gz": "fab780a1e191a7eda0f345501ccd62d20f7ed891"}
    _splits: ClassVar = ["test_batch.bin"], [f"data_batch_{i}.bin" for i in range(1, 6)]
    _label_count, _label_column = 1, 0

    def __init__(
        self,
        root: PathLike = str(_HOME / "cifar10"),
        train: bool = True,
        transform: Transform | None = None,
    ) -> None:
        super().__init__(root, train, transform)

    def _rows(self, path: Path) -> Array:
        width = self._label_count + 3 * 32 * 32
        with reading(path) as file:
            if len(content := file.read()) % width:
                raise MXNetError(f"it is truncated: an image takes {width} bytes; delete the file")
        return np.frombuffer(content, np.uint8).reshape(-1, width)

    def _get_data(self) -> None:
        paths = [Path(self._root, name) for name in self._splits[bool(self._train)]]
        if not all(path.is_file() for path in paths):
            _extract(self._file(*self._checksums), paths)
        rows = np.concatenate([self._rows(path) for path in paths])
        images = rows[:, self._label_count :].reshape(-1, 3, 32, 32)
        self._keep(images.transpose(0, 2, 3, 1), rows[:, self._label_column])


class CIFAR100(CIFAR10):
    """As `CIFAR10`, in 20 classes, or with `fine_label` in 100."""

    _namespace = "cifar100"
    _checksums: ClassVar = {"cifar-100-binary.tar.gz": "a0bb982c76b83111308126cc779a992fa506b90b"}
    _splits: ClassVar = ["test.bin"], ["train.bin"]
    _label_count = 2

    def __init__(
        self,
        root: PathLike = str(_HOME / "cifar100"),
        fine_label: bool = False,
        train: bool = True,
        transform: Transform | None = None,
    ) -> None:
        self._label_column = 1 if fine_label else 0
        super().__init__(root, train, transform)


class ImageRecordDataset(RecordFileDataset):
    """The images and labels of a `.rec` file; in colour if `flag` is 1, and grey if it is 0."""

    def __init__(
        self, filename: PathLike, flag: int = 1, transform: Transform | None = None
    ) -> None:
        super().__init__(filename)
        self._flag, self._transform = flag, transform

    def __getitem__(self, idx: Any) -> Any:
        record = super().__getitem__(idx)
        with naming(f"{self.filename}, record {idx}"):
            header, encoded = recordio.unpack(record)
            image = imdecode(encoded, self._flag)
        return transformed(self._transform, image, header.label)


class ImageFolderDataset(Dataset):
    """The JPEG and PNG files in the folders under `root`, one folder for each class.

    Attributes:
        synsets: the names of the classes, in the order of their labels.
        items: a pair of path and label for each image.
    """

    def __init__(self, root: PathLike, flag: int = 1, transform: Transform | None = None) -> None:
        self._root, self._flag, self._transform = os.path.expanduser(root), flag, transform
        self._exts = [".jpg", ".jpeg", ".png"]
        try:
            self._list_images(self._root)
        except OSError as error:
            where = shown(error.filename or self._root)
            raise FileError(f"cannot list {where}: {error.strerror}; check the path") from None

    def _list_images(self, root: str) -> None:
        def entries(folder: str, wanted: Any, kind: str) -> list[str]:
            paths = [os.path.join(folder, name) for name in sorted(os.listdir(folder))]
            for path in (path for path in paths if not wanted(path)):
                warnings.warn(f"skipping {shown(path)}, which is not {kind}", stacklevel=2)
            return [*filter(wanted, paths)]

        def is_image(path: str) -> bool:
            return os.path.splitext(path)[1].lower() in self._exts

        folders = entries(root, os.path.isdir, "a folder")
        self.synsets = [os.path.basename(folder) for folder in folders]
        self.items = [
            (path, label)
            for label, folder in enumerate(folders)
            for path in entries(folder, is_image, " or ".join(self._exts))
        ]

    def __getitem__(self, idx: Any) -> Any:
        path, label = self.items[idx][:2]
        return transformed(self._transform, imread(path, self._flag), label)

    def __len__(self) -> int:
        return len(self.items)
