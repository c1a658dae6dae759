"""How a thread finds its elements: vector widths, index widths, and indices as offsets."""

from __future__ import annotations

import math
from collections.abc import Sequence
from enum import Enum
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir

from retape._codegen.emitter import I32, declare
from retape._codegen.loops import POSITION, Loop
from retape._runtime import layout
from retape._runtime.buffer import Buffer
from retape._runtime.cuda.toolchain.intrinsics import Values
from retape._runtime.cuda.toolchain.language import emits
from retape._runtime.layout import Shape
from retape._runtime.spec import ALIGNMENT

THREADS = 256
IndexType: TypeAlias = Any  # np.int32 or np.int64

_MOST_LANES = 4
_USUAL_RANK = 3
_LARGEST_32_BIT = 2**31 - 2 * THREADS  # a thread may step past the end once
# A small loop waits on latency, not bandwidth; a scalar kernel serves it and compiles faster.
_SMALLEST_VECTORISED = 2048


class Access(Enum):
    """How one thread reaches its lanes of a buffer."""

    VECTOR = "one wide access"
    REPEATED = "one element for every lane"
    STRIDED = "an access for each lane"


def lane_axis(loop: Loop) -> int:
    return len(loop.kept) - 1 + (len(loop.reduced) if loop.along_rows else 0)


def access_of(buffer: Buffer, axis: int, lanes: int) -> Access:
    if lanes == 1 or buffer.strides[axis] == 0:
        return Access.REPEATED
    others = (stride for dim, stride in enumerate(buffer.strides) if dim != axis)
    whole = buffer.aligned and all(stride % lanes == 0 for stride in others)
    contiguous = buffer.strides[axis] == 1 and buffer._slot != POSITION
    return Access.VECTOR if whole and contiguous else Access.STRIDED


def most_lanes(loop: Loop) -> int:
    sizes = (b.dtype.itemsize for b in loop.inputs + loop.outputs if b._slot != POSITION)
    return min(_MOST_LANES, ALIGNMENT // max(sizes))


def lanes_of(loop: Loop) -> int:
    """How many neighbouring elements each thread takes at a time."""
    shape, axis = loop.kept + loop.reduced, lane_axis(loop)
    buffers = [buffer for buffer in loop.inputs + loop.outputs if buffer._slot != POSITION]
    lanes = most_lanes(loop)
    if shape[axis] % lanes or math.prod(shape) < _SMALLEST_VECTORISED:
        return 1
    gains = any(access_of(buffer, axis, lanes) is Access.VECTOR for buffer in buffers)
    scatters = any(access_of(buffer, axis, lanes) is Access.STRIDED for buffer in loop.outputs)
    return lanes if gains and not scatters else 1


def index_type(loop: Loop) -> IndexType:
    reaches = [math.prod(loop.kept), math.prod(loop.reduced)]
    for buffer in loop.inputs + loop.outputs:
        reaches.append(sum(n * abs(stride) for n, stride in zip(buffer.shape, buffer.strides)))
    return np.int32 if max(reaches) <= _LARGEST_32_BIT else np.int64


def axes_argument(
    shape: Shape, strides: Sequence[Shape], lanes: int, index: IndexType
) -> tuple[Any, ...]:
    """What `locate` needs to walk `shape`, taking `lanes` of its last axis at a time.

    The next axis's size times its stride is taken off each stride, so that an offset needs only
    quotients, and no remainders. Its terms may wrap around, but their sum is exact.
    """
    sizes = np.array([*shape[:-1], shape[-1] // lanes])
    steps = np.array([(*own[:-1], own[-1] * lanes) for own in strides], np.int64)
    # Nothing is divided by 1: such axes go outermost, where any size will do.
    order = np.argsort(sizes > 1, kind="stable")
    sizes, steps = np.maximum(sizes[order], 2), steps[:, order]
    steps[:, :-1] -= (steps * sizes)[:, 1:]
    divisors = [(), *(_divisor(size, index) for size in sizes[1:].tolist())]
    return tuple(zip(map(tuple, steps.T.astype(index)), divisors))


def padded_axes_argument(
    shape: Shape, strides: Sequence[Shape], lanes: int, index: IndexType
) -> tuple[Any, ...]:
    """`axes_argument` for kernels that are slow to compile: low ranks all get the same type."""
    padding = _USUAL_RANK - len(shape)
    padded = [(0,) * padding + own for own in strides]
    return axes_argument((1,) * padding + shape, padded, lanes, index)


def _divisor(size: int, index: IndexType) -> tuple[np.generic, ...]:
    """For 32 bits, a division becomes a multiplication and a shift (Granlund and Montgomery)."""
    if index is np.int64:
        return (index(size),)
    shift = (size - 1).bit_length() - 1
    return np.uint32(2 ** (32 + shift) // size + 1), np.uint32(shift)


def _divide(builder: ir.IRBuilder, value: ir.Value, divisor: Values) -> ir.Value:
    if len(divisor) == 1:
        return builder.udiv(value, divisor[0])
    multiplier, shift = divisor
    return builder.lshr(declare(builder, "__nv_umulhi", I32, value, multiplier), shift)


def emit_offsets(builder: ir.IRBuilder, axes: Any, index: ir.Value, start: Values = ()) -> Values:
    offsets = start or (index.type(0),) * len(axes[0][0])
    for strides, divisor in reversed(axes):
        steps = (builder.mul(index, stride) for stride in strides)
        offsets = tuple(map(builder.add, offsets, steps))
        if divisor:
            index = _divide(builder, index, divisor)
    return offsets


def offsets_type(axes: Any) -> Any:
    return axes[0][0]


@emits(lambda axes, index: offsets_type(axes)(axes, offsets_type(axes).dtype))
def locate(builder: ir.IRBuilder, axes: Any, index: ir.Value) -> Values:
    """Each buffer's offset at a row-major `index`."""
    return emit_offsets(builder, axes, index)


@emits(lambda start, axes, index: start(start, axes, start.dtype))
def advance(builder: ir.IRBuilder, start: Values, axes: Any, index: ir.Value) -> Values:
    """Like `locate`, counting from the offsets `start`."""
    return emit_offsets(builder, axes, index, start)


def walk(shape: Shape, strides: Shape, index: IndexType) -> tuple[Any, ...]:
    """A kernel argument with which `offset_at` finds elements. `index` is np.int32 or np.int64."""
    shape, (strides,) = layout.coalesce(shape, [strides])
    return padded_axes_argument(shape, [strides], 1, index)


@emits(lambda walk, position: offsets_type(walk).dtype(walk, offsets_type(walk).dtype))
def offset_at(builder: ir.IRBuilder, walk: Any, position: ir.Value) -> ir.Value:
    """The offset of the element at a row-major `position`, in a few multiplications."""
    return emit_offsets(builder, walk, position)[0]
