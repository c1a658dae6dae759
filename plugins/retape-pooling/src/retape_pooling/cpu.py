"""CPU kernels and their plans.

A sweep folds one vector of the target at a time, in registers. Its lanes are channels or, in a
row-major tensor, columns. The last vector of a run overlaps the one before, so no store is masked.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from retape.plugin import Buffer, Plan, Pointer, ceil_div, cpu
from retape_pooling import lanes, planning
from retape_pooling.planning import Sweep
from retape_pooling.windows import Positions, Sliding

_GRAIN = 16384  # elements
_WIDEST_STRIDE = 4  # for lanes that are columns; each stride has its own kernels
_FEWEST_LANES = 4
_SPREAD_LANES = 16  # every lane is offered its neighbours' taps too, so more would cost more
_AHEAD, _CACHE_LINE = 4096, 64  # bytes

Triple = tuple[int, int, int]
Place = tuple[int, int, int, int]
"""Where a vector is in the target: its depth, height and column, and their cell in the plane."""
Tap = tuple[int, int, int]
"""Where it is in the source: a row's offset, a column or channel there, and the row's length."""


class _Vectors(NamedTuple):
    """How many lanes there are, and how many of the source's columns apart; 0 for channels."""

    lanes: int
    stride: int = 0


class _Fold(NamedTuple):
    """What a sweep does for one vector."""

    begin: Callable[..., Any]  # (operands, place) -> state
    absorb: Callable[..., Any]  # (state, operands, tap, the tap's cell, place) -> state
    finish: Callable[..., None]  # (state, operands, offset in the target, place)


class _Access(NamedTuple):
    """Functions that make and store vectors."""

    splat: Any  # (value)
    cells: Any  # (the first lane's cell)
    read: Any  # (source, tap, the value of padding)
    by_column: Any  # (a table of the target's columns, the first lane's column)
    store: Any  # (address, vector)


@intrinsic
def _prefetch_ahead(typing: Any, address: Any, stored: Any) -> Any:
    """Ask for what later stores will need, since a backward pass writes more than it reads."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        start = builder.bitcast(args[0], cgutils.voidptr_t)
        for byte in range(0, stored.lanes * stored.dtype.bitwidth // 8, _CACHE_LINE):
            cpu.prefetch(builder, builder.gep(start, [cgutils.intp_t(_AHEAD + byte)]))

    return types.void(address, stored), emit


@intrinsic
def _prefetch(typing: Any, address: Any) -> Any:
    return types.void(address), lambda context, builder, _, args: cpu.prefetch(builder, args[0])


def _access(vectors: _Vectors) -> _Access:
    # A lone lane still fills a vector, where a choice is a blend and not a mispredicted branch.
    count, stride = max(vectors.lanes, _FEWEST_LANES), vectors.stride
    splat, load, store = lanes.splatter(count), lanes.loader(count), lanes.store
    if vectors.lanes == 1:
        load, store = cpu.inline(lambda address: splat(address[0])), lanes.store_first
    if stride:
        load_row = lanes.row_loader(count, stride)
        read = cpu.inline(lambda x, tap, padding: load_row(x + tap[0], tap[1], tap[2], padding))
        by_column = cpu.inline(lambda table, column: load(table + column))
    else:
        read = cpu.inline(lambda x, tap, padding: load(x + (tap[0] + tap[1])))
        by_column = cpu.inline(lambda table, column: splat(table[column]))
    return _Access(splat, lanes.counter(count, stride), read, by_column, store)


def _maximum(vectors: _Vectors) -> _Fold:
    splat, cells, read, by_column, store = _access(vectors)

    def begin(operands: Any, place: Place) -> Any:
        x, _, _, firsts = operands
        row = splat(firsts[0][place[0]] + firsts[1][place[1]])
        return splat(cpu.cast(-math.inf, x)), lanes.add(row, by_column(firsts[2], place[2]))

    def absorb(state: Any, operands: Any, tap: Tap, cell: int, place: Place) -> Any:
        (best, index), value = state, read(operands[0], tap, -math.inf)
        index = lanes.if_larger_or_nan(value, best, cells(cell), index)
        return lanes.if_larger_or_nan(value, best, value, best), index

    def finish(state: Any, operands: Any, at: int, place: Place) -> None:
        store(operands[1] + at, state[0])
        store(operands[2] + at, state[1])

    return _Fold(begin, absorb, finish)


def _average(vectors: _Vectors) -> _Fold:
    splat, _, read, by_column, store = _access(vectors)

    def begin(operands: Any, place: Place) -> Any:
        return splat(cpu.cast(0, operands[0]))

    def absorb(total: Any, operands: Any, tap: Tap, cell: int, place: Place) -> Any:
        return lanes.add(total, read(operands[0], tap, 0))

    def finish(total: Any, operands: Any, at: int, place: Place) -> None:
        factors = operands[2]
        row = splat(factors[0][place[0]] * factors[1][place[1]])
        divisor = lanes.multiply(row, by_column(factors[2], place[2]))
        store(operands[1] + at, lanes.divide(total, divisor))
        _prefetch_ahead(operands[1] + at, total)

    return _Fold(begin, absorb, finish)


def _spread(vectors: _Vectors) -> _Fold:
    """`_average` for columns whose boxes mostly coincide: each tap is offered to every lane."""
    splat, _, _, by_column, _ = _access(vectors)

    def absorb(total: Any, operands: Any, tap: Tap, cell: int, place: Place) -> Any:
        source, _, _, (starts, stops) = operands
        column, zero = splat(tap[1]), splat(cpu.cast(0, source))
        term = lanes.if_less(
            column, by_column(stops, place[2]), splat(source[tap[0] + tap[1]]), zero
        )
        return lanes.add(total, lanes.if_less(column, by_column(starts, place[2]), zero, term))

    return _average(vectors)._replace(absorb=absorb)


def _scatter(vectors: _Vectors) -> _Fold:
    splat, cells, read, _, store = _access(vectors)

    def absorb(total: Any, operands: Any, tap: Tap, cell: int, place: Place) -> Any:
        pooled, indices, _ = operands
        terms, zero = read(pooled, tap, 0), splat(cpu.cast(0, pooled))
        return lanes.add(
            total, lanes.if_equal(read(indices, tap, -1), cells(place[3]), terms, zero)
        )

    def finish(total: Any, operands: Any, at: int, place: Place) -> None:
        store(operands[2] + at, total)
        _prefetch_ahead(operands[2] + at, total)

    return _Fold(_average(vectors).begin, absorb, finish)


@functools.cache
def _sweeping(fold: Callable[[_Vectors], _Fold], vectors: _Vectors) -> Any:
    """A kernel whose tasks are the target's rows. `boxes` hold (position, start, stop) triples."""
    begin, absorb, finish = map(cpu.inline, fold(vectors))
    count, by_columns = vectors.lanes, vectors.stride > 0

    def sweep(
        start: int,
        stop: int,
        operands: Any,
        boxes: tuple[Pointer, Pointer, Pointer],
        steps: Triple,
        source: Triple,
        target: Triple,
        groups: int,
        channels: int,
    ) -> None:
        channels, last = (1, 0) if by_columns else (channels, channels - count)
        layer, height = divmod(start, target[1])
        plane, depth = divmod(layer, target[0])
        for task in range(start, stop):
            origin = plane * source[0] * source[1] * source[2]
            deep, high = boxes[0] + 3 * depth, boxes[1] + 3 * height
            front, back, top, bottom = deep[1], deep[2], high[1], high[2]
            for group in range(groups):
                wide = boxes[2] + 3 * group
                column, left, right = wide[0], wide[1], wide[2]
                place = depth, height, column, (depth * target[1] + height) * target[2] + column
                for first in range(0, channels, count):
                    channel, state = min(first, last), begin(operands, place)
                    d = front  # `range` would divide by its step
                    while d < back:
                        h = top
                        while h < bottom:
                            row, w = (d * source[1] + h) * source[2], left
                            while w < right:
                                if by_columns:
                                    tap = origin + row, w, source[2]
                                else:
                                    tap = (origin + row + w) * channels, channel, channels
                                state = absorb(state, operands, tap, row + w, place)
                                w += steps[2]
                            h += steps[1]
                        d += steps[0]
                    finish(state, operands, (task * target[2] + column) * channels + channel, place)
            height += 1
            if height == target[1]:
                height, depth = 0, depth + 1
                if depth == target[0]:
                    depth, plane = 0, plane + 1

    sweep.__name__ = f"pool{fold.__name__}"
    return cpu.kernel(sweep)


def _lanes_for(run: int, buffer: Buffer, registers: int) -> int:
    """The most lanes that a run of elements fills, up to so many registers' worth."""
    most = max(registers * cpu.VECTOR_BYTES // buffer.dtype.itemsize, _FEWEST_LANES)
    return 1 if run < _FEWEST_LANES else min(1 << (run.bit_length() - 1), most)


def _launch(
    plan: Plan,
    kernel: Any,
    sweep: Sweep,
    operands: tuple[Any, ...],
    groups: tuple[Positions, ...] | None = None,
) -> None:
    """If lanes are columns, `groups` has each vector's first column and the bounds of its taps."""
    boxes = sweep.boxes()
    tables = [(np.arange(size), box.start, box.stop) for size, box in zip(sweep.target, boxes)]
    groups = groups or tables[2]
    plan.launch(
        kernel,
        operands,
        tuple(plan.table(np.stack(table, 1)) for table in (*tables[:2], groups)),
        tuple(box.step for box in boxes),
        sweep.source,
        sweep.target,
        len(groups[0]),
        sweep.channels,
        count=sweep.rows,
        grain=ceil_div(_GRAIN * sweep.rows, max(operands[0].numel, operands[1].numel, 1)),
    )


def _launch_by_channels(fold: Any, plan: Plan, sweep: Sweep, *operands: Any) -> None:
    vectors = _Vectors(_lanes_for(sweep.channels, operands[0], 4))
    _launch(plan, _sweeping(fold, vectors), sweep, operands)


def _first_columns(sweep: Sweep, count: int) -> Positions:
    return np.minimum(np.arange(0, sweep.target[2], count), sweep.target[2] - count)


def _launch_widest(fold: Any, plan: Plan, sweep: Sweep, *operands: Any) -> None:
    """Lanes are columns if there is one channel, and otherwise channels."""
    axis, count = sweep.axes[2], _lanes_for(sweep.target[2], operands[0], 2)
    if sweep.channels > 1 or count == 1:
        _launch_by_channels(fold, plan, sweep, *operands)
        return
    if (
        isinstance(axis, Sliding)
        and axis.stride <= (1 if sweep.backward else _WIDEST_STRIDE)
        and axis.padding <= axis.inputs  # these lanes visit the padding too
    ):
        columns = _first_columns(sweep, count)
        starts, stops, _ = (axis.windows if sweep.backward else axis.cells)(columns, clip=False)
        kernel = _sweeping(fold, _Vectors(count, axis.stride))
        _launch(plan, kernel, sweep, operands, (columns, starts, stops))
    elif sweep.backward:
        count = min(count, _SPREAD_LANES)
        columns, (starts, stops, _) = _first_columns(sweep, count), sweep.boxes()[2]
        operands += (tuple(plan.table(bound.astype(np.int32)) for bound in (starts, stops)),)
        groups = columns, starts[columns], stops[columns + count - 1]
        _launch(plan, _sweeping(_spread, _Vectors(count, 1)), sweep, operands, groups)
    else:
        _launch_by_channels(fold, plan, sweep, *operands)


@cpu.kernel
def pool_scatter_planes(
    start: int, stop: int, pooled: Pointer, indices: Pointer, out: Pointer, cells: int, windows: int
) -> None:
    """`_scatter` for planes of one channel, each of which is a task, and so is summed in order.

    The next plane is fetched meanwhile.
    """
    pace = cells // max(windows, 1)
    for task in range(start, stop):
        plane = out + task * cells
        for cell in range(cells):
            plane[cell] = 0
        coming = plane + cells
        for window in range(task * windows, (task + 1) * windows):
            _prefetch(coming)
            coming = coming + pace
            if np.uint64(indices[window]) < np.uint64(cells):
                plane[indices[window]] += pooled[window]


def _launch_scatter(plan: Plan, sweep: Sweep, *operands: Buffer) -> None:
    if sweep.channels > 1:
        _launch_by_channels(_scatter, plan, sweep, *operands)
        return
    cells, windows = math.prod(sweep.target), math.prod(sweep.source)
    grain = ceil_div(_GRAIN, cells)
    plan.launch(pool_scatter_planes, *operands, cells, windows, count=sweep.planes, grain=grain)


@cpu.inline
def _cell(plane: Pointer, cell: int, cells: int, channels: int) -> Any:
    return plane[cell * channels] if np.uint64(cell) < np.uint64(cells) else cpu.cast(0, plane)


@cpu.kernel
def pool_gather(
    start: int,
    stop: int,
    x: Pointer,
    indices: Pointer,
    out: Pointer,
    cells: int,
    windows: int,
    channels: int,
) -> None:
    """A task is a window, with all its channels."""
    for number in range(start // windows, (stop - 1) // windows + 1):
        plane = x + number * cells * channels
        first, last = max(start, number * windows), min(stop, (number + 1) * windows)
        if channels == 1:
            for window in range(first, last):
                out[window] = _cell(plane, indices[window], cells, 1)
            continue
        for window in range(first, last):
            chosen, gathered = indices + window * channels, out + window * channels
            for channel in range(channels):
                gathered[channel] = _cell(plane + channel, chosen[channel], cells, channels)


def _launch_gather(plan: Plan, sweep: Sweep, *operands: Buffer) -> None:
    cells, windows = math.prod(sweep.source), math.prod(sweep.target)
    count, grain = sweep.planes * windows, ceil_div(_GRAIN, sweep.channels)
    plan.launch(pool_gather, *operands, cells, windows, sweep.channels, count=count, grain=grain)


planning.declare(
    "cpu",
    maximum=functools.partial(_launch_widest, _maximum),
    scatter=_launch_scatter,
    gather=_launch_gather,
    average=functools.partial(_launch_widest, _average),
)
