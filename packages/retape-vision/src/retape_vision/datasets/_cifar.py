"""Datasets in CIFAR's pickled batches, which are read without running anything in them."""

from __future__ import annotations

import pickle
import tarfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from retape_vision.datasets._base import Location, Transform, VisionDataset, obtain

_ARRAY_PARTS = {"_reconstruct", "_frombuffer", "ndarray", "dtype"}


class _Record:
    """Stands for a NumPy array or dtype, and only notes what it would have been made from."""

    def __init__(self, *parts: Any) -> None:
        self.parts = parts

    def __setstate__(self, parts: Any) -> None:
        self.parts = parts


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in _ARRAY_PARTS:
            return _Record
        if (module, name) == ("_codecs", "encode"):  # how Python 3 writes bytes for Python 2
            return lambda text, _: text.encode("latin1")
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, and CIFAR's files run no code")


def _text(value: bytes | str) -> str:
    return value.decode() if isinstance(value, bytes) else value


def _fields(file: IO[bytes]) -> dict[str, Any]:
    return {_text(key): value for key, value in _Unpickler(file, encoding="bytes").load().items()}


def _images(array: _Record, count: int) -> NDArray[np.uint8]:
    content = next(part for part in array.parts if isinstance(part, bytes | bytearray))
    order: Any = "F" if any(part is True or part == "F" for part in array.parts) else "C"
    rows = np.frombuffer(content, np.uint8).reshape((count, 3 * 32 * 32), order=order)
    return rows.reshape(count, 3, 32, 32).transpose(0, 2, 3, 1)


def _unpack(source: Path, names: Sequence[str]) -> dict[str, dict[str, Any]]:
    """The named pickles in a folder or an archive."""
    found = {}
    if source.is_dir():
        for name in names:
            with (source / name).open("rb") as file:
                found[name] = _fields(file)
        return found
    with tarfile.open(source) as archive:
        for member in archive:
            name = PurePosixPath(member.name).name
            if name in names and (packed := archive.extractfile(member)):
                found[name] = _fields(packed)
        while archive.fileobj.read(1 << 20):  # gzip checks its sum at the very end
            pass
    return found


class CIFAR10(VisionDataset):
    """Tiny colour photos in ten classes (Krizhevsky, 2009), as 32 by 32 RGB images.

    `root` holds the archive of the "Python version", or the folder that it unpacks to.
    """

    url = "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz"
    tgz_md5 = "c58f30108f718f92721af3b95e74349a"
    filename, base_folder = "cifar-10-python.tar.gz", "cifar-10-batches-py"
    _training: Sequence[str] = tuple(f"data_batch_{number}" for number in range(1, 6))
    _test, _meta, _label = "test_batch", "batches.meta", "label"

    def __init__(
        self,
        root: Location,
        train: bool = True,
        transform: Transform = None,
        target_transform: Transform = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.train, batches = train, self._training if train else [self._test]
        names = [*batches, self._meta]
        source = self._find(Path(root).expanduser(), names, download)
        try:
            files = _unpack(source, names)
            labels = [files[name][f"{self._label}s"] for name in batches]
            images = [_images(files[name]["data"], len(x)) for name, x in zip(batches, labels)]
            self.targets = [int(label) for batch in labels for label in batch]
            self.classes = [_text(name) for name in files[self._meta][f"{self._label}_names"]]
        except Exception as error:  # a bad pickle can raise nearly anything
            raise RuntimeError(
                f"{source} is damaged or is not {type(self).__name__} ({error!r:.200}); "
                f"delete it and fetch {self.url} again"
            ) from error
        self.data = np.ascontiguousarray(np.concatenate(images))
        self.class_to_idx = {name: index for index, name in enumerate(self.classes)}

    def _find(self, root: Path, names: Sequence[str], download: bool) -> Path:
        for folder in root / self.base_folder, root:
            if all((folder / name).is_file() for name in names):
                return folder
        archive = root / self.filename
        for path in archive, archive.with_suffix(""):  # Safari leaves a .tar
            if path.is_file():
                return path
        return obtain(archive, [self.url], self.tgz_md5, download)

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> Any:
        return self._transformed(Image.fromarray(self.data[int(index)]), self.targets[int(index)])


class CIFAR100(CIFAR10):
    """Like CIFAR10, in a hundred classes."""

    url = "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz"
    tgz_md5 = "eb9058c3a382ffc7106e4002c42a8d85"
    filename, base_folder = "cifar-100-python.tar.gz", "cifar-100-python"
    _training = ("train",)
    _test, _meta, _label = "test", "meta", "fine_label"
