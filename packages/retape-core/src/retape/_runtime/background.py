"""The graph that the CPU's workers run while Python goes on to the next step, if there is one.

Whatever launches a kernel, or touches memory that the graph uses, waits for it first.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Container, Hashable
from typing import NamedTuple

from retape._runtime.locks import process_lock


class Footprint(NamedTuple):
    """The owners of the memory that a graph reads and writes, and what to tell of its fault."""

    reads: Container[Hashable]
    writes: Container[Hashable]
    on_fault: Callable[[Exception], None]


class Job(NamedTuple):
    """A graph that has been started. `join` waits for it and gives its fault, if it had one."""

    footprint: Footprint
    join: Callable[[], Exception | None]
    kept: object  # its memory, which must not be used again before the end


job: Job | None = None
_lock = process_lock()


def start(launch: Callable[[], None], new: Job) -> None:
    global job
    with _lock():
        wait()
        launch()
        job = new


def wait() -> None:
    global job
    with _lock():
        if (last := job) is None:
            return
        fault, job = last.join(), None
        if fault:
            last.footprint.on_fault(fault)
            raise fault


def wait_for(owner: Hashable, *, only_to_read: bool = False) -> None:
    """Wait if the graph uses this owner's memory."""
    if (last := job) is not None:
        reads, writes, _ = last.footprint
        if owner in writes or (owner in reads and not only_to_read):
            wait()


os.register_at_fork(before=wait)
