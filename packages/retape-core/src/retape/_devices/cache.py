"""Compiled kernels on disk, under a key that covers everything they were built from."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import sys
import tempfile
import time
import types
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from retape._devices import debug

_DIGEST_BYTES = 32
_LIBRARIES = {"numba", "numba_cuda", "llvmlite", "numpy", "cuda", *sys.stdlib_module_names}


def directory() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("RETAPE_CACHE_DIR") or Path(home, "retape"))


def cached(name: str, key: object, build: Callable[[], bytes], *, backend: str = "**") -> bytes:
    """What `build` gives, from disk if it was built before. `repr(key)` must cover its inputs.

    The source of the devices package is part of every key, or all but the other backends' if
    `backend` names one.
    """
    identity = hashlib.sha256(repr((key, _own_source(backend))).encode())
    path = directory() / f"{identity.hexdigest()[:40]}.kernel"

    def checksum(code: bytes) -> bytes:
        return hashlib.sha256(identity.digest() + code).digest()

    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if stored[:_DIGEST_BYTES] == checksum(stored[_DIGEST_BYTES:]):
            return stored[_DIGEST_BYTES:]
    start = time.perf_counter()
    code = build()
    debug.log(debug.COMPILES, f"compiled {name} in {1e3 * (time.perf_counter() - start):.0f} ms")
    _store(path, checksum(code) + code)
    return code


def _store(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, path.name)
            draft.write_bytes(content)
            draft.replace(path)
    except OSError as error:
        warnings.warn(
            f"cannot write to the kernel cache {path.parent} ({error.strerror}), so every run will "
            "compile again; set RETAPE_CACHE_DIR to a writable folder",
            stacklevel=1,
        )


@functools.cache
def _own_source(backend: str) -> str:
    home = Path(__file__).parent
    files = sorted({*home.glob("*.py"), *home.glob(f"{backend}/**/*.py")})
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def fingerprint(kernel: object) -> str:
    """A digest of a function's code, its closure, and all the functions and constants it names."""
    return hashlib.sha256("\n".join(_describe(kernel, {})).encode()).hexdigest()


def _describe(thing: Any, seen: dict[int, tuple[int, object]]) -> Iterator[str]:
    if isinstance(thing, tuple | list):
        yield f"{type(thing).__name__} of {len(thing)}"
        for item in thing:
            yield from _describe(item, seen)
    elif isinstance(thing, dict):
        yield from _describe(list(thing.items()), seen)
    elif isinstance(thing, set | frozenset):
        yield repr(sorted(map(repr, thing)))
    elif isinstance(thing, np.ndarray):
        yield f"{thing.dtype} {thing.shape} {thing.tobytes().hex()}"
    elif isinstance(thing, types.ModuleType):
        yield thing.__name__
    elif isinstance(thing, types.CodeType):
        yield thing.co_code.hex()
        yield from _describe((thing.co_names, thing.co_consts), seen)
    elif isinstance(thing, functools.partial):
        yield from _describe((thing.func, thing.args, thing.keywords), seen)
    elif not callable(thing):
        # An object with no repr of its own would put its address in the key.
        plain = thing.__class__.__repr__ is object.__repr__ and hasattr(thing, "__dict__")
        yield from _describe((type(thing), vars(thing)), seen) if plain else [repr(thing)]
    elif id(thing) in seen:
        yield f"callable {seen[id(thing)][0]}"
    else:
        seen[id(thing)] = len(seen), thing
        yield from _describe(_parts(thing), seen)


def _parts(function: Any) -> object:
    if str(getattr(function, "__module__", "")).partition(".")[0] in _LIBRARIES:
        return getattr(function, "__qualname__", None) or repr(function)
    if isinstance(function, type):
        return [part for part in vars(function).values() if isinstance(part, types.FunctionType)]
    if not isinstance(function, types.FunctionType):  # a dispatcher, an intrinsic or a cache
        options = getattr(function, "targetoptions", {})
        return getattr(function, "__wrapped__", None) or repr(function), dict(options)
    names = sorted(_names(function.__code__))
    named = [function.__globals__[name] for name in names if name in function.__globals__]
    named += [cell.cell_contents for cell in function.__closure__ or ()]
    for module in [thing for thing in named if isinstance(thing, types.ModuleType)]:
        if module.__name__.partition(".")[0] not in _LIBRARIES:
            named += [vars(module)[name] for name in names if name in vars(module)]
    return function.__code__, function.__defaults__, named


def _names(code: types.CodeType) -> set[str]:
    nested = (_names(inner) for inner in code.co_consts if isinstance(inner, types.CodeType))
    return set(code.co_names).union(*nested)
