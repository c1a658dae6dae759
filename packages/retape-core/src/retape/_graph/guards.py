"""The test that a graph still gives what eager mode would.

A large model has thousands of things to check on each call, so no check makes a Python call or an
object for each of them. What exactly has changed is worked out only once a check has failed.
"""

from __future__ import annotations

import itertools
import operator
import reprlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from retape._core.hooks import hook_functions
from retape._core.tensor import Tensor
from retape._graph.slots import Slot, same, whole_of
from retape._graph.watching import Watch
from retape.autograd._engine import history, key

_UNREADABLE = (LookupError, TypeError, AttributeError)


class Stale(Exception):
    """The message says what changed; `label` names it, if it is a slot."""

    def __init__(self, message: str, label: str | None = None) -> None:
        super().__init__(message)
        self.label = label


def _reader(slots: Sequence[Slot]) -> Callable[[], Iterator[Any]]:
    """Reads all slots without a Python call for each."""
    holders, keys = [slot.holder for slot in slots], [slot.key for slot in slots]
    return lambda: map(operator.getitem, holders, keys)


def picker(positions: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """Gives a sequence's items at these positions."""
    if len(positions) > 1:
        return operator.itemgetter(*positions)
    return operator.itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


class _PythonState:
    """The lengths of the watched containers, and the slots that hold no tensor."""

    def __init__(self, watch: Watch) -> None:
        self._containers = [x.live for x in watch.containers]
        self._lengths = [len(x.snapshot) for x in watch.containers]
        self._labels = [x.label for x in watch.containers]
        parts: dict[Slot, list[Slot]] = {}
        for slot in watch.slots:
            if not isinstance(slot.value, Tensor):
                parts.setdefault(whole_of(slot), []).append(slot)
        self._parts = list(parts.values())
        self._read, self._values = _reader(list(parts)), [whole.value for whole in parts]

    def check(self) -> None:
        if (lengths := list(map(len, self._containers))) != self._lengths:
            label, old, new = _first_change(self._labels, self._lengths, lengths)
            raise Stale(f"{label} had {old} items, and now has {new}", label)
        try:
            replaced = map(operator.is_not, self._read(), self._values)
            doubtful = list(itertools.compress(self._parts, replaced))
        except _UNREADABLE:
            doubtful = self._parts
        for slots in doubtful:
            for slot in slots:
                _check_slot(slot)


def _check_slot(slot: Slot) -> None:
    try:
        now = slot.read()
    except _UNREADABLE:
        raise Stale(f"{slot.label} is gone", slot.label) from None
    if not same(now, slot.value):
        old, new = reprlib.repr(slot.value), reprlib.repr(now)
        raise Stale(f"{slot.label} was {old}, and is now {new}", slot.label)


def _first_change(labels: Sequence[str], old: Sequence[Any], new: Sequence[Any]) -> Any:
    return next((change for change in zip(labels, old, new) if change[1] != change[2]), None)


def _signature(tensor: Tensor | None) -> tuple[Any, ...] | None:
    """What `_describe` spells out. `leaf` is None for a tensor that does not require grad."""
    if tensor is None:
        return None
    leaf = tensor._gradient_edge() and tensor._edge is None
    return tensor._spec, leaf, tensor._storage.writable, tensor._retains_grad


def _describe(found: tuple[Any, ...] | None) -> str:
    if found is None:
        return "None"
    spec, leaf, writable, retains = found
    traits = {
        "off a 16-byte boundary": not spec.aligned,
        "requires grad": leaf is not None,
        "has a history": leaf is False,
        "retains its grad": retains,
        "read-only": not writable,
    }
    return ", ".join([repr(spec), *(trait for trait, holds in traits.items() if holds)])


class _Signatures:
    """Each tensor's signature, and which of the tensors are the same object."""

    def __init__(self, tensors: Sequence[Tensor | None], labels: Sequence[str]) -> None:
        self._labels, self._all = labels, list(map(_signature, tensors))
        seen: dict[int, int] = {}
        firsts = [seen.setdefault(id(tensor), at) for at, tensor in enumerate(tensors)]
        repeats = [at for at, first in enumerate(firsts) if first != at]
        self._repeats, self._originals = picker(repeats), picker([firsts[at] for at in repeats])
        self._absent = seen.pop(id(None), None)
        self._distinct = picker(list(seen.values()))
        self._expected = self._distinct(self._all)

    def check(self, tensors: Sequence[Any]) -> None:
        try:
            if self._match(tensors):
                return
        except _UNREADABLE:
            pass  # if a tensor has become None, the message below can say so
        if change := _first_change(self._labels, self._all, list(map(_signature, tensors))):
            label, old, new = change
            raise Stale(f"{label} was {_describe(old)}, and is now {_describe(new)}")
        raise Stale("other tensors are the same object")

    def _match(self, tensors: Sequence[Any]) -> bool:
        distinct = self._distinct(tensors)
        for x, (spec, leaf, writable, retains) in zip(distinct, self._expected):
            if x._viewing is not None:
                x._gradient_edge()  # brings its history up to date
            if (
                x._spec is not spec
                or (x._edge is None if x._requires_grad else None) is not leaf
                or x._storage.writable != writable
                or x._retains_grad != retains
            ):
                return False
        return (
            (self._absent is None or tensors[self._absent] is None)
            and all(map(operator.is_, self._repeats(tensors), self._originals(tensors)))
            and len(set(map(id, distinct))) == len(distinct)
        )


class Overlaps:
    """Finds which of the tensors at `positions` share memory with one that is `written`."""

    def __init__(self, tensors: Sequence[Any], positions: Sequence[int], written: set[int]) -> None:
        self._written = written
        specs = [(at, tensors[at]._spec) for at in positions if written]
        # Devices have address spaces of their own, which this moves apart.
        self._spans = [
            (at, id(spec.device) << 64, spec.nbytes) for at, spec in specs if spec.nbytes
        ]
        self._spans.sort(key=lambda span: tensors[span[0]]._address)  # so later sorts are quick
        self._pick = picker([at for at, _, _ in self._spans])
        self._sizes = [size for _, _, size in self._spans]
        self.expected = self.among(tensors)

    @property
    def positions(self) -> set[int]:
        return {at for a, b, _ in self.expected for at in (a, b)}

    def among(self, tensors: Sequence[Any]) -> set[tuple[int, int, int]]:
        """Two positions, and the distance between their tensors in bytes."""
        if not self._spans or self._lie_apart(tensors):
            return set()
        spans = sorted(
            [(tensors[at]._address + space, size, at) for at, space, size in self._spans]
        )
        found, reach = set(), 0
        for index, (start, size, at) in enumerate(spans):
            if start < reach:
                for before, extent, other in spans[:index]:
                    if start < before + extent and not self._written.isdisjoint((at, other)):
                        found.add((other, at, start - before))
            if start + size > reach:
                reach = start + size
        return found

    def _lie_apart(self, tensors: Sequence[Any]) -> bool:
        starts = [x._address for x in self._pick(tensors)]
        stops = sorted(map(operator.add, starts, self._sizes))
        return all(map(operator.le, stops, sorted(starts)[1:]))


class Guards:
    """Gathers a call's tensors: arguments, those in slots, `pinned` ones, and some of their grads.

    `grads` has the positions of those whose `.grad` is read. `tensors` are the traced call's. An
    inner backward pass reached the first of the `unrelated`, and would go on to any of the second.
    Such passes ran the hooks of the tensors at `goals`.
    """

    def __init__(
        self,
        watch: Watch,
        pinned: Sequence[Tensor],
        grads: Sequence[int],
        tensors: Sequence[Any],
        labels: Sequence[str],
        overlaps: Overlaps,
        unrelated: tuple[Sequence[int], Sequence[int]],
        goals: Sequence[int],
    ) -> None:
        self._python, self._signatures = _PythonState(watch), _Signatures(tensors, labels)
        self._read_tensors = _reader([x for x in watch.slots if isinstance(x.value, Tensor)])
        self._questions = watch.questions
        self._pinned, self.grads, self._labels = pinned, grads, labels
        self.overlaps, self._unrelated = overlaps, unrelated
        self._hooks = [(at, hook_functions(tensors[at]._gradient_edge())) for at in goals]

    def gather(self, arguments: list[Tensor]) -> list[Any]:
        """The tensors for a replay, or Stale."""
        self._python.check()
        try:
            tensors: list[Any] = [*arguments, *self._read_tensors(), *self._pinned]
            for position in self.grads:
                tensors.append(tensors[position]._grad)
            self._signatures.check(tensors)
        except _UNREADABLE:
            raise Stale("a tensor that it uses was removed or replaced by something else") from None
        if self.overlaps.among(tensors) != self.overlaps.expected:
            raise Stale("other tensors share memory")
        for at, hooks in self._hooks:
            x = tensors[at]
            if (hooks or x._hooks or x._edge) and hook_functions(x._edge or (x, 0)) != hooks:
                raise Stale(f"the hooks of {self._labels[at]} changed")
        if self._unrelated[0]:
            self._check_unrelated(tensors)
        for question, answer, label in self._questions:
            if question() != answer:
                raise Stale(f"{label} changed")
        return tensors

    def _check_unrelated(self, tensors: Sequence[Any]) -> None:
        reached, goals = ([tensors[at]._gradient_edge() for at in ats] for ats in self._unrelated)
        behind = {key(edge) for node in history(reached)[0] for edge in node.edges if edge}
        if any(edge and key(edge) in behind for edge in goals):
            raise Stale("one input was computed from another that it is differentiated by")
