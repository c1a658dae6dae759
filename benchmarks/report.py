"""Time retape against eager PyTorch, and print a Markdown table.

Each contender has a process of its own, and they take turns, so that a drift in the machine's
speed touches all alike. No row is timed unless its first losses follow PyTorch's.
"""

from __future__ import annotations

import argparse
import importlib.metadata
import multiprocessing
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import numpy as np

import retape
from benchmarks import ranks
from benchmarks.contender import prepare, seconds_per_step
from benchmarks.tasks import PARALLEL_TASKS, TASKS, WORLD_SIZE, modes_of
from retape._devices.cpu import pool, target

_ROWS = [*TASKS, *PARALLEL_TASKS]
_REST = 0.25  # seconds between turns, in which the last contender's threads stop spinning


class _Contender(NamedTuple):
    framework: str
    mode: str


_TORCH = _Contender("torch", "eager")


@contextmanager
def _process() -> Iterator[ranks.Run]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        yield lambda *call: process.submit(*call).result()


def check_losses(label: str, found: Sequence[float], expected: Sequence[float]) -> None:
    """The first loss must match, and training must move it as it moves PyTorch's."""
    moved, should_move = (np.subtract(losses, losses[0]) for losses in (found, expected))
    starts_alike = np.isclose(found[0], expected[0], rtol=5e-3, atol=0)
    if not starts_alike or not np.allclose(moved, should_move, rtol=0.1, atol=0):
        sys.exit(f"{label}: the losses {found} do not follow PyTorch's {expected}")


def _measure(
    task: str, contenders: Sequence[_Contender], options: argparse.Namespace
) -> dict[_Contender, list[float]]:
    """Each contender's seconds per step, in each round."""
    with ExitStack() as stack:
        runs = {
            c: stack.enter_context(
                ranks.job(c.framework, WORLD_SIZE) if task in PARALLEL_TASKS else _process()
            )
            for c in contenders
        }
        losses = {c: run(prepare, *c, task, options.device) for c, run in runs.items()}
        for contender, found in losses.items():
            check_losses(f"{task}, {contender.mode}", found, losses[_TORCH])
        times: dict[_Contender, list[float]] = {c: [] for c in contenders}
        for turn in range(options.rounds):
            for c in reversed(contenders) if turn % 2 else contenders:
                time.sleep(_REST)
                times[c].append(runs[c](seconds_per_step, options.seconds))
        return times


def _duration(times: Sequence[float]) -> str:
    seconds = statistics.median(times)
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def _row(task: str, mode: str, ours: Sequence[float], theirs: Sequence[float]) -> str:
    ratios = np.divide(theirs, ours)
    ratio = f"{np.median(ratios):.2f} ({ratios.min():.2f} to {ratios.max():.2f})"
    return f"| {task} | {mode} | {_duration(ours)} | {_duration(theirs)} | {ratio} |"


def _selected(rows: Sequence[str]) -> list[str]:
    """The tasks that these names, or their first words, stand for."""
    return [t for t in _ROWS if not rows or any(f"{t}_".startswith(f"{row}_") for row in rows)]


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.report", description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"names or their first words: {', '.join(_ROWS)}")
    parser.add_argument("--mode", choices=modes_of(retape), help="retape's mode; default: each")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1, help="the least that a turn lasts")
    options = parser.parse_args()
    for row in options.rows:
        if not _selected([row]):
            parser.error(f"no row is named {row!r}; choose from {', '.join(_ROWS)}")
    options.tasks = _selected(options.rows)
    if options.device != "cpu":
        if options.rows and set(options.tasks) & set(PARALLEL_TASKS):
            parser.error("the ddp rows run only on the CPU")
        options.tasks = [task for task in options.tasks if task in TASKS]
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    return options


def main() -> None:
    options = _options()
    ours = [_Contender("retape", m) for m in modes_of(retape) if options.mode in (None, m)]
    cpu = f"{target.NAME}, {pool.thread_count()} threads"
    machine = cpu if options.device == "cpu" else retape.cuda.get_device_name(options.device)
    print(f"{machine}; PyTorch {importlib.metadata.version('torch')}, eager.", end=" ")
    if set(options.tasks) & set(PARALLEL_TASKS):
        print(f"A ddp row has {WORLD_SIZE} ranks of one thread; PyTorch's use gloo.", end=" ")
    print(f"Medians of {options.rounds} rounds, with the range of the ratio.\n")
    print("| Task | Mode | retape | PyTorch | PyTorch / retape |")
    print("| --- | --- | ---: | ---: | ---: |", flush=True)
    for task in options.tasks:
        times = _measure(task, [_TORCH, *ours], options)
        for contender in ours:
            print(_row(task, contender.mode, times[contender], times[_TORCH]), flush=True)


if __name__ == "__main__":
    main()
