"""The life of a worker process."""

from __future__ import annotations

import contextlib
import gc
import os
import pickle
import queue
import signal
import threading
import time
import traceback
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy.random  # noqa: F401 (every worker seeds it, so it must be whole before the fork)

import retape
from retape.utils.data._utils import messages, worker
from retape.utils.data._utils.fetch import Exhausted, Fetcher
from retape.utils.data._utils.seeds import seed_everything
from retape.utils.data._utils.shared_memory import Return, ShmWriter

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

GRACE = 2.0
"""Seconds that a dismissed worker has to finish what it is doing."""


class Job(NamedTuple):
    fetcher: Fetcher
    init: Callable[[int], object] | None
    workers: int
    default_dtype: retape.dtype


class Task(NamedTuple):
    """A request for one batch. An epoch's first has its `seed`."""

    key: Any
    seed: int | None
    returns: list[Return]


class WorkerInit:
    """A job, which a forked worker inherits and a spawned one gets through its connection.

    Among a spawned process's arguments, a large dataset would hang the caller for ever if the
    process died before it had read them. It is still pickled then, as locks and queues demand.
    """

    def __init__(self, job: Job | None = None) -> None:
        self.job, self.pickled = job, b""

    def __reduce__(self) -> tuple[Any, ...]:
        self.pickled = bytes(ForkingPickler.dumps(self.job))
        return WorkerInit, ()


class Failure:
    """An exception on its way to the caller."""

    def __init__(self, error: Exception, number: int) -> None:
        self.exhausted = isinstance(error, Exhausted)
        self._summary = f"{type(error).__name__}: {error}"
        trace = "".join(traceback.format_exception(error)).rstrip()
        self._note = (
            f"\nCaught {type(error).__name__} in DataLoader worker process {number}:\n{trace}"
        )
        self._pickled = b""
        with contextlib.suppress(Exception):
            self._pickled = pickle.dumps(error)

    def error(self) -> Exception:
        error: Exception
        try:
            error = pickle.loads(self._pickled)
        except Exception:  # many exceptions with arguments of their own cannot be rebuilt
            error = RuntimeError(self._summary)
        error.add_note(self._note)
        return error


class _Server:
    def __init__(self, number: int, job: Job | bytes) -> None:
        self._number, self._job, self._initialised = number, job, False
        self._broken: Failure | None = None

    def answer(self, task: Task) -> Any:
        if task.seed is not None:
            self._broken = None
            try:
                self._begin(task.seed)
            except Exception as error:
                self._broken = Failure(error, self._number)
        return self._broken or self._fetcher.fetch(task.key)

    def _begin(self, seed: int) -> None:
        if isinstance(self._job, bytes):
            self._job = pickle.loads(self._job)
        job, self._fetcher = self._job, self._job.fetcher
        worker.info = worker.WorkerInfo(self._number, job.workers, seed, job.fetcher.dataset)
        seed_everything(seed)
        if not self._initialised:
            retape.set_default_dtype(job.default_dtype)
            if job.init is not None:
                job.init(self._number)
            self._initialised = True
        job.fetcher.restart()


def _listen(
    connection: Connection, writer: ShmWriter, tasks: queue.SimpleQueue[Task | None]
) -> None:
    """Keeps the caller from ever waiting to send, and ends the process if the caller has gone."""
    try:
        while True:
            task = connection.recv()
            writer.take_back(task.returns)
            tasks.put(task)
    except (EOFError, OSError):
        tasks.put(None)
        time.sleep(GRACE)
    except Exception:
        traceback.print_exc()
    os._exit(1)


def serve(number: int, init: WorkerInit, connection: Connection) -> None:
    # Ctrl-C reaches the whole process group, and is the caller's to handle.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    gc.freeze()  # a collection would copy the pages of every inherited object
    retape.set_num_threads(1)
    # Once glibc has freed a block this large, it keeps the memory of smaller ones, such as images,
    # instead of faulting it in again for each sample.
    bytes(24 << 20)
    retape.set_default_device(None)
    worker.writer = writer = ShmWriter()
    tasks = queue.SimpleQueue[Task | None]()
    with contextlib.suppress(EOFError, ConnectionError):  # the caller has gone
        server = _Server(number, init.job or connection.recv_bytes())
        threading.Thread(target=_listen, args=(connection, writer, tasks), daemon=True).start()
        for task in iter(tasks.get, None):
            messages.send(connection, writer, *_reply(server, task, writer, number))


def _reply(
    server: _Server, task: Task, writer: ShmWriter, number: int
) -> tuple[bytes, list[messages.Loan]]:
    try:
        return messages.pack(lambda: server.answer(task), writer)
    except Exception as error:
        return pickle.dumps(Failure(error, number)), []
