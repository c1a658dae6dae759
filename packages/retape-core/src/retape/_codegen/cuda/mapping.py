"""The map template: a thread computes one element, or one vector of them."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, Any

import numpy as np
from llvmlite import ir

from retape._codegen.cuda import addressing
from retape._codegen.cuda.addressing import THREADS, locate
from retape._codegen.cuda.elements import Body, Elements, operands_argument
from retape._codegen.loops import POSITION, Loop
from retape._runtime.buffer import Buffer
from retape._runtime.cuda.toolchain.intrinsics import Values
from retape._runtime.cuda.toolchain.language import blockIdx, emits, jit, threadIdx, types
from retape._runtime.layout import ceil_div

if TYPE_CHECKING:
    from retape._runtime.plan import Plan

_WORTH_A_SECOND_LAUNCH = 1 << 20
_WORTH_PATCHES, _PATCH_WIDTH = 1 << 15, 16


def launch_map(plan: Plan, loop: Loop) -> None:
    for part in _vectors_and_tail(_in_patches(loop)):
        buffers, lanes = part.inputs + part.outputs, addressing.lanes_of(part)
        index, count = addressing.index_type(part), math.prod(part.kept) // lanes
        plan.launch(
            _kernel(Body.of(part, lanes)),
            operands_argument(plan, part, buffers, index),
            addressing.axes_argument(part.kept, [b.strides for b in buffers], lanes, index),
            count,
            np.int32(0),
            grid=ceil_div(count, THREADS),
            block=THREADS,
        )


def _in_patches(loop: Loop) -> Loop:
    """A transposing loop, walked so that a warp reads and writes whole sectors of memory.

    The last axis is cut into short runs. Next to them go the axes along which an input is closer.
    """
    *outer, last = loop.kept
    if last % _PATCH_WIDTH or math.prod(loop.kept) < _WORTH_PATCHES:
        return loop
    read = [x.strides for x in loop.inputs if x._slot != POSITION and all(x.strides)]
    *steps, step = map(abs, max(read, key=lambda strides: abs(strides[-1]), default=(1,)))
    if min(steps, default=step) >= step:
        return loop
    steps.append(step * _PATCH_WIDTH)
    order = sorted(range(len(steps)), key=lambda dim: -steps[dim])
    shape = (*outer, last // _PATCH_WIDTH, _PATCH_WIDTH)

    def view(x: Buffer) -> Buffer:
        strides = (*x.strides[:-1], x.strides[-1] * _PATCH_WIDTH, x.strides[-1])
        return x.strided(shape, strides).permute([*order, len(order)])

    inputs, outputs = tuple(map(view, loop.inputs)), tuple(map(view, loop.outputs))
    return loop._replace(inputs=inputs, outputs=outputs, kept=outputs[0].shape)


def _vectors_and_tail(loop: Loop) -> list[Loop]:
    """A long flat loop that only its odd length keeps from using vectors is cut in two."""
    size = loop.kept[0]
    if len(loop.kept) > 1 or size < _WORTH_A_SECOND_LAUNCH or addressing.lanes_of(loop) > 1:
        return [loop]

    def part(start: int, length: int) -> Loop:
        return loop._replace(
            inputs=tuple(buffer.narrow(0, start, length) for buffer in loop.inputs),
            outputs=tuple(buffer.narrow(0, start, length) for buffer in loop.outputs),
            kept=(length,),
        )

    tail = size % 4
    vectors = part(0, size - tail)
    return [vectors, part(size - tail, tail)] if addressing.lanes_of(vectors) > 1 else [loop]


@functools.cache
def _kernel(body: Body) -> Any:
    @emits(lambda operands, offsets: types.void(operands, offsets))
    def store_results(builder: ir.IRBuilder, operands: Any, offsets: Values) -> None:
        outputs = range(len(body.program.results))
        Elements(builder, body, operands).store(outputs, offsets, [{} for _ in range(body.lanes)])

    @jit(widens=body.widens)
    def map_elements(operands: Any, axes: Any, count: int, first_block: Any) -> None:
        index = np.int64(np.uint32(blockIdx.x - first_block)) * THREADS + threadIdx.x
        if index < count:
            store_results(operands, locate(axes, index))

    map_elements.mergeable = True
    return map_elements
