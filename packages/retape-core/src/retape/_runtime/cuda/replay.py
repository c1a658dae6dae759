"""A whole plan as one launch of a CUDA graph."""

from __future__ import annotations

import copy
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

from retape._runtime import dtypes
from retape._runtime.buffer import Pointer
from retape._runtime.cuda import linking, merging, ordering
from retape._runtime.cuda.calls import KernelCall, calls_of
from retape._runtime.cuda.driver import CudaGraph, GraphNode
from retape._runtime.cuda.toolchain.language import jit

if TYPE_CHECKING:
    from retape._runtime.cuda.backend import CudaBackend
    from retape._runtime.plan import Plan

# A step's results are made while the last step's are alive, and freed blocks are reused in reverse,
# so their addresses repeat every two or four calls.
_COPIES = 4


@jit
def latch_fault(faults: Pointer, halt: Pointer) -> None:
    halt[0] = faults[0]


def schedule(plan: Plan) -> tuple[Plan, list[KernelCall]]:
    """The calls of the plan's graph, and a plan that owns their memory."""
    owner, calls = _halting(plan)
    return owner, calls if plan._may_alias else merging.merged(calls)


def _halting(plan: Plan) -> tuple[Plan, list[KernelCall]]:
    """The plan's calls, made so that none runs after a fault; and a plan that owns their memory.

    Kernels watch a copy of the fault word, taken at the start and after each one that can set it.
    If they watched the word itself, some threads of a block could leave while others went on.
    """
    calls, owner = calls_of(plan), copy.copy(plan)
    owner._launches, owner._scratch = [], dict(plan._scratch)
    if plan._faults is None:  # then the word cannot change meanwhile
        return owner, [call.unless(owner.faults) for call in calls]
    faults, halt = owner.faults, owner.scratch((1,), dtypes.int64)
    owner.launch(latch_fault, faults, halt, grid=1, block=1)
    (latch,) = calls_of(owner)
    halting = [latch]
    for call in calls:
        halting.append(call.unless(halt))
        if any(buffer._slot == faults._slot for buffer in call.buffers):
            halting.append(latch)
    return owner, halting


class Replay:
    """While operands move, copies of the graph take turns, and update the nodes that differ."""

    def __init__(self, backend: CudaBackend, plan: Plan) -> None:
        self._backend, self._may_fault = backend, plan._faults is not None
        self._suspects = plan._suspects
        self._layout = linking.Layout(backend, *schedule(plan))
        order = ordering.one_by_one if plan._may_alias else ordering.by_memory
        self._waits = order(self._layout.calls)
        self._scratch = [allocate() for allocate in self._layout.suppliers]
        self._own = [*self._layout.constants, *(storage.address for storage in self._scratch)]
        self._users: list[set[int]] = [set() for _ in range(plan._operands)]
        for position, places in enumerate(self._layout.places):
            for index, _ in places:
                if index < plan._operands:
                    self._users[index].add(position)
        for call in {call.variant: call for call in self._layout.calls}.values():
            backend.driver.load(call)  # so that the first run compiles nothing
        self._lock = threading.Lock()
        self._graphs: dict[Sequence[int], CudaGraph] = {}  # by their operands, oldest first

    def __call__(self, *operands: int) -> None:
        self._backend.refuse_forked()
        with self._lock:
            self._graph_for(operands).launch()
        if self._may_fault:
            self._backend.suspects.add(self._suspects)
        for observe in linking.observers:
            observe(self._layout.calls)

    def _graph_for(self, operands: Sequence[int]) -> CudaGraph:
        if graph := self._graphs.get(operands):
            return graph
        # An interrupted update would leave a mix of old and new addresses, so it drops the graph.
        before = next(iter(self._graphs)) if len(self._graphs) == _COPIES else None
        bases = [*operands, *self._own]

        def addresses(position: int) -> list[int]:
            return [bases[index] + offset for index, offset in self._layout.places[position]]

        if before is None:
            steps = enumerate(zip(self._layout.calls, self._waits))
            nodes = [GraphNode(call, addresses(at), after) for at, (call, after) in steps]
            graph = self._backend.driver.graph(nodes)
        else:
            graph = self._graphs.pop(before)
            moved = (users for users, old, new in zip(self._users, before, operands) if old != new)
            for position in set[int]().union(*moved):
                graph.rebind(position, addresses(position))
        self._graphs[operands] = graph
        return graph
