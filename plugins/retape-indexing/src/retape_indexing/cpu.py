"""CPU kernels and their plans."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from retape.plugin import Buffer, Plan, Pointer, ceil_div, cpu, fault_code
from retape_indexing import messages, ops, planning
from retape_indexing.ops import Lookup, OutOfBoundsError, Shape
from retape_indexing.words import as_words

_GRAIN = 16384
_COLUMNS = 128  # of the messages that one thread adds up

Steps = tuple[int, int, int]


def _walking(name: str, line: Any) -> Any:
    """A kernel that does each `line` of a `Walk`, `task` elements to a task."""

    def kernel(
        start: int,
        stop: int,
        x: Pointer,
        offsets: Pointer,
        selection: Pointer,
        axes: Pointer,
        rank: int,
        task: int,
        extra: Any,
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
            line(x + i, offsets + k, selection + j, count, (x_step, offset_step, step), extra)
            row, column, left = row + 1, 0, left - count

    kernel.__name__ = name
    return cpu.kernel(kernel)


def _moving(move: Any) -> Any:
    """A line that calls `move(x, i, selection, j)` for each element."""

    def line(
        x: Pointer, offsets: Pointer, selection: Pointer, count: int, steps: Steps, extra: Any
    ) -> None:
        x_step, offset_step, step = steps
        if offset_step == 0 and x_step == 1 and step == 1:
            offset = offsets[0]
            if offset >= 0:
                for n in range(count):
                    move(x, offset + n, selection, n)
        else:
            for n in range(count):
                offset = offsets[n * offset_step]
                if offset >= 0:
                    move(x, offset + n * x_step, selection, n * step)

    return cpu.inline(line)


@cpu.inline
def _read(x: Pointer, i: int, selection: Pointer, j: int) -> None:
    selection[j] = x[i]


@cpu.inline
def _write(x: Pointer, i: int, selection: Pointer, j: int) -> None:
    x[i] = selection[j]


@cpu.inline
def _add(x: Pointer, i: int, selection: Pointer, j: int) -> None:
    x[i] += selection[j]


@cpu.inline
def _gather_line(
    x: Pointer, indices: Pointer, selection: Pointer, count: int, steps: Steps, bounds: Any
) -> None:
    """The indices and the selection are contiguous, and the indices have not been checked."""
    size, stride, wraps, code, faults = bounds
    for n in range(count):
        index = np.int64(indices[n])
        if np.uint64(index) >= np.uint64(size):
            if not (wraps and -size <= index < 0):
                faults[0], faults[1], faults[2] = code, index, size
                return
            index += size
        selection[n] = x[index * stride]
        x = x + steps[0]


take, gather = _walking("take", _moving(_read)), _walking("gather", _gather_line)
put, put_adding = _walking("put", _moving(_write)), _walking("put_add", _moving(_add))


@ops.take.planner("cpu")
def _(plan: Plan, x: Buffer, *buffers: Buffer, lookup: Lookup, shape: Shape) -> None:
    *indices, out = buffers
    words = as_words(x), as_words(out)
    innermost = [dim for dim in out.order if out.shape[dim] > 1][-1:]
    steps = [b.expand(out.shape).strides[dim] for b in buffers for dim in innermost]
    if steps == [1, 1]:  # an index for each element: storing offsets would double the traffic
        (dim,) = lookup.indexed
        code, size = fault_code(OutOfBoundsError, lookup.out_of_bounds(dim)), x.shape[dim]
        bounds = size, x.strides[dim], lookup.wraps, code, plan.faults
        walk = planning.walk_by(plan, *words, indices[0], lookup, out.order)
        plan.launch(gather, *walk, 1, bounds, count=out.numel, grain=_GRAIN)
    else:
        walk = planning.walk(plan, *words, indices, lookup, out.order)
        plan.launch(take, *walk, 1, 0, count=out.numel, grain=_GRAIN)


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
        kernel, grain = put_adding if adds else put, ceil_div(_GRAIN, task)
        plan.launch(kernel, *walk, task, 0, count=values.numel // task, grain=grain)

    planning.plan_put(plan, base, values, out, adds, launch)


@cpu.inline
def _along(operand: Any, row: int, start: int, known_step: int) -> tuple[Pointer, int]:
    step = operand[2] if known_step < 0 else known_step
    return operand[0] + (row + start * step), step


@functools.cache
def _passing(x_step: int, out_step: int, first_step: int, second_step: int | None = None) -> Any:
    """The kernel for these steps along a row, where -1 stands for any. A task is a column."""
    has_two, last_step = second_step is not None, second_step or 0

    def pass_messages(
        start: int, stop: int, x: Any, out: Any, first: Any, second: Any, edges: int
    ) -> None:
        """An operand is a pointer, its rows' offsets or stride, and its step."""
        for edge in range(edges):
            if x[1][edge] >= 0 and out[1][edge] >= 0:
                source, i = _along(x, x[1][edge], start, x_step)
                target, j = _along(out, out[1][edge], start, out_step)
                a, m = _along(first, edge * first[1], start, first_step)
                b, n = _along(second, edge * second[1], start, last_step)
                for at in range(stop - start):
                    term = source[at * i] * a[at * m]
                    target[at * j] += term * b[at * n] if has_two else term

    return cpu.kernel(pass_messages)


@messages.pass_messages.planner("cpu")
def _(plan: Plan, *buffers: Buffer, lookups: Any, order: Shape | None) -> None:
    def launch(source: Any, target: Any, factors: Any) -> None:
        steps = [step if step in (0, 1) else -1 for *_, step in (source, target, *factors)]
        edges, width = factors[0][0].shape
        arguments = source, target, factors[0], factors[-1], edges
        plan.launch(_passing(*steps), *arguments, count=width, grain=_COLUMNS)

    messages.plan_messages(plan, buffers, lookups, launch)


@cpu.kernel
def list_true(
    start: int,
    stop: int,
    mask: Pointer,
    counts: Pointer,
    positions: Pointer,
    length: int,
    size: int,
    capacity: int,
) -> None:
    """Write the positions of each segment's true elements after those of earlier segments."""
    found = 0
    for segment in range(start):
        found += counts[segment]
    if stop * length < size:
        end = found
        for segment in range(start, stop):
            end += counts[segment]
        capacity = min(capacity, end)
    for position in range(start * length, min(stop * length, size)):
        if found < capacity:
            positions[found] = position  # kept only if true, which spares a mispredicted branch
            found += mask[position] != 0


@ops.nonzero.planner("cpu")
def _(plan: Plan, mask: Buffer, out: Buffer, *, count: int) -> None:
    def launch(flat: Buffer, counts: Buffer, positions: Buffer, length: int) -> None:
        plan.launch(
            list_true, flat, counts, positions, length, flat.numel, count, count=counts.numel
        )

    planning.plan_locate(plan, mask, out, plan.workers, launch)
