"""`torch.hub`: downloads of weights, in PyTorch's own cache folder."""

from __future__ import annotations

import hashlib
import os
import re
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlparse

import retape
from retape._checkpoints import atomic
from retape.plugin import import_lazily

HASH_REGEX = re.compile(r"-([a-f0-9]*)\.")  # as in resnet18-bfd8deac.pth
_PIECE_BYTES = 1 << 20
_chosen: list[str] = []


def _get_torch_home() -> str:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "torch")
    return str(Path(os.environ.get("TORCH_HOME") or cache).expanduser())


def get_dir() -> str:
    return _chosen[0] if _chosen else str(Path(_get_torch_home(), "hub"))


def set_dir(d: str | os.PathLike[str]) -> None:
    _chosen[:] = [str(Path(d).expanduser())]


def download_url_to_file(
    url: str, dst: str | os.PathLike[str], hash_prefix: str | None = None, progress: bool = True
) -> None:
    """`dst` appears only once it is whole, and its SHA-256 starts with `hash_prefix`."""
    with import_lazily("urllib.request").urlopen(url) as response:
        size = int(response.headers.get("Content-Length") or 0)

        def write(file: IO[bytes]) -> None:
            digest = hashlib.sha256()
            options = {"total": size, "unit": "B", "unit_scale": True, "disable": not progress}
            with import_lazily("tqdm").tqdm(**options) as bar:
                while piece := response.read(_PIECE_BYTES):
                    digest.update(piece)
                    bar.update(file.write(piece))
            if file.tell() < size or not digest.hexdigest().startswith(hash_prefix or ""):
                raise RuntimeError(
                    f"download_url_to_file: {url} gave {file.tell()} of {size} bytes, with the "
                    f"hash {digest.hexdigest()} where {hash_prefix or 'any'} was expected; "
                    "try again"
                )

        atomic.replace(Path(dst).expanduser(), write)


def load_state_dict_from_url(
    url: str,
    model_dir: str | None = None,
    map_location: Any = None,
    progress: bool = True,
    check_hash: bool = False,
    file_name: str | None = None,
    weights_only: bool = False,
) -> Any:
    """`load` of a file that is downloaded once. With `check_hash`, its name has its hash."""
    folder = Path(model_dir or Path(get_dir(), "checkpoints"))
    if not (path := folder / (file_name or Path(urlparse(url).path).name)).is_file():
        folder.mkdir(parents=True, exist_ok=True)
        found = HASH_REGEX.search(path.name) if check_hash else None
        download_url_to_file(url, path, found[1] if found else None, progress)
    return retape.load(path, map_location, weights_only=weights_only)
