"""Runs a pickle's instructions, which may make values and fill them, but reach nothing else.

`pickle.Unpickler` with a `find_class` would still let a file set attributes of the classes that it
is given, allocate what it likes, and overflow the stack by hashing a nested tuple.
"""

from __future__ import annotations

import pickle
import pickletools
from collections.abc import Sequence
from typing import IO, Any, Protocol

_MOST_KEY_ITEMS = 1000
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_EMPTY = {"EMPTY_LIST": list, "EMPTY_DICT": dict, "EMPTY_SET": set, "EMPTY_TUPLE": tuple}
_LITERALS = (
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT"),
    *("BINSTRING", "SHORT_BINSTRING", "BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8"),
    *("UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8"),
)


class RefusedError(pickle.UnpicklingError, RuntimeError):
    """A file asks for something that is not allowed."""


class Policy(Protocol):
    """What the instructions that involve more than plain values mean."""

    def find(self, module: str, name: str) -> Any: ...
    def call(self, function: Any, arguments: tuple[Any, ...]) -> Any: ...
    def new(self, kind: Any, arguments: tuple[Any, ...]) -> Any: ...
    def build(self, target: Any, state: Any) -> None: ...
    def persistent(self, identity: Any) -> Any: ...


def hashable(key: Any) -> Any:
    """The key, unless its hash would take long or recurse deeply."""
    items = [key]
    for item in items:
        items += item if isinstance(item, tuple) else ()
        if len(items) > _MOST_KEY_ITEMS:
            raise ValueError(f"a key has more than {_MOST_KEY_ITEMS} items")
    return key


def expect(value: Any, kind: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"a {type(value).__name__} stands where a {kind} should")
    return value


def unpickle(stream: IO[bytes], policy: Policy) -> Any:
    """The value of the pickle that starts here. The stream is left at its end."""
    machine = _Machine(policy)
    for opcode, argument, _ in pickletools.genops(stream):
        machine.run(opcode.name, argument)
    return machine.stack.pop()


class _Machine:
    def __init__(self, policy: Policy) -> None:
        self.stack: list[Any] = []
        self._policy, self._marks, self._memo = policy, list[int](), dict[int, Any]()

    def _take(self, count: int | None = None) -> list[Any]:
        """So many items from the top, or all above the last mark."""
        start = self._marks.pop() if count is None else len(self.stack) - count
        if start < 0:
            raise ValueError("the stack is empty")
        taken, self.stack[start:] = self.stack[start:], []
        return taken

    def run(self, name: str, argument: Any) -> None:
        stack = self.stack
        match name:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case "MARK":
                self._marks.append(len(stack))
            case "POP" | "POP_MARK":
                self._take(1 if name == "POP" else None)
            case "PUT" | "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                self._memo[len(self._memo) if argument is None else argument] = stack[-1]
            case "APPEND" | "APPENDS":
                items = self._take(1 if name == "APPEND" else None)
                expect(stack[-1], list).extend(items)
            case "ADDITEMS":
                items = self._take()
                expect(stack[-1], set).update(map(hashable, items))
            case "SETITEM" | "SETITEMS":
                items = self._take(2 if name == "SETITEM" else None)
                _set_items(stack[-1], items)
            case "BUILD":
                state = stack.pop()
                self._policy.build(stack[-1], state)
            case _:
                stack.append(self._value(name, argument))

    def _value(self, name: str, argument: Any) -> Any:
        match name:
            case _ if name in _LITERALS:
                return argument
            case _ if name in _CONSTANTS:
                return _CONSTANTS[name]
            case _ if name in _EMPTY:
                return _EMPTY[name]()
            case "GET" | "BINGET" | "LONG_BINGET":
                return self._memo[argument]
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                return tuple(self._take(None if name == "TUPLE" else int(name[-1])))
            case "FROZENSET":
                return frozenset(map(hashable, self._take()))
            case "GLOBAL" | "STACK_GLOBAL":
                names = self._take(2) if argument is None else argument.split(" ", 1)
                return self._policy.find(*[expect(x, str) for x in names])
            case "REDUCE" | "NEWOBJ":
                maker, arguments = self._take(2)
                make = self._policy.call if name == "REDUCE" else self._policy.new
                return make(maker, expect(arguments, tuple))
            case "BINPERSID":
                return self._policy.persistent(self.stack.pop())
        raise ValueError(f"it has the instruction {name}, which no checkpoint needs")


def _set_items(target: Any, items: Sequence[Any]) -> None:
    for key, value in zip(items[::2], items[1::2], strict=True):
        expect(target, dict)[hashable(key)] = value
