"""Time pure steps with each mode of differentiation forced in turn, and print a Markdown table."""

from __future__ import annotations

import argparse
import contextlib
import importlib
from collections.abc import Callable
from unittest import mock

import numpy as np

from benchmarks import contender, processes, tables

TASKS = "navier_stokes", "poisson", "burgers", "beam"
_MODES = "reverse", "forward"


def prepare(mode: str, task: str) -> tuple[list[float], bool]:
    """Build the task in this mode. Gives its first losses, and whether retape would go forward."""
    choices = []

    def force(question: str, graph: object, decide: Callable[[], bool]) -> bool:
        choices.append(decide())
        return mode == "forward"

    with mock.patch("retape._compiler.graph_cache.decided", force):
        losses = contender.prepare(contender.Contender("pure"), task, "cpu")
        contender.warm_up(task, "pure")
    return losses, choices[-1]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.modes", description=__doc__)
    parser.add_argument("start", nargs="?", default="", help="chooses rows by their first letters")
    processes.add_turn_options(parser)
    options = parser.parse_args()
    # Under its real name, the module's functions can be sent to other processes.
    module = importlib.import_module("benchmarks.modes")
    print(tables.head("Task", "Reverse", "Forward", "Ratio", "Chosen"))
    for task in (name for name in TASKS if name.startswith(options.start)):
        with contextlib.ExitStack() as stack:
            runs = {mode: stack.enter_context(processes.start()) for mode in _MODES}
            (expected, chosen), (found, _) = (runs[x](module.prepare, x, task) for x in _MODES)
            np.testing.assert_allclose(found, expected, 1e-4, err_msg=task)
            timing = contender.seconds_per_step, options.seconds
            reverse, forward = processes.take_turns(runs, options.rounds, *timing).values()
        durations = map(tables.duration, (reverse, forward))
        row = tables.line(task, *durations, tables.ratio(reverse, forward), _MODES[chosen])
        print(row, flush=True)


if __name__ == "__main__":
    main()
