"""CPU kernels and their plans."""

from __future__ import annotations

import math
from typing import Any

from retape.plugin import Buffer, Plan, Pointer, ceil_div, cpu
from retape_indexing import ops, planning
from retape_indexing.ops import Lookup, Shape

_GRAIN = 16384


def _walking(name: str, move: Any) -> Any:
    """A kernel that calls `move(x, i, selection, j)` along a `Walk`, `task` elements to a task."""

    def kernel(
        start: int,
        stop: int,
        x: Pointer,
        offsets: Pointer,
        selection: Pointer,
        axes: Pointer,
        rank: int,
        task: int,
    ) -> None:
        width, x_step, offset_step, step = axes[0], axes[1], axes[2], axes[3]
        row, column = divmod(start * task, width)
        left = (stop - start) * task
        while left > 0:
            rest, i, k, j = row, column * x_step, column * offset_step, column * step
            for level in range(1, rank):
                axis, at = axes + 4 * level, rest
                if level < rank - 1:
                    rest, at = divmod(rest, axis[0])
                i, k, j = i + at * axis[1], k + at * axis[2], j + at * axis[3]
            count = min(width - column, left)
            if offset_step == 0 and x_step == 1 and step == 1:
                offset = offsets[k]
                if offset >= 0:
                    for n in range(count):
                        move(x, offset + i + n, selection, j + n)
            else:
                for n in range(count):
                    offset = offsets[k + n * offset_step]
                    if offset >= 0:
                        move(x, offset + i + n * x_step, selection, j + n * step)
            row, column, left = row + 1, 0, left - count

    kernel.__name__ = name
    return cpu.kernel(kernel)


@cpu.inline
def _read(x: Pointer, i: int, selection: Pointer, j: int) -> None:
    selection[j] = x[i]


@cpu.inline
def _write(x: Pointer, i: int, selection: Pointer, j: int) -> None:
    x[i] = selection[j]


@cpu.inline
def _add(x: Pointer, i: int, selection: Pointer, j: int) -> None:
    x[i] += selection[j]


take, put, put_adding = _walking("take", _read), _walking("put", _write), _walking("put_add", _add)


@ops.take.planner("cpu")
def _(plan: Plan, x: Buffer, *buffers: Buffer, lookup: Lookup, shape: Shape) -> None:
    *indices, out = buffers
    words = planning.as_words(x), planning.as_words(out)
    walk = planning.walk(plan, *words, indices, lookup, out.order)
    plan.launch(take, *walk, 1, count=out.numel, grain=_GRAIN)


@ops.put.planner("cpu")
def _(
    plan: Plan,
    base: Buffer,
    values: Buffer,
    *buffers: Buffer,
    lookup: Lookup,
    adds: bool,
    order: Shape | None,
) -> None:
    *indices, out = buffers
    # Positions can meet at one element only along axes that the target does not follow. A task
    # takes those whole and in order, so neither threads nor layouts change the result.
    shared = [axis for axis in range(values.ndim) if axis not in lookup.axes]
    by_memory = [lookup.axes[dim] for dim in out.order if out.shape[dim] > 1]
    innermost = by_memory[-1] if by_memory else None
    serial = shared if innermost is None else [*shared, innermost]
    parallel = [axis for axis in range(values.ndim) if axis not in serial]
    task = math.prod(values.shape[axis] for axis in serial)

    def launch(target: Buffer, source: Buffer) -> None:
        walk = planning.walk(plan, target, source, indices, lookup, parallel + serial)
        kernel = put_adding if adds else put
        plan.launch(kernel, *walk, task, count=values.numel // task, grain=ceil_div(_GRAIN, task))

    planning.plan_put(plan, base, values, out, adds, launch)


@cpu.kernel
def list_true(
    start: int,
    stop: int,
    mask: Pointer,
    counts: Pointer,
    positions: Pointer,
    length: int,
    size: int,
    room: int,
) -> None:
    """Write the positions of each segment's true elements after those of earlier segments."""
    found = 0
    for segment in range(start):
        found += counts[segment]
    if stop * length < size:
        end = found
        for segment in range(start, stop):
            end += counts[segment]
        room = min(room, end)
    for position in range(start * length, min(stop * length, size)):
        if found < room:
            positions[found] = position  # kept only if true, which spares a mispredicted branch
            found += mask[position] != 0


@ops.locate_true.planner("cpu")
def _(plan: Plan, mask: Buffer, out: Buffer, *, count: int) -> None:
    def launch(flat: Buffer, counts: Buffer, positions: Buffer, length: int) -> None:
        plan.launch(
            list_true, flat, counts, positions, length, flat.numel, count, count=counts.numel
        )

    planning.plan_locate(plan, mask, out, plan.workers, launch)
