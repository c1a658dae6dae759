"""What is timed, written once for retape and for PyTorch."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from benchmarks import workloads

Step = Callable[[], Any]
"""Does the work once, and gives a one-element tensor that all contenders must agree on."""

MODES = ("undecorated", "reading", "compiled", "pure", "eager")
LOOP_MODES = MODES[:2]
"""A plain loop once it is hot, and one that also reads the loss before `backward`."""

HOT_STEPS = 100
WORLD_SIZE = 2
_BATCHES = (1, 2, 4, 8, 16)

PARALLEL_TASKS = {
    f"ddp_resnet50_batch{n}": partial(workloads.parallel_resnet50, batch=n) for n in _BATCHES
}
"""Each rank of a job does these, on a batch of its own."""

WORKLOADS: dict[str, Callable[..., workloads.Workload]] = {
    **{f"resnet50_batch{n}": partial(workloads.resnet50, batch=n) for n in _BATCHES},
    "gradient_penalty": workloads.gradient_penalty,
    "burgers": workloads.burgers,
    "beam": workloads.beam,
    "navier_stokes": workloads.navier_stokes,
    "poisson": workloads.poisson,
    "force_field": workloads.force_field,
    "changing_force_field": workloads.changing_force_field,
    "gpt": workloads.gpt,
    "lstm": workloads.lstm,
    "transformer": workloads.transformer,
    "long_burgers": partial(workloads.burgers, batch=20480),
    "deep_burgers": partial(workloads.burgers, depth=31),  # 30 square layers, not 3
    **PARALLEL_TASKS,
}
IMAGE_TASKS = {task for task in WORKLOADS if "resnet" in task or task == "gradient_penalty"}
LAPLACIAN_TASKS = {"navier_stokes", "poisson"}
JAX_TASKS = (
    IMAGE_TASKS | LAPLACIAN_TASKS | {x for x in WORKLOADS if x.endswith(("burgers", "beam"))}
)
CHANGING_TASKS = {"changing_force_field"}
"""Their Python differs from step to step, so they cannot be captured or be pure."""
_CALLS: dict[str, Callable[[Any, Any], Any]] = {
    "mul": operator.mul,
    "sum": lambda x, y: x.sum(),
    "index": lambda x, y: x[0],
}
"""The fixed cost of calls that record a gradient."""

TASKS = ["add", *_CALLS, *WORKLOADS]


def step_of(task: str, fw: ModuleType, device: str, mode: str) -> Step:
    function: Callable[..., Any]
    if task == "add":
        function, batch = operator.add, tuple(fw.tensor([x], device=device) for x in (1.5, 2.25))
    elif task in _CALLS:
        operands = (fw.tensor([x], device=device, requires_grad=True) for x in (1.5, 2.25))
        function, batch = _CALLS[task], tuple(operands)
    else:
        workload = WORKLOADS[task](fw, device)
        function, batch = workload.step, workload.batch
    if mode in ("compiled", "pure"):
        function = fw.compile(function, **({"pure": True} if mode == "pure" else {}))
    return partial(function, *batch, **({"reads_loss": True} if mode == "reading" else {}))


def warming_steps(task: str, mode: str) -> int:
    """The steps after which a task is at its full speed. Each range of sizes gets hot by itself."""
    if task in CHANGING_TASKS and mode != "eager":
        return 4 * HOT_STEPS
    return HOT_STEPS if mode in LOOP_MODES else 6


def modes_of(task: str) -> tuple[str, ...]:
    """A loop would drop the results of single calls, which nothing reads."""
    if task in CHANGING_TASKS:
        return tuple(mode for mode in MODES if mode != "pure")
    return (
        MODES if task in WORKLOADS else ("eager",) if task in _CALLS else MODES[len(LOOP_MODES) :]
    )
