"""A contraction with one row, whose right operand is a sliding window: depthwise convolution.

Packing would cost more than such a product, so both operands are read in place. Vectors lie along
whichever axis fills them best. If that is one of the depth, the lanes are summed afterwards.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from retape.plugin import Buffer, Plan, ceil_div, cpu
from retape_matmul.contraction import Axes, Contraction, plan_as_reduction, sum_parts
from retape_matmul.cpu.simd import TILE_ROWS, lanes_of, lanewise_tile

_WIDEST_STEP = 4
_MOST_TERMS = 512  # of one part, which is summed in the operands' own precision


@functools.cache
def _kernel(left_step: int, right_step: int) -> Any:
    multiply = lanewise_tile(left_step, right_step)

    def slide(start: int, stop: int, left: Any, right: Any, result: Any, sizes: Any) -> None:
        """Each operand is a pointer and the offsets of its batches, lines and terms or parts."""
        (batches, blocks, terms, parts, length), lanes = sizes, lanes_of(result[0])
        for task in range(start, stop):
            rest, block = divmod(task, blocks)
            part, batch = divmod(rest, batches)
            first, end, line = part * terms // parts, (part + 1) * terms // parts, block * TILE_ROWS
            a, b = left[0] + left[1][batch], right[0] + right[1][batch]
            out = result[0] + (result[1][batch] + result[3][part])
            for lane in range(0, length, lanes):
                multiply(
                    (a + lane * left_step, left[3] + first),
                    (b + lane * right_step, right[2] + line, right[3] + first),
                    (out + lane, result[2] + line),
                    (end - first, min(lanes, length - lane)),
                )

    return cpu.kernel(slide)


def _innermost(axis: int, rank: int) -> list[int]:
    return [*range(axis), *range(axis + 1, rank), axis]


def plan_sliding(plan: Plan, problem: Contraction) -> None:
    b, out, lanes = problem.b, problem.out, cpu.VECTOR_BYTES // problem.out.dtype.itemsize
    batch_rank, row_rank = problem.batch_rank, problem.row_rank
    depth = range(batch_rank, batch_rank + len(problem.a_axes[2].shape))
    costs = {
        axis: ceil_div(size, lanes) * stride / size
        for axis, (size, stride) in enumerate(zip(b.shape, b.strides))
        if size > 1 and 1 <= stride <= _WIDEST_STEP
    }
    if not costs:
        plan_as_reduction(plan, problem)
        return
    axis = min(costs, key=costs.__getitem__)
    length, a = b.shape[axis], problem.a
    in_a = axis + row_rank * (axis >= batch_rank) if axis < depth.stop else None
    if in_a is not None and a.strides[in_a] != 1:
        a = plan.dense(a, order=_innermost(in_a, a.ndim))
    terms = problem.sizes[3] // (length if axis in depth else 1)
    parts = ceil_div(terms, _MOST_TERMS)

    # The sums have the axes (part, lane of the depth, *the result's).
    in_out = axis + (row_rank - len(depth)) * (axis >= batch_rank)
    in_sums, splits = 1 if axis in depth else in_out + 2, (parts, length if axis in depth else 1)
    direct = splits == (1, 1) and out.strides[in_out] == 1 and problem.epilogue.only_stores
    shape = (*splits, *out.shape)
    order = [0, 1, *(d + 2 for d in out.order)]
    order.sort(key=in_sums.__eq__)
    sums = out.expand(shape) if direct else plan.scratch(shape, out.dtype, order=order)

    def operand(x: Buffer, lane_axis: int | None, *groups: range) -> tuple[Buffer, ...]:
        def table(group: range) -> Buffer:
            dims = [dim for dim in group if dim != lane_axis]
            axes = Axes(tuple(x.shape[d] for d in dims), tuple(x.strides[d] for d in dims))
            return plan.table(np.pad(axes.offsets(), (0, TILE_ROWS), "edge"))

        return x, *map(table, groups)

    batch = range(batch_rank)
    batches = problem.sizes[0] // (length if axis in batch else 1)
    blocks = ceil_div(problem.sizes[2] // (length if axis >= depth.stop else 1), TILE_ROWS)
    plan.launch(
        _kernel(int(in_a is not None), b.strides[axis]),
        operand(a, in_a, batch, range(0), range(batch_rank + row_rank, a.ndim)),
        operand(b, axis, batch, range(depth.stop, b.ndim), depth),
        operand(
            sums, in_sums, range(2, batch_rank + 2), range(batch_rank + 2, sums.ndim), range(1)
        ),
        (batches, blocks, terms, parts, length),
        count=parts * batches * blocks,
        grain=ceil_div(1 << 18, TILE_ROWS * ceil_div(terms, parts) * max(length, lanes)),
    )
    if not direct:
        sum_parts(plan, sums, problem.epilogue)
