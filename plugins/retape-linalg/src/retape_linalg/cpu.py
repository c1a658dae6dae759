"""Runs a routine's tasks on the CPU's threads."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from retape.plugin import Plan, ceil_div, cpu

COLUMNS = 256  # of a solve, in one task; the loop over them is vectorised
_WORK_IN_GRAIN = 1 << 14


@functools.cache
def _kernel(routine: Callable[..., None]) -> cpu.kernel:
    compiled = cpu.inline(routine)

    def run(start: int, stop: int, arguments: tuple[Any, ...]) -> None:
        for task in range(start, stop):
            compiled(task, *arguments)

    run.__name__ = f"small_{routine.__name__}"
    return cpu.kernel(run)


def launch(
    plan: Plan, routine: Callable[..., None], arguments: tuple[Any, ...], tasks: int, work: int
) -> None:
    """`work` is roughly the operations in one task."""
    plan.launch(_kernel(routine), arguments, count=tasks, grain=ceil_div(_WORK_IN_GRAIN, work + 16))
