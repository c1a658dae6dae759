"""CUDA kernels and their plans."""

from __future__ import annotations

from typing import Any

import numpy as np

from retape.plugin import Buffer, Plan, Pointer, ceil_div, cuda
from retape_indexing import messages, ops, planning
from retape_indexing.ops import Lookup, Shape
from retape_indexing.words import as_words

_BLOCK, _WARP, _EVERY_LANE = 256, 32, 0xFFFFFFFF


@cuda.jit(device=True)
def _addresses(position: int, offsets: Pointer, axes: Pointer, rank: int) -> tuple[int, int]:
    """Where a position of a `Walk` is in `x`, or -1 if its index is bad, and in the selection."""
    i = k = j = 0
    for row in range(0, 4 * rank, 4):
        size = axes[row]
        if position < size:
            position, at = 0, position
        elif position < 2**31:
            position, at = cuda.divmod32(position, size)
        else:
            position, at = divmod(position, size)
        i, k, j = i + at * axes[row + 1], k + at * axes[row + 2], j + at * axes[row + 3]
    offset = offsets[k]
    return offset + i if offset >= 0 else -1, j


@cuda.jit
def take(x: Pointer, offsets: Pointer, out: Pointer, axes: Pointer, rank: int, count: int) -> None:
    position = cuda.global_index()
    if position < count:
        i, j = _addresses(position, offsets, axes, rank)
        out[j] = x[i] if i >= 0 else cuda.element_type(x)(0)


@cuda.jit
def put(x: Pointer, offsets: Pointer, new: Pointer, axes: Pointer, rank: int, count: int) -> None:
    position = cuda.global_index()
    if position < count:
        i, j = _addresses(position, offsets, axes, rank)
        if i >= 0:
            x[i] = new[j]


@cuda.jit
def put_add(
    x: Pointer, offsets: Pointer, terms: Pointer, axes: Pointer, rank: int, count: int
) -> None:
    position = cuda.global_index()
    if position < count:
        i, j = _addresses(position, offsets, axes, rank)
        if i >= 0:
            cuda.atomic_add(x, i, terms[j])


def _launch(plan: Plan, kernel: Any, walk: planning.Walk) -> None:
    count = walk.selection.numel
    plan.launch(kernel, *walk, count, grid=ceil_div(count, _BLOCK), block=_BLOCK)


@ops.take.planner("cuda")
def _(plan: Plan, x: Buffer, *buffers: Buffer, lookup: Lookup, shape: Shape) -> None:
    *indices, out = buffers
    words = as_words(x), as_words(out)
    _launch(plan, take, planning.walk(plan, *words, indices, lookup, out.order))


@ops.put.planner("cuda")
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

    def launch(target: Buffer, source: Buffer) -> None:
        walk = planning.walk(plan, target, source, indices, lookup, source.order)
        _launch(plan, put_add if adds else put, walk)

    planning.plan_put(plan, base, values, out, adds, launch)


@cuda.jit
def pass_messages(x: Any, out: Any, first: Any, second: Any, sizes: Any) -> None:
    """An operand is a pointer, its rows' offsets or stride, and its step."""
    (count, width, has_two), position = sizes, cuda.global_index()
    if position < count:
        edge, at = divmod(position, width)
        sent, received = x[1][edge], out[1][edge]
        if sent >= 0 and received >= 0:
            term = x[0][sent + at * x[2]] * first[0][edge * first[1] + at * first[2]]
            if has_two:
                term *= second[0][edge * second[1] + at * second[2]]
            cuda.atomic_add(out[0], received + at * out[2], term)


@messages.pass_messages.planner("cuda")
def _(plan: Plan, *buffers: Buffer, lookups: Any, order: Shape | None) -> None:
    def launch(source: Any, target: Any, factors: Any) -> None:
        edges, width = factors[0][0].shape
        sizes = edges * width, width, len(factors) - 1
        arguments = source, target, factors[0], factors[-1], sizes
        plan.launch(pass_messages, *arguments, grid=ceil_div(sizes[0], _BLOCK), block=_BLOCK)

    messages.plan_messages(plan, buffers, lookups, launch)


@cuda.jit(device=True)
def _running_sum(value: Any) -> tuple[Any, Any]:
    """The sum over this lane and those before it, and the sum over the warp."""
    distance = 1
    while distance < _WARP:
        below = cuda.shfl_up_sync(_EVERY_LANE, value, distance)
        if cuda.threadIdx.x >= distance:
            value += below
        distance *= 2
    return value, cuda.shfl_sync(_EVERY_LANE, value, _WARP - 1)


@cuda.jit
def list_true(
    mask: Pointer, counts: Pointer, positions: Pointer, length: int, size: int, capacity: int
) -> None:
    """A warp writes the positions of its segment's true elements after those of earlier ones."""
    lane, segment, found = cuda.threadIdx.x, cuda.blockIdx.x, 0
    for earlier in range(lane, segment, _WARP):
        found += counts[earlier]
    found = _running_sum(found)[1]
    stop = min((segment + 1) * length, size)
    for first in range(segment * length, stop, _WARP):
        true = first + lane < stop and mask[first + lane] != 0
        rank, total = _running_sum(np.int64(true))
        if true and found + rank <= capacity:
            positions[found + rank - 1] = first + lane
        found += total


@ops.nonzero.planner("cuda")
def _(plan: Plan, mask: Buffer, out: Buffer, *, count: int) -> None:
    def launch(flat: Buffer, counts: Buffer, positions: Buffer, length: int) -> None:
        arguments = flat, counts, positions, length, flat.numel, count
        plan.launch(list_true, *arguments, grid=counts.numel, block=_WARP)

    planning.plan_locate(plan, mask, out, 32 * plan.workers, launch)
