"""Fusion, in one walk from the last call to the first.

A call may always move to just before the first kernel that needs it, and so may join that kernel.
If later kernels need it too, it is one more of that kernel's outputs. No cycle can arise.
"""

from __future__ import annotations

import dataclasses
import math
from collections import defaultdict

from retape._codegen import loops
from retape._compiler.fused import Fused
from retape._compiler.ir import Builder, Call, Graph, Value
from retape._core.fusable import Fusable
from retape._core.op import View
from retape._core.planners import EpiloguePlanner
from retape._runtime import layout
from retape._runtime.device import CPU
from retape._runtime.dtypes import any_half

_MOST_CALLS, _MOST_OPERANDS = 48, 16  # beyond these, registers spill and compiling is slow
# On small values in a CPU's cache, a spill costs less than one more kernel's loads and stores.
_SMALL_BYTES, _ALLOWANCE_IF_SMALL = 64 << 10, 4
_LONG_ROW = 1 << 14  # a shorter row is reduced and normalized in one launch, from the cache
_END = (math.inf, math.inf)


@dataclasses.dataclass(eq=False)
class _Kernel:
    """`place` orders kernels; `shape` is None for one that nothing can join."""

    place: tuple[float, float]
    shape: layout.Shape | None = None
    dims: tuple[int, ...] = ()
    head: Call | None = None
    body: list[Call] = dataclasses.field(default_factory=list)  # the last call first
    operands: set[Value] = dataclasses.field(default_factory=set)
    results: list[Value] = dataclasses.field(default_factory=list)


def fuse(graph: Graph, *, in_a_block: bool = False) -> Graph:
    """Inside one CUDA block, memory is dearer and registers are cheaper than in a whole graph."""
    calls = [_as_call(kernel) for kernel in _Fusing(graph, in_a_block).kernels()]
    return Builder().rebuild(dataclasses.replace(graph, calls=calls))


def _as_call(kernel: _Kernel) -> Call:
    body, head = kernel.body[::-1], kernel.head
    if kernel.shape is None:
        return body[0]
    inside = {value for call in (head, *body) if call for value in call.outputs}
    outside = (x for call in body for x in call._operands if x not in inside and x.number is None)
    operands, results = list(dict.fromkeys(outside)), kernel.results[::-1]
    if head and kernel.dims:
        results = list(dict.fromkeys([*head.outputs, *results]))
    elif head:  # the first output holds the head's partial sums
        results.sort(key=lambda value: value.spec.dtype is not head.outputs[0].spec.dtype)
    inputs = (*(head.inputs if head else ()), *operands)
    fused = Fused(head, body, operands, results, kernel.dims)
    return Call(fused, inputs, {}, body[-1].origin, tuple(results))


def loop_shape(call: Call) -> layout.Shape | None:
    """The shape that a call's scalar function runs over, if it has one that can be fused."""
    op = call.op
    if not isinstance(op, Fusable) or (op._reduces and not call.attributes["dims"]):
        return None
    if op._planner_for(call.outputs[0].spec.device.type) != op._plan:
        return None
    shape = layout.broadcast_shapes(op.name, [x.spec.shape for x in call._operands])
    return None if 0 in shape else shape


def _takes_epilogue(call: Call) -> bool:
    device_type = call.outputs[0].spec.device.type
    if isinstance(call.op, View) or (_has_half(call) and not call.op._plans_half(device_type)):
        return False
    return isinstance(call.op._planner_for(device_type), EpiloguePlanner)


def _has_half(call: Call) -> bool:
    return any_half(x.spec for x in (*call._operands, *call.outputs))


class _Fusing:
    def __init__(self, graph: Graph, in_a_block: bool) -> None:
        self._calls, self._in_a_block = graph.calls, in_a_block
        self._written = {value._root for _, value in graph.writes}
        self._readers: dict[Value, set[_Kernel]] = defaultdict(set)
        self._last_reads: dict[Value, float] = {}  # by the value that owns the memory
        self._end = _Kernel(_END)
        for value, _ in graph.results:
            self._read(value, self._end)
        # Elementwise calls that could be a heavy op's epilogue are not to join a reduction.
        self._after_heavy: set[Value] = set()
        for call in graph.calls:
            shape = call.outputs[0].spec.shape
            follows = any(x in self._after_heavy and x.spec.shape == shape for x in call._operands)
            if _takes_epilogue(call) or (follows and loop_shape(call) and not call.op._reduces):
                self._after_heavy.update(call.outputs)

    def kernels(self) -> list[_Kernel]:
        found: dict[_Kernel, None] = {}
        for index, call in reversed(list(enumerate(self._calls))):
            readers = {kernel for value in call.outputs for kernel in self._readers[value]}
            first = min(readers, key=lambda kernel: kernel.place, default=self._end)
            kernel = self._place(index, call, first, alone=len(readers) == 1)
            found[kernel] = None
            kernel.operands.difference_update(call.outputs)
            leaving = [x for x in call.outputs if self._readers[x] - {kernel} or not readers]
            kernel.results += reversed(leaving)
            for value in call._operands:
                self._read(value, kernel)
        return sorted(found, key=lambda kernel: kernel.place)

    def _read(self, value: Value, kernel: _Kernel) -> None:
        self._readers[value].add(kernel)
        if value.number is None:
            kernel.operands.add(value)
        root = value._root
        self._last_reads[root] = max(self._last_reads.get(root, 0), kernel.place[0])

    def _place(self, index: int, call: Call, first: _Kernel, *, alone: bool) -> _Kernel:
        shape, dims = loop_shape(call), call.attributes.get("dims", ())
        growth = self._growth(call, first)
        cheap = growth <= 4 * sum(x.spec.nbytes for x in call.outputs)
        nearby = first.body and first.body[-1] is self._calls[index + 1]
        if first.shape is not None and (cheap or nearby) and self._has_room(first, call):
            if shape == first.shape and self._joins(call, dims, first, alone):
                first.dims = first.dims or dims
                first.body.append(call)
                return first
            if self._leads(call, first) or self._gives_statistics(call, first):
                first.head = call
                return first
        # What costs no memory to delay is moved out of the way of fusing the calls before it.
        small = shape is not None and not dims and growth <= 4 * call.outputs[0].spec.nbytes
        delayed = isinstance(call.op, View) or (small and self._is_bookkeeping(call, first))
        place = (first.place[0] if delayed else index, index)
        return _Kernel(place, shape, dims if shape is not None else (), body=[call])

    def _is_bookkeeping(self, call: Call, first: _Kernel) -> bool:
        return (
            not self._in_a_block and first is self._end and call.outputs[0].spec.nbytes <= 1 << 14
        )

    def _growth(self, call: Call, kernel: _Kernel) -> int:
        """The bytes that would stay alive longer if `call` moved to `kernel`."""
        roots = {x._root for x in call._operands}
        dying = (x for x in roots if x.call and self._last_reads.get(x, -1) < kernel.place[0])
        return sum(x.spec.nbytes for x in dying)

    def _has_room(self, kernel: _Kernel, call: Call) -> bool:
        if kernel.head is not None and any(x in kernel.head.inputs for x in call.outputs):
            return False
        operands = len(kernel.operands.union(call._operands)) + len(kernel.results)
        spec, reduces = call.outputs[0].spec, kernel.dims or call.attributes.get("dims")
        small = spec.device is CPU and spec.nbytes <= _SMALL_BYTES and not reduces
        allowance = _ALLOWANCE_IF_SMALL if small else 1 + self._in_a_block
        return len(kernel.body) < allowance * _MOST_CALLS and operands <= allowance * _MOST_OPERANDS

    def _joins(self, call: Call, dims: tuple[int, ...], kernel: _Kernel, alone: bool) -> bool:
        if dims:
            return kernel.head is None and kernel.dims in ((), dims)
        # Each sweep of a reduction computes its operands again, which must save their store.
        return not kernel.dims or (alone and call.outputs[0] not in self._after_heavy)

    def _gives_statistics(self, call: Call, kernel: _Kernel) -> bool:
        """Whether a GPU's heavy op is followed by a long reduction that wants its deviations."""
        spec, dims = call.outputs[0].spec, kernel.dims
        possible = dims and kernel.head is None and spec.shape == kernel.shape
        if not possible or spec.device is CPU or self._in_a_block or not _takes_epilogue(call):
            return False
        if math.prod(spec.shape[dim] for dim in dims) < _LONG_ROW or _has_half(call):
            return False
        over, result = loops.over(spec.shape, dims), loops.element(spec, spec.ndim, dims)
        for reader in (x for x in kernel.body if call.outputs[0] in x.inputs and x.op._reduces):
            values = [x and loops.element(x.spec, spec.ndim, dims) for x in reader.inputs]
            values[reader.inputs.index(call.outputs[0])] = result
            reader.op._evaluate(over, values, reader.attributes)
        return result in over._deviations and self._written.isdisjoint(kernel.results)

    def _leads(self, call: Call, kernel: _Kernel) -> bool:
        spec = call.outputs[0].spec
        return (
            _takes_epilogue(call)
            and kernel.head is None
            and not kernel.dims
            and spec.shape == kernel.shape
            and any(value.spec.dtype is spec.dtype for value in kernel.results)
            and self._written.isdisjoint(kernel.results)  # those are better made in place
            and not any(x.spec.dtype.is_complex for x in (*kernel.operands, *kernel.results))
            and not any(x.spec.dtype.is_complex for step in kernel.body for x in step.outputs)
        )
