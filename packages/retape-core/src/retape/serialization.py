"""Classes that `load` may make from PyTorch's files, beyond tensors and plain values."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from retape._checkpoints.torch_values import allowed_here, always_allowed

__all__ = ["add_safe_globals", "clear_safe_globals", "get_safe_globals", "safe_globals"]


def _by_name(given: Iterable[Any]) -> dict[str, Any]:
    pairs = [x if isinstance(x, tuple) else (x, f"{x.__module__}.{x.__qualname__}") for x in given]
    return {name: value for value, name in pairs}


def add_safe_globals(safe_globals: Iterable[Any]) -> None:
    """Let files call these classes and functions. A pair gives one and its name in the file."""
    always_allowed.update(_by_name(safe_globals))


@contextlib.contextmanager
def safe_globals(safe_globals: Iterable[Any]) -> Iterator[None]:
    """As `add_safe_globals`, inside a `with` block."""
    token = allowed_here.set({**allowed_here.get({}), **_by_name(safe_globals)})
    try:
        yield
    finally:
        allowed_here.reset(token)


def get_safe_globals() -> list[Any]:
    """What the program has allowed."""
    return list({**always_allowed, **allowed_here.get({})}.values())


def clear_safe_globals() -> None:
    """Undo every `add_safe_globals`."""
    always_allowed.clear()
