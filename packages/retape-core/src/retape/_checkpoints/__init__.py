"""`save` and `load`: safetensors files with the nesting in their metadata, and PyTorch's files."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import json
import os
import pickle
from collections.abc import Callable, Mapping
from typing import IO, Any

from retape._checkpoints import container, tree
from retape._checkpoints.errors import MisplacedError, explaining_failures
from retape._core.tensor import Tensor
from retape._runtime.cuda.driver import Unavailable
from retape._runtime.device import DeviceLike, device, resolve
from retape._runtime.locks import import_lazily

MapLocation = DeviceLike | Mapping[Any, DeviceLike] | Callable[[Tensor, str], Tensor | None] | None
_LEGACY_MAGIC = pickle.encode_long(0x1950A86A20F9469CFC6C)


def save(obj: Any, f: container.File) -> None:
    """Write tensors and plain values, nested in any way, to a path or a binary file.

    A path holds either its previous file or the new one, whatever happens meanwhile.
    """
    encoder = tree.Encoder()
    document = {"version": tree.VERSION, "tree": encoder.encode(obj)}
    container.write(f, encoder.sources, json.dumps(document, separators=(",", ":")))


def load(
    f: container.File,
    map_location: MapLocation = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
) -> Any:
    """What `save` or `torch.save` wrote, or the tensors of any safetensors file as a dict.

    Tensors return to their devices, unless `map_location` is a device, a dict from saved devices to
    new ones, or a function of a CPU tensor and its saved device's name. A file never chooses code
    to run: `weights_only=False` only adds modules whose classes have been imported. The file is
    read whole, whatever `mmap` says.
    """
    source: Any = f
    is_path = container.is_path("load", f, "read")
    name = os.fspath(source) if is_path else getattr(f, "name", None)
    label = repr(name) if isinstance(name, str) else "the file"
    place = functools.partial(_placed, _mover(map_location))
    with open(source, "rb") if is_path else contextlib.nullcontext(source) as stream:
        try:
            if (kind := _pytorch_format(stream)) is None:
                return _load_safetensors(stream, label, place)
            if importlib.util.find_spec("retape_torch") is None:
                raise RuntimeError(f"load: {label} is a file of PyTorch's; install retape-torch")
            read = import_lazily("retape_torch._files").load
            return read(stream, label, place, zipped=kind == "zip", modules=weights_only is False)
        except MisplacedError as carrier:
            raise carrier.args[0] from None


def _pytorch_format(stream: IO[bytes]) -> str | None:
    """Which of PyTorch's formats it has, by the stream's first bytes, which are left unread."""
    if not getattr(stream, "seekable", bool)():
        return None
    head = stream.read(512)
    stream.seek(-len(head), os.SEEK_CUR)
    if head[8:9] == b"{":  # the header of a safetensors file
        return None
    if head.startswith(b"PK\x03\x04") and (b"/data.pkl" in head or b".npy" not in head):
        return "zip"
    return "legacy" if head.startswith(b"\x80") and _LEGACY_MAGIC in head[:24] else None


def _load_safetensors(stream: IO[bytes], label: str, place: Callable[..., Tensor]) -> Any:
    reader = container.Reader(stream, label)
    root = _root(reader, label)
    with explaining_failures(label):
        decoder = tree.Decoder(root, label, place)
    reader.read_values(explaining_failures(label)(decoder.allocate))
    with explaining_failures(label):
        return decoder.decode(root)


def _root(reader: container.Reader, label: str) -> Any:
    if reader.document is None:  # another tool's file
        return {"dict": [[x.name, {"tensor": {"entry": x.name}}] for x in reader.entries()]}
    with explaining_failures(label):
        document = json.loads(reader.document)
        if (version := document["version"]) > tree.VERSION:
            raise RuntimeError(
                f"load: {label} has format version {version}, and this retape reads up to version "
                f"{tree.VERSION}; upgrade retape"
            )
        if version > 1 and reader.checksum is None:
            raise container.damaged(label, "its checksum is missing")
        return document["tree"]


def _mover(location: MapLocation) -> Callable[[Tensor, str], Tensor | None]:
    if callable(location):
        return location
    if location is None or isinstance(location, Mapping):
        new = {resolve(saved): device(wanted) for saved, wanted in (location or {}).items()}
        return lambda x, saved: x.to(new.get(resolve(saved), saved))
    target = device(location)
    return lambda x, saved: x.to(target)


def _placed(move: Callable[[Tensor, str], Tensor | None], x: Tensor, saved: str) -> Tensor:
    try:
        moved = move(x, saved)
        if not isinstance(moved, Tensor | None):
            raise TypeError(f"load: map_location returned {moved!r}; return a tensor or None")
        return x.to(saved) if moved is None else moved
    except Unavailable as error:
        message = f"load: cannot place a tensor saved on {saved}; pass map_location='cpu'. {error}"
        raise Unavailable(message) from None
    except Exception as error:
        raise MisplacedError(error) from None
