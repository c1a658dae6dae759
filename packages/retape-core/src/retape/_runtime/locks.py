"""Keeping work whole in the face of other threads, forks and Ctrl-C."""

from __future__ import annotations

import contextlib
import functools
import importlib
import logging  # noqa: F401 (compilers log, so a fork must take our lock before that of logging)
import os
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

# A fork takes the latest registered lock first, so a plugin may compile while holding its own.
_building = threading.RLock()
os.register_at_fork(
    before=_building.acquire, after_in_parent=_building.release, after_in_child=_building.release
)


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off Ctrl-C until the block ends."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    received: list[Any] = []
    signal.signal(signal.SIGINT, lambda *arguments: received.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if received:
            handler(*received[0])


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
