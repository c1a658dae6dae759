"""Plans as functions of their operands' addresses."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from retape._devices.cuda.calls import Call, call_of

if TYPE_CHECKING:
    from retape._devices.cuda.backend import CudaBackend
    from retape._devices.plan import Plan

_GRAPHS_KEPT = 8

observers: list[Callable[[Sequence[Call]], None]] = []
"""Each is shown the calls of every plan that runs."""


class _Layout:
    """A plan's calls, and where they find their buffers.

    A run lists the base addresses of the operands, then of the constants, then of the scratch
    memory. A buffer's place is an index in that list and an offset in bytes.
    """

    def __init__(self, backend: CudaBackend, plan: Plan) -> None:
        self.calls = [call for launch in plan._launches if (call := call_of(launch))]
        held = {slot: backend.constant(table) for slot, table in plan._tables.items()}
        if plan._faults is not None:
            held[plan._faults._slot] = backend.fault_words
        self.may_fault = plan._faults is not None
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
    layout = _Layout(backend, plan)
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
        if layout.may_fault:
            backend.may_have_faulted = True
        for observe in observers:
            observe(layout.calls)

    return run


def link_graph(backend: CudaBackend, plan: Plan) -> Callable[..., None]:
    layout = _Layout(backend, plan)
    scratch = [allocate() for allocate in layout.suppliers]
    for call in layout.calls:  # so that the first run compiles nothing
        backend.driver.load(call)

    @functools.lru_cache(maxsize=_GRAPHS_KEPT)
    def graph_for(*operands: int) -> Callable[[], None]:
        bases = [*operands, *layout.constants, *(storage.address for storage in scratch)]
        addresses = [[bases[index] + offset for index, offset in p] for p in layout.places]
        return backend.driver.capture(list(zip(layout.calls, addresses)))

    def run(*operands: int) -> None:
        backend.refuse_forked()
        graph_for(*operands)()
        if layout.may_fault:
            backend.may_have_faulted = True
        for observe in observers:
            observe(layout.calls)

    return run
