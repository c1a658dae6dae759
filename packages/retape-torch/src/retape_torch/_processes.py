"""`torch.multiprocessing`, which is Python's own with `spawn`, and `nn.DataParallel`."""

from __future__ import annotations

import multiprocessing
import multiprocessing.connection
from collections.abc import Callable, Sequence
from typing import Any

import retape
from retape import Tensor, nn
from retape.plugin import warn
from retape_torch._pytree import tree_map_only


class ProcessContext:
    """Processes that end together if one fails."""

    def __init__(self, processes: Sequence[Any]) -> None:
        self.processes = processes

    def pids(self) -> list[int]:
        return [process.pid for process in self.processes]

    def join(self, timeout: float | None = None) -> bool:
        """Wait until one more has ended, and tell whether all have."""
        if running := [x.sentinel for x in self.processes if x.exitcode is None]:
            multiprocessing.connection.wait(running, timeout)
        for index, process in enumerate(self.processes):
            if status := process.exitcode:
                for other in self.processes:
                    other.kill()
                    other.join()
                raise RuntimeError(f"spawn: process {index} ended with status {status}")
        return all(process.exitcode == 0 for process in self.processes)


def spawn(
    fn: Callable[..., object],
    args: Sequence[Any] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:
    """Run `fn(index, *args)` in each of `nprocs` new processes, which get copies of tensors."""
    kind = multiprocessing.get_context(start_method).Process  # type: ignore[attr-defined]
    context = ProcessContext(
        [kind(target=fn, args=(at, *args), daemon=daemon) for at in range(nprocs)]
    )
    for process in context.processes:
        process.start()
    while join and not context.join():
        pass
    return None if join else context


NAMES = {name: getattr(multiprocessing, name) for name in multiprocessing.__all__} | {
    "spawn": spawn,
    "start_processes": spawn,
    "ProcessContext": ProcessContext,
}


class DataParallel(nn.Module):
    """Runs `module` on the whole batch, on the first of the GPUs."""

    def __init__(
        self,
        module: nn.Module,
        device_ids: Sequence[Any] | None = None,
        output_device: Any = None,
        dim: int = 0,
    ) -> None:
        super().__init__()
        count = retape.cuda.device_count()
        self.device_ids = list(range(count) if device_ids is None or not count else device_ids)
        if len(self.device_ids) > 1:
            warn("DataParallel: only the first GPU is used; DistributedDataParallel uses several")
        self.module = module.to(self.device_ids[0]) if self.device_ids else module
        self.output_device, self.dim = output_device, dim

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if not self.device_ids:
            return self.module(*args, **kwargs)
        args, kwargs = tree_map_only(Tensor, lambda x: x.to(self.device_ids[0]), (args, kwargs))
        result = self.module(*args, **kwargs)
        return (
            result
            if self.output_device is None
            else tree_map_only(Tensor, lambda x: x.to(self.output_device), result)
        )
