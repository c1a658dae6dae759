"""Digests of Python functions, which change whenever the code compiled from them would."""

from __future__ import annotations

import enum
import functools
import hashlib
import sys
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

_LIBRARIES = {"numba", "numba_cuda", "llvmlite", "numpy", "cuda", *sys.stdlib_module_names}
_CLASS_PARTS = (types.FunctionType, enum.Enum, int, float, str, tuple)


def fingerprint(kernel: object) -> str:
    """A digest of a function's code, its closure, and all the functions and constants it names."""
    return hashlib.sha256("\n".join(describe(kernel, {})).encode()).hexdigest()


def describe(thing: Any, seen: dict[int, tuple[int, object]]) -> Iterator[str]:
    """The lines that `fingerprint` digests. `seen` has what was described before, by id."""
    if isinstance(thing, tuple | list):
        yield f"{type(thing).__name__} of {len(thing)}"
        for item in thing:
            yield from describe(item, seen)
    elif isinstance(thing, dict):
        yield from describe(list(thing.items()), seen)
    elif isinstance(thing, set | frozenset):
        yield repr(sorted(map(repr, thing)))
    elif isinstance(thing, np.ndarray):
        yield f"{thing.dtype} {thing.shape} {thing.tobytes().hex()}"
    elif isinstance(thing, types.ModuleType):
        yield thing.__name__
    elif isinstance(thing, types.CodeType):
        yield thing.co_code.hex()
        yield from describe((thing.co_names, thing.co_consts), seen)
    elif isinstance(thing, functools.partial):
        yield from describe((thing.func, thing.args, thing.keywords), seen)
    elif not callable(thing):
        # An object with no repr of its own would put its address in the key.
        plain = thing.__class__.__repr__ is object.__repr__ and hasattr(thing, "__dict__")
        yield from describe((type(thing), vars(thing)), seen) if plain else [repr(thing)]
    elif id(thing) in seen:
        yield f"callable {seen[id(thing)][0]}"
    else:
        seen[id(thing)] = len(seen), thing
        yield from describe(_parts(thing), seen)


def _parts(function: Any) -> object:
    if str(getattr(function, "__module__", "")).partition(".")[0] in _LIBRARIES:
        return getattr(function, "__qualname__", None) or repr(function)
    if isinstance(function, type):
        return [
            (name, part)
            for name, part in vars(function).items()
            if isinstance(part, _CLASS_PARTS) and (callable(part) or not name.startswith("__"))
        ]
    if not isinstance(function, types.FunctionType):  # a dispatcher, an intrinsic or a cache
        options = getattr(function, "targetoptions", {})
        return getattr(function, "__wrapped__", None) or repr(function), dict(options)
    names = sorted(_names(function.__code__))
    named = [function.__globals__[name] for name in names if name in function.__globals__]
    named += [cell.cell_contents for cell in function.__closure__ or ()]
    opened = set[types.ModuleType]()
    for thing in named:  # which grows, so as to follow `package.module.CONSTANT`
        if isinstance(thing, types.ModuleType) and thing not in opened:
            opened.add(thing)
            if thing.__name__.partition(".")[0] not in _LIBRARIES:
                named += [vars(thing)[name] for name in names if name in vars(thing)]
    return function.__code__, function.__defaults__, named


def _names(code: types.CodeType) -> set[str]:
    nested = (_names(inner) for inner in code.co_consts if isinstance(inner, types.CodeType))
    return set(code.co_names).union(*nested)
