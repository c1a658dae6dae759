"""The Backend of a CUDA device. The same code runs over a GPU and over the emulator."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray

from retape._codegen.loops import Cuts, Loop
from retape._runtime import faults, steps
from retape._runtime.cpu.pool import thread_count
from retape._runtime.cuda import linking
from retape._runtime.cuda.driver import DeviceProperties, Driver, Unavailable
from retape._runtime.cuda.providers import provider
from retape._runtime.memory import Allocator, Storage

if TYPE_CHECKING:
    from retape._runtime.compilers import Job
    from retape._runtime.device import device
    from retape._runtime.plan import Plan


def open_backend(place: device) -> CudaBackend:
    source, index = provider(), place.index or 0
    if index >= (count := source.device_count()):
        raise Unavailable(f"there is no device {place}; the last GPU here is cuda:{count - 1}")
    return CudaBackend(place, source.open_driver(index))


def properties(plan: Plan) -> DeviceProperties:
    """The properties of the GPU that a plan is for."""
    return cast(CudaBackend, plan._backend).driver.properties


class CudaBackend:
    overlap = 12

    def __init__(self, place: device, driver: Driver) -> None:
        # Imported late, so that a missing toolchain is reported by `provider`.
        from retape._codegen import cuda as templates
        from retape._runtime.cuda import replay

        self.device, self.driver, self.workers = place, driver, driver.properties.multiprocessors
        self.allocator = Allocator(str(place), self._reserve)
        self._pinned = Allocator("pinned memory", driver.allocate_pinned)
        self.traits: object = driver.properties
        self.compilers, self.forked = thread_count(), False
        self.suspects: set[faults.Suspects | None] = set()  # of the plans that may have faulted
        self._templates, self._replay = templates, replay
        self.fault_words = self.constant(np.zeros(faults.WORDS, np.int64))
        os.register_at_fork(after_in_child=lambda: setattr(self, "forked", True))

    def supplier(self, nbytes: int) -> Callable[[], Storage]:
        allocate = self.allocator.supplier(nbytes)
        if not self.driver.emulated:
            return allocate

        def allocate_and_tell() -> Storage:
            storage = allocate()
            self.driver.hand_out(storage.address, nbytes)
            return storage

        return allocate_and_tell

    def pinned(self, nbytes: int) -> Storage:
        """Page-locked memory of the host. Locking is slow, so blocks are cached."""
        self.refuse_forked()
        return self._pinned.supplier(nbytes)()

    def constant(self, array: NDArray[Any]) -> Storage:
        """New storage that holds a copy of a contiguous host array."""
        storage = self.supplier(array.nbytes)()
        self.upload(storage.address, array)
        return storage

    def stream(self) -> int | None:
        self.refuse_forked()
        return None if self.driver.emulated else self.driver.stream()  # type: ignore[attr-defined]

    def upload(self, address: int, array: NDArray[Any]) -> None:
        self.refuse_forked()
        if array.nbytes:
            self.driver.upload(address, array)

    def download(self, array: NDArray[Any], address: int) -> None:
        self.refuse_forked()
        if array.nbytes:
            self.driver.download(array, address)
        self._raise_fault()

    def synchronize(self) -> None:
        self.refuse_forked()
        self.driver.synchronize()
        self._raise_fault()

    def compilations(self, plan: Plan) -> list[Job]:
        stretches = steps.stretches(plan) if steps.has_host_steps(plan) else [plan]
        graphs = [self._replay.schedule(x)[1] for x in stretches if not steps.has_host_steps(x)]
        variants = dict.fromkeys(call.variant for calls in graphs for call in calls)
        return [functools.partial(self.driver.compile, variant) for variant in variants]

    def link(self, plan: Plan) -> Callable[..., None]:
        if steps.has_host_steps(plan):
            return self._link_around_steps(plan, self.link)
        return linking.link(self, plan)

    def link_graph(self, plan: Plan) -> Callable[..., None]:
        """Like `link`, but the whole plan is one graph launch, and its scratch stays reserved.

        While a fault is unreported, from this run or from earlier work, no further kernel runs.
        """
        if steps.has_host_steps(plan):
            return self._link_around_steps(plan, self.link_graph)
        return self._replay.Replay(self, plan)

    def _link_around_steps(self, plan: Plan, link: Any) -> Callable[..., None]:
        run = steps.link_around_steps(self, plan, link)

        def run_in_context(*operands: int) -> None:
            self.refuse_forked()
            self.driver.in_context(run, *operands)

        return run_in_context

    def cuts(self, loop: Loop) -> Cuts:
        return Cuts(self._templates.pieces(loop, self.workers))

    def launch_loop(self, plan: Plan, loop: Loop) -> None:
        (self._templates.launch_reduce if loop.reduced else self._templates.launch_map)(plan, loop)

    def refuse_forked(self) -> None:
        if self.forked:
            raise RuntimeError(
                "CUDA cannot be used in a process that was forked after CUDA was opened; start "
                "processes with multiprocessing's 'spawn' method, or keep this one on the CPU"
            )

    def _reserve(self, nbytes: int) -> Any:
        self.refuse_forked()
        try:
            return self.driver.allocate(nbytes)
        except MemoryError:
            self.driver.release()  # before the allocator tries again
            raise

    def _raise_fault(self) -> None:
        if not self.suspects:
            return
        suspects, self.suspects = self.suspects, set()
        words = np.empty(faults.WORDS, np.int64)
        self.driver.download(words, self.fault_words.address)
        if words[0]:
            self.driver.upload(self.fault_words.address, np.zeros_like(words))
            raise faults.reported(words.tolist(), suspects)
