"""The part of numba-cuda's language that kernels use, and the way to add to it."""

from __future__ import annotations

import functools
import operator
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from retape._codegen.emitter import I32, declare
from retape._runtime.cuda.toolchain.patching import replaced

# numba-cuda overloads `row_stack`, which NumPy 2.5 removed, and builds a timedelta64 with no unit,
# which it deprecated.
with warnings.catch_warnings(), replaced(np, "row_stack", vars(np).get("row_stack", np.vstack)):
    warnings.simplefilter("ignore", DeprecationWarning)
    from numba import cuda
    from numba.cuda import cudaimpl, extending, nvvmutils
    from numba.cuda.types.ext_types import dim3

types: Any = cuda.types
Description = str | tuple["Description", ...]
"""A type without Numba: "float32", "*float32" for a pointer, or a tuple of descriptions."""


def jit(
    function: Callable[..., Any] | None = None,
    *,
    device: bool = False,
    launch_bounds: int | tuple[int, int] | None = None,
    widens: bool = False,
) -> Any:
    """Declare a kernel, or with `device=True` a helper that is inlined into kernels.

    `launch_bounds` is the most threads in a block, or that and the blocks that must fit on one
    multiprocessor. `widens` tells the conformance kit that a kernel means to compute in float64
    even when its buffers are narrower.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        options = {"forceinline": device, "launch_bounds": launch_bounds, "lineinfo": True}
        dispatcher = cuda.jit(device=device, lto=False, **options)(function)
        dispatcher.widens = widens
        return dispatcher

    return decorate if function is None else decorate(function)


def numba_type(description: Description) -> Any:
    if isinstance(description, tuple):
        return types.Tuple([numba_type(part) for part in description])
    element = getattr(types, description.removeprefix("*").replace("bool", "boolean"))
    return types.CPointer(element) if description.startswith("*") else element


def emits(signature: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Turn `emit(builder, *values)` into a function that kernels can call.

    `signature` gets the Numba types of a call and answers `result(*parameters)`, or None to refuse
    them. Tuples come and go as Python tuples of LLVM values; an array arrives as a pointer to its
    first element, and a literal as its Python value.
    """

    def decorate(emit: Callable[..., Any]) -> Any:
        def lower(context: Any, builder: ir.IRBuilder, call: Any, values: Sequence[Any]) -> Any:
            arguments = [_opened(context, builder, *pair) for pair in zip(call.args, values)]
            return _closed(context, builder, call.return_type, emit(builder, *arguments))

        @functools.wraps(emit)
        def resolve(typing_context: Any, *kinds: Any) -> Any:
            call = signature(*kinds)
            return call and (call, lower)

        return extending.intrinsic(resolve)

    return decorate


def _opened(context: Any, builder: ir.IRBuilder, kind: Any, value: ir.Value) -> Any:
    if hasattr(kind, "literal_value"):
        return kind.literal_value
    if hasattr(kind, "ndim"):
        return context.make_array(kind)(context, builder, value).data
    if hasattr(kind, "types"):
        parts = (builder.extract_value(value, index) for index in range(len(kind)))
        return tuple(_opened(context, builder, *pair) for pair in zip(kind, parts))
    return value


def _closed(context: Any, builder: ir.IRBuilder, kind: Any, result: Any) -> ir.Value:
    if result is None:
        return context.get_dummy_value()
    if isinstance(result, tuple):
        parts = [_closed(context, builder, *pair) for pair in zip(kind, result)]
        return context.make_tuple(builder, kind, parts)
    return result


# numba-cuda forgets that a boolean behind a pointer is a byte, not a bit.
@cudaimpl.registry.lower(operator.getitem, types.CPointer(types.boolean), types.Integer)
def _load_boolean(context: Any, builder: ir.IRBuilder, call: Any, values: Any) -> ir.Value:
    pointer, index = values
    return context.unpack_value(builder, types.boolean, builder.gep(pointer, [index]))


@cudaimpl.registry.lower(operator.setitem, types.CPointer(types.boolean), types.Integer, types.Any)
def _store_boolean(context: Any, builder: ir.IRBuilder, call: Any, values: Any) -> None:
    pointer, index, value = values
    context.pack_value(builder, types.boolean, value, builder.gep(pointer, [index]))


class _Name:
    """Stands for a name that numba-cuda knows only as an attribute of its own module."""

    def __init__(self, name: str, kind: Any) -> None:
        self.name, self._numba_type_ = name, kind

    def __repr__(self) -> str:
        return f"<cuda {self.name}>"


CAPABILITY_CALL = re.compile(r'call i32 @"gpu_generation"\(\)')


def capability(builder: ir.IRBuilder) -> ir.Value:
    """The GPU's generation: 75, 80 or 90. It becomes a constant when PTX is made."""
    return declare(builder, "gpu_generation", I32)


def special_register(builder: ir.IRBuilder, name: str) -> ir.Value:
    return nvvmutils.call_sreg(builder, name)


@cudaimpl.registry.lower_constant(type(dim3))
def _read_coordinates(context: Any, builder: ir.IRBuilder, kind: Any, which: _Name) -> ir.Value:
    return cudaimpl.initialize_dim3(builder, which.name)


threadIdx: Any = _Name("tid", dim3)
blockIdx: Any = _Name("ctaid", dim3)
blockDim: Any = _Name("ntid", dim3)
gridDim: Any = _Name("nctaid", dim3)
shared: Any = _Name("shared", types.Module(cuda.shared))
local: Any = _Name("local", types.Module(cuda.local))
syncthreads: Any = cuda.syncthreads
shfl_sync: Any = cuda.shfl_sync
shfl_up_sync: Any = cuda.shfl_up_sync
shfl_down_sync: Any = cuda.shfl_down_sync
shfl_xor_sync: Any = cuda.shfl_xor_sync
