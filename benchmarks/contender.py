"""What runs in a contender's process, or in each of its ranks."""

from __future__ import annotations

import importlib
import time
from types import ModuleType

from benchmarks.tasks import PARALLEL_TASKS, TASKS, Step

_CHECKED_STEPS = 3
_fw: ModuleType
_step: Step


def prepare(framework: str, mode: str, task: str, device: str) -> list[float]:
    """Build the task and warm it up; gives the losses of its first steps."""
    global _fw, _step
    _fw = importlib.import_module(framework)
    _step = (TASKS | PARALLEL_TASKS)[task](_fw, device, mode)
    return [_step().item() for _ in range(_CHECKED_STEPS)]


def seconds_per_step(duration: float) -> float:
    """Take ever more steps until they last `duration`. Reading a result waits for a GPU."""
    step, count = _step, 1
    while True:
        start = time.perf_counter()
        for _ in range(count):
            result = step()
        result.item()
        if (elapsed := _slowest(time.perf_counter() - start)) >= duration:
            return elapsed / count
        count = max(2 * count, int(1.2 * count * duration / elapsed))


def _slowest(seconds: float) -> float:
    """Ranks must take the same number of steps."""
    if not _fw.distributed.is_initialized():
        return seconds
    longest = _fw.tensor(seconds, dtype=_fw.float64)
    _fw.distributed.all_reduce(longest, _fw.distributed.ReduceOp.MAX)
    return float(longest)
