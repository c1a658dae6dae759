"""Plans as functions of their operands' addresses."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from retape._runtime.cuda.calls import KernelCall, calls_of

if TYPE_CHECKING:
    from retape._runtime.cuda.backend import CudaBackend
    from retape._runtime.plan import Plan

observers: list[Callable[[Sequence[KernelCall]], None]] = []
"""Each is shown the calls of every plan that runs."""


class Layout:
    """A plan's calls, and where they find their buffers.

    A run lists the base addresses of the operands, then of the constants, then of the scratch
    memory. A buffer's place is an index in that list and an offset in bytes.
    """

    def __init__(self, backend: CudaBackend, plan: Plan, calls: Sequence[KernelCall]) -> None:
        self.calls = calls
        held = {slot: backend.constant(table) for slot, table in plan._tables.items()}
        if plan._faults is not None:
            held[plan._faults._slot] = backend.fault_words
        self._held = held
        self.constants = [storage.address for storage in held.values()]
        self.suppliers = [backend.supplier(nbytes) for nbytes in plan._scratch.values()]
        slots = [*range(plan._operands), *held, *plan._scratch]
        index = {slot: position for position, slot in enumerate(slots)}
        self.places = [
            [(index[b._slot], b._offset * b.dtype.itemsize) for b in call.buffers]
            for call in self.calls
        ]


def link(backend: CudaBackend, plan: Plan) -> Callable[..., None]:
    layout, may_fault = Layout(backend, plan, calls_of(plan)), plan._faults is not None
    steps = list(zip(map(backend.driver.load, layout.calls), layout.places))

    def run(*bases: int) -> None:
        if backend.forked:
            backend.refuse_forked()
        if layout.constants:
            bases = (*bases, *layout.constants)
        if layout.suppliers:
            # Freed on return: whoever gets these blocks next queues up behind our launches.
            scratch = [allocate() for allocate in layout.suppliers]
            bases = (*bases, *[storage.address for storage in scratch])
        for launch, places in steps:
            launch([bases[index] + offset for index, offset in places])
        if may_fault:
            backend.suspects.add(None)
        for observe in observers:
            observe(layout.calls)

    return run
