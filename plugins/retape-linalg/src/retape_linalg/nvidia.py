"""cuSOLVER and cuBLAS through ctypes. Their calls are queued on the device's stream."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import threading
from collections.abc import Iterator, Sequence
from ctypes import c_byte, c_double, c_float, c_int, c_void_p
from typing import Any

import retape
from retape.plugin import Queue, import_lazily
from retape_linalg.matrices import SMALL

_TYPES = {"i": c_int, "p": c_void_p, "c": c_byte}
_PARAMETERS = {  # after the handle: an int or enum, a pointer, or a character
    "getrf_bufferSize": "iipip",
    "getrf": "iipippp",
    "potrf_bufferSize": "iipip",
    "potrf": "iipipip",
    "geqrf_bufferSize": "iipip",
    "geqrf": "iipippip",
    "orgqr_bufferSize": "iiipipp",
    "orgqr": "iiipippip",
    "syevd_bufferSize": "iiipipp",
    "syevd": "iiipippip",
    "gesvd_bufferSize": "iip",
    "gesvd": "cciipippipipipp",
    "trsm": "iiiiiippipi",
}
_SPELLINGS = {"cusolver": "cusolverDn{}", "cublas": "cublas{}_v2"}
_LARGE = f"linalg: on CUDA, a matrix of more than {SMALL} rows or columns needs"
_lock = threading.Lock()  # a handle serves one thread at a time


@functools.cache
def _library(name: str) -> ctypes.CDLL:
    pathfinder = import_lazily("cuda.pathfinder")
    try:
        return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib(name).abs_path)
    except pathfinder.DynamicLibNotFoundError as error:
        raise RuntimeError(
            f"{_LARGE} lib{name}; run pip install 'cuda-toolkit[cusolver]==13.0.*'"
        ) from error


def _call(library: str, name: str, parameters: str, *arguments: Any) -> None:
    function = getattr(_library(library), _SPELLINGS[library].format(name))
    function.argtypes = [_TYPES[letter] for letter in parameters]
    if status := function(*arguments):
        raise RuntimeError(f"linalg: {function.__name__} failed with status {status}")


@functools.cache
def _handle(library: str, stream: int) -> c_void_p:
    """It lasts until the process ends."""
    handle = c_void_p()
    _call(library, "Create", "p", ctypes.byref(handle))
    _call(library, "SetStream", "pp", handle, stream)
    return handle


class Routines:
    """LAPACK's routines for one dtype, on one stream. Matrices are addresses, column-major."""

    def __init__(self, stream: int, dtype: retape.dtype) -> None:
        self._stream, self._itemsize = stream, dtype.itemsize
        self._letter = "S" if dtype is retape.float32 else "D"
        self.one = ctypes.pointer(c_float(1) if dtype is retape.float32 else c_double(1))

    def call(self, name: str, *arguments: Any) -> None:
        library = "cublas" if name == "trsm" else "cusolver"
        handle = _handle(library, self._stream)
        _call(library, self._letter + name, f"p{_PARAMETERS[name]}", handle, *arguments)

    @contextlib.contextmanager
    def workspace(self, name: str, sizes: Sequence[int]) -> Iterator[tuple[int, int]]:
        """The address and length of a routine's workspace, which lasts until the work is done.

        Only a handle can tell the length, so a plan cannot reserve this memory.
        """
        length = c_int()
        self.call(f"{name}_bufferSize", *sizes, ctypes.byref(length))
        driver, nbytes = (
            import_lazily("cuda.bindings.driver"),
            self._itemsize * max(length.value, 1),
        )
        status, address = driver.cuMemAllocAsync(nbytes, self._stream)
        if status:
            exhausted = status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY
            raise (retape.OutOfMemoryError if exhausted else RuntimeError)(
                f"linalg: {name} could not get {nbytes} bytes of workspace: {status.name}"
            )
        try:
            yield int(address), length.value
        finally:
            driver.cuMemFreeAsync(address, self._stream)


@contextlib.contextmanager
def routines(queue: Queue, dtype: retape.dtype) -> Iterator[Routines]:
    if (stream := queue.stream()) is None:
        raise NotImplementedError(f"{_LARGE} cuSOLVER, which the emulator lacks; use the CPU")
    with _lock:
        yield Routines(stream, dtype)
