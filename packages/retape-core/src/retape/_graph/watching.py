"""Finds the Python state that a trace depends on, and tells afterwards what the trace changed.

From the compiled function, the search follows closures, named globals, containers, every attribute
of a module or optimizer, and those attributes of other objects whose names the code mentions.

A class may set `_unwatched`: all of an instance's attributes count, except for those it lists.
One that sets `_watches_itself` is passed over, and one that sets `_wraps` is seen through.
"""

from __future__ import annotations

import collections
import contextlib
import dis
import functools
import itertools
import random
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from retape._core.origins import is_library, is_retape, package_of
from retape._core.tensor import Tensor
from retape._graph import nests
from retape._graph.recording import is_traced
from retape._graph.slots import PLAIN, Attributes, Container, Contents, Items, Slot, same

MOST_ITEMS = 10_000  # of a container; only the length of a longer one is watched
MOST_ARRAY_BYTES = 1 << 16
_CONTAINERS = (dict, list, collections.deque)
_CALLED_UNNAMED = (
    "forward", "build", "__call__", "__getattr__", "__getitem__", "__contains__", "__iter__",
    "__len__", "__bool__", "__enter__", "backward", "setup_context", "_conv_forward",
)  # fmt: skip

Assignments = list[tuple[Slot, Any]]


class Watch:
    """`pinned` tensors have slots of their own, so no other tensor can take their place."""

    def __init__(self) -> None:
        self.slots: list[Slot] = []
        self.containers: list[Container] = []
        self.pinned: list[Tensor] = []
        self.questions: list[tuple[Callable[[], object], object, str]] = []  # answer, label
        self._unpacked: list[Slot] = []  # these are guarded by their items
        self._iterators: list[str] = []
        self._codes: list[types.CodeType] = []
        self._names = set(_CALLED_UNNAMED)
        self._packages: set[str] = set()  # the user's, even if they are installed
        self._seen: dict[object, object] = {}
        self._pending: list[tuple[Any, str]] = []
        self._namespaces: list[tuple[Any, Iterable[str], str]] = []  # holder, its names, label

    # Searching

    def add(self, thing: object, label: str) -> None:
        if id(thing) not in self._seen:
            if isinstance(function := getattr(thing, "__func__", thing), types.FunctionType):
                self._packages.add(package_of(function.__module__))
            self._pending.append((thing, label))
            self._search()

    def add_item(self, holder: Any, key: Any, label: str, *, deep: bool) -> None:
        self._slot(holder, key, label, deep=deep)
        self._search()

    def knows(self, thing: object) -> bool:
        return id(thing) in self._seen

    def outlasts_call(self, thing: Any, seen: frozenset[int] = frozenset()) -> bool:
        """Whether a later call that passes the guards has this object, or one just like it."""
        if isinstance(thing, Tensor):
            return False
        if isinstance(thing, (*PLAIN, types.ModuleType, types.BuiltinFunctionType)):
            return True
        if self.knows(thing) or id(thing) in seen:
            return True
        if isinstance(thing, types.FunctionType):
            cells = [x for x in thing.__closure__ or () if ("cell", id(x)) not in self._seen]
            parts = [Attributes(cell)["cell_contents"] for cell in cells]
            parts += [*(thing.__defaults__ or ()), *(thing.__kwdefaults__ or {}).values()]
        elif isinstance(thing, type):
            local = [base for base in thing.__mro__ if "<locals>" in base.__qualname__]
            parts = [x for base in local for name, x in vars(base).items() if name[:2] != "__"]
        elif isinstance(thing, functools.partial):
            parts = [thing.func, *thing.args, *thing.keywords.values()]
        elif not (parts := list(_parts(thing))):
            return isinstance(thing, tuple)
        return all(self.outlasts_call(part, seen | {id(thing)}) for part in parts)

    def _is_users(self, module: str | None) -> bool:
        claimed = package_of(module) in self._packages and not is_retape(module or "")
        return claimed or not is_library(module)

    def _search(self) -> None:
        while self._pending:
            names, searched = len(self._names), len(self._namespaces)
            while self._pending:
                thing, label = self._pending.pop()
                if id(thing) not in self._seen:
                    self._seen[id(thing)] = thing
                    self._visit(thing, label)
            first = searched if names == len(self._names) else 0
            for holder, known, label in self._namespaces[first:]:
                for name in sorted(self._names.intersection(known)):
                    self._slot(holder, name, f"{label}.{name}")

    def _slot(self, holder: Any, key: Any, label: str, *, deep: bool = True) -> None:
        identity = id(holder), key if isinstance(key, str | int) else id(key)
        if identity in self._seen:
            return
        self._seen[identity] = holder, key
        slot = Slot(holder, key, value := holder[key], label)
        if isinstance(key, Tensor):
            self.pinned.append(key)
        if deep and isinstance(value, tuple) and len(value) <= MOST_ITEMS:
            items = self._unpack(slot)
            for index in range(len(value)):
                self._slot(items, index, f"{label}[{index}]")
        elif not _is_traced(value):
            self.slots.append(slot)
            self._pending += [(value, label)] if deep else []

    def _unpack(self, slot: Slot) -> Items:
        self._unpacked.append(slot)
        outline = type(slot.value), len(slot.value)
        self.slots.append(Slot(items := Items(slot), Items.OUTLINE, outline, slot.label))
        return items

    def _visit(self, thing: Any, label: str) -> None:
        if isinstance(thing, int | float | str | None) or hasattr(type(thing), "_watches_itself"):
            return
        if isinstance(thing, Tensor):
            self._visit_tensor(thing, label)
        elif isinstance(thing, types.FunctionType):
            self._visit_function(thing)
        elif isinstance(thing, _CONTAINERS):
            self._visit_container(thing, label)
        elif parts := _parts(thing):
            self._pending += [(part, label) for part in parts]
        elif isinstance(thing, random.SystemRandom):
            return
        elif isinstance(thing, Contents.KINDS):
            if not _is_large(thing):
                self._slot(Contents(), thing, label, deep=False)
        elif isinstance(thing, types.ModuleType):
            if self._is_users(thing.__name__):
                self._namespaces.append((vars(thing), vars(thing), label))
        elif isinstance(thing, type):
            bases = [base for base in thing.__mro__ if self._is_users(base.__module__)]
            self._namespaces += [(vars(base), vars(base), base.__name__) for base in bases]
        else:
            self._visit_object(thing, label)

    def _visit_tensor(self, tensor: Tensor, label: str) -> None:
        attached = [name for name in vars(tensor) if not name.startswith("_")]
        if attached and not is_traced(tensor):
            self.pinned.append(tensor)
            self._namespaces.append((vars(tensor), attached, label))

    def _visit_function(self, function: types.FunctionType) -> None:
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            holder = self._seen.setdefault(("cell", id(cell)), Attributes(cell))
            self._slot(holder, "cell_contents", name)
        defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        self._pending += [(default, function.__name__) for default in defaults]
        if self._is_users(function.__globals__.get("__name__")):
            codes = list(_nested(function.__code__))
            names = {name for code in codes for name in _names(code)}
            self._codes += codes
            self._names |= names
            self._pending += [(sys.modules[x], x) for x in names if x in sys.modules]  # if imported
            self._namespaces.append((vars(function), vars(function), function.__name__))
            for name in sorted(names.intersection(function.__globals__)):
                self._slot(function.__globals__, name, name)

    def _visit_container(self, live: Any, label: str, unwatched: Any = None) -> None:
        """With `unwatched`, it holds an object's attributes."""
        is_dict, short = isinstance(live, dict), len(live) <= MOST_ITEMS
        snapshot: Any = dict(live) if is_dict else list(live)
        items = [*(snapshot.items() if is_dict else enumerate(snapshot))] if short else []
        if any(_is_traced(value) for _, value in items):
            return  # made or filled by the trace itself
        self.containers.append(Container(live, snapshot, label))
        # A module's members are spelt as attributes, not as items of its tables.
        dotted = unwatched is not None or label.endswith(("._parameters", "._buffers", "._modules"))
        owner = label if unwatched is not None else label.rpartition(".")[0]
        for key, _ in items:
            if key not in (unwatched or ()):
                shown = "a parameter" if isinstance(key, Tensor) else repr(key)
                self._slot(live, key, f"{owner}.{key}" if dotted else f"{label}[{shown}]")

    def _visit_object(self, thing: Any, label: str) -> None:
        kind = type(thing)
        self._pending.append((kind, label))
        if isinstance(thing, Iterator):
            self._iterators.append(label)
        if (unwatched := getattr(kind, "_unwatched", None)) is not None:
            self._packages.add(package_of(kind.__module__))
            self._visit_container(vars(thing), label, unwatched)
            return
        if hasattr(thing, "__dict__"):
            self._namespaces.append((vars(thing), vars(thing), label))
            # A new attribute may hide the class's, or be one that getattr has looked for.
            self.containers.append(Container(vars(thing), dict(vars(thing)), label))
        if self._is_users(kind.__module__):
            fixed = [name for base in kind.__mro__ for name in vars(base).get("__slots__", ())]
            self._namespaces.append((Attributes(thing), fixed, label))

    # Afterwards

    def changes(self, *, callbacks: bool) -> tuple[Assignments, list[str]]:
        """The assignments that a replay can repeat, and the labels of all other changes.

        `callbacks` tells whether some of the code is left to run in a later backward pass.
        """
        for log in [x for x in self.containers if self._is_log(x, callbacks)]:
            self.containers.remove(log)
            self.slots = [slot for slot in self.slots if slot.holder is not log.live]
        others = [container.describe_change() for container in self.containers if container.growth]
        others += self._iterators if "next" in self._names else []
        assignments = []
        for slot, now in self._changed():
            assignable = isinstance(slot.holder, (*_CONTAINERS, Attributes))
            if assignable and all(isinstance(x, (Tensor, *PLAIN)) for x in nests.leaves(now)):
                assignments.append((slot, now))
            else:
                others.append(slot.label)
        for slot, now in assignments:
            if type(slot.value) is type(now) and type(now) in (list, dict):
                self._follow_replacements(slot)
        return assignments, others

    def _changed(self) -> Assignments:
        changed = []
        for slot in (*self._unpacked, *self.slots):
            if not isinstance(slot.holder, Items):
                with contextlib.suppress(LookupError):  # its container has changed, too
                    if not same(now := slot.read(), slot.value):
                        changed.append((slot, now))
        return changed

    def _is_log(self, container: Container, callbacks: bool) -> bool:
        """Whether the code never reads a list, but added plain values to it or will add to it."""
        live = container.live
        if not isinstance(live, list) or container.growth < (0 if callbacks else 1):
            return False
        if not container.growth and sum(slot.value is live for slot in self.slots) != 1:
            return False  # it may be read under another name
        added, name = live[len(container.snapshot) :], container.label.rpartition(".")[2]
        uses = {
            following.argval
            for code in self._codes
            for load, following in itertools.pairwise(dis.get_instructions(code))
            if load.opname.startswith("LOAD") and load.argval == name
        }
        return uses == {"append"} and all(isinstance(x, PLAIN) for x in nests.leaves(added))

    def _follow_replacements(self, slot: Slot) -> None:
        """Guard a list or dict that each call replaces as a tuple is guarded: by its items."""
        inside = [other for other in self.slots if other.holder is slot.value]
        shared = sum(other.value is slot.value for other in self.slots) > 1
        intact = len(inside) == len(slot.value) and all(same(x.read(), x.value) for x in inside)
        if intact and not shared:
            self.slots.remove(slot)
            self.containers = [x for x in self.containers if x.live is not slot.value]
            items = self._unpack(slot)
            for other in inside:
                other.holder = items

    def roll_back(self) -> None:
        for container in self.containers:
            if container.growth:
                container.restore()
        for slot, _ in self._changed():
            if hasattr(slot.holder, "__setitem__"):
                slot.write(slot.value)

    def forget_tensors(self) -> None:
        """Guards and effects keep the slots, which are not to keep the first call's tensors."""
        for slot in (*self._unpacked, *(x for x in self.slots if isinstance(x.value, Tensor))):
            slot.value = None


def _is_traced(value: object) -> bool:
    return isinstance(value, Tensor) and is_traced(value)


def _is_large(thing: Any) -> bool:
    if isinstance(thing, set):
        return len(thing) > MOST_ITEMS
    return getattr(thing, "nbytes", 0) > MOST_ARRAY_BYTES


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def _names(code: types.CodeType) -> list[str]:
    """Strings count too, since they may be meant for getattr."""
    return [*code.co_names, *(x for x in code.co_consts if isinstance(x, str))]


def _parts(thing: Any) -> tuple[Any, ...]:
    """What a mere wrapper holds."""
    if isinstance(thing, types.MethodType):
        return thing.__func__, thing.__self__
    if isinstance(thing, functools.partial):
        return thing.func, thing.args, thing.keywords
    if isinstance(thing, property):
        return (thing.fget,)
    if isinstance(thing, tuple):
        return thing[:MOST_ITEMS]
    if isinstance(thing, collections.UserDict | collections.UserList | collections.ChainMap):
        return (vars(thing),)
    wrapped = isinstance(thing, staticmethod | classmethod) or hasattr(type(thing), "_wraps")
    return (thing.__wrapped__,) if wrapped else ()
