"""Datasets with a folder for each class."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from retape.plugin import warn
from retape_vision.datasets._base import Location, Transform, VisionDataset
from retape_vision.datasets._photos import default_loader

__all__ = [
    "IMG_EXTENSIONS",
    "DatasetFolder",
    "ImageFolder",
    "default_loader",
    "is_image_file",
    "pil_loader",
]

IMG_EXTENSIONS = (
    *(".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp"),
    *(".jfif", ".jpe", ".gif", ".avif"),  # which torchvision passes over
)
_LITTER = {
    *("__MACOSX", "Icon\r", "@eaDir", "$RECYCLE.BIN", "System Volume Information"),
    *("lost+found", "__pycache__"),
}
# What goes with photos, and is none. Any other file might be one, in a format of its camera's own.
_COMPANIONS = re.compile(
    r"readme|licen[cs]e|.*\.(txt|md|csv|tsv|xlsx?|jsonl?|xml|ya?ml|html?|log|py|ipynb|sh"
    r"|xmp|aae|thm|pp3|dop|db|ini|md5|sha256|safetensors|pth?)",
    re.IGNORECASE,
)

_FileTest = Callable[[str], bool] | None

pil_loader = default_loader


def is_image_file(filename: str) -> bool:
    """Whether the name ends in one of `IMG_EXTENSIONS`, in either case."""
    return filename.lower().endswith(IMG_EXTENSIONS)


def _composed(name: str) -> str:
    """macOS may store an accent apart from its letter, which must not change the order."""
    return unicodedata.normalize("NFC", name)


def _entries(folder: Location) -> list[os.DirEntry[str]]:
    """In order, without what operating systems and tools leave behind."""
    with os.scandir(folder) as entries:
        kept = [x for x in entries if not x.name.startswith(".") and x.name not in _LITTER]
    return sorted(kept, key=lambda entry: _composed(entry.name))


def _files(folder: str, above: tuple[str, ...]) -> Iterator[str]:
    """Every file below the folder. A link back to a folder above is not followed."""
    if (real := os.path.realpath(folder)) not in above:
        entries = _entries(folder)
        yield from (entry.path for entry in entries if not entry.is_dir())
        for entry in filter(os.DirEntry.is_dir, entries):
            yield from _files(entry.path, (*above, real))


def _warn_of(paths: list[str], cause: str, remedy: str) -> None:
    if photos := [path for path in paths if not _COMPANIONS.fullmatch(os.path.basename(path))]:
        kinds = sorted({Path(path).suffix.lower() or "no extension" for path in photos})
        warn(
            f"left out {len(photos)} of the files ({', '.join(kinds)}), such as {photos[0]}, for "
            f"{cause}; if they are photos, {remedy}"
        )


class DatasetFolder(VisionDataset):
    """`(loader(path), class index)` for each file at any depth in `root/CLASS/`.

    Files are chosen by `extensions` or by `is_valid_file`. Hidden files and folders never count.
    """

    def __init__(
        self,
        root: Location,
        loader: Callable[[str], Any],
        extensions: Sequence[str] | None = None,
        transform: Transform = None,
        target_transform: Transform = None,
        is_valid_file: _FileTest = None,
        allow_empty: bool = False,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        directory, self.loader, self.extensions = str(Path(root).expanduser()), loader, extensions
        self.classes, self.class_to_idx = self.find_classes(directory)
        self.samples = self.make_dataset(
            directory, self.class_to_idx, extensions, is_valid_file, allow_empty=allow_empty
        )
        self.targets = [target for _, target in self.samples]

    def find_classes(self, directory: Location) -> tuple[list[str], dict[str, int]]:
        """The classes' names in order, and the index of each."""
        classes = [entry.name for entry in _entries(directory) if entry.is_dir()]
        if not classes:
            raise FileNotFoundError(
                f"{directory} has no class folders; put each class's files in a folder of its "
                "own there, such as cats/ and dogs/"
            )
        return classes, {name: index for index, name in enumerate(classes)}

    @staticmethod
    def make_dataset(
        directory: Location,
        class_to_idx: dict[str, int],
        extensions: Sequence[str] | None = None,
        is_valid_file: _FileTest = None,
        allow_empty: bool = False,
    ) -> list[tuple[str, int]]:
        """Each sample's path and class index."""
        if (extensions is None) == (is_valid_file is None):
            raise ValueError("DatasetFolder: give either extensions or is_valid_file, and not both")
        endings = (extensions,) if isinstance(extensions, str) else tuple(extensions or ())
        lower = tuple(ending.lower() for ending in endings)
        counts = is_valid_file or (lambda path: path.lower().endswith(lower))
        samples: list[tuple[str, int]] = []
        empty, others = [], []
        for name in sorted(class_to_idx, key=_composed):
            folder, before = os.path.join(directory, name), len(samples)
            for path in _files(folder, (os.path.realpath(directory),)):
                if counts(path):
                    samples.append((path, class_to_idx[name]))
                else:
                    others.append(path)
            if len(samples) == before:
                empty.append(name)
        if endings == IMG_EXTENSIONS:
            loose = [entry.path for entry in _entries(directory) if not entry.is_dir()]
            _warn_of(others, "their format", "export them as JPEG or PNG")
            _warn_of(loose, "lying in no class's folder", "move them into one")
        if empty and not allow_empty:
            raise FileNotFoundError(
                f"in {directory}, the classes {empty} have no file that "
                + (f"ends in {', '.join(endings)}" if endings else "is_valid_file accepts")
                + "; remove those folders, or pass allow_empty=True"
            )
        return samples

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> Any:
        path, target = self.samples[index]
        return self._transformed(self.loader(path), target)


class ImageFolder(DatasetFolder):
    """`(RGB image, class index)` for each photo at any depth in `root/CLASS/`."""

    def __init__(
        self,
        root: Location,
        transform: Transform = None,
        target_transform: Transform = None,
        loader: Callable[[str], Any] = default_loader,
        is_valid_file: _FileTest = None,
        allow_empty: bool = False,
    ) -> None:
        extensions = IMG_EXTENSIONS if is_valid_file is None else None
        options = extensions, transform, target_transform, is_valid_file, allow_empty
        super().__init__(root, loader, *options)
        self.imgs = self.samples
