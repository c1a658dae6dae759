"""A graph on one device as one plan, whose operands are its inputs, constants and outputs."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import Any

from numpy.typing import NDArray

from retape._compiler.arena import Arena
from retape._compiler.fused import Fused
from retape._compiler.ir import Call, Graph, Value
from retape._compiler.placing import same_layout, unviewed
from retape._core.op import Op, View
from retape._runtime import dtypes, layout
from retape._runtime.backend import Backend
from retape._runtime.buffer import Buffer
from retape._runtime.plan import Plan


class GraphPlan(Plan):
    """Its scratch memory lies in an arena, and lasts for one kernel."""

    def __init__(self, backend: Backend, operands: int) -> None:
        super().__init__("graph", backend, operands)
        self.arena, self._arena_slot = Arena(), self._new_buffer((), dtypes.uint8)._slot
        # Kernels that share memory cannot overlap, so what is given back rests for a while.
        self._resting = deque(list[int]() for _ in range(backend.overlap + 1))
        self._done = 0

    def take(
        self, shape: Sequence[int], dtype: dtypes.dtype, order: Sequence[int] | None = None
    ) -> Buffer:
        start = self.arena.take(math.prod(shape) * dtype.itemsize)
        strides = layout.dense_strides(tuple(shape), order)
        return Buffer(self._arena_slot, tuple(shape), strides, dtype, start // dtype.itemsize)

    def holds(self, buffer: Buffer) -> bool:
        return buffer._slot == self._arena_slot

    def retire(self, buffer: Buffer) -> None:
        """Give its memory back, once it has rested."""
        self._resting[-1].append(buffer._offset * buffer.dtype.itemsize)

    _take = take

    def _give_back(self, buffer: Buffer) -> None:
        self.arena.give_back(buffer._offset * buffer.dtype.itemsize)

    def table(self, values: NDArray[Any]) -> Buffer:
        self._kernel_tables.append((buffer := super().table(values))._slot)
        return buffer

    def begin_kernel(self, name: str) -> None:
        self._name, self._done = name, len(self._launches)
        self._kernel_tables: list[int] = []
        for start in self._resting.popleft():
            self.arena.give_back(start)
        self._resting.append([])

    def end_kernel(self) -> Plan:
        """The kernel by itself, as a plan that takes the arena as one more operand."""
        while self._temporary:
            self.retire(self._temporary.pop())
        alone = self._plain()
        alone._launches = self._launches[self._done :]
        alone._tables = {slot: self._tables[slot] for slot in self._kernel_tables}
        alone._operands += 1
        return alone

    def finished(self) -> Plan:
        """All kernels, in a plan whose scratch memory is the arena."""
        whole = self._plain()
        whole._launches, whole._tables = self._launches, self._tables
        whole._scratch[self._arena_slot] = self.arena.size
        return whole

    def _plain(self) -> Plan:
        plan = Plan(self._name, self._backend, self._operands)
        plan._slots, plan._faults = self._slots, self._faults
        plan._may_alias = self._may_alias
        return plan


class Lowering:
    """A graph as one plan, whose operands are the `sources` and then the graph's outputs."""

    def __init__(self, graph: Graph, backend: Backend) -> None:
        self._graph = graph
        self.kernels = [call for call in graph.calls if not isinstance(call.op, View)]
        self._last_read: dict[Value, int] = {}
        for time, call in enumerate(self.kernels):
            self._last_read.update((x._root, time) for x in call._operands)
        self._made_at = {x: time for time, call in enumerate(self.kernels) for x in call.outputs}
        ends = [value._root for value, _ in graph.results]
        used = [*self._last_read, *ends, *(target for target, _ in graph.writes)]
        self.sources = [value for value in dict.fromkeys(used) if value.call is None]
        self.plan = GraphPlan(backend, len(self.sources) + len(graph.outputs))
        self.plan._may_alias = any(target in graph.overlapping for target, _ in graph.writes)
        self._buffers = {x: Buffer._of(slot, x.spec) for slot, x in enumerate(self.sources)}
        self._last_read.update((root, len(self.kernels)) for root in ends)
        self._copies: list[tuple[Value, Buffer]] = []
        self._choose_destinations()

    def _choose_destinations(self) -> None:
        """Have results made where they belong; those that cannot be are copied at the end."""
        for target, value in self._graph.writes:
            found = unviewed(value, self._buffers[target])
            if not (found and self._may_overwrite(target, *found) and self._claim(*found)):
                self._copies.append((value, self._buffers[target]))
        for slot, (value, spec) in enumerate(self._graph.outputs, len(self.sources)):
            found = unviewed(value, Buffer._of(slot, spec))
            if not (found and self._claim(*found)):
                self._copies.insert(0, (value, Buffer._of(slot, spec)))

    def _claim(self, value: Value, place: Buffer) -> bool:
        return same_layout(value.spec, place) and self._buffers.setdefault(value, place) is place

    def _may_overwrite(self, target: Value, value: Value, place: Buffer) -> bool:
        time, last = self._made_at[value], self._last_read.get(target, -1)
        if target in self._graph.overlapping or last > time:
            return False
        return last < time or self._reads_only_at(self.kernels[time], target, place)

    def _reads_only_at(self, call: Call, root: Value, place: Buffer) -> bool:
        """Whether `call` may write to `place` while it reads `root`, whose memory that is."""
        reads = [x for x in call._operands if x._root is root]
        if isinstance(call.op, Op) and call.op._updates:
            in_order = reads == [call.inputs[0]]
        else:
            in_order = isinstance(call.op, Fused) and not (call.op.head or call.op.dims)
        return in_order and all(
            same_layout(buffer, place)
            and (buffer._offset, buffer.dtype) == (place._offset, place.dtype)
            for buffer in map(self._buffer, reads)
        )

    def _buffer(self, value: Value) -> Buffer:
        views = []
        while value not in self._buffers:
            views.append(value)
            value = value.call.inputs[0]  # type: ignore[union-attr]
        buffer = self._buffers[value]
        for view in reversed(views):
            assert view.call is not None
            buffer = self._buffers[view] = view.call.op._buffer(buffer, view.call.attributes)
        return buffer

    def steps(self) -> Iterator[Plan]:
        """Fill `plan`, giving each kernel as a plan of its own too."""
        dying = defaultdict(list)
        for value, time in self._made_at.items():
            dying[self._last_read.get(value, time)].append(value)
        for time, call in enumerate(self.kernels):
            self.plan.begin_kernel(call.op.name)
            self._plan_kernel(call, dying[time])
            yield self.plan.end_kernel()
            for value in dying.pop(time):
                if self.plan.holds(self._buffers[value]):
                    self.plan.retire(self._buffers[value])
        self.plan.begin_kernel("results")
        self._plan_copies()
        yield self.plan.end_kernel()

    def _plan_kernel(self, call: Call, dying: list[Value]) -> None:
        inputs = [x and self._buffer(x)._for_reading() for x in call.inputs]
        for value in call.outputs:
            if value not in self._buffers:
                self._buffers[value] = self._room_for(value, call, dying)
        if any(value.spec.numel for value in call.outputs):
            call.op._add_to(self.plan, inputs, [*map(self._buffer, call.outputs)], call.attributes)

    def _room_for(self, value: Value, call: Call, dying: list[Value]) -> Buffer:
        """New memory, or better that of an operand read for the last time: it is in the cache."""
        spec = value.spec
        for old in dying:
            if old.call is not call and self.plan.holds(place := self._buffers[old]):
                fits = place.dtype is spec.dtype and same_layout(place, spec)
                if fits and self._reads_only_at(call, old, place):
                    dying.remove(old)
                    return place
        return self.plan.take(spec.shape, spec.dtype, spec.order)

    def _plan_copies(self) -> None:
        plan, staged = self.plan, []
        for value, target in self._copies:
            source = self._buffer(value)._for_reading()
            if value._root.call is None and target._slot < len(self.sources):  # as in a swap
                source, original = plan.scratch(source.shape, source.dtype), source
                plan.copy(original, source)
            staged.append((source, target))
        for source, target in staged:
            plan.copy(source, target)
