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
from collections.abc import Sequence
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
    LOOP_MODES,
    MODES,
    PARALLEL_TASKS,
    TASKS,
    WORKLOADS,
    WORLD_SIZE,
    modes_of,
)

_ROWS = [*TASKS, *loader.WORKERS]
_CACHES = "RETAPE_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"


def check_losses(label: str, found: Sequence[float], expected: Sequence[float]) -> None:
    """The first loss must match, and training must move it as it moves PyTorch's."""
    moved, should_move = (np.subtract(losses, losses[0]) for losses in (found, expected))
    starts_alike = np.isclose(found[0], expected[0], rtol=5e-3, atol=0)
    if not starts_alike or not np.allclose(moved, should_move, rtol=0.1, atol=0):
        sys.exit(f"{label}: the losses {found} do not follow PyTorch's {expected}")


def _measure(task: str, options: argparse.Namespace) -> list[dict[str, Any]]:
    """A record for each contender."""
    if task in loader.WORKERS:
        times = loader.measure(task, options.vision_python, options.rounds)
        return [{**c._asdict(), "seconds": seconds} for c, seconds in times.items()]
    peers = [c for c in peers_in(task, options.device) if c.name in ("PyTorch", *options.peers)]
    ours = [Contender(mode) for mode in modes_of(task) if mode in options.mode]
    runs, records = {}, {}
    with contextlib.ExitStack() as stack:
        for c in (*peers, *ours):
            empty = stack.enter_context(tempfile.TemporaryDirectory())
            settings: Any = dict.fromkeys(_CACHES, empty) if options.cold else {}
            settings["RETAPE_COMPILE"] = "0" if c.name == "eager" else "1"
            started, ranks = time.perf_counter(), WORLD_SIZE if task in PARALLEL_TASKS else 1
            runs[c] = stack.enter_context(processes.start(ranks, **settings))
            losses = runs[c](prepare, c, task, options.device)
            records[c] = {**c._asdict(), "losses": losses, "start": time.perf_counter() - started}
            check_losses(f"{task}, {c}", losses, records[peers[0]]["losses"])
            if c.name in (*LOOP_MODES, "pure"):
                runs[c](warm_up, c.name)
        times = processes.take_turns(runs, options.rounds, seconds_per_step, options.seconds)
        return [{**records[c], "seconds": times[c], "bytes": runs[c](peak_bytes)} for c in runs]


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
    add("--peers", nargs="*", choices=PEERS, help="besides eager PyTorch; default: all installed")
    add("--vision-python", metavar="PATH", help="a Python with torchvision, for the loader's rows")
    add("--rounds", type=int, default=5)
    add("--seconds", type=float, default=1, help="the least that a turn lasts")
    add("--cold", action="store_true", help="start each contender with an empty cache")
    add("--json", type=Path, metavar="FILE", help="also write every measurement here")
    options = parser.parse_args()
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
    for task in options.tasks:
        row: dict[str, Any] = {"task": task, "contenders": _measure(task, options)}
        if options.device == "cpu" and task in WORKLOADS.keys() - PARALLEL_TASKS.keys():
            with processes.start() as run:
                row["operations"] = run(operations_per_step, task)
                row["peak_operations_per_second"] = run(peak.operations_per_second)
        report["rows"].append(row)
        print(*tables.speed_lines(row), sep="\n", flush=True)
        if options.json:
            options.json.write_text(json.dumps(report, indent=1))
    print("", *tables.cost_lines(report["rows"]), sep="\n")


if __name__ == "__main__":
    main()
