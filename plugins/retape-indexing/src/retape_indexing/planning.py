"""What the plans of both devices share: checking indices, and laying out the walk over them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

import retape
from retape.plugin import Buffer, Plan, Scalar, ceil_div, coalesce
from retape.plugin import scalar as s
from retape_indexing.ops import SKIPPED, Lookup, OutOfBoundsError
from retape_indexing.words import as_words


class Walk(NamedTuple):
    """The arguments of a kernel that pairs each element of `selection` with one of `x`.

    `offsets` holds what the indices add to an address in `x`, or -1 for a bad index. Each of the
    `rank` rows of `axes`, innermost first, is a size and a stride for each of the three buffers.
    """

    x: Buffer
    offsets: Buffer
    selection: Buffer
    axes: Buffer
    rank: int


def walk(
    plan: Plan,
    x: Buffer,
    selection: Buffer,
    indices: Sequence[Buffer],
    lookup: Lookup,
    order: Sequence[int],
) -> Walk:
    """Visit the axes of `selection` in `order`, outermost first."""
    return walk_by(plan, x, selection, _offsets(plan, x, indices, lookup), lookup, order)


def walk_by(
    plan: Plan, x: Buffer, selection: Buffer, offsets: Buffer, lookup: Lookup, order: Sequence[int]
) -> Walk:
    """`walk`, with these offsets, or with what the kernel will make its offsets from."""
    offsets = offsets.expand(selection.shape)
    followed = dict(zip(lookup.axes, x.strides))
    steps = [followed.get(axis, 0) for axis in range(selection.ndim)]
    shape, *strides = (
        tuple(values[axis] for axis in order)
        for values in (selection.shape, steps, offsets.strides, selection.strides)
    )
    sizes, merged = coalesce(shape, strides)
    table = np.array([sizes, *merged], np.int64).T[::-1]
    return Walk(x, offsets, selection, plan.table(table), len(sizes))


def offset_in(x: Buffer, lookup: Lookup) -> Callable[..., Scalar]:
    """The scalar function that tells where in `x` indices lead, or gives -1 and a fault."""

    def offset(*values: Scalar) -> Scalar:
        total, valid = Scalar.of(0, retape.int64), Scalar.of(True, retape.bool)
        for dim, value in zip(lookup.indexed, values):
            index, size = value.to(retape.int64), x.shape[dim]
            inside = (index >= (-size if lookup.wraps else 0)) & (index < size)
            ok = inside | (index == SKIPPED) if lookup.skips else inside
            message = lookup.out_of_bounds(dim)
            index = s.checked(index, ok, error=OutOfBoundsError, message=message, limit=size)
            total += s.where(index < 0, index + size, index) * x.strides[dim]
            valid &= inside
        return s.where(valid, total, -1)

    return offset


def _offsets(plan: Plan, x: Buffer, indices: Sequence[Buffer], lookup: Lookup) -> Buffer:
    offsets = plan.scratch(np.broadcast_shapes(*(index.shape for index in indices)), retape.int64)
    plan.map(offset_in(x, lookup), indices, [offsets])
    return offsets


def plan_put(
    plan: Plan, base: Buffer, values: Buffer, out: Buffer, adds: bool, launch: Callable[..., None]
) -> None:
    """Copy `base`, and then `launch(target, values)`."""
    if adds and out.dtype.itemsize < 4:  # these have no atomic sum, and bools must saturate
        wide = retape.float32 if out.dtype.is_floating_point else retape.int32
        sums, terms = (plan.scratch(buffer.shape, wide) for buffer in (out, values))
        plan.copy(values, terms)
        plan_put(plan, base, terms, sums, adds, launch)
        plan.copy(sums, out)
        return
    plan.copy(base, out)
    if values.numel:
        launch(*((out, values) if adds else (as_words(out), as_words(values))))


def plan_locate(
    plan: Plan, mask: Buffer, out: Buffer, segments: int, launch: Callable[..., None]
) -> None:
    """Count in segments, `launch(flat mask, counts, flat positions, segment length)`, unravel."""
    flat = as_words(plan.dense(mask).reshape((mask.numel,)))
    length = max(ceil_div(mask.numel, segments), 1024)
    whole = ceil_div(mask.numel, length) - 1  # no segment needs the last one's count
    counts = plan.scratch((whole + 1, 1), retape.int64)
    plan.reduce(
        lambda over, true: over.sum((true != 0).to(retape.int64)),
        [flat.strided((whole, length), (length, 1))],
        [counts.narrow(0, 0, whole)],
        dims=(1,),
    )
    if mask.ndim == 1:
        launch(flat, counts, out, length)
        return
    positions = plan.scratch((out.shape[0], 1), retape.int64)
    launch(flat, counts, positions, length)

    def unravel(position: Scalar) -> tuple[Scalar, ...]:
        coordinates = []
        for size in reversed(mask.shape[1:]):
            outer = position / size
            coordinates.append(position - outer * size)
            position = outer
        return position, *reversed(coordinates)

    plan.map(unravel, [positions], [out.narrow(1, dim, 1) for dim in range(mask.ndim)])
