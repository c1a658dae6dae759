"""A trace: the calls that wait to be run, and the tensors that go into and come out of them."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from retape._core import host
from retape._core.tensor import Contents, Place, Tensor, owner_of, place_of, wrap
from retape._runtime.device import CPU, backend_of
from retape._runtime.dtypes import Number
from retape._runtime.memory import Storage
from retape._runtime.spec import ALIGNMENT
from retape._trace.padding.sizes import Sizes
from retape._trace.tape_keys import NumberedTape
from retape._trace.tree import Step, Tree

_ALWAYS_COPIED, _MOST_COPIED = 1 << 20, 64 << 20  # bytes of one input, and of a whole trace
ABSENT = -1  # how an operand that is None is described
_set_address = vars(Storage)["address"].__set__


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

    @property
    def address(self) -> int:  # type: ignore[override]
        self._flush()
        return self._memory.address

    def become(self, memory: Storage) -> None:
        self._memory = memory
        _set_address(self, memory.address)  # first, as other threads may look
        self.__class__, self._flush = _Computed, _nothing  # type: ignore[assignment]


def abandon(results: Iterable[_Computed], error: Exception) -> None:
    """Make it an error to use these, whose calls were not made."""
    reason = f"a deferred call before it failed: {type(error).__name__}: {error}"

    def refuse() -> None:
        raise RuntimeError(f"this tensor has no values, since {reason}")

    for storage in results:
        storage.__class__, storage._flush = Pending, refuse


class Trace:
    """A path from the root of a tree. Memory is known by its owner.

    Results are held weakly: those that nothing else holds at the flush need no memory.
    """

    copies_exposed = pads = True
    sizes: Sizes | None = None  # those that change, if any do
    tape: NumberedTape | None = None  # while the next backward pass can add to it

    def __init__(self, tree: Tree) -> None:
        self.tree, self.steps = tree, [tree.root]
        self.inputs: list[Contents] = []
        self.results: dict[int, weakref.ref[Pending]] = {}
        self.touched: set[Hashable] = set()
        self.changed: dict[Hashable, Number | None] = {}  # and the number that fills it, if known
        self.values: dict[Place, int] = {}
        self.checked: set[Hashable] = set()  # indices, each with the ranges that they lie in
        self.exposed: list[int] = []  # the inputs of the present call that others can write to
        self.copied = self.flushed_steps = 0

    def knows(self, x: Tensor) -> bool:
        return place_of(x) in self.values

    def uses(self, storage: Storage) -> bool:
        return storage.owner in self.touched or storage.owner in self.changed

    def changes(self, storage: Storage) -> bool:
        return storage.owner in self.changed

    def describe(self, operands: Sequence[Any]) -> list[Any]:
        """Each operand as a key names it: by its value's number, or by its spec if it is new.

        The new ones become inputs, until `advance` or `retreat`.
        """
        described: list[Any] = []
        values, inputs = self.values, self.inputs
        for x in operands:
            if x is None:
                described.append(ABSENT)
                continue
            storage = x._storage
            if (number := values.get(place := (storage.owner, x._offset, x._spec))) is not None:
                described.append(number)
                continue
            owner, offset, spec = place
            if type(storage) is host.Constant:
                described.append((spec, storage.name))
            else:
                _ = storage.address  # raises if a failed call has left it with no values
                described.append(spec)
                if (storage.exposed or owner in host.lent) and self.copies_exposed:
                    self.exposed.append(len(inputs))
                else:
                    last = self.steps[-1]
                    values[place] = last.value_count - last.input_count + len(inputs)
                    self.touched.add(owner)
            inputs.append((spec, storage, offset))
        return described

    def copy_exposed(self, step: Step) -> bool:
        """Replace the call's inputs that others can write to by copies, if that is cheap enough."""
        most = max(_ALWAYS_COPIED, 4 * sum(spec.nbytes for _, spec in step.results))
        originals = [wrap(*self.inputs[at]) for at in self.exposed]
        if any(x._spec.device is not CPU or x._spec.nbytes > most for x in originals):
            return False
        self.copied += sum(x._spec.nbytes for x in originals)
        if self.copied > _MOST_COPIED:
            return False
        for at, x in zip(self.exposed, originals):
            address, nbytes = x._storage.address + x._offset, x._spec.nbytes
            memory, offset = backend_of(CPU).supplier(nbytes + ALIGNMENT)(), address % ALIGNMENT
            ctypes.memmove(memory.address + offset, address, nbytes)
            self.inputs[at] = x._spec, memory, offset
        self.exposed.clear()
        return True

    def advance(
        self, step: Step, inputs: Any, targets: Sequence[Tensor], flush: Callable[[], None]
    ) -> Sequence[Tensor]:
        """Take a step, and give its results."""
        outputs = []
        for number, spec in step.results:
            if self.sizes:
                spec = self.sizes.actual(spec)
            storage = Pending()
            storage.owner = owner = object()
            storage.version, storage._flush = 0, flush
            self.results[number] = weakref.ref(storage)
            self.values[owner, 0, spec] = number
            self.changed[owner] = step.fill
            outputs.append(wrap(spec, storage))
        if targets:
            self.changed.update(dict.fromkeys(map(owner_of, targets)))
        elif step.is_view:
            sizes, attributes = self.sizes, step.attributes
            view = step.op._alias(
                inputs[0], sizes.actual_attributes(attributes) if sizes else attributes
            )
            self.values.setdefault(place_of(view), step.first_result)
            outputs.append(view)
        self.steps.append(step)
        return targets or outputs

    def retreat(self) -> None:
        """Forget a call that was described, or half taken, and is not deferred after all."""
        last, values, results = self.steps[-1], self.values, self.results
        del self.inputs[last.input_count :]
        while values and next(reversed(values.values())) >= last.value_count:
            values.popitem()
        while results and next(reversed(results)) >= last.value_count:
            results.popitem()
        if self.sizes and self.sizes.bounds != last.bounds:
            self.sizes = Sizes([*self.sizes][: len(last.bounds)]) if last.bounds else None
        self.exposed.clear()
