"""Runs cases in worker processes, so that a crash or a hang fails one case and spares the rest."""

from __future__ import annotations

import enum
import faulthandler
import functools
import itertools
import multiprocessing
import os
import traceback
from collections import deque
from collections.abc import Iterator
from concurrent.futures import (
    FIRST_COMPLETED,
    Future,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
    wait,
)
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from typing import NamedTuple

import retape
from retape_testing._cases import Case, cases
from retape_testing._checks import Skipped

_THREADS = "2"  # in each worker: enough to share work between threads, without flooding the cores


class Verdict(enum.Enum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"


class _Outcome(NamedTuple):
    verdict: Verdict
    message: str = ""
    worker_is_sound: bool = True


@dataclass(frozen=True)
class Selection:
    """Samples need not pickle, so each process lists the same cases for itself."""

    plugins: tuple[str, ...]
    device: str
    quick: bool

    @property
    def cases(self) -> list[Case]:
        return _cases_of(self)


@functools.cache
def _cases_of(selection: Selection) -> list[Case]:
    found = [case for name in selection.plugins for case in cases(name, device=selection.device)]
    return [case for case in found if case.quick or not selection.quick]


def _prepare_worker() -> None:
    os.environ["OMP_NUM_THREADS"] = _THREADS
    faulthandler.enable()


def _run(selection: Selection, index: int, timeout: float) -> _Outcome:
    faulthandler.dump_traceback_later(timeout, exit=True)
    try:
        selection.cases[index].run()
    except Skipped as reason:
        return _Outcome(Verdict.SKIPPED, str(reason))
    except Exception as error:
        message = str(error) if isinstance(error, AssertionError) else traceback.format_exc(-4)
        return _Outcome(Verdict.FAILED, message, _responds(selection.device))
    finally:
        faulthandler.cancel_dump_traceback_later()
    return _Outcome(Verdict.PASSED)


def _responds(device: str) -> bool:
    """After an illegal access, a CUDA context fails every call until its process ends."""
    try:
        return bool(retape.ones(1, device=device).item() == 1)
    except Exception:
        return False


class _Worker:
    """One process, which is replaced when it dies, and the cases that it still has to run."""

    def __init__(self) -> None:
        self.indices: deque[int] = deque()
        self._process: ProcessPoolExecutor | None = None

    def start_next(self, selection: Selection, timeout: float) -> Future[_Outcome]:
        spawn = multiprocessing.get_context("spawn")
        self._process = self._process or ProcessPoolExecutor(1, spawn, _prepare_worker)
        return self._process.submit(_run, selection, self.indices[0], timeout)

    def stop(self) -> None:
        if self._process is not None:
            self._process.shutdown()
        self._process = None


def _batches(selection: Selection) -> Iterator[deque[int]]:
    """The checks of one sample share kernels, so they go to one worker, which compiles them once.

    Neighbouring samples share kernels too, so the plugins take turns.
    """
    by_plugin: dict[str, dict[int, deque[int]]] = {}
    for index, case in enumerate(selection.cases):
        by_plugin.setdefault(case.plugin, {}).setdefault(id(case.sample), deque()).append(index)
    turns = itertools.zip_longest(*(batches.values() for batches in by_plugin.values()))
    return filter(None, itertools.chain.from_iterable(turns))


def verdicts(
    selection: Selection, *, jobs: int, timeout: float
) -> Iterator[tuple[Case, Verdict, str]]:
    """Each case, as it finishes, with its verdict and the reason for any but a pass."""
    batches, workers = _batches(selection), [_Worker() for _ in range(jobs)]
    running: dict[Future[_Outcome], _Worker] = {}

    def employ(worker: _Worker) -> None:
        worker.indices = worker.indices or next(batches, deque())
        if worker.indices:
            running[worker.start_next(selection, timeout)] = worker

    try:
        for worker in workers:
            employ(worker)
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                worker = running.pop(future)
                try:
                    outcome = future.result()
                except BrokenProcessPool:
                    message = f"the worker crashed, or took over {timeout} s; see standard error"
                    outcome = _Outcome(Verdict.FAILED, message, worker_is_sound=False)
                if not outcome.worker_is_sound:
                    worker.stop()
                yield selection.cases[worker.indices.popleft()], outcome.verdict, outcome.message
                employ(worker)
    finally:
        with ThreadPoolExecutor(jobs) as threads:  # giving up a GPU takes each of them seconds
            list(threads.map(_Worker.stop, workers))
