"""Records op calls as a graph, turning views and writes in place into pure values.

Memory is a `Cell`, which holds its latest value. In place of an address, a traced tensor has a
`Place`: a cell, and the views that lead from it to the tensor.
"""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import weakref
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NoReturn

from retape._core.host import Constant
from retape._core.op import Attributes, Inputs, Op, View, exact, op
from retape._core.origins import user_line
from retape._core.primitives import transfer
from retape._core.state import GradMode, Observer, state
from retape._core.tensor import Path, Tensor, wrap
from retape._core.writes import write_back
from retape._devices.buffer import Buffer
from retape._devices.memory import Borrowed
from retape._devices.plan import Plan
from retape._devices.spec import ALIGNMENT, Spec
from retape._graph.ir import Builder, Value


@dataclasses.dataclass(eq=False)
class Cell:
    """A cell for memory from outside has an `input`, and may share memory with `neighbours`.

    Each neighbour comes with how many elements further on it starts.
    """

    builder: Builder
    value: Value
    spec: Spec
    input: Value | None = None
    written: bool = False
    neighbours: list[tuple[Cell, int]] = dataclasses.field(default_factory=list)


class Place:
    """`position` is only for comparing tensors of one storage. `value` is right while `seen` is."""

    __slots__ = ("cell", "path", "position", "seen", "value")

    def __init__(self, cell: Cell, position: int, path: Path | None, value: Value) -> None:
        self.cell, self.position, self.path = cell, position, path
        self.seen, self.value = cell.value, value

    def __sub__(self, other: Place | int) -> int:
        return self.position - (other.position if isinstance(other, Place) else other)

    def __rsub__(self, other: int) -> int:
        return other - self.position

    def refuse_use(self, *_: object) -> NoReturn:
        call = self.value.call
        raise RuntimeError(
            f"compile: {user_line()} uses a tensor that was traced"
            f"{f' at {call.origin}' if call else ''}, and has no values outside that trace or its "
            "thread; return it from the compiled function"
        )

    __index__ = __add__ = refuse_use


def is_traced(tensor: Tensor) -> bool:
    return type(vars(tensor).get("_address")) is Place


def no_memory(version: int = 0) -> Borrowed:
    storage = Borrowed(0, object())
    storage.version = version
    return storage


@op()
def overlay(old: Spec, new: Spec, *, shift: int, strides: Any) -> Spec:
    """`old`, after `new` is written `shift` elements on in the same memory, both with `strides`."""
    return old.like()


@overlay.planner()
def _(plan: Plan, old: Buffer, new: Buffer, out: Buffer, *, shift: int, strides: Any) -> None:
    starts = max(-shift, 0), max(shift, 0)
    views = [x.strided(x.shape, steps) for x, steps in zip((old, new), strides)]
    memory = plan.scratch([max(at + x.extent for at, x in zip(starts, views))], old.dtype)
    under, over = (memory.strided(x.shape, x.strides, at) for at, x in zip(starts, views))
    plan.copy(old, under)
    plan.copy(new, over)
    plan.copy(under, out)


@contextlib.contextmanager
def listening(recorder: Recorder | None, observer: Observer | None) -> Iterator[None]:
    previous = state.tracer, state.observer
    state.tracer, state.observer = recorder, observer
    try:
        yield
    finally:
        state.tracer, state.observer = previous


class Recorder:
    """`outside` has each real tensor that was used, with its place, by the tensor's id."""

    def __init__(self) -> None:
        self.builder = Builder()
        self.outside: dict[int, tuple[Tensor, Place]] = {}
        self.made: list[weakref.ref[Tensor]] = []
        self._by_owner: dict[int, list[Place]] = defaultdict(list)
        self._backward_passes = itertools.count(1)
        self._shapes: dict[Any, tuple[Spec, ...]] = {}

    def tensor(self, value: Value, spec: Spec | None = None) -> Tensor:
        """A traced tensor in memory of its own."""
        spec = spec or value.spec
        return self._wrap(spec, no_memory(), self._own_place(value, spec))

    def _own_place(self, value: Value, spec: Spec, position: int = 0) -> Place:
        return Place(Cell(self.builder, value, spec), position, None, value)

    def _wrap(self, spec: Spec, storage: Any, place: Any) -> Tensor:
        tensor = wrap(spec, storage, place)
        self.made.append(weakref.ref(tensor))
        return tensor

    @contextlib.contextmanager
    def backward_pass(self) -> Iterator[None]:
        """Marks the calls of one backward pass as such."""
        outer, self.builder.backward = self.builder.backward, next(self._backward_passes)
        try:
            yield
        finally:
            self.builder.backward = outer

    def place_of(self, tensor: Tensor) -> Place:
        address: Any = tensor._address
        if type(address) is Place:
            return address if address.cell.builder is self.builder else address.refuse_use()
        if id(tensor) not in self.outside:
            if state.observer is not None:
                state.observer.touch(tensor)
            self.outside[id(tensor)] = tensor, self._enter(tensor)
        return self.outside[id(tensor)][1]

    def _enter(self, tensor: Tensor) -> Place:
        spec, position = tensor._spec, tensor._address
        if isinstance(tensor._storage, Constant):
            value = Value(
                spec, constant=tensor, number=None if spec.ndim else tensor._storage.value
            )
            return self._own_place(value, spec, position)
        value = Value(spec)
        cell = Cell(self.builder, value, spec, input=value)
        siblings = self._by_owner[id(tensor._storage.owner)]
        for other in siblings:
            gap = other.position - position
            if gap < spec.nbytes and -gap < other.cell.spec.nbytes:
                shift = gap // spec.dtype.itemsize
                cell.neighbours.append((other.cell, shift))
                other.cell.neighbours.append((cell, -shift))
                if other.cell.written:
                    self._show_write(other.cell, cell, shift)
        siblings.append(Place(cell, position, None, cell.value))
        return siblings[-1]

    def read(self, tensor: Tensor) -> Value:
        place = self.place_of(tensor)
        if place.seen is not place.cell.value:
            place.seen = place.value = place.cell.value
            for step in place.path.steps() if place.path else ():
                place.value = self.builder.call(step.op, place.value, **step.attributes)
        return place.value

    def call(
        self, op: Op, inputs: Inputs, attributes: Attributes, targets: tuple[Tensor, ...]
    ) -> tuple[Tensor, ...]:
        self.builder.origin = user_line()
        if isinstance(op, View):
            return (self._view(op, inputs[0], attributes),)  # type: ignore[arg-type]
        specs = self._infer(op, inputs, attributes)
        if op is not transfer and not op._planner_for(specs[0].device.type):
            return tuple(op._run_definition(inputs, attributes, specs))
        operands = [None if x is None else self.read(x) for x in inputs]
        values = self.builder.emit(op, operands, attributes, specs)
        for target, value in zip(targets, values):
            self._write(target, value)
        return targets or tuple(map(self.tensor, values))

    def _infer(self, op: Op, inputs: Inputs, attributes: Attributes) -> tuple[Spec, ...]:
        specs = [None if x is None else x._spec for x in inputs]
        key = (op, *specs, *attributes, *map(exact, attributes.values()))
        if key not in self._shapes:
            self._shapes[key] = op._infer(specs, attributes)
        return self._shapes[key]

    def _view(self, op: View, parent: Tensor, attributes: Attributes) -> Tensor:
        unaligned, aligned, shift = op._geometry(parent._spec, attributes)
        value, above = self.builder.call(op, self.read(parent), **attributes), self.place_of(parent)
        before = above.path
        path = op._after(before, attributes) if before else Path(None, op, attributes, parent._spec)
        place = Place(above.cell, above.position + shift, path, value)
        return self._wrap(
            unaligned if place.position % ALIGNMENT else aligned, parent._storage, place
        )

    def _write(self, target: Tensor, value: Value) -> None:
        place = self.place_of(target)
        cell = place.cell
        if place.path is not None:
            with GradMode(False):
                value = self.read(
                    write_back(self.tensor(cell.value), place.path, self.tensor(value))
                )
        cell.value, cell.written = value, True
        for neighbour, shift in cell.neighbours:
            self._show_write(cell, neighbour, -shift)

    def _show_write(self, written: Cell, other: Cell, shift: int) -> None:
        strides = other.spec.strides, written.spec.strides
        if shift == 0 and written.spec is other.spec:
            other.value = written.value
        else:
            other.value = self.builder.call(
                overlay, other.value, written.value, shift=shift, strides=strides
            )

    def forget_outside(self) -> None:
        self.outside.clear()
        self.made.clear()
        self._by_owner.clear()
