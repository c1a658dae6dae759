"""Who takes part in a row, and what runs in a contender's process."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import os
import resource
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from benchmarks import tasks
from benchmarks.tasks import IMAGE_TASKS, PARALLEL_TASKS, Step

PEERS = ("PyTorch", "torch.compile", "CUDA graphs", "JAX")
_CHECKED_STEPS = 3
_DIRECTIONS = "reverse", "forward"
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class Contender(NamedTuple):
    """`name` heads a column, which shows the fastest of its variants."""

    name: str
    variant: str = ""


def peers_in(task: str, device: str) -> list[Contender]:
    if task not in tasks.WORKLOADS or task in tasks.CHANGING_TASKS:
        return [Contender("PyTorch")]
    names = ["PyTorch"]
    # The code that torch.compile 2.13 makes for an LSTM on the CPU raises a TypeError.
    if task not in PARALLEL_TASKS and (task, device) != ("lstm", "cpu"):
        names += ["torch.compile", *(["CUDA graphs"] if device != "cpu" else [])]
    formats = ("contiguous_format", "channels_last") if task in IMAGE_TASKS else ("",)
    found = [Contender(name, variant) for name in names for variant in formats]
    if task in tasks.JAX_TASKS - PARALLEL_TASKS.keys():
        found += [Contender("JAX", x) for x in (("",) if task in IMAGE_TASKS else _DIRECTIONS)]
    if task in tasks.LAPLACIAN_TASKS and importlib.util.find_spec("folx"):
        found.append(Contender("JAX", "folx"))
    return found


_step: Step
_distributed: Any = None  # the framework, once it has joined the other ranks


def prepare(contender: Contender, task: str, device: str) -> list[float]:
    """Build the task and warm it up; gives the losses of its first steps."""
    global _step
    ours = contender.name in tasks.MODES
    if task in PARALLEL_TASKS:
        _join_ranks("retape" if ours else "torch")
    if ours or task not in tasks.WORKLOADS:
        fw = importlib.import_module("retape" if ours else "torch")
        _step = tasks.step_of(task, fw, device, contender.name)
    else:
        peer = "jax_steps" if contender.name == "JAX" else "torch_steps"
        _step = importlib.import_module(f"benchmarks.peers.{peer}").step_of(task, device, contender)
    return [_step().item() for _ in range(_CHECKED_STEPS)]


def warm_up(task: str, mode: str) -> None:
    for _ in range(tasks.warming_steps(task, mode)):
        _step().item()


def _join_ranks(framework: str) -> None:
    global _distributed
    _distributed, options = importlib.import_module(framework), dict[str, Any]()
    if framework == "torch":
        rank, size = (int(os.environ[name]) for name in ("PMI_RANK", "PMI_SIZE"))
        store = f"file://{os.environ['BENCHMARK_FOLDER']}/store"
        options = {"init_method": store, "rank": rank, "world_size": size}
    _distributed.distributed.init_process_group("gloo", **options)


def seconds_per_step(duration: float) -> float:
    """Reading a result waits for a GPU."""
    return seconds_per_call(_step, lambda loss: loss.item(), duration)


def seconds_per_call(call: Step, wait: Callable[[Any], object], duration: float) -> float:
    """Make ever more calls until they last `duration`."""
    count = 1
    while True:
        start = time.perf_counter()
        for _ in range(count):
            result = call()
        wait(result)
        if (elapsed := _slowest(time.perf_counter() - start)) >= duration:
            return elapsed / count
        count = max(2 * count, int(1.2 * count * duration / elapsed))


def _slowest(seconds: float) -> float:
    """Ranks must take the same number of steps."""
    if (fw := _distributed) is None:
        return seconds
    longest = fw.tensor(seconds, dtype=fw.float64)
    fw.distributed.all_reduce(longest, fw.distributed.ReduceOp.MAX)
    return float(longest)


def peak_bytes() -> int:
    """The most host memory that the process has held."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _RSS_UNIT


class _NoModules(contextlib.nullcontext[None]):
    """Stands in for PyTorch's tracker of modules, whose hooks fail under `autograd.grad`."""

    parents = ("Global",)


def operations_per_step(task: str) -> int:
    """The floating-point operations in the products and convolutions of eager PyTorch's step."""
    step = tasks.step_of(task, importlib.import_module("torch"), "cpu", "eager")
    counter = importlib.import_module("torch.utils.flop_counter").FlopCounterMode(display=False)
    counter.mod_tracker = _NoModules()
    with counter:
        step()
    return int(counter.get_total_flops())
