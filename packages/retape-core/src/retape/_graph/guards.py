"""The test that a graph still gives what eager mode would."""

from __future__ import annotations

import itertools
import operator
import reprlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from retape._core.hooks import hook_functions
from retape._core.tensor import Tensor
from retape._graph.slots import Slot, same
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


def _is_readable(slot: Slot) -> bool:
    try:
        slot.read()
    except _UNREADABLE:
        return False
    return True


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


def _identities(tensors: Sequence[Tensor | None]) -> list[int]:
    """For each tensor, the first position that holds the same object."""
    firsts: dict[int, int] = {}
    return [firsts.setdefault(id(tensor), at) for at, tensor in enumerate(tensors)]


class Overlaps:
    """Finds which of the tensors at `positions` share memory with one that is `written`."""

    def __init__(self, tensors: Sequence[Any], positions: Sequence[int], written: set[int]) -> None:
        self._written = written
        specs = [(at, tensors[at]._spec) for at in positions if written]
        # Devices have address spaces of their own, which this moves apart.
        self._spans = [
            (at, id(spec.device) << 64, spec.nbytes) for at, spec in specs if spec.nbytes
        ]
        self.expected = self.among(tensors)

    @property
    def positions(self) -> set[int]:
        return {at for a, b, _ in self.expected for at in (a, b)}

    def among(self, tensors: Sequence[Any]) -> set[tuple[int, int, int]]:
        """Two positions, and the distance between their tensors in bytes."""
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
        self._plain = [slot for slot in watch.slots if not isinstance(slot.value, Tensor)]
        self._values = [slot.value for slot in self._plain]
        self._read_values = _reader(self._plain)
        self._read_tensors = _reader([x for x in watch.slots if isinstance(x.value, Tensor)])
        self._lengths = [(x.live, len(x.snapshot), x.label) for x in watch.containers]
        self._questions = watch.questions
        self._pinned, self._grads, self._labels = pinned, grads, labels
        self._signatures, self._identities = list(map(_signature, tensors)), _identities(tensors)
        self.overlaps, self._unrelated = overlaps, unrelated
        self._hooks = [(at, hook_functions(tensors[at]._gradient_edge())) for at in goals]

    def gather(self, arguments: list[Tensor]) -> list[Any]:
        """The tensors for a replay, or Stale."""
        self._check_python_state()
        try:
            tensors: list[Any] = [*arguments, *self._read_tensors(), *self._pinned]
            for position in self._grads:
                tensors.append(tensors[position]._grad)
            signatures = list(map(_signature, tensors))
        except _UNREADABLE:
            raise Stale("a tensor that it uses was removed or replaced by something else") from None
        if signatures != self._signatures:
            changes = zip(self._labels, self._signatures, signatures)
            label, old, new = next(change for change in changes if change[1] != change[2])
            raise Stale(f"{label} was {_describe(old)}, and is now {_describe(new)}")
        if _identities(tensors) != self._identities:
            raise Stale("other tensors are the same object")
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

    def _check_python_state(self) -> None:
        for live, length, label in self._lengths:
            if len(live) != length:
                raise Stale(f"{label} had {length} items, and now has {len(live)}", label)
        try:
            values = list(self._read_values())
        except _UNREADABLE:
            label = next(slot.label for slot in self._plain if not _is_readable(slot))
            raise Stale(f"{label} is gone", label) from None
        for at in itertools.compress(itertools.count(), map(operator.is_not, values, self._values)):
            slot, now = self._plain[at], values[at]
            if not same(now, slot.value):
                old, new = reprlib.repr(slot.value), reprlib.repr(now)
                raise Stale(f"{slot.label} was {old}, and is now {new}", slot.label)

    def _check_unrelated(self, tensors: Sequence[Any]) -> None:
        reached, goals = ([tensors[at]._gradient_edge() for at in ats] for ats in self._unrelated)
        behind = {key(edge) for node in history(reached)[0] for edge in node.edges if edge}
        if any(edge and key(edge) in behind for edge in goals):
            raise Stale("one input was computed from another that it is differentiated by")
