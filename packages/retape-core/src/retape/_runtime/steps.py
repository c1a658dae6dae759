"""Host steps: Python functions that a plan calls between its kernels."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from retape._runtime.backend import Backend
    from retape._runtime.device import device
    from retape._runtime.plan import Launch, Plan

_Run = Callable[..., None]


class Queue(Protocol):
    """A device as a host step sees it. Its work runs in the order in which it was asked for."""

    device: device

    def stream(self) -> int | None:
        """The CUDA stream, with its context made current; None on the CPU and in the emulator."""

    def upload(self, address: int, array: NDArray[Any]) -> None:
        """Copy a contiguous host array to the device; the caller may then change the array."""

    def download(self, array: NDArray[Any], address: int) -> None:
        """Fill a contiguous host array from the device, after all launched work."""


class HostStep(NamedTuple):
    """Stands in a launch's place of a kernel."""

    function: Callable[..., None]


def _on_host(launch: Launch) -> bool:
    return isinstance(launch.kernel, HostStep)


def has_host_steps(plan: Plan) -> bool:
    return any(map(_on_host, plan._launches))


def stretches(plan: Plan) -> Iterator[Plan]:
    """Runs of kernels, and of host steps. They share scratch memory, so it is an operand."""
    for _, launches in itertools.groupby(plan._launches, _on_host):
        stretch = copy.copy(plan)
        stretch._launches, stretch._scratch, stretch._operands = [*launches], {}, plan._slots
        yield stretch


def link_around_steps(backend: Backend, plan: Plan, link: Callable[[Plan], _Run]) -> _Run:
    """Link each stretch of kernels by itself."""
    runs: list[_Run] = []
    for stretch in stretches(plan):
        if has_host_steps(stretch):
            runs += [_calling(backend, launch) for launch in stretch._launches]
        else:
            runs.append(link(stretch))
    suppliers = {slot: backend.supplier(nbytes) for slot, nbytes in plan._scratch.items()}
    others = [0] * (plan._slots - plan._operands)

    def run_all(*operands: int) -> None:
        bases, scratch = [*operands, *others], {at: new() for at, new in suppliers.items()}
        for slot, storage in scratch.items():
            bases[slot] = storage.address
        for run in runs:
            run(*bases)

    return run_all


def _calling(queue: Queue, launch: Launch) -> _Run:
    function = launch.kernel.function
    places = [(x._slot, x._offset * x.dtype.itemsize) for x in launch.arguments]
    return lambda *bases: function(queue, *[bases[slot] + offset for slot, offset in places])
