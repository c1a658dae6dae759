"""Time retape against its peers, and print Markdown tables.

Each contender has a process of its own, and they take turns. No row is timed unless its first
losses follow eager PyTorch's.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib.metadata
import importlib.util
import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import loader, peak, processes, tables
from benchmarks.contender import (
    PEERS,
    Contender,
    operations_per_step,
    peak_bytes,
    peers_in,
    prepare,
    seconds_per_step,
    warm_up,
)
from benchmarks.tasks import (
    MODES,
    PARALLEL_TASKS,
    TASKS,
    WORKLOADS,
    WORLD_SIZE,
    modes_of,
)

_ROWS = [*TASKS, *loader.WORKERS]
_Rows = Iterator[tuple[str, list[dict[str, Any]]]]
_CACHES = "RETAPE_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"


def check_losses(label: str, found: Sequence[float], expected: Sequence[float]) -> None:
    """The first loss must match, and training must move it as it moves PyTorch's."""
    moved, should_move = (np.subtract(losses, losses[0]) for losses in (found, expected))
    starts_alike = np.isclose(found[0], expected[0], rtol=5e-3, atol=0)
    if not starts_alike or not np.allclose(moved, should_move, rtol=0.1, atol=0):
        sys.exit(f"{label}: the losses {found} do not follow PyTorch's {expected}")


class _Entry:
    """A contender in one row, with its process and the record of what was measured."""

    def __init__(
        self, task: str, who: Contender, options: argparse.Namespace, stack: contextlib.ExitStack
    ) -> None:
        self.task, self.who = task, who
        self._device = options.device if who.name in MODES else options.peer_device
        empty = stack.enter_context(tempfile.TemporaryDirectory())
        settings: Any = dict.fromkeys(_CACHES, empty) if options.cold else {}
        settings["RETAPE_COMPILE"] = "0" if who.name == "eager" else "1"
        self._started, ranks = time.perf_counter(), WORLD_SIZE if task in PARALLEL_TASKS else 1
        self.run = stack.enter_context(processes.start(ranks, **settings))
        self.record: dict[str, Any] = who._asdict()

    def prepare(self) -> None:
        self.record["losses"] = self.run(prepare, self.who, self.task, self._device)
        self.record["start"] = time.perf_counter() - self._started
        if self.who.name in MODES:
            self.run(warm_up, self.task, self.who.name)

    def check(self, reference: _Entry) -> None:
        check_losses(f"{self.task}, {self.who}", self.record["losses"], reference.record["losses"])


def _contenders(task: str, options: argparse.Namespace) -> list[Contender]:
    peers = peers_in(task, options.peer_device)
    ours = [Contender(mode) for mode in modes_of(task) if mode in options.mode]
    return [*(c for c in peers if c.name in ("PyTorch", *options.peers)), *ours]


def _timed(entries: Sequence[_Entry], options: argparse.Namespace) -> list[dict[str, Any]]:
    runs = {entry: entry.run for entry in entries}
    rest = processes.REST if options.device == "cpu" else 0
    times = processes.take_turns(runs, options.rounds, seconds_per_step, options.seconds, rest=rest)
    return [{**x.record, "seconds": times[x], "bytes": x.run(peak_bytes)} for x in entries]


def _one_by_one(options: argparse.Namespace) -> _Rows:
    """Each task, with a record for each of its contenders."""
    for task in options.tasks:
        if task in loader.WORKERS:
            times = loader.measure(task, options.vision_python, options.rounds)
            yield task, [{**c._asdict(), "seconds": seconds} for c, seconds in times.items()]
            continue
        with contextlib.ExitStack() as stack:
            entries = []
            for who in _contenders(task, options):
                entries.append(_Entry(task, who, options, stack))
                entries[-1].prepare()
                entries[-1].check(entries[0])
            records = _timed(entries, options)
        yield task, records


def _together(options: argparse.Namespace, problems: list[str]) -> _Rows:
    """All contenders of all rows get ready at once. Those that fail or are late are left out."""
    entries = [(task, who) for task in options.tasks for who in _contenders(task, options)]
    with ThreadPoolExecutor(len(entries)) as threads, contextlib.ExitStack() as stack:

        def enter(task: str, who: Contender) -> _Entry:
            return _Entry(task, who, options, stack)

        started = list(threads.map(enter, *zip(*entries)))
        jobs = {entry: threads.submit(entry.prepare) for entry in started}
        late = wait(jobs.values(), options.together).not_done
        ready: dict[str, list[_Entry]] = {task: [] for task in options.tasks}
        for entry, job in jobs.items():
            try:
                if job in late:
                    sys.exit(f"not ready in {options.together} s")
                job.result()
                entry.check([*ready[entry.task], entry][0])
                del entry.record["start"]  # it has shared the cores
                ready[entry.task].append(entry)
            except SystemExit as problem:
                entry.run.kill()
                problems.append(f"Left out {entry.task}, {entry.who}: {problem}")
        for task, row in ready.items():
            if row and row[0].who.name == "PyTorch":
                yield task, _timed(row, options)


def _machine(device: str) -> str:
    import retape
    from retape._runtime.cpu import target

    cpu = f"{target.NAME}, {retape.get_num_threads()} threads"
    return cpu if device == "cpu" else retape.cuda.get_device_name(device)


def _selected(rows: Sequence[str]) -> list[str]:
    """The tasks that these names, or their first words, stand for."""
    return [t for t in _ROWS if not rows or any(f"{t}_".startswith(f"{row}_") for row in rows)]


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.report", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", help=f"names or their first words: {', '.join(_ROWS)}")
    add("--mode", nargs="+", choices=MODES, default=MODES, help="retape's modes; default: each")
    add("--device", default="cpu")
    add("--peer-device", help="default: the same")
    add("--together", type=int, metavar="SECONDS", help="prepare all at once, for at most so long")
    add("--peers", nargs="*", choices=PEERS, help="besides eager PyTorch; default: all installed")
    add("--vision-python", metavar="PATH", help="a Python with torchvision, for the loader's rows")
    processes.add_turn_options(parser, seconds=1)
    add("--cold", action="store_true", help="start each contender with an empty cache")
    add("--json", type=Path, metavar="FILE", help="also write every measurement here")
    options = parser.parse_args()
    options.peer_device = options.peer_device or options.device
    for row in options.rows:
        if not _selected([row]):
            parser.error(f"no row is named {row!r}; choose from {', '.join(_ROWS)}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.vision_python:
        if not (python := shutil.which(options.vision_python)):
            parser.error(f"--vision-python: there is no program {options.vision_python}")
        options.vision_python = os.path.abspath(python)
    if options.peers is None:
        options.peers = [x for x in PEERS if x != "JAX" or importlib.util.find_spec("jax")]
    barred = {task: "runs only on the CPU" for task in PARALLEL_TASKS if options.device != "cpu"}
    barred |= {
        task: "needs --vision-python" for task in loader.WORKERS if not options.vision_python
    }
    if options.together:
        barred |= dict.fromkeys(loader.WORKERS, "cannot run with --together")
    options.tasks = [task for task in _selected(options.rows) if task not in barred]
    for task in barred.keys() & _selected(options.rows) if options.rows else ():
        parser.error(f"{task} {barred[task]}")
    return options


def main() -> None:
    options = _options()
    names = "torch", *(["jax"] if "JAX" in options.peers else [])
    versions = {name: importlib.metadata.version(name) for name in names}
    report: dict[str, Any] = {"machine": _machine(options.device), "versions": versions, "rows": []}
    print(f"{report['machine']}; {', '.join(map(' '.join, versions.items()))}.", end=" ")
    print(f"Medians of {options.rounds} rounds, with the range of each ratio.\n")
    print(tables.SPEED_HEAD, flush=True)
    problems: list[str] = []
    for task, records in _together(options, problems) if options.together else _one_by_one(options):
        row: dict[str, Any] = {"task": task, "contenders": records}
        if options.device == "cpu" and task in WORKLOADS.keys() - PARALLEL_TASKS.keys():
            with processes.start() as run:
                row["operations"] = run(operations_per_step, task)
                row["peak_operations_per_second"] = run(peak.operations_per_second)
        report["rows"].append(row)
        print(*tables.speed_lines(row), sep="\n", flush=True)
        if options.json:
            options.json.write_text(json.dumps(report, indent=1))
    print("", *tables.cost_lines(report["rows"]), sep="\n")
    if problems:
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    main()
