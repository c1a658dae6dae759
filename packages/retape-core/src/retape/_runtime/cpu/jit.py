"""Kernels written in Python and compiled by Numba."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir

from retape._codegen.emitter import I8, I32, declare
from retape._runtime import dtypes
from retape._runtime.cpu import calling, target
from retape._runtime.cpu.calling import Kind
from retape._runtime.fingerprints import fingerprint
from retape._runtime.locks import uninterrupted

with uninterrupted():  # once left half imported, Numba cannot be imported again
    import numba
    from numba import types
    from numba.core import cgutils
    from numba.extending import intrinsic, overload

_OPTIONS = {
    "error_model": "numpy",
    "_nrt": False,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}


def inline(function: Callable[..., Any]) -> Any:
    """A function that kernels call, and that is compiled into them."""
    return numba.njit(forceinline=True, **_OPTIONS)(function)


class kernel:
    """Declare `function(start, stop, *arguments)`, which does the tasks from `start` to `stop`.

    It is compiled for the argument types of each launch, and cached on disk. It may not allocate
    or raise.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self.name, self.__doc__, self.__wrapped__ = function.__name__, function.__doc__, function
        # Not a cached_property, whose lock a fork could inherit in Python 3.11.
        self._fingerprint = functools.cache(lambda: fingerprint(function))
        self._addresses: dict[Kind, int] = {}

    def address(self, kinds: Kind) -> int:
        return self._addresses.get(kinds) or self._addresses.setdefault(kinds, self._load(kinds))

    def _load(self, kinds: Kind) -> int:
        key = (self._fingerprint(), kinds, numba.__version__)
        return target.load(self.name, key, lambda: modules(self.__wrapped__, kinds))


def modules(function: Callable[..., None], kinds: Kind) -> list[str]:
    """The LLVM code of `function`, and of an entry point that decodes its arguments."""
    signature = (types.int64, types.int64, *map(_numba_type, kinds))
    dispatcher = numba.njit(**_OPTIONS)(function)
    dispatcher.compile(signature)
    compiled = dispatcher.overloads[signature]

    builder, arguments, start, stop = calling.begin(kinds)
    outcome = [builder.alloca(I8.as_pointer()) for _ in ("result", "exception")]
    declare(builder, compiled.fndesc.mangled_name, I32, *outcome, start, stop, *_flat(arguments))
    builder.ret_void()
    return [str(builder.module), dispatcher.inspect_llvm(signature)]


def _numba_type(kind: Kind) -> Any:
    if isinstance(kind, tuple):
        return types.BaseTuple.from_types([_numba_type(item) for item in kind])
    if kind == "routine":
        return types.UniTuple(types.int64, 3)
    element = numba.from_dtype(dtypes.BY_NAME[kind.rstrip("*")]._numpy)
    return types.CPointer(element) if kind.endswith("*") else element


def _flat(value: Any) -> Iterator[ir.Value]:
    if isinstance(value, tuple):
        for item in value:
            yield from _flat(item)
    else:
        yield value


@intrinsic
def _advance(typing: Any, pointer: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.gep(args[0], [args[1]])

    return pointer(pointer, types.int64), emit


@overload(operator.add, jit_options={"forceinline": True, **_OPTIONS})
def _pointer_arithmetic(pointer, count):  # type: ignore[no-untyped-def]
    if isinstance(pointer, types.CPointer) and isinstance(count, types.Integer):
        return lambda pointer, count: _advance(pointer, count)
    return None


@intrinsic
def call(typing: Any, routine: Any, start: Any, stop: Any) -> Any:
    """Run a `Routine` argument from `start` to `stop`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        entry, *pointers = cgutils.unpack_tuple(builder, args[0])
        words, bases = (builder.inttoptr(pointer, calling.WORDS) for pointer in pointers)
        function = builder.inttoptr(entry, calling.SIGNATURE.as_pointer())
        builder.call(function, [words, bases, *args[1:]])
        return context.get_dummy_value()

    return types.void(types.UniTuple(types.int64, 3), types.int64, types.int64), emit


@intrinsic
def cast(typing: Any, value: Any, pointer: Any) -> Any:
    """`value` as the type that `pointer` points to, so that float32 arithmetic stays float32."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.cast(builder, args[0], value, pointer.dtype)

    return pointer.dtype(value, pointer), emit


def stack_memory(nbytes: int) -> Any:
    """A function from a pointer to as many bytes of that type on the stack, on a cache line."""

    @intrinsic
    def reserve(typing: Any, like: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            memory = cgutils.alloca_once(builder, I8, size=nbytes)
            memory.align = 64
            return builder.bitcast(memory, args[0].type)

        return like(like), emit

    return reserve
