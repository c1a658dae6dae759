"""Keeping work whole in the face of other threads, forks and Ctrl-C."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import contextlib
import functools
import importlib
import logging  # noqa: F401 (compilers log, so a fork must take our lock before that of logging)
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

# A fork takes the latest registered lock first, so a plugin may compile while holding its own.
_building = threading.RLock()
os.register_at_fork(
    before=_building.acquire, after_in_parent=_building.release, after_in_child=_building.release
)


class uninterrupted:
    """Puts off Ctrl-C until the block ends.

    Every training step has one, and `signal`'s own wrappers would cost it ten times as much.
    """

    def __enter__(self) -> None:
        self._handler, self._received = _signal.getsignal(_signal.SIGINT), list[Any]()
        if callable(self._handler) and threading.current_thread() is threading.main_thread():
            _signal.signal(_signal.SIGINT, lambda *arguments: self._received.append(arguments))
        else:
            self._handler = None

    def __exit__(self, *exception: object) -> None:
        if self._handler is not None:
            _signal.signal(_signal.SIGINT, self._handler)
            if self._received:
                self._handler(*self._received[0])


@contextlib.contextmanager
def building() -> Iterator[None]:
    """Other builders, forks and Ctrl-C wait: Numba and LLVM do not survive being left halfway."""
    with uninterrupted(), _building:
        yield


@functools.cache
def import_lazily(name: str) -> Any:
    """A module that is imported on first use. A fork waits until it is whole.

    A child forked halfway would wait for ever for the lock of a thread that it does not have.
    """
    with building():
        return importlib.import_module(name)


def process_lock() -> Callable[[], threading.RLock]:
    """A function that gives a lock. A forked child gets its own, as it lacks the holder."""
    locks: dict[int, threading.RLock] = {}
    return lambda: locks.get(os.getpid()) or locks.setdefault(os.getpid(), threading.RLock())
