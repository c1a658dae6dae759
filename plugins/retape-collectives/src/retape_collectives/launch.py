"""What the launcher tells a process, and how a process ends the whole job."""

from __future__ import annotations

import contextlib
import faulthandler
import functools
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

_LAST_ACT_SECONDS = 10
# PyTorch's variables, and their names under MPICH's and Open MPI's mpiexec.
VARIABLES = {
    "RANK": ("PMI_RANK", "OMPI_COMM_WORLD_RANK"),
    "WORLD_SIZE": ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE"),
    "LOCAL_RANK": ("MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK"),
    "LOCAL_WORLD_SIZE": ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE"),
}


def is_launched() -> bool:
    return any(name in os.environ for name in (*VARIABLES["RANK"], "PMIX_RANK", "PMI_PORT"))


def adopt_environment() -> None:
    """Scripts read these variables, and may fail, before they call `init_process_group`."""
    if is_launched() and "RANK" not in os.environ:  # a rank's child inherits it, and is no rank
        for name, sources in VARIABLES.items():
            for source in filter(os.environ.__contains__, sources):
                os.environ.setdefault(name, os.environ[source])
        end_job_on_exceptions()


@functools.cache
def end_job_on_exceptions() -> None:
    show, process = sys.excepthook, os.getpid()

    def show_and_abort(kind: type[BaseException], *details: Any) -> None:
        show(kind, *details)
        if os.getpid() == process and os.environ.get("WORLD_SIZE") != "1":
            abort(f"raised {kind.__name__}")

    sys.excepthook = show_and_abort


@contextlib.contextmanager
def watching_start(timeout: float) -> Iterator[None]:
    """MPICH would wait for ever for a rank that has left before it joined."""
    started, deadline = threading.Event(), time.monotonic() + timeout

    def watch() -> None:
        while not started.wait(min(timeout, 1)):
            if _a_neighbour_has_left() and not started.wait(0.2):
                abort("is in init_process_group, but another rank has left without calling it")
            if time.monotonic() > deadline:
                abort(f"waited {timeout:g} s in init_process_group for ranks that are late or gone")

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        started.set()


def _a_neighbour_has_left() -> bool:
    """Known on Linux, where MPICH's proxy is the parent of a host's ranks."""
    parent, alive = os.getppid(), 0
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):  # it has just ended
            name, _, rest = path.read_bytes().rpartition(b")")
            state, its_parent = rest.split()[:2]
            if int(path.parent.name) == parent and not name.endswith(b"hydra_pmi_proxy"):
                return False
            alive += int(its_parent) == parent and state != b"Z"
    return 0 < alive < int(os.environ.get("MPI_LOCALNRANKS", 0))


def abort(what_happened: str, last_act: Callable[[], object] | None = None) -> NoReturn:
    rank, mpi = os.environ.get("RANK", "?"), sys.modules.get("mpi4py.MPI")
    try:
        print(f"retape: rank {rank} {what_happened}; ending the job", file=sys.stderr, flush=True)
        sys.stdout.flush()
    finally:
        if mpi and mpi.Is_initialized() and not mpi.Is_finalized():
            time.sleep(0.2)  # the launcher drops whatever output it has not yet passed on
            # The last act may hang, and so does Abort if the launcher is out of reach.
            faulthandler.dump_traceback_later(_LAST_ACT_SECONDS, exit=True)
            if last_act:
                last_act()
            mpi.COMM_WORLD.Abort(1)
        signal.raise_signal(signal.SIGKILL)  # before MPI starts, a launcher heeds only a signal
    raise AssertionError
