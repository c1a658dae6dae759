"""Device names, and the backend behind each."""

from __future__ import annotations

import functools
import importlib
import os
import re
import threading
from typing import TYPE_CHECKING

from retape._runtime.cuda.driver import Unavailable
from retape._runtime.cuda.providers import provider
from retape._runtime.locks import building

if TYPE_CHECKING:
    from retape._runtime.backend import Backend

_BACKENDS = {
    "cpu": "retape._runtime.cpu.backend",
    "cuda": "retape._runtime.cuda.backend",
    "meta": "retape._runtime.meta",
}


class _Default(threading.local):
    """Where a thread's new tensors go, and where they went outside each `with` block."""

    def __init__(self) -> None:
        self.device: device | None = None
        self.outer: list[device | None] = []


default = _Default()


class device:
    """Where a tensor lives: `device("cpu")`, `device("cuda")`, `device("cuda", 0)` or "meta".

    Inside `with device(...)`, new tensors go there unless they name another.
    """

    __slots__ = ("index", "type")
    type: str
    index: int | None

    def __init__(self, type: str | int | device, index: int | None = None) -> None:
        text = f"cuda:{type}" if isinstance(type, int) else str(type)
        text += "" if index is None else f":{index}"
        match = re.fullmatch(r"(\w+)(?::(\d+))?", text)
        if match is None or match[1] not in _BACKENDS:
            raise RuntimeError(f"device: {text!r} is unknown; use 'cpu', 'cuda' or 'cuda:<index>'")
        self.type, self.index = match[1], int(match[2]) if match[2] else None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, device) and (self.type, self.index) == (other.type, other.index)

    def __hash__(self) -> int:
        return hash((self.type, self.index))

    def __enter__(self) -> device:
        place = resolve(self)
        default.outer.append(default.device)
        default.device = place
        return self

    def __exit__(self, *exception: object) -> None:
        default.device = default.outer.pop()

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        index = "" if self.index is None else f", index={self.index}"
        return f"device(type={self.type!r}{index})"


DeviceLike = device | str | int
CPU, META = device("cpu"), device("meta")
_canonical = {CPU: CPU}
_backends: dict[device, Backend] = {}


@functools.cache
def resolve(name: DeviceLike | None) -> device:
    """The one object that stands for this device, so that devices compare by identity."""
    named = CPU if name is None else device(name)
    if named.type != "cuda":
        return CPU if named.type == "cpu" else META
    full = device(named.type, _own_gpu() if named.index is None else named.index)
    return _canonical.setdefault(full, full)


@functools.cache
def _own_gpu() -> int:
    """What "cuda" stands for: the ranks on a host take its GPUs in turn."""
    rank = os.environ.get("LOCAL_RANK", "")
    try:
        return int(rank) % provider().device_count() if rank.isdecimal() and int(rank) else 0
    except Unavailable:  # reported when the device is first used
        return 0


def backend_of(place: device) -> Backend:
    """The backend of a resolved device, opened on first use."""
    if place not in _backends:
        with building():
            if place not in _backends:
                module = importlib.import_module(_BACKENDS[place.type])
                _backends[place] = module.open_backend(place)
    return _backends[place]


def opened_backends() -> list[Backend]:
    """Those that have memory."""
    return [backend for place, backend in list(_backends.items()) if place is not META]
