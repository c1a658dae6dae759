"""`save` and `load`: safetensors files, with the nesting in their metadata."""

from __future__ import annotations

import contextlib
import functools
import json
import os
from collections.abc import Callable, Mapping
from typing import Any

from retape._checkpoints import container, tree
from retape._core.tensor import Tensor
from retape._devices.cuda.driver import Unavailable
from retape._devices.device import DeviceLike, device, resolve

MapLocation = DeviceLike | Mapping[Any, DeviceLike] | Callable[[Tensor, str], Tensor | None] | None

_KEY = "retape"


class _Misplaced(Exception):
    """Carries an error of `map_location` past the handler for damaged files."""


def save(obj: Any, f: container.File) -> None:
    """Write tensors and plain values, nested in any way, to a path or a binary file.

    A path holds either its previous file or the new one, whatever happens meanwhile.
    """
    encoder = tree.Encoder()
    document = {"version": tree.VERSION, "tree": encoder.encode(obj)}
    container.write(f, encoder.entries, {_KEY: json.dumps(document, separators=(",", ":"))})


def load(
    f: container.File,
    map_location: MapLocation = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
) -> Any:
    """What `save` wrote, or the tensors of any safetensors file as a dict.

    Tensors return to their devices, unless `map_location` is a device, a dict from saved devices to
    new ones, or a function of a CPU tensor and its saved device's name. Nothing in the file is ever
    run, whatever `weights_only` says.
    """
    if mmap:
        raise NotImplementedError("load: mmap=True is not supported; leave it out")
    source: Any = f
    is_path = container.is_path("load", f, "read")
    name = os.fspath(source) if is_path else getattr(f, "name", None)
    label = repr(name) if isinstance(name, str) else "the file"
    place = functools.partial(_placed, _mover(map_location))
    with open(source, "rb") if is_path else contextlib.nullcontext(source) as stream:
        reader = container.Reader(stream, label)
        root = _root(reader.metadata[_KEY], label) if _KEY in reader.metadata else None
        entries = reader.entries()
    if _KEY not in reader.metadata:
        root = {"dict": [[name, {"tensor": {"entry": name}}] for name in entries]}
    try:
        return tree.Decoder(entries, place).decode(root)
    except _Misplaced as carrier:
        raise carrier.args[0] from None
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise container.damaged(label, f"its nesting does not fit: {error!r}") from None


def _root(text: str, label: str) -> Any:
    try:
        document = json.loads(text)
        if (version := document["version"]) <= tree.VERSION:
            return document["tree"]
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise container.damaged(label, f"its nesting is unreadable: {error!r}") from None
    raise RuntimeError(
        f"load: {label} has format version {version}, and this retape reads up to version "
        f"{tree.VERSION}; upgrade retape"
    )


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
        raise _Misplaced(error) from None
