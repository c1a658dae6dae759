"""Classes that `load` may make from PyTorch's files, beyond tensors and plain values."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterable, Iterator
from typing import Any

from retape.plugin import export, namespace

namespace("serialization", __doc__)
public = export("serialization")

_always_allowed: dict[str, Any] = {}
_allowed_here = contextvars.ContextVar[dict[str, Any]]("allowed_here")


def allowed() -> dict[str, Any]:
    return _always_allowed | _allowed_here.get({})


def _by_name(given: Iterable[Any]) -> dict[str, Any]:
    pairs = [x if isinstance(x, tuple) else (x, f"{x.__module__}.{x.__qualname__}") for x in given]
    return {name: value for value, name in pairs}


@public
def add_safe_globals(safe_globals: Iterable[Any]) -> None:
    """Let files call these classes and functions. A pair gives one and its name in the file."""
    _always_allowed.update(_by_name(safe_globals))


@public
@contextlib.contextmanager
def safe_globals(safe_globals: Iterable[Any]) -> Iterator[None]:
    """As `add_safe_globals`, inside a `with` block."""
    token = _allowed_here.set({**_allowed_here.get({}), **_by_name(safe_globals)})
    try:
        yield
    finally:
        _allowed_here.reset(token)


@public
def get_safe_globals() -> list[Any]:
    """What the program has allowed."""
    return list(allowed().values())


@public
def clear_safe_globals() -> None:
    """Undo every `add_safe_globals`."""
    _always_allowed.clear()
