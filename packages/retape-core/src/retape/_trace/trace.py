"""A trace: the calls that wait to be run, and the tensors that go into and come out of them."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from retape._core import host
from retape._core.op import View
from retape._core.tensor import Tensor, place_of, wrap
from retape._runtime.device import CPU, backend_of
from retape._runtime.dtypes import Number
from retape._runtime.memory import Storage
from retape._runtime.spec import ALIGNMENT
from retape._trace.tree import Step, Tree

_ALWAYS_COPIED, _MOST_COPIED = 1 << 20, 64 << 20  # bytes of one input, and of a whole trace


def _nothing() -> None:
    pass


class _Computed(Storage):
    """The memory of a result that was deferred."""

    __slots__ = ("_flush", "_memory")
    _flush: Callable[[], None]
    _memory: Storage


class Pending(_Computed):
    """The memory of a result that is yet to be computed. Asking for its address flushes."""

    __slots__ = ()

    def __init__(self, flush: Callable[[], None]) -> None:
        self.owner, self.version, self._flush = object(), 0, flush

    @property
    def address(self) -> int:  # type: ignore[override]
        self._flush()
        return self._memory.address

    def become(self, memory: Storage) -> None:
        self._memory = memory
        vars(Storage)["address"].__set__(self, memory.address)  # first, as other threads may look
        self.__class__, self._flush = _Computed, _nothing  # type: ignore[assignment]

    def abandon(self, reason: str) -> None:
        def refuse() -> None:
            raise RuntimeError(
                f"this tensor has no values, since a deferred call before it failed: {reason}"
            )

        self._flush = refuse


class Trace:
    """A path from the root of a tree. Memory is known by the id of its owner.

    Results are held weakly: those that nothing else holds at the flush need no memory.
    """

    def __init__(self, tree: Tree) -> None:
        self.tree, self.steps = tree, [tree.root]
        self.inputs: list[Tensor] = []
        self.results: list[tuple[int, object, weakref.ref[Pending]]] = []
        self.touched: set[int] = set()
        self.changed: dict[int, Number | None] = {}  # and the number that fills it, if known
        self.values: dict[tuple[int, int, object], int] = {}  # by memory, offset and spec
        self.checked: set[Hashable] = set()  # indices, each with the ranges that they lie in
        self._count = self._copied = self.flushed_steps = 0
        self._exposed: list[int] = []  # the inputs of the present call that others can write to

    def knows(self, x: Tensor) -> bool:
        return place_of(x) in self.values

    def uses(self, storage: Storage) -> bool:
        return id(storage.owner) in self.touched or self.changes(storage)

    def changes(self, storage: Storage) -> bool:
        return id(storage.owner) in self.changed

    def describe(self, tensors: Sequence[Tensor | None]) -> list[Hashable]:
        """Each operand as a key names it: by its value's number, or by its spec if it is new.

        The new ones become inputs, until `advance` or `retreat`.
        """
        values = self.values
        described: list[Hashable] = []
        for x in tensors:
            if x is None:
                described.append(None)
                continue
            place = id(x._storage.owner), x._offset, x._spec
            number = values.get(place)
            described.append(self._add_input(x, place) if number is None else number)
        return described

    def _add_input(self, x: Tensor, place: tuple[int, int, Any]) -> Hashable:
        storage, spec = x._storage, x._spec
        _ = storage.address  # raises if a failed call has left it with no values
        self.inputs.append(wrap(spec, storage, x._offset))
        self._count += 1
        if type(storage) is host.Constant:
            return spec, storage.name
        if self.is_exposed(storage):
            self._exposed.append(len(self.inputs) - 1)
        else:
            self.values[place] = self._count - 1
            self.touched.add(place[0])
        return spec

    def is_exposed(self, storage: Storage) -> bool:
        return host.is_exposed(storage)

    def copy_exposed(self, step: Step) -> bool:
        """Replace the call's inputs that others can write to by copies, if that is cheap enough."""
        most = max(_ALWAYS_COPIED, 4 * sum(spec.nbytes for spec in step.specs))
        originals = [self.inputs[at] for at in self._exposed]
        if any(x._spec.device is not CPU or x._spec.nbytes > most for x in originals):
            return False
        self._copied += sum(x._spec.nbytes for x in originals)
        if self._copied > _MOST_COPIED:
            return False
        for at, x in zip(self._exposed, originals):
            address, nbytes = x._storage.address + x._offset, x._spec.nbytes
            memory, offset = backend_of(CPU).supplier(nbytes + ALIGNMENT)(), address % ALIGNMENT
            ctypes.memmove(memory.address + offset, address, nbytes)
            self.inputs[at] = wrap(x._spec, memory, offset)
        self._exposed.clear()
        return True

    @property
    def reads_exposed(self) -> bool:
        return bool(self._exposed)

    def advance(
        self, step: Step, inputs: Any, targets: Sequence[Tensor], flush: Callable[[], None]
    ) -> Sequence[Tensor]:
        """Take a step, and give its results."""
        outputs = []
        if isinstance(step.op, View):
            outputs.append(view := step.op._alias(inputs[0], step.attributes))
            self.values.setdefault(place_of(view), step.first_result)
        for number, spec in enumerate(step.specs, step.first_result):
            storage = Pending(flush)
            memory = id(storage.owner)
            self.results.append((number, storage.owner, weakref.ref(storage)))
            self.values[memory, 0, spec], self.changed[memory] = number, step.fill
            outputs.append(wrap(spec, storage))
        for target in targets:
            self.changed[id(target._storage.owner)] = None
        self._count = step.value_count
        self.steps.append(step)
        return targets or outputs

    def retreat(self) -> None:
        """Forget a call that was described, or half taken, and is not deferred after all."""
        last, values, results = self.steps[-1], self.values, self.results
        del self.inputs[last.input_count :]
        while values and next(reversed(values.values())) >= last.value_count:
            values.popitem()
        while results and results[-1][0] >= last.value_count:
            results.pop()
        self._count = last.value_count
        self._exposed.clear()
