"""Keeping work whole in the face of other threads, forks and Ctrl-C."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import contextlib
import functools
import importlib
import itertools
import logging  # noqa: F401 (compilers log, so a fork must take our lock before that of logging)
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

_SIGNALS = range(1, 32)  # the standard ones

# A fork takes the latest registered lock first, so a plugin may compile while holding its own.
_building = threading.RLock()
os.register_at_fork(
    before=_building.acquire, after_in_parent=_building.release, after_in_child=_building.release
)


class uninterrupted:
    """Puts off Ctrl-C, and every other signal that Python handles, until the block ends.

    Each training step has one of these, and `signal`'s own wrappers would make it much slower.
    """

    def __init__(self) -> None:
        self._allows_ctrl_c = False
        self._handlers: dict[int, Any] = {}
        self._received: list[tuple[int, Any]] = []

    def __enter__(self) -> uninterrupted:
        if threading.get_ident() != threading.main_thread().ident:
            return self
        try:
            handled = map(callable, map(_signal.getsignal, _SIGNALS))
            for number in itertools.compress(_SIGNALS, handled):
                self._handlers[number] = _signal.getsignal(number)
                _signal.signal(number, self._receive)
        except BaseException:
            self.__exit__()
            raise
        return self

    def _receive(self, number: int, frame: Any) -> None:
        if self._allows_ctrl_c and self._handlers[number] is _signal.default_int_handler:
            self._allows_ctrl_c = False
            raise KeyboardInterrupt
        self._received.append((number, frame))

    @contextlib.contextmanager
    def allowing_ctrl_c(self) -> Iterator[None]:
        """For a long stretch that may be given up. Handlers of the user's own still wait."""
        self._allows_ctrl_c = True
        try:
            yield
        finally:
            self._allows_ctrl_c = False

    def __exit__(self, *exception: object) -> None:
        try:
            self._restore()
        except BaseException:  # from a handler that is back already
            self._restore()
            raise
        for number, frame in self._received:
            self._handlers[number](number, frame)

    def _restore(self) -> None:
        for number, handler in self._handlers.items():
            _signal.signal(number, handler)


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
