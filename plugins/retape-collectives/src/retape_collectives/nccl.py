"""NCCL through ctypes. Its calls are queued on a stream, and never wait for the GPU."""

from __future__ import annotations

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_void_p
from typing import Any

import numpy as np
from numpy.typing import NDArray

from retape.plugin import import_lazily
from retape_collectives.watchdog import Watchdog

_TYPES = {"int8": 0, "uint8": 1, "int32": 2, "int64": 4, "float32": 7, "float64": 8}
_REDUCTIONS = {"sum": 0, "product": 1, "max": 2, "min": 3}
_OR_HOST = "or pass backend='mpi' to init_process_group, which copies through the host"


class _Id(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_uint8 * 128),)


_BUFFERS, _PLACE = (c_void_p, c_void_p, c_size_t, c_int), (c_void_p, c_void_p)
_PARAMETERS: dict[str, tuple[Any, ...]] = {
    "GetUniqueId": (POINTER(_Id),),
    "CommInitRank": (POINTER(c_void_p), c_int, _Id, c_int),
    "GroupStart": (),
    "GroupEnd": (),
    "AllReduce": (*_BUFFERS, c_int, *_PLACE),
    "Broadcast": (*_BUFFERS, c_int, *_PLACE),
    "AllGather": (*_BUFFERS, *_PLACE),
}


@functools.cache
def _library() -> ctypes.CDLL:
    pathfinder = import_lazily("cuda.pathfinder")
    try:
        library = ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("nccl").abs_path)
    except pathfinder.DynamicLibNotFoundError as error:
        raise RuntimeError(
            f"collectives between GPUs need NCCL; run pip install nvidia-nccl-cu13 (or -cu12), "
            f"{_OR_HOST}"
        ) from error
    library.ncclGetErrorString.restype = c_char_p
    for name, parameters in _PARAMETERS.items():
        getattr(library, f"nccl{name}").argtypes = parameters
    return library


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_library(), f"nccl{name}")(*arguments):
        raise RuntimeError(
            f"nccl{name}: {_library().ncclGetErrorString(status).decode()} (NCCL_DEBUG=WARN says "
            f"more); give each rank a GPU of its own, {_OR_HOST}"
        )


def new_id() -> NDArray[np.uint8]:
    """What every rank needs to join a new communicator."""
    _call("GetUniqueId", made := _Id())
    return np.array(made.bytes, np.uint8)


class Communicator:
    """Made and used with the context of its GPU current. It lasts until the process ends."""

    def __init__(self, shared_id: NDArray[np.uint8], rank: int, size: int, stream: int) -> None:
        handle = c_void_p()
        _call("CommInitRank", handle, size, _Id.from_buffer_copy(shared_id.tobytes()), rank)
        self._place = handle, stream
        self.watchdog = Watchdog(stream, self._abort)

    def _abort(self) -> None:
        """It keeps the GIL, so that no other thread goes on with what the kernels have left."""
        ctypes.PyDLL(_library()._name).ncclCommAbort(self._place[0])

    @contextlib.contextmanager
    def grouped(self) -> Iterator[None]:
        """NCCL merges the calls inside into few launches."""
        _call("GroupStart")
        try:
            yield
        finally:
            _call("GroupEnd")

    def all_reduce(self, source: int, target: int, count: int, dtype: str, how: str) -> None:
        if dtype not in _TYPES:
            raise TypeError(f"all_reduce: NCCL has no {dtype}; convert with .int(), {_OR_HOST}")
        _call("AllReduce", source, target, count, _TYPES[dtype], _REDUCTIONS[how], *self._place)

    def broadcast(self, source: int, target: int, count: int, dtype: str, root: int) -> None:
        _call("Broadcast", source, target, count, _TYPES[dtype], root, *self._place)

    def all_gather(self, source: int, target: int, count: int, dtype: str) -> None:
        _call("AllGather", source, target, count, _TYPES[dtype], *self._place)
