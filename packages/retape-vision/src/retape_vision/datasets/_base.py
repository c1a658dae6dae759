"""What the datasets share."""

from __future__ import annotations

import functools
import hashlib
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from retape.plugin import import_lazily
from retape.utils.data import Dataset

Location = str | os.PathLike[str]
Transform = Callable[[Any], Any] | None


def _apply(transform: Transform, target_transform: Transform, image: Any, target: Any) -> Any:
    image = image if transform is None else transform(image)
    return image, target if target_transform is None else target_transform(target)


class VisionDataset(Dataset[Any]):
    """Samples under `root`. `transforms(image, target)` may stand for the two other transforms."""

    def __init__(
        self,
        root: Location | None = None,
        transforms: Callable[[Any, Any], Any] | None = None,
        transform: Transform = None,
        target_transform: Transform = None,
    ) -> None:
        if transforms is not None and (transform is not None or target_transform is not None):
            raise ValueError("pass either transforms, or transform and target_transform")
        self.root: Any = os.path.expanduser(root) if isinstance(root, str) else root
        self.transform, self.target_transform = transform, target_transform
        separate = functools.partial(_apply, transform, target_transform)
        self.transforms = separate if transforms is None else transforms

    def _transformed(self, image: Any, target: Any) -> Any:
        return _apply(self.transform, self.target_transform, image, target)

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} has no __len__; define one")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self)} samples in {self.root})"


def obtain(path: Path, urls: Sequence[str], md5: str, download: bool) -> Path:
    """Fetch a missing file, if that is allowed. It appears at `path` only whole and checked."""
    request = import_lazily("urllib.request")
    by_hand = f"save {urls[0]} as {path}"
    if not download:
        raise RuntimeError(f"Dataset not found: pass download=True, or {by_hand}")
    path.parent.mkdir(parents=True, exist_ok=True)
    failures = []
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        partial = Path(folder, path.name)
        for url in urls:
            try:
                request.urlretrieve(url, partial)
            except OSError as error:
                failures.append(f"{url}: {error}")
                continue
            if hashlib.md5(partial.read_bytes(), usedforsecurity=False).hexdigest() == md5:
                return partial.replace(path)
            failures.append(f"{url}: its MD5 sum is not {md5}")
    raise RuntimeError(f"cannot download the dataset ({'; '.join(failures)}); {by_hand}")
