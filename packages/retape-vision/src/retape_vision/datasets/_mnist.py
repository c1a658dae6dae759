"""Datasets in MNIST's IDX files."""

from __future__ import annotations

import gzip
import math
import struct
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

import retape
from retape_vision.datasets._base import Location, Transform, VisionDataset, obtain

_UNSIGNED_BYTE = 8  # IDX's code for the type
_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


def _read_idx(path: Path, ndim: int) -> NDArray[np.uint8]:
    content = path.read_bytes()
    try:
        if content.startswith(b"\x1f\x8b"):  # some browsers unpack a file and keep its name
            content = gzip.decompress(content)
        header = struct.Struct(f">{1 + ndim}I")
        magic, *shape = header.unpack_from(content)
        if magic != _UNSIGNED_BYTE << 8 | ndim:
            raise ValueError(f"it is not an IDX file of bytes in {ndim} dimensions")
        if (found := len(content) - header.size) != math.prod(shape):
            raise ValueError(f"it holds {found} values, but promises shape {shape}")
    except (OSError, EOFError, ValueError, struct.error, zlib.error) as error:
        raise RuntimeError(f"{path} is damaged: {error}; delete it and fetch it again") from error
    return np.frombuffer(content, np.uint8, offset=header.size).reshape(shape)


class MNIST(VisionDataset):
    """Handwritten digits (LeCun, Cortes and Burges), as 28 by 28 grey images.

    The files, gzipped or not, are in `root/MNIST/raw` or in `root/MNIST`.
    """

    mirrors: Sequence[str] = ("https://ossci-datasets.s3.amazonaws.com/mnist/",)
    resources: Sequence[tuple[str, str]] = (
        ("train-images-idx3-ubyte.gz", "f68b3c2dcbeaaa9fbdd348bbdeb94873"),
        ("train-labels-idx1-ubyte.gz", "d53e105ee54ea40749a09fcbcd1e9432"),
        ("t10k-images-idx3-ubyte.gz", "9fb629c4189551a2d022fa330f9573f3"),
        ("t10k-labels-idx1-ubyte.gz", "ec29112dd5afa0611ce80d1b7f02629c"),
    )
    classes: Sequence[str] = [f"{digit} - {word}" for digit, word in enumerate(_DIGITS)]

    def __init__(
        self,
        root: Location,
        train: bool = True,
        transform: Transform = None,
        target_transform: Transform = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.train, self.classes = train, list(self.classes)
        self.class_to_idx = {name: i for i, name in enumerate(self.classes)}
        self.raw_folder = str(Path(root, type(self).__name__, "raw").expanduser())
        wanted = self.resources[:2] if train else self.resources[2:]
        images, labels = (self._find(name, md5, download) for name, md5 in wanted)
        self.data = retape.from_numpy(_read_idx(images, 3).copy())
        self.targets = retape.from_numpy(_read_idx(labels, 1).astype(np.int64))
        if len(self.data) != len(self.targets):
            raise RuntimeError(
                f"{images} has {len(self.data)} images, but {labels} has {len(self.targets)} "
                "labels; delete both and fetch them again"
            )

    def _find(self, name: str, md5: str, download: bool) -> Path:
        raw, unpacked = Path(self.raw_folder), name.removesuffix(".gz")
        for folder in raw, raw.parent:  # not `root`, since every such dataset has the same names
            # The archives record a name with a dot, which some programs unpack them to.
            for spelling in unpacked, unpacked.replace("-idx", ".idx"), name:
                if (path := folder / spelling).is_file():
                    return path
        return obtain(raw / name, [mirror + name for mirror in self.mirrors], md5, download)

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> Any:
        image = Image.fromarray(np.asarray(self.data)[int(index)])
        return self._transformed(image, int(self.targets[int(index)]))


class FashionMNIST(MNIST):
    """Zalando's photos of clothes (Xiao, Rasul and Vollgraf, arXiv:1708.07747), like MNIST."""

    mirrors = ("http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",)
    resources = (
        ("train-images-idx3-ubyte.gz", "8d4fb7e6c68d591d4c3dfef9ec88bf0d"),
        ("train-labels-idx1-ubyte.gz", "25c81989df183df01b3e8a0aad5dffbe"),
        ("t10k-images-idx3-ubyte.gz", "bef4ecab320f06d8554ea6380940ec79"),
        ("t10k-labels-idx1-ubyte.gz", "bb300cfdad3c16e7a12a480ee83cd310"),
    )
    classes = (
        *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
        *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
    )
