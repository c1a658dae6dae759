"""cuSOLVER and cuBLAS through ctypes. Their calls are queued on the device's stream."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import threading
from collections.abc import Iterator, Sequence
from ctypes import c_byte, c_double, c_float, c_int, c_int64, c_size_t, c_void_p
from typing import Any

import retape
from retape.plugin import Queue, import_lazily
from retape_linalg.matrices import SMALL

_TYPES = {"i": c_int, "p": c_void_p, "c": c_byte, "l": c_int64}
_PARAMETERS = {  # after the handle: an int or enum, a pointer, a character, or 64 bits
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
_LARGE = f"linalg: on CUDA, `eig` or a matrix of more than {SMALL} rows or columns needs"
_GEEV = "ppiiliplipiplipli"  # the parameters before those of its workspace
_DATA_TYPES = {retape.complex64: 4, retape.complex128: 5}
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


@functools.cache
def _options() -> c_void_p:
    """The defaults of the 64-bit API."""
    options = c_void_p()
    _call("cusolver", "CreateParams", "p", ctypes.byref(options))
    return options


class Routines:
    """LAPACK's routines for one dtype, on one stream. Matrices are addresses, column-major."""

    def __init__(self, stream: int, dtype: retape.dtype) -> None:
        self._stream, self._dtype, self._itemsize = stream, dtype, dtype.itemsize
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
        with self._memory(name, self._itemsize * length.value) as address:
            yield address, length.value

    def geev(self, wants_vectors: bool, n: int, a: int, values: int, v: int, info: int) -> None:
        """Only the 64-bit API has it. It also works on the host, so this waits for it."""
        kind, handle = _DATA_TYPES[self._dtype], _handle("cusolver", self._stream)
        matrices = kind, a, n, kind, values, kind, None, 1, kind, v, n
        problem = handle, _options(), False, wants_vectors, n, *matrices, kind
        sizes = on_device, on_host = c_size_t(), c_size_t()
        _call("cusolver", "Xgeev_bufferSize", f"{_GEEV}pp", *problem, *map(ctypes.byref, sizes))
        host = ctypes.create_string_buffer(on_host.value)
        with self._memory("geev", on_device.value) as address:
            work = address, on_device.value, host, on_host.value
            _call("cusolver", "Xgeev", f"{_GEEV}plplp", *problem, *work, info)
            import_lazily("cuda.bindings.driver").cuStreamSynchronize(self._stream)

    @contextlib.contextmanager
    def _memory(self, name: str, nbytes: int) -> Iterator[int]:
        driver = import_lazily("cuda.bindings.driver")
        status, address = driver.cuMemAllocAsync(max(nbytes, 1), self._stream)
        if status:
            exhausted = status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY
            raise (retape.OutOfMemoryError if exhausted else RuntimeError)(
                f"linalg: {name} could not get {nbytes} bytes of workspace: {status.name}"
            )
        try:
            yield int(address)
        finally:
            driver.cuMemFreeAsync(address, self._stream)


@contextlib.contextmanager
def routines(queue: Queue, dtype: retape.dtype) -> Iterator[Routines]:
    if (stream := queue.stream()) is None:
        raise NotImplementedError(f"{_LARGE} cuSOLVER, which the emulator lacks; use the CPU")
    with _lock:
        yield Routines(stream, dtype)
