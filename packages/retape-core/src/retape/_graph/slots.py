"""Python state as slots: a slot is `holder[key]`, which is cheap to read again before each call."""

from __future__ import annotations

import dataclasses
import enum
import random
import types
from typing import Any

import numpy as np

from retape._devices.device import device
from retape._devices.dtypes import dtype

PLAIN = (
    int, float, complex, str, bytes, range, slice, enum.Enum, np.generic, type(None), dtype, device,
)  # fmt: skip
_COMPARED = (*PLAIN, tuple, frozenset, types.MethodType)
_MISSING = object()


def same(a: Any, b: Any) -> bool:
    """Whether `a` may stand in for `b`: an equal immutable value, or else the very same object."""
    if a is b or type(a) is not type(b) or not isinstance(a, _COMPARED):
        return a is b
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(same, a, b))
    return repr(a) == repr(b) if isinstance(a, float | np.floating) else bool(a == b)


@dataclasses.dataclass(eq=False)
class Slot:
    """`value` is what it held when the trace began."""

    holder: Any
    key: Any
    value: Any
    label: str

    def read(self) -> Any:
        return self.holder[self.key]

    def write(self, value: Any) -> None:
        self.holder[self.key] = value


@dataclasses.dataclass(eq=False)
class Container:
    """A list, deque or dict whose length is watched."""

    live: Any
    snapshot: Any
    label: str

    @property
    def growth(self) -> int:
        return len(self.live) - len(self.snapshot)

    def describe_change(self) -> str:
        keys = set(self.live) ^ set(self.snapshot) if isinstance(self.live, dict) else ()
        names = sorted(key for key in keys if isinstance(key, str))
        return f"{self.label} (its {', '.join(names)})" if names else self.label

    def restore(self) -> None:
        self.live.clear()
        (self.live.update if isinstance(self.live, dict) else self.live.extend)(self.snapshot)


class Attributes:
    """An object's attributes as items."""

    def __init__(self, thing: object) -> None:
        self._thing = thing

    def __getitem__(self, name: str) -> Any:
        try:
            return getattr(self._thing, name)
        except (AttributeError, ValueError):  # an empty cell raises the second
            return _MISSING

    def __setitem__(self, name: str, value: Any) -> None:
        if value is _MISSING:
            delattr(self._thing, name)
        else:
            setattr(self._thing, name, value)


class Items:
    """The items of whichever container a slot holds. `OUTLINE` gives its type and length."""

    OUTLINE = object()

    def __init__(self, slot: Slot) -> None:
        self.slot = slot

    def __getitem__(self, key: Any) -> Any:
        items = self.slot.read()
        return (type(items), len(items)) if key is self.OUTLINE else items[key]


def whole_of(slot: Slot) -> Slot:
    """The outermost tuple of plain values that the slot is part of, or else the slot itself.

    While that tuple stays the same object, none of its parts can have changed.
    """
    while isinstance(slot.holder, Items) and _is_frozen(slot.holder.slot.value):
        slot = slot.holder.slot
    return slot


def _is_frozen(value: object) -> bool:
    return type(value) is tuple and all(isinstance(x, PLAIN) or _is_frozen(x) for x in value)


class Contents:
    """What can change inside a set, an array or a random generator, which is the key."""

    KINDS = (set, np.ndarray, np.random.Generator, np.random.RandomState, random.Random)

    def __getitem__(self, thing: Any) -> Any:
        if isinstance(thing, set):
            return frozenset(thing)
        if isinstance(thing, np.ndarray):
            return thing.tobytes()
        if isinstance(thing, random.Random):
            return thing.getstate()
        state = thing.get_state(False) if hasattr(thing, "get_state") else thing.bit_generator.state
        with np.printoptions(threshold=1 << 16):
            return repr(state)
