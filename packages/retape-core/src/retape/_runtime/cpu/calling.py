"""How CPU kernels get their arguments.

Every kernel is `void entry(int64 *words, int64 *bases, int64 start, int64 stop)`. The words are
fixed when a plan is linked. A pointer takes two, an index into `bases` and an offset in bytes, so
that only `bases` changes from call to call.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from llvmlite import ir

from retape._codegen.emitter import I64, stored_type
from retape._runtime import dtypes
from retape._runtime.buffer import Buffer
from retape._runtime.cpu.target import ENTRY
from retape._runtime.plan import Plan

WORDS = I64.as_pointer()
SIGNATURE = ir.FunctionType(ir.VoidType(), [WORDS, WORDS, I64, I64])

Kind = str | tuple["Kind", ...]
"""An argument's type: "float32", "float32*", "routine", or a tuple of those."""


class Kernel(Protocol):
    @property
    def name(self) -> str: ...

    def address(self, kinds: Kind) -> int:
        """The entry point for arguments of these types."""


@dataclass(frozen=True)
class Routine:
    """A kernel with its arguments, for another kernel to `call` on ranges of its choice."""

    kernel: Kernel
    arguments: tuple[Any, ...]


@dataclass(frozen=True)
class Nested:
    """A whole plan as an argument, which arrives as a routine whose entry is the plan's table.

    Its words count the plan's operands and scratch, and give four for each: the two of a pointer,
    and the two steps in bytes that `places` has beside the buffer.
    """

    plan: Plan
    places: tuple[tuple[Buffer, int, int], ...]


_LOCATED = Buffer, Routine, Nested


def kind_of(argument: Any) -> Kind:
    if type(argument) is int:
        return "int64"
    if isinstance(argument, tuple):
        return tuple(map(kind_of, argument))
    if isinstance(argument, Buffer):
        return f"{argument.dtype.name}*"
    if isinstance(argument, Routine | Nested):
        return "routine"
    if isinstance(argument, np.generic) and argument.dtype.name in dtypes.BY_NAME:
        return argument.dtype.name
    if isinstance(argument, int | float):
        return "float64" if isinstance(argument, float) else "int64"
    raise TypeError(f"a kernel takes buffers, numbers and tuples, not {type(argument).__name__}")


def encode(arguments: tuple[Any, ...], locate: Callable[[Any], tuple[int, int]]) -> list[int]:
    """The arguments' words. `locate` gives the two of a buffer or a routine."""
    words: list[int] = []
    for x in arguments:
        if isinstance(x, (int, np.integer, np.bool_)):
            words.append((int(x) + 2**63) % 2**64 - 2**63)
        elif isinstance(x, tuple):
            words += encode(x, locate)
        elif isinstance(x, _LOCATED):
            words += locate(x)
        else:
            words.append(int(np.float64(x).view(np.int64)))
    return words


def begin(kinds: Kind) -> tuple[ir.IRBuilder, Any, ir.Value, ir.Value]:
    """A new kernel's builder, its decoded arguments, and its `start` and `stop`."""
    function = ir.Function(ir.Module(), SIGNATURE, ENTRY)
    function.attributes.add("nounwind")
    builder = ir.IRBuilder(function.append_basic_block())
    words, bases, start, stop = function.args
    taken = 0

    def word() -> ir.Value:
        nonlocal taken
        taken += 1
        return builder.load(builder.gep(words, [I64(taken - 1)]))

    def decode(kind: Kind) -> Any:
        if isinstance(kind, tuple):
            return tuple(map(decode, kind))
        if kind == "routine":
            return word(), word(), builder.ptrtoint(bases, I64)
        element = stored_type(dtypes.BY_NAME[kind.rstrip("*")])
        if kind.endswith("*"):
            base = builder.load(builder.gep(bases, [word()]))
            return builder.inttoptr(builder.add(base, word()), element.as_pointer())
        if isinstance(element, ir.IntType):
            return builder.trunc(word(), element)
        return builder.fptrunc(builder.bitcast(word(), ir.DoubleType()), element)

    return builder, decode(kinds), start, stop
