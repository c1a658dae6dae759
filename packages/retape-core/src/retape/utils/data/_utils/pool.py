"""A loader's worker processes, as the caller sees them.

Each worker has a connection of its own and answers in order, so there is no lock that a dying
process could take with it. Closing a connection, which death does too, dismisses the worker.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import multiprocessing
import multiprocessing.util
import os
import signal
import time
import weakref
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, wait
from typing import TYPE_CHECKING, Any

import retape
from retape.utils.data._utils import messages
from retape.utils.data._utils.fetch import Exhausted, Fetcher
from retape.utils.data._utils.serving import GRACE, Failure, Job, Task, WorkerInit, serve
from retape.utils.data._utils.shared_memory import ShmReader

if TYPE_CHECKING:
    from retape.utils.data.dataloader import DataLoader

_connections: weakref.WeakSet[Connection] = weakref.WeakSet()


def _disown() -> None:
    """A forked process must not hold the caller's ends open."""
    for connection in list(_connections):
        connection.close()


os.register_at_fork(after_in_child=_disown)


class _Worker:
    def __init__(self, context: Any, number: int, job: Job) -> None:
        self.number, self.reader, self.init = number, ShmReader(), WorkerInit(job)
        self.seed: int | None = None
        self.exhausted = False
        self.connection, theirs = context.Pipe()
        _connections.add(self.connection)
        with theirs:
            arguments = number, self.init, theirs
            self.process = context.Process(target=serve, args=arguments, daemon=True)
            self.process.start()

    def send_init(self) -> None:
        pickled, self.init.pickled = self.init.pickled, b""
        if pickled:
            with contextlib.suppress(ConnectionError):  # waiting for it will tell how it died
                self.connection.send_bytes(pickled)

    def request(self, key: Any) -> None:
        seed, self.seed = self.seed, None
        with contextlib.suppress(ConnectionError):
            self.connection.send(Task(key, seed, self.reader.returns()))

    def death(self) -> RuntimeError:
        self.process.join(GRACE)
        status = self.process.exitcode or 0
        cause = f"with exit code {status}; anything that it printed is above"
        if status < 0:
            cause = f"from signal {-status} ({signal.strsignal(-status)})"
            cause += ", perhaps for lack of memory" * (-status == signal.SIGKILL)
        return RuntimeError(
            f"DataLoader worker {self.number} (pid {self.process.pid}) exited unexpectedly "
            f"{cause}. To debug the dataset in this process, use num_workers=0"
        )


def _dismiss(workers: list[_Worker]) -> None:
    try:
        for worker in workers:
            worker.connection.close()
            worker.reader.forget()
        deadline = time.monotonic() + GRACE
        for worker in workers:
            worker.process.join(max(deadline - time.monotonic(), 0))
    finally:
        for worker in workers:
            worker.process.kill()
            worker.process.join()
        workers.clear()


def _rank() -> int:
    """Ranks are usually seeded alike, yet their workers must differ."""
    joined = hasattr(retape.distributed, "is_initialized") and retape.distributed.is_initialized()
    return retape.distributed.get_rank() if joined else 0  # a plugin provides both


class WorkerPool:
    """Workers that end when this object dies, at the latest."""

    def __init__(self, loader: DataLoader[Any], fetcher: Fetcher) -> None:
        self._timeout, self._in_order = loader.timeout, loader.in_order
        self._ahead, self._persistent = loader.prefetch_factor or 2, loader.persistent_workers
        self._workers: list[_Worker] = []
        self._owing = collections.deque[_Worker]()  # one entry for each batch, oldest first
        self._keys: Iterator[Any] = iter(())
        self._epoch, self._finished, self._process = 0, False, os.getpid()
        # Unlike weakref's, this finalizer does nothing in a forked process.
        self._stop = multiprocessing.util.Finalize(self, _dismiss, (self._workers,), exitpriority=0)
        context = loader.multiprocessing_context or multiprocessing.get_context()
        job = Job(fetcher, loader.worker_init_fn, loader.num_workers, retape.get_default_dtype())
        with self._or_stop():
            for number in range(job.workers):
                self._workers.append(_Worker(context, number, job))
            for worker in self._workers:
                worker.send_init()

    @property
    def running(self) -> bool:
        return bool(self._workers) and self._process == os.getpid()

    @contextlib.contextmanager
    def _or_stop(self) -> Iterator[None]:
        """After an interruption a message may be half read, so the workers cannot go on."""
        try:
            yield
        except BaseException:
            self._stop()
            raise

    def begin(self, keys: Iterator[Any], seed: int) -> Callable[[], Any]:
        """Start an epoch, and return a function that gives its next batch."""
        with self._or_stop():
            while self._owing:  # to an epoch that was abandoned
                self._collect()
            self._keys, self._epoch, self._finished = keys, self._epoch + 1, False
            for place, worker in enumerate(self._workers, _rank() * len(self._workers)):
                worker.seed, worker.exhausted = seed + place, False
            for worker in self._workers * self._ahead:
                self._request(worker)
        return functools.partial(self._next, self._epoch)

    def _next(self, epoch: int) -> Any:
        if epoch != self._epoch:
            raise RuntimeError(
                "DataLoader: persistent workers serve one iterator at a time, and a newer one has "
                "begun; use a second loader, or persistent_workers=False"
            )
        while not self._finished:
            if not self.running:
                raise RuntimeError(
                    "DataLoader: this iterator's workers were stopped by an error or by Ctrl-C, or "
                    "belong to another process; iterate over the loader again"
                )
            if not self._owing:
                self._finished = True
                break
            with self._or_stop():
                worker, message = self._collect()
                batch = message.open()
                worker.exhausted |= isinstance(batch, Failure) and batch.exhausted
                self._request(worker)
            if not isinstance(batch, Failure):
                return batch
            if not batch.exhausted:
                raise batch.error()
        if not self._persistent:
            self._stop()
        raise Exhausted

    def _request(self, worker: _Worker) -> None:
        for key in itertools.islice(self._keys, 0 if worker.exhausted else 1):
            worker.request(key)
            self._owing.append(worker)

    def _collect(self) -> tuple[_Worker, messages.BatchMessage]:
        awaited = [self._owing[0]] if self._in_order else list(self._owing)
        sentinels = {worker.process.sentinel: worker for worker in self._workers}
        ready = wait([*sentinels, *{w.connection for w in awaited}], self._timeout or None)
        if not ready:
            raise RuntimeError(
                f"DataLoader timed out after {self._timeout} seconds, waiting for worker "
                f"{awaited[0].number}; raise timeout, or look for a hang in the dataset"
            )
        for sentinel in sentinels.keys() & ready:
            raise sentinels[sentinel].death()
        worker = next(worker for worker in awaited if worker.connection in ready)
        self._owing.remove(worker)
        try:
            return worker, messages.receive(worker.connection, worker.reader)
        except (EOFError, OSError):
            worker.process.join(GRACE)
            if worker.process.is_alive():
                raise
            raise worker.death() from None
