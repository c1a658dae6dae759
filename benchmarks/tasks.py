"""What is timed, on either framework."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from types import ModuleType
from typing import Any

from benchmarks import workloads

Step = Callable[[], Any]
"""Does the work once, and gives a one-element tensor that both frameworks must agree on."""

MODES = ("eager", "compiled")


def modes_of(fw: ModuleType) -> tuple[str, ...]:
    return MODES if hasattr(fw, "compile") else MODES[:1]


def _in_mode(fw: ModuleType, mode: str, function: Callable[..., Any], *arguments: Any) -> Step:
    return functools.partial(fw.compile(function) if mode == "compiled" else function, *arguments)


def _add(fw: ModuleType, device: str, mode: str) -> Step:
    x, y = fw.tensor([1.5], device=device), fw.tensor([2.25], device=device)
    return _in_mode(fw, mode, operator.add, x, y)


def _training(build: Callable[..., workloads.Workload], **size: int) -> Callable[..., Step]:
    def prepare(fw: ModuleType, device: str, mode: str) -> Step:
        workload = build(fw, device, **size)
        return _in_mode(fw, mode, workload.step, *workload.batch)

    return prepare


TASKS: dict[str, Callable[[ModuleType, str, str], Step]] = {
    "add": _add,
    "resnet50_batch1": _training(workloads.resnet50, batch=1),
    "resnet50_batch16": _training(workloads.resnet50, batch=16),
    "burgers": _training(workloads.burgers),
    "beam": _training(workloads.beam),
    "gradient_penalty": _training(workloads.gradient_penalty),
}

WORLD_SIZE = 2
PARALLEL_TASKS = {
    f"ddp_resnet50_batch{batch}": _training(workloads.parallel_resnet50, batch=batch)
    for batch in (1, 2, 4, 8, 16)
}
"""Each rank of a job does these, on a batch of its own."""
