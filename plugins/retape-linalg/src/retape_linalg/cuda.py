"""Runs a routine's tasks on a GPU, one in each thread."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from retape.plugin import Plan, ceil_div, cuda

COLUMNS = 1  # of a solve, in one task, so that neighbouring threads touch neighbouring addresses
_BLOCK = 64


@functools.cache
def _kernel(routine: Callable[..., None]) -> Any:
    compiled = cuda.jit(routine, device=True)

    def run(tasks: int, arguments: tuple[Any, ...]) -> None:
        task = cuda.global_index()
        if task < tasks:
            compiled(task, *arguments)

    run.__name__ = run.__qualname__ = f"small_{routine.__name__}"
    return cuda.jit(run, launch_bounds=_BLOCK)


def launch(
    plan: Plan, routine: Callable[..., None], arguments: tuple[Any, ...], tasks: int, work: int
) -> None:
    plan.launch(_kernel(routine), tasks, arguments, grid=ceil_div(tasks, _BLOCK), block=_BLOCK)
