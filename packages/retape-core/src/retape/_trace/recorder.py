"""Functionalisation: records calls as a graph of pure values, although they view and write memory.

Memory is a `_Cell`, which holds its latest value. Each tensor has a `_Place`: a cell, and the views
that lead from it to the tensor.
"""

from __future__ import annotations

import contextlib
import dataclasses
import gc
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

from retape._compiler.ir import Builder, Graph, Value, ancestry
from retape._core.host import Constant
from retape._core.keys import exact_items
from retape._core.op import Attributes, Inputs, Op, View, op, takes_complex, takes_half
from retape._core.primitives import NoInverseError, expand, transfer
from retape._core.state import GradMode, Tracer, intercepted
from retape._core.tensor import Place, Tensor, ViewChain, place_of, wrap
from retape._core.writes import write_back
from retape._runtime import layout
from retape._runtime.buffer import Buffer
from retape._runtime.memory import Storage
from retape._runtime.plan import Plan
from retape._runtime.spec import Spec


class UntraceableError(Exception):
    """Calls that no graph can stand for, and that are run one by one instead."""


@contextlib.contextmanager
def uncollected() -> Iterator[None]:
    """Puts off garbage collection, lest the calls that finalizers make be recorded too."""
    collecting = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if collecting:
            gc.enable()


class _Traced(Storage):
    """Memory that has no address and no values."""

    __slots__ = ()

    def __init__(self) -> None:
        self.owner, self.version = object(), 0

    def __getattr__(self, name: str) -> NoReturn:
        raise UntraceableError("it reads a value")


@dataclasses.dataclass(eq=False)
class _Cell:
    """`neighbours` overlap with it, and each comes with how many elements further on it starts."""

    value: Value
    tensor: Tensor
    written: bool = False
    neighbours: list[tuple[_Cell, int]] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(eq=False)
class _Place:
    """`value` is right for as long as the cell holds `seen`."""

    cell: _Cell
    path: ViewChain | None
    seen: Value
    value: Value


@op()
def overlay(old: Spec, new: Spec, *, shift: int, strides: Any) -> Spec:
    """`old`, after `new` is written `shift` elements on in the same memory, both with `strides`."""
    return old.like()


takes_complex(overlay)
takes_half(overlay)


@overlay.planner()
def _(plan: Plan, old: Buffer, new: Buffer, out: Buffer, *, shift: int, strides: Any) -> None:
    starts = max(-shift, 0), max(shift, 0)
    views = [x.strided(x.shape, steps) for x, steps in zip((old, new), strides)]
    memory = plan.scratch([max(at + x.extent for at, x in zip(starts, views))], old.dtype)
    under, over = (memory.strided(x.shape, x.strides, at) for at, x in zip(starts, views))
    plan.copy(old, under)
    plan.copy(new, over)
    plan.copy(under, out)


class Recorder(Tracer):
    """Builds a graph from the calls that it intercepts. It runs no kernel.

    If it `keeps_passes`, a backward pass that forward propagation may replace stays one call.
    """

    builds_graph = True

    def __init__(self, *, keeps_passes: bool = False) -> None:
        self.builder, self.keeps_passes = Builder(), keeps_passes
        self._inputs: list[tuple[Value, _Cell]] = []
        self._places: dict[Place, _Place] = {}
        self._groups: dict[object, list[_Cell]] = defaultdict(list)
        self._shapes: dict[Any, tuple[Spec, ...]] = {}
        self._backward_passes = 0

    def input(self, spec: Spec, group: object = None, offset: int = 0) -> Tensor:
        """A new input. Those of one `group` lie in the same memory, each at its `offset`."""
        siblings = self._groups[object() if group is None else group]
        tensor = wrap(spec, siblings[0].tensor._storage if siblings else _Traced(), offset)
        cell = self._hold(tensor, value := Value(spec))
        for neighbour in siblings:
            gap = neighbour.tensor._offset - offset
            if gap < spec.nbytes and -gap < neighbour.tensor._spec.nbytes:
                if neighbour.tensor.dtype is not spec.dtype:
                    raise UntraceableError("it writes to memory that it sees in two dtypes")
                cell.neighbours.append((neighbour, gap // spec.dtype.itemsize))
                neighbour.neighbours.append((cell, -gap // spec.dtype.itemsize))
        siblings.append(cell)
        self._inputs.append((value, cell))
        return tensor

    def graph(self, outputs: Sequence[tuple[Tensor, Spec]]) -> Graph:
        """The calls that these outputs and the writes to inputs need."""
        results = [(self.read(tensor), spec) for tensor, spec in outputs]
        graph = Graph(
            [value for value, _ in self._inputs],
            self.builder.calls,
            results,
            [(value, cell.value) for value, cell in self._inputs if cell.written],
            frozenset(value for value, cell in self._inputs if cell.neighbours),
        )
        return dataclasses.replace(graph, calls=ancestry(graph.needed)[0])

    def begin_backward_pass(self, *, again: bool = False) -> None:
        self._backward_passes += 1
        self.builder.backward = -self._backward_passes if again else self._backward_passes

    def inline(self, graph: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
        """The outputs of another graph, whose backward passes are numbered on from these."""
        made: dict[Any, Any] = dict(zip(graph.inputs, map(self.read, inputs)))
        builder, earlier = self.builder, self._backward_passes
        for call in graph.calls:
            builder.backward = call.backward + (earlier if call.backward > 0 else -earlier)
            self._backward_passes = max(self._backward_passes, abs(builder.backward))
            builder.copy_call(call, made)
        builder.backward = 0
        return [self.tensor(made.get(value, value), spec) for value, spec in graph.outputs]

    def call(
        self, op: Op, inputs: Inputs, attributes: Attributes, targets: tuple[Tensor, ...]
    ) -> Sequence[Tensor]:
        if isinstance(op, View):
            return [self._view(op, inputs[0], attributes)]  # type: ignore[arg-type]
        specs = self._infer(op, inputs, attributes)
        if op is not transfer and not op._planner_for(specs[0].device.type):
            return op._run_definition(inputs, attributes, specs)
        outputs = self.emit(op, inputs, attributes, specs)
        for target, output in zip(targets, outputs):
            self._write(target, self.read(output))
        return targets or outputs

    def emit(
        self, op: Any, inputs: Inputs, attributes: Attributes, specs: Sequence[Spec]
    ) -> list[Tensor]:
        operands = [None if x is None else self.read(x) for x in inputs]
        return [self.tensor(x, x.spec) for x in self.builder.emit(op, operands, attributes, specs)]

    def tensor(self, value: Value, spec: Spec) -> Tensor:
        self._hold(tensor := wrap(spec, _Traced()), value)
        return tensor

    def _hold(self, tensor: Tensor, value: Value) -> _Cell:
        cell = _Cell(value, tensor.detach())
        self._places[place_of(tensor)] = _Place(cell, None, value, value)
        return cell

    def _place(self, tensor: Tensor) -> _Place:
        """A real tensor is a constant, as is one that a gradient rule makes from a list."""
        if place_of(tensor) not in self._places:
            spec, storage = tensor._spec, tensor._storage
            if isinstance(storage, Constant):
                single = wrap(spec.like(()), storage)
                value = Value(single._spec, constant=single, number=storage.value)
                if spec.ndim:
                    value = self.builder.call(expand, value, shape=tuple(spec.shape))
            else:
                value = Value(spec, constant=wrap(spec, storage, tensor._offset))
            self._hold(tensor, value)
        return self._places[place_of(tensor)]

    def read(self, tensor: Tensor) -> Value:
        place = self._place(tensor)
        if place.seen is not place.cell.value:
            place.seen = place.value = place.cell.value
            for step in place.path.steps() if place.path else ():
                place.value = self.builder.call(step.op, place.value, **step.attributes)
        return place.value

    def _infer(self, op: Op, inputs: Inputs, attributes: Attributes) -> tuple[Spec, ...]:
        specs = [None if x is None else x._spec for x in inputs]
        key = (op, *specs, *exact_items(attributes))
        if key not in self._shapes:
            self._shapes[key] = op._infer(specs, attributes)
        return self._shapes[key]

    def _view(self, op: View, parent: Tensor, attributes: Attributes) -> Tensor:
        view, above = op._alias(parent, attributes), self._place(parent)
        if place_of(view) not in self._places:
            value = self.builder.call(op, self.read(parent), **attributes)
            first = ViewChain(None, op, attributes, parent._spec)
            path = op._after(above.path, attributes) if above.path else first
            self._places[place_of(view)] = _Place(above.cell, path, above.cell.value, value)
        return view

    def _write(self, target: Tensor, value: Value) -> None:
        place = self._place(target)
        cell = place.cell
        if not isinstance(cell.tensor._storage, _Traced):
            raise UntraceableError("it writes to a tensor that is not one of its operands")
        if layout.repeats_elements(cell.tensor.shape, cell.tensor._spec.strides):
            raise UntraceableError("it writes through an expanded tensor")
        if place.path is not None:
            whole, part = (self.tensor(x, x.spec) for x in (cell.value, value))
            try:
                with intercepted(self), GradMode(False):
                    value = self.read(write_back(whole, place.path, part))
            except NoInverseError as error:
                raise UntraceableError("it writes through an expanded tensor") from error
        cell.value, cell.written = value, True
        for other, shift in cell.neighbours:
            strides = other.tensor._spec.strides, cell.tensor._spec.strides
            other.value = self.builder.call(
                overlay, other.value, value, shift=-shift, strides=strides
            )
