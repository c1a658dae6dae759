"""CPU kernels and their plans.

A sweep folds one vector of the target at a time, in registers. Its lanes are channels or, in a
row-major tensor with sliding windows, columns.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from retape.plugin import Buffer, Plan, Pointer, ceil_div, cpu
from retape_pooling import lanes, planning
from retape_pooling.lanes import LANES
from retape_pooling.planning import Sweep
from retape_pooling.windows import Sliding

_GRAIN = 16384  # elements
_WIDEST_STRIDE = 4  # for lanes that are columns; each stride has its own kernels

Spot = tuple[int, int, int]
"""Where a vector is: the offset of a row, its first lane's place in that row, and the row's length."""
Place = tuple[int, int, int]
"""The depth, height and column of a vector's first lane in the target."""


class _Spacing(NamedTuple):
    """How many columns apart the lanes are in the source and in the target; 0 for channels."""

    read: int
    write: int


class _Fold(NamedTuple):
    """What a sweep does for one vector. A `cell` is a position within a plane."""

    begin: Callable[..., Any]  # (operands, place) -> state
    absorb: Callable[..., Any]  # (state, operands, source spot, source cell, target cell) -> state
    finish: Callable[..., None]  # (state, operands, target spot, place)


def _access(spacing: _Spacing) -> tuple[Any, Any, Any]:
    """Functions to load from the source, to store to the target, and to read a table of columns."""
    step = spacing.write
    load_columns = lanes.loader(step or 1)

    @cpu.inline
    def by_column(table: Pointer, column: int, width: int) -> Any:
        if step:
            return load_columns(table, (0, column, width), 1)
        return lanes.splat(table[column])

    return lanes.loader(spacing.read or 1), lanes.storer(step or 1), by_column


def _maximum(spacing: _Spacing) -> _Fold:
    (load, store, by_column), step = _access(spacing), spacing.read

    def begin(operands: Any, place: Place, width: int) -> Any:
        x, _, _, firsts = operands
        row = lanes.ramp(firsts[0][place[0]] + firsts[1][place[1]], 0)
        first = lanes.add(row, by_column(firsts[2], place[2], width))
        return lanes.splat(cpu.cast(-math.inf, x)), first

    def absorb(state: Any, operands: Any, spot: Spot, cell: int, own: int) -> Any:
        best, index = state
        value = load(operands[0], spot, -math.inf)
        index = lanes.if_beats(value, best, lanes.ramp(cell, step), index)
        return lanes.if_beats(value, best, value, best), index

    def finish(state: Any, operands: Any, spot: Spot, place: Place, width: int) -> None:
        store(operands[1], spot, state[0])
        store(operands[2], spot, state[1])

    return _Fold(begin, absorb, finish)


def _zeros(operands: Any, place: Place, width: int) -> Any:
    return lanes.splat(cpu.cast(0, operands[0]))


def _route(spacing: _Spacing) -> _Fold:
    (load, store, _), step = _access(spacing), spacing.write

    def absorb(total: Any, operands: Any, spot: Spot, cell: int, own: int) -> Any:
        more = lanes.add(total, load(operands[0], spot, 0))
        return lanes.if_equal(load(operands[1], spot, -1), lanes.ramp(own, step), more, total)

    def finish(total: Any, operands: Any, spot: Spot, place: Place, width: int) -> None:
        store(operands[2], spot, total)

    return _Fold(_zeros, absorb, finish)


def _average(spacing: _Spacing) -> _Fold:
    load, store, by_column = _access(spacing)

    def absorb(total: Any, operands: Any, spot: Spot, cell: int, own: int) -> Any:
        return lanes.add(total, load(operands[0], spot, 0))

    def finish(total: Any, operands: Any, spot: Spot, place: Place, width: int) -> None:
        _, out, factors = operands
        row = lanes.splat(factors[0][place[0]] * factors[1][place[1]])
        divisor = lanes.multiply(row, by_column(factors[2], place[2], width))
        store(out, spot, lanes.divide(total, divisor))

    return _Fold(_zeros, absorb, finish)


@functools.cache
def _sweeping(fold: Callable[[_Spacing], _Fold], spacing: _Spacing) -> Any:
    """A kernel whose tasks are the target's rows. `boxes` hold (position, start, stop) triples."""
    begin, absorb, finish = map(cpu.inline, fold(spacing))
    columns = spacing.read > 0

    @cpu.inline
    def spot(row: int, column: int, width: int, channel: int, channels: int) -> Spot:
        return (row, column, width) if columns else ((row + column) * channels, channel, channels)

    def sweep(
        start: int,
        stop: int,
        operands: Any,
        boxes: tuple[Pointer, Pointer, Pointer],
        steps: tuple[int, int, int],
        source: tuple[int, int, int],
        target: tuple[int, int, int],
        groups: int,
        channels: int,
    ) -> None:
        for task in range(start, stop):
            layer, height = divmod(task, target[1])
            plane, depth = divmod(layer, target[0])
            origin = plane * source[0] * source[1] * source[2]
            deep, high = boxes[0] + 3 * depth, boxes[1] + 3 * height
            front, back, top, bottom = deep[1], deep[2], high[1], high[2]
            for group in range(groups):
                wide = boxes[2] + 3 * group
                column, left, right = wide[0], wide[1], wide[2]
                place = depth, height, column
                own = (depth * target[1] + height) * target[2] + column
                for channel in range(0, 1 if columns else channels, LANES):
                    state = begin(operands, place, target[2])
                    d = front  # `range` would divide by its step
                    while d < back:
                        h = top
                        while h < bottom:
                            row, w = (d * source[1] + h) * source[2], left
                            while w < right:
                                at = spot(origin + row, w, source[2], channel, channels)
                                state = absorb(state, operands, at, row + w, own)
                                w += steps[2]
                            h += steps[1]
                        d += steps[0]
                    to = spot(task * target[2], column, target[2], channel, channels)
                    finish(state, operands, to, place, target[2])

    sweep.__name__ = f"pool{fold.__name__}"
    return cpu.kernel(sweep)


def _launch(fold: Callable[[_Spacing], _Fold], plan: Plan, sweep: Sweep, *operands: Any) -> None:
    positions, boxes = [np.arange(size) for size in sweep.target], sweep.boxes()
    spacing, axis = _Spacing(0, 0), sweep.axes[2]
    if (
        sweep.channels == 1
        and isinstance(axis, Sliding)
        and axis.stride <= _WIDEST_STRIDE
        and axis.outputs > 1
        and axis.padding <= axis.inputs  # these lanes visit the padding too
    ):
        spacing = _Spacing(1, axis.stride) if sweep.backward else _Spacing(axis.stride, 1)
        positions[2] = positions[2][positions[2] % (LANES * spacing.write) < spacing.write]
        boxes[2] = (axis.windows if sweep.backward else axis.cells)(positions[2], clip=False)
    tables = (np.stack([at, box.start, box.stop], 1) for at, box in zip(positions, boxes))
    elements = max(operand.numel for operand in operands if isinstance(operand, Buffer))
    plan.launch(
        _sweeping(fold, spacing),
        operands,
        tuple(map(plan.table, tables)),
        tuple(box.step for box in boxes),
        sweep.source,
        sweep.target,
        len(positions[2]),
        sweep.channels,
        count=sweep.rows,
        grain=ceil_div(_GRAIN * sweep.rows, elements),
    )


@cpu.kernel
def pool_pick(
    start: int,
    stop: int,
    x: Pointer,
    indices: Pointer,
    out: Pointer,
    cells: int,
    rows: int,
    width: int,
    channels: int,
) -> None:
    """A task is a row of windows, of which a plane has `rows`."""
    zero = cpu.cast(0, out)
    for task in range(start, stop):
        plane, first = x + task // rows * cells * channels, task * width * channels
        if channels == 1:
            for at in range(first, first + width):
                out[at] = plane[indices[at]] if 0 <= indices[at] < cells else zero
            continue
        for column in range(width):
            for channel in range(channels):
                at = first + column * channels + channel
                cell = indices[at]
                out[at] = plane[cell * channels + channel] if 0 <= cell < cells else zero


def _launch_pick(plan: Plan, sweep: Sweep, x: Buffer, indices: Buffer, out: Buffer) -> None:
    depth, height, width = sweep.target
    sizes = math.prod(sweep.source), depth * height, width, sweep.channels
    grain = ceil_div(_GRAIN, width * sweep.channels)
    plan.launch(pool_pick, x, indices, out, *sizes, count=sweep.rows, grain=grain)


planning.declare(
    "cpu",
    maximum=functools.partial(_launch, _maximum),
    route=functools.partial(_launch, _route),
    pick=_launch_pick,
    average=functools.partial(_launch, _average),
)
