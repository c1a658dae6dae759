"""Finds the Python state that a trace depends on, as slots that are cheap to read again.

A slot is `holder[key]`. From the compiled function, the search follows closures, named globals,
containers, every attribute of a module or optimizer, and those attributes of other objects whose
names the code mentions.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
import random
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from retape._core.tensor import Tensor
from retape._graph.origins import is_library
from retape._graph.recording import is_traced

MOST_ITEMS = 10_000  # of a container; only the length of a longer one is watched
MOST_ARRAY_BYTES = 1 << 16
MISSING = object()
_CONTAINERS = (dict, list, collections.deque)


@dataclasses.dataclass
class Slot:
    holder: Any
    key: Any
    value: Any
    label: str


@dataclasses.dataclass
class Container:
    """`owned` says that it is part of a module or an optimizer."""

    live: Any
    snapshot: Any
    label: str
    owned: bool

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
            return MISSING

    def __setitem__(self, name: str, value: Any) -> None:
        setattr(self._thing, name, value)


class InTuple:
    """The items of whichever tuple a slot holds; the key None gives its type and length."""

    def __init__(self, slot: Slot) -> None:
        self.slot = slot

    def __getitem__(self, index: int | None) -> Any:
        items = self.slot.holder[self.slot.key]
        return (type(items), len(items)) if index is None else items[index]


class Contents:
    """What can change inside an array or a random generator."""

    def __getitem__(self, thing: Any) -> Any:
        if isinstance(thing, np.ndarray):
            return thing.tobytes()
        if isinstance(thing, random.Random):
            return thing.getstate()
        state = thing.get_state(False) if hasattr(thing, "get_state") else thing.bit_generator.state
        with np.printoptions(threshold=MOST_ITEMS):
            return repr(state)


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)
        elif isinstance(constant, str):  # as for getattr
            yield constant


class Watch:
    """`tuples` are slots that are guarded by their items; `pinned` tensors are keys of slots."""

    def __init__(self) -> None:
        self.slots: list[Slot] = []
        self.tuples: list[Slot] = []
        self.containers: list[Container] = []
        self.pinned: list[Tensor] = []
        self.iterators: list[str] = []
        self.names = {"__call__", "forward", "build"}
        self._seen: dict[object, object] = {}
        self._pending: list[tuple[Any, str, bool]] = []
        self._namespaces: list[tuple[Any, Any, str]] = []  # holder, its names, label

    def add(self, thing: object, label: str) -> None:
        if id(thing) not in self._seen:
            self._pending.append((thing, label, False))
            self._search()

    def add_item(self, holder: Any, key: Any, label: str, *, deep: bool) -> None:
        self._slot(holder, key, label, owned=True, deep=deep)
        if self._pending:
            self._search()

    def _search(self) -> None:
        searched = len(self.names), len(self._namespaces)
        while self._pending:
            while self._pending:
                thing, label, owned = self._pending.pop()
                if id(thing) not in self._seen:
                    self._seen[id(thing)] = thing
                    self._visit(thing, label, owned)
            first = searched[1] if searched[0] == len(self.names) else 0
            searched = len(self.names), len(self._namespaces)
            for holder, names, label in self._namespaces[first:]:
                for name in sorted(self.names.intersection(names)):
                    self._slot(holder, name, f"{label}.{name}", owned=False)

    def _slot(self, holder: Any, key: Any, label: str, *, owned: bool, deep: bool = True) -> None:
        identity = id(holder), key if isinstance(key, str | int) else id(key)
        if identity in self._seen:
            return
        self._seen[identity] = holder, key
        slot = Slot(holder, key, holder[key], label)
        if isinstance(key, Tensor):
            self.pinned.append(key)
        if isinstance(slot.value, Tensor) and is_traced(slot.value):
            return
        if not isinstance(slot.value, tuple) or key is None or isinstance(holder, Contents):
            self.slots.append(slot)
            if deep:
                self._pending.append((slot.value, label, owned))
        elif len(slot.value) > MOST_ITEMS:
            self.slots.append(slot)
        else:
            self.tuples.append(slot)
            items = InTuple(slot)
            self._slot(items, None, label, owned=owned, deep=False)
            for index in range(len(slot.value)):
                self._slot(items, index, f"{label}[{index}]", owned=owned)

    def _visit(self, thing: Any, label: str, owned: bool) -> None:
        if isinstance(thing, Tensor | int | float | str | None) or hasattr(
            type(thing), "_watches_itself"
        ):
            return
        if isinstance(thing, types.FunctionType):
            self._visit_function(thing)
        elif isinstance(thing, _CONTAINERS):
            self._visit_container(thing, label, owned)
        elif parts := _parts(thing):
            self._pending += [(part, label, owned) for part in parts]
        elif isinstance(
            thing, np.ndarray | np.random.Generator | np.random.RandomState | random.Random
        ):
            if (
                getattr(thing, "nbytes", 0) <= MOST_ARRAY_BYTES
                and type(thing) is not random.SystemRandom
            ):
                self._slot(Contents(), thing, label, owned=owned, deep=False)
        elif isinstance(thing, types.ModuleType):
            if not is_library(thing.__name__):
                self._namespaces.append((vars(thing), vars(thing), label))
        elif isinstance(thing, type):
            for base in thing.__mro__:
                if not is_library(base.__module__):
                    self._namespaces.append((vars(base), vars(base), base.__name__))
        else:
            self._visit_object(thing, label)

    def _visit_function(self, function: types.FunctionType) -> None:
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            holder = self._seen.setdefault(("cell", id(cell)), Attributes(cell))
            self._slot(holder, "cell_contents", name, owned=False)
        defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        self._pending += [(default, function.__name__, False) for default in defaults]
        if not is_library(function.__globals__.get("__name__")):
            names = set(_names(function.__code__))
            self.names |= names
            for name in sorted(names.intersection(function.__globals__)):
                self._slot(function.__globals__, name, name, owned=False)

    def _visit_container(self, live: Any, label: str, owned: bool, skipped: Any = None) -> None:
        """With `skipped`, it holds an object's attributes."""
        is_dict, short = isinstance(live, dict), len(live) <= MOST_ITEMS
        snapshot: Any = dict(live) if is_dict else list(live)
        items = [*(snapshot.items() if is_dict else enumerate(snapshot))] if short else []
        if any(isinstance(value, Tensor) and is_traced(value) for _, value in items):
            return  # made or filled by the trace itself
        self.containers.append(Container(live, snapshot, label, owned))
        # A module's members are spelt as attributes, not as items of its tables.
        dotted = skipped is not None or label.endswith(("._parameters", "._buffers", "._modules"))
        owner = label if skipped is not None else label.rpartition(".")[0]
        for key, _ in items:
            if key not in (skipped or ()):
                shown = "a parameter" if isinstance(key, Tensor) else repr(key)
                self._slot(
                    live, key, f"{owner}.{key}" if dotted else f"{label}[{shown}]", owned=owned
                )

    def _visit_object(self, thing: Any, label: str) -> None:
        kind = type(thing)
        if isinstance(thing, Iterator):
            self.iterators.append(label)
        self._pending.append((kind, label, False))
        if (skipped := getattr(kind, "_unwatched", None)) is not None:
            self._visit_container(vars(thing), label, True, skipped)
        elif hasattr(kind, "__slots__") and not is_library(kind.__module__):
            self._namespaces.append((Attributes(thing), [*kind.__slots__], label))
        if skipped is None and hasattr(thing, "__dict__"):
            self._namespaces.append((vars(thing), vars(thing), label))


def _parts(thing: Any) -> tuple[Any, ...]:
    """What an immutable wrapper holds."""
    if isinstance(thing, types.MethodType):
        return thing.__func__, thing.__self__
    if isinstance(thing, functools.partial):
        return thing.func, thing.args, thing.keywords
    if isinstance(thing, property):
        return (thing.fget,)
    if isinstance(thing, tuple):
        return thing[:MOST_ITEMS]
    wrapped = isinstance(thing, staticmethod | classmethod) or hasattr(type(thing), "_wraps")
    return (thing.__wrapped__,) if wrapped else ()
