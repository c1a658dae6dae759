"""The ranks of an MPI job: they agree on each collective, and then move host memory."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import os
import threading
import time
import zlib
from collections import Counter
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from retape.plugin import import_lazily
from retape_collectives import launch

_PIECE_BYTES = 1 << 22  # of one reduction: what stays in the cache goes several times as fast
_MOST_BYTES = 1 << 30  # of any message, since MPI counts in 32 bits
_NOTICE_BYTES = 256
_SPIN_SECONDS, _NAP_SECONDS, _WATCH_SECONDS = 0.02, 0.0002, 1
_LEAVING = "leaving the job"


def _start(timeout: float) -> Any:
    """mpi4py's MPI, once every rank has started it."""
    try:
        settings = import_lazily("mpi4py").rc
        settings.initialize, settings.finalize = False, True
        mpi = import_lazily("mpi4py.MPI")
    except (ImportError, RuntimeError) as error:  # the second, if it finds no MPI library
        raise RuntimeError(
            "init_process_group: a job needs mpi4py and an MPI library; install them with: "
            "pip install mpi4py mpich"
        ) from error
    if not mpi.Is_initialized():
        with launch.watching_start(timeout):  # mpi4py's Init_thread would keep the GIL from it
            provided = ctypes.byref(ctypes.c_int())
            ctypes.CDLL(mpi.__file__).MPI_Init_thread(None, None, mpi.THREAD_MULTIPLE, provided)
    return mpi


class Job:
    """There is one in a process, and it lasts until the process ends."""

    def __init__(self, timeout: float) -> None:
        self._mpi = mpi = _start(timeout)
        self._world = mpi.COMM_WORLD.Dup()  # so that the user's own messages never meet ours
        self._host = self._world.Split_type(mpi.COMM_TYPE_SHARED)
        self.rank, self.size = self._world.rank, self._world.size
        self.local_rank, self.local_size = self._host.rank, self._host.size
        self.timeout = timeout
        self._reductions = {"sum": mpi.SUM, "product": mpi.PROD, "min": mpi.MIN, "max": mpi.MAX}
        self._notices = np.zeros(self.size, f"S{_NOTICE_BYTES}")
        self._process, self._lock, self._interrupted = os.getpid(), threading.Lock(), False
        self._moving: tuple[str, float] | None = None  # what is under way, and since when
        threading.Thread(target=self._watch, daemon=True).start()
        launch.end_job_on_exceptions()
        atexit.register(self._leave)

    def share_of(self, cores: set[int]) -> int:
        """How many of the cores that this rank may use are its fair share."""
        users = Counter(core for theirs in self._host.allgather(cores) for core in theirs)
        return max(int(sum(1 / users[core] for core in cores) + 1e-6), 1)

    # Agreeing

    @contextlib.contextmanager
    def together(self, doing: str) -> Iterator[None]:
        """Enter once all ranks are `doing` the same, so that no call inside can be left waiting."""
        if os.getpid() != self._process:
            raise RuntimeError(f"a rank's child process is {doing}; only ranks take part in a job")
        with self._lock:
            if self._interrupted:
                launch.abort("was interrupted in a collective, and is out of step with the others")
            self._interrupted = True
            if disagreement := self._announce(doing, self.timeout):
                self._interrupted = False
                raise RuntimeError(disagreement)
            self._moving = doing, time.monotonic()
            try:
                yield
            finally:
                self._moving = None
            self._interrupted = False

    def _watch(self) -> None:
        """MPI would wait for ever on a link that is lost while data moves."""
        while True:
            time.sleep(_WATCH_SECONDS)
            if (moving := self._moving) and time.monotonic() - moving[1] > self.timeout:
                _give_up(moving[0], self.timeout)

    def _announce(self, doing: str, timeout: float) -> str | None:
        """Tell all ranks, and say how they differ if they do."""
        notices, text, start = self._notices, doing.encode(), time.monotonic()
        notices[self.rank] = b"%08x%s" % (zlib.crc32(text), text)
        request = self._world.Iallgather(self._mpi.IN_PLACE, notices.view(np.uint8))
        while not request.Test():
            if (waited := time.monotonic() - start) > timeout:
                _give_up(doing, timeout)
            if waited < _SPIN_SECONDS:
                os.sched_yield()
            else:  # leave the core to a rank that is still working
                time.sleep(max(_NAP_SECONDS, min(waited / 100, 0.05)))
        found = notices.tolist()
        if len(set(found)) == 1:
            return None
        deeds = {
            found.index(x): x[8:].decode(errors="ignore").partition("\n")[0] for x in set(found)
        }
        return _disagreement(dict(sorted(deeds.items())))

    def _leave(self) -> None:
        if os.getpid() != self._process or self._mpi.Is_finalized():
            return
        if self._interrupted:
            launch.abort("left in the middle of a collective")
        try:
            disagreement = self._announce(_LEAVING, float("inf"))
        except KeyboardInterrupt:
            launch.abort("was interrupted while it waited for the others to finish")
        if disagreement:
            launch.abort(f"left early: {disagreement}")

    # Moving, on flat arrays inside `together`

    def all_reduce(self, source: NDArray[Any], target: NDArray[Any], how: str) -> None:
        in_place = source.ctypes.data == target.ctypes.data
        for piece in _pieces(target, _PIECE_BYTES):
            sent = self._mpi.IN_PLACE if in_place else source[piece]
            self._world.Allreduce(sent, target[piece], self._reductions[how])

    def broadcast(self, source: NDArray[Any], target: NDArray[Any], root: int) -> None:
        if self.rank == root and source.ctypes.data != target.ctypes.data:
            target[:] = source
        for piece in _pieces(target, _MOST_BYTES):
            self._world.Bcast(target[piece], root)

    def all_gather(self, source: NDArray[Any], target: NDArray[Any]) -> None:
        if target.nbytes <= _MOST_BYTES:
            self._world.Allgather(source, target)
        else:
            for root, row in enumerate(target.reshape(self.size, -1)):
                self.broadcast(source, row, root)


def _give_up(doing: str, timeout: float) -> NoReturn:
    launch.abort(
        f"waited {timeout:g} s for the other ranks while {doing} (if they are merely slow, raise "
        "the timeout of init_process_group)"
    )


def _pieces(array: NDArray[Any], nbytes: int) -> list[slice]:
    step = nbytes // array.itemsize
    return [slice(start, start + step) for start in range(0, array.size, step)]


def _disagreement(deeds: dict[int, str]) -> str:
    remedy = "every rank must make the same collective calls, in the same order, on like tensors"
    if _LEAVING in deeds.values():
        remedy = "give every rank the same number of steps, as DistributedSampler does"
    elif all("'s gradients" in deed for deed in deeds.values()):
        remedy = "if ranks use different parameters, pass find_unused_parameters=True"
    return f"{', but '.join(f'rank {rank} is {deed}' for rank, deed in deeds.items())}; {remedy}"
