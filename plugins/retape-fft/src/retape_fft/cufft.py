"""cuFFT through ctypes. Its calls are queued on the device's stream."""

from __future__ import annotations

import ctypes
import functools
import threading
import weakref
from ctypes import c_int, c_void_p
from typing import Any, NamedTuple

import numpy as np

import retape
from retape.plugin import Queue, import_lazily

_KINDS = {"R2C": 0x2A, "C2R": 0x2C, "C2C": 0x29, "D2Z": 0x6A, "Z2D": 0x6C, "Z2Z": 0x69}
_LETTERS = {retape.float32: "R", retape.float64: "D", retape.complex64: "C", retape.complex128: "Z"}
_TYPES = {"i": c_int, "p": c_void_p}
_OUT_OF_MEMORY = 2
_KEPT_PLANS = 64  # each holds a work area on the device
_lock = threading.Lock()  # a plan serves one thread at a time


class Problem(NamedTuple):
    """`count` unscaled transforms, of dense signals that have these `sizes`."""

    sizes: tuple[int, ...]
    count: int  # type: ignore[assignment]
    source: retape.dtype
    target: retape.dtype
    inverse: bool


@functools.cache
def _library() -> ctypes.CDLL:
    pathfinder = import_lazily("cuda.pathfinder")
    try:
        return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cufft").abs_path)
    except pathfinder.DynamicLibNotFoundError as error:
        raise RuntimeError(
            "fft: on CUDA this needs libcufft; run pip install 'cuda-toolkit[cufft]==13.0.*'"
        ) from error


def _call(name: str, parameters: str, *arguments: Any) -> None:
    function = getattr(_library(), f"cufft{name}")
    function.argtypes = [_TYPES[letter] for letter in parameters]
    if status := function(*arguments):
        kind = retape.OutOfMemoryError if status == _OUT_OF_MEMORY else RuntimeError
        raise kind(f"fft: cufft{name} failed with status {status}")


class _Plan:
    def __init__(self, stream: int, sizes: tuple[int, ...], count: int, kind: str) -> None:
        self.handle, dense = c_int(), (None, 1, 0)
        shape = len(sizes), (c_int * len(sizes))(*sizes)
        arguments = ctypes.byref(self.handle), *shape, *dense, *dense, _KINDS[kind], count
        _call("PlanMany", "pippiipiiii", *arguments)
        weakref.finalize(self, _call, "Destroy", "i", self.handle).atexit = False
        _call("SetStream", "ip", self.handle, stream)


_plan = functools.lru_cache(_KEPT_PLANS)(_Plan)


def transform(queue: Queue, problem: Problem, source: int, target: int) -> None:
    if (stream := queue.stream()) is None:
        _emulate(queue, problem, source, target)
        return
    kind = f"{_LETTERS[problem.source]}2{_LETTERS[problem.target]}"
    direction = [1 if problem.inverse else -1] * (problem.source is problem.target)
    with _lock:
        handle = _plan(stream, problem.sizes, problem.count, kind).handle
        _call(f"Exec{kind}", "ipp" + "i" * len(direction), handle, source, target, *direction)


def _emulate(queue: Queue, problem: Problem, source: int, target: int) -> None:
    """The emulator has no libraries, so SciPy plays cuFFT's part there."""
    (*outer, last), count, given, wanted, inverse = problem
    is_half = given.is_complex and not wanted.is_complex
    values = np.empty((count, *outer, last // 2 + 1 if is_half else last), given.name)
    queue.download(values, source)
    name = "i" * inverse + "r" * (given is not wanted) + "fftn"
    function = getattr(import_lazily("scipy.fft"), name)
    result = function(values, problem.sizes, norm="forward" if inverse else "backward")
    queue.upload(target, np.ascontiguousarray(result, wanted.name))
