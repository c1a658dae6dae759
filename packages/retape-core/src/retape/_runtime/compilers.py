"""Compiling on every core. Numba holds the GIL, so the helpers are forked processes."""

from __future__ import annotations

import contextlib
import gc
import os
import signal
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence

from retape._runtime import cache

Job = Callable[[], object]
"""Compiles one kernel into the cache, and touches no device."""

_MOST_HELPERS, _FEWEST_JOBS = 31, 3


class _Forking(threading.local):
    a_helper = False


forking = _Forking()
"""Tells the hooks of a fork that the child will read no tensor."""


@contextlib.contextmanager
def helping_with(jobs: Iterable[Job], cores: int) -> Iterator[None]:
    """While the block does the jobs from first to last, helpers do them from last to first.

    They meet through the cache alone. Nobody waits for a helper, and only the block raises errors.
    """
    pending, builds = iter(jobs), cache.builds
    for job in pending:  # the first that is not cached also warms Numba up for the helpers
        job()
        if cache.builds > builds:
            break
    rest, helpers = list(pending)[::-1], list[int]()
    count = min(cores - 1, len(rest) - 1, _MOST_HELPERS) if len(rest) >= _FEWEST_JOBS else 0
    try:
        with contextlib.suppress(OSError):  # no room for another process
            helpers.extend(_fork(rest[first::count]) for first in range(count))
        yield
    finally:
        for helper in helpers:
            with contextlib.suppress(ProcessLookupError, ChildProcessError):  # reaped by the user
                if not os.waitpid(helper, os.WNOHANG)[0]:
                    os.kill(helper, signal.SIGKILL)
                    os.waitpid(helper, 0)


def _fork(jobs: Sequence[Job]) -> int:
    forking.a_helper = True
    try:
        with warnings.catch_warnings(action="ignore"):  # about threads, which a helper never needs
            if child := os.fork():
                return child
    finally:
        forking.a_helper = False
    try:
        # The user's handlers and finalizers are the parent's to run.
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        gc.freeze()
        for job in jobs:
            job()
    finally:
        os._exit(0)
