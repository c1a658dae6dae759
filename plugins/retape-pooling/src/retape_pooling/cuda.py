"""CUDA kernels and their plans.

A block's x runs along a row of the target, so that accesses coalesce in either layout, and its y
over rows. A thread takes four channels at once where they are an aligned 16 bytes.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from retape.plugin import Buffer, Plan, Pointer, ceil_div, cuda
from retape_pooling import planning
from retape_pooling.planning import Sweep

_BLOCK, _MOST_BLOCKS_IN_A_ROW = 256, 65535
_COLUMNS_PER_THREAD = 4  # shares the work of finding the row

Triple = tuple[int, int, int]
Tables = tuple[Pointer, Pointer, Pointer]


@cuda.jit(device=True)
def _divmod(x: int, y: int) -> tuple[Any, Any]:
    if (x | y) < 2**31:
        quotient, remainder = cuda.divmod32(x, y)
        return np.int64(quotient), np.int64(remainder)
    return divmod(x, y)


@cuda.jit(device=True)
def _row(target: Triple) -> tuple[int, int, int, int]:
    """This thread's row of the target, and that row's plane, depth and height."""
    row = np.int64(cuda.blockIdx.x) * cuda.blockDim.y + cuda.threadIdx.y
    layer, height = _divmod(row, target[1])
    plane, depth = _divmod(layer, target[0])
    return row, plane, depth, height


@cuda.jit(device=True)
def _load_one(memory: Pointer, at: int) -> Any:
    return (memory[at],)


@cuda.jit(device=True)
def _store_one(memory: Pointer, at: int, values: Any) -> None:
    memory[at] = values[0]


@cuda.jit(device=True)
def _store_four(memory: Pointer, at: int, values: Any) -> None:
    cuda.store_vector(memory, at, (values[0], values[1], values[2], values[3]))


_ACCESS = {1: (_load_one, _store_one), 4: (cuda.load_vector, _store_four)}

# A fold is what a sweep does for one thread's lanes, whose state is `values` and `indices`.
# A `cell` is a position within a plane, and `own` is the target's.


def _maximum(lanes: int) -> tuple[Any, ...]:
    load, store = _ACCESS[lanes]

    def begin(values: Any, indices: Any, operands: Any, place: Triple) -> None:
        firsts = operands[3]
        for lane in range(lanes):
            values[lane] = cuda.element_type(values)(-math.inf)
            indices[lane] = firsts[0][place[0]] + firsts[1][place[1]] + firsts[2][place[2]]
            cuda.unroll()

    def absorb(values: Any, indices: Any, operands: Any, at: int, cell: int, own: int) -> None:
        found = load(operands[0], at)
        for lane in range(lanes):
            if found[lane] > values[lane] or math.isnan(found[lane]):
                values[lane], indices[lane] = found[lane], cell
            cuda.unroll()

    def finish(values: Any, indices: Any, operands: Any, at: int, place: Triple) -> None:
        store(operands[1], at, values)
        store(operands[2], at, indices)

    return begin, absorb, finish


def _zeros(values: Any, indices: Any, operands: Any, place: Triple) -> None:
    for lane in range(len(values)):
        values[lane] = 0
        cuda.unroll()


def _scatter(lanes: int) -> tuple[Any, ...]:
    load, store = _ACCESS[lanes]

    def absorb(values: Any, indices: Any, operands: Any, at: int, cell: int, own: int) -> None:
        terms, chosen = load(operands[0], at), load(operands[1], at)
        for lane in range(lanes):
            if chosen[lane] == own:
                values[lane] += terms[lane]
            cuda.unroll()

    def finish(values: Any, indices: Any, operands: Any, at: int, place: Triple) -> None:
        store(operands[2], at, values)

    return _zeros, absorb, finish


def _average(lanes: int) -> tuple[Any, ...]:
    load, store = _ACCESS[lanes]

    def absorb(values: Any, indices: Any, operands: Any, at: int, cell: int, own: int) -> None:
        terms = load(operands[0], at)
        for lane in range(lanes):
            values[lane] += terms[lane]
            cuda.unroll()

    def finish(values: Any, indices: Any, operands: Any, at: int, place: Triple) -> None:
        _, out, factors = operands
        divisor = factors[0][place[0]] * factors[1][place[1]] * factors[2][place[2]]
        for lane in range(lanes):
            values[lane] /= divisor
            cuda.unroll()
        store(out, at, values)

    return _zeros, absorb, finish


@functools.cache
def _sweeping(fold: Callable[[int], tuple[Any, ...]], lanes: int) -> Any:
    """A kernel for one fold. `boxes` hold a (start, stop) pair for each position of the target."""
    begin, absorb, finish = (cuda.jit(part, device=True) for part in fold(lanes))

    def sweep(
        operands: Any,
        boxes: Tables,
        steps: Triple,
        source: Triple,
        target: Triple,
        planes: int,
        channels: int,
    ) -> None:
        row, plane, depth, height = _row(target)
        if plane >= planes:
            return
        values = cuda.local.array(lanes, cuda.element_type(operands[0]))
        indices = cuda.local.array(lanes, np.int32)
        origin, length = plane * source[0] * source[1] * source[2], target[2] * channels
        front, back = boxes[0][2 * depth], boxes[0][2 * depth + 1]
        top, bottom = boxes[1][2 * height], boxes[1][2 * height + 1]
        element = (cuda.blockIdx.y * cuda.blockDim.x + cuda.threadIdx.x) * lanes
        while element < length:
            column, channel = (element, 0) if channels == 1 else _divmod(element, channels)
            left, right = boxes[2][2 * column], boxes[2][2 * column + 1]
            place, own = (depth, height, column), (depth * target[1] + height) * target[2] + column
            begin(values, indices, operands, place)
            d = front  # `range` would divide by its step
            while d < back:
                h = top
                while h < bottom:
                    line, w = (d * source[1] + h) * source[2], left
                    while w < right:
                        at = (origin + line + w) * channels + channel
                        absorb(values, indices, operands, at, line + w, own)
                        w += steps[2]
                    h += steps[1]
                d += steps[0]
            finish(values, indices, operands, row * length + element, place)
            element += cuda.gridDim.y * cuda.blockDim.x * lanes

    sweep.__name__ = sweep.__qualname__ = f"pool{fold.__name__}"
    return cuda.jit(sweep)


def _launch(fold: Any, plan: Plan, sweep: Sweep, *operands: Any) -> None:
    buffers = [operand for operand in operands if isinstance(operand, Buffer)]
    wide = sweep.channels % 4 == 0 and all(b.aligned and b.dtype.itemsize == 4 for b in buffers)
    lanes, boxes = 4 if wide else 1, sweep.boxes()
    threads = sweep.target[2] * sweep.channels // lanes
    across = min(1 << (threads - 1).bit_length(), _BLOCK if threads >= 4 * _BLOCK else 32)
    blocks = min(ceil_div(threads, across * _COLUMNS_PER_THREAD), _MOST_BLOCKS_IN_A_ROW)
    plan.launch(
        _sweeping(fold, lanes),
        operands,
        tuple(plan.table(np.stack([box.start, box.stop], 1)) for box in boxes),
        tuple(box.step for box in boxes),
        sweep.source,
        sweep.target,
        sweep.planes,
        sweep.channels,
        grid=(ceil_div(sweep.rows, _BLOCK // across), blocks),
        block=(across, _BLOCK // across),
    )


@cuda.jit
def pool_gather(
    x: Pointer, indices: Pointer, out: Pointer, cells: int, windows: int, channels: int, count: int
) -> None:
    at = cuda.global_index()
    if at < count:
        window, channel = _divmod(at, channels)
        plane, cell, value = _divmod(window, windows)[0], indices[at], cuda.element_type(x)(0)
        if 0 <= cell < cells:
            value = x[(plane * cells + cell) * channels + channel]
        out[at] = value


def _launch_gather(plan: Plan, sweep: Sweep, x: Buffer, indices: Buffer, out: Buffer) -> None:
    sizes = math.prod(sweep.source), math.prod(sweep.target), sweep.channels, out.numel
    plan.launch(
        pool_gather, x, indices, out, *sizes, grid=ceil_div(out.numel, _BLOCK), block=_BLOCK
    )


planning.declare(
    "cuda",
    maximum=functools.partial(_launch, _maximum),
    scatter=functools.partial(_launch, _scatter),
    gather=_launch_gather,
    average=functools.partial(_launch, _average),
)
