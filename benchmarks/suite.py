"""The benchmarks that asv runs. CUDA rows are skipped unless a GPU is present."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

import retape
from benchmarks import operations, tasks

_DEVICES = ("cpu", "cuda")
_CALLS = ("add", "mul", "sum", "index")
_WORKLOADS = (
    *("resnet50_batch1", "resnet50_batch16", "gradient_penalty", "burgers", "beam"),
    *("navier_stokes", "poisson", "force_field", "changing_force_field", "gpt"),
)


class _OnDevice:
    timeout = 600  # the first run compiles

    def use(self, device: str) -> None:
        if device == "cuda" and (os.environ.get("RETAPE_CUDA") or not retape.cuda.is_available()):
            raise NotImplementedError("no GPU")
        self.wait: Callable[[], None] = (
            retape.cuda.synchronize if device == "cuda" else lambda: None
        )


class Steps(_OnDevice):
    """Ops on one element, for the fixed cost of a call, and each workload's training step."""

    params = ((*_CALLS, *_WORKLOADS), tasks.MODES, _DEVICES)
    param_names = ("task", "mode", "device")

    def setup(self, task: str, mode: str, device: str) -> None:
        self.use(device)
        if mode not in tasks.modes_of(task):
            raise NotImplementedError("no loop")
        self.step = tasks.step_of(task, retape, device, mode)
        if mode == "eager":
            self.step = retape.compiler.disable(self.step)
        for _ in range(tasks.warming_steps(task, mode)):
            self.step().item()

    def time_step(self, task: str, mode: str, device: str) -> None:
        self.step()
        self.wait()

    def peakmem_step(self, task: str, mode: str, device: str) -> None:
        self.step().item()


class Kernels(_OnDevice):
    """Each plugin's forward, backward and double-grad kernels, through one of its ops."""

    params = (tuple(operations.TYPICAL), operations.ORDERS, _DEVICES)
    param_names = ("plugin", "order", "device")

    def setup(self, plugin: str, order: str, device: str) -> None:
        self.use(device)
        call = operations.prepare(retape, device, operations.TYPICAL[plugin], order)
        self.call = retape.compiler.disable(call)
        self.time_kernels(plugin, order, device)

    def time_kernels(self, plugin: str, order: str, device: str) -> None:
        self.call()
        self.wait()


class Start(_OnDevice):
    """From a new process to the end of the third compiled step."""

    params = (("resnet50_batch1", "beam"), ("cold", "warm"), _DEVICES)
    param_names = ("task", "cache", "device")
    number, repeat, rounds, warmup_time = 1, 1, 1, 0

    def setup(self, task: str, cache: str, device: str) -> None:
        self.use(device)
        if cache == "warm":
            exec(self.timeraw_three_steps(task, cache, device), {})

    def timeraw_three_steps(self, task: str, cache: str, device: str) -> str:
        return f"""if True:
            import os, sys, tempfile
            if {cache == "cold"}:
                empty = tempfile.TemporaryDirectory()
                os.environ["RETAPE_CACHE_DIR"] = empty.name
            sys.path.append({str(Path(__file__).parents[1])!r})
            import retape
            from benchmarks import tasks
            step = tasks.step_of({task!r}, retape, {device!r}, "compiled")
            for _ in range(3):
                step().item()
            """


class Tape:
    """Autograd's own cost: a long chain of one-element ops."""

    def setup(self) -> None:
        self.x = retape.ones(1, requires_grad=True)
        self.time_record_and_backward()

    @retape.compiler.disable
    def time_record_and_backward(self) -> None:
        y = self.x
        for _ in range(1000):
            y = y * self.x
        y.backward()


def timeraw_import() -> str:
    return "import retape"
