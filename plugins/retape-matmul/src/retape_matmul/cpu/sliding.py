"""A contraction with one row, whose right operand is a sliding window: depthwise convolution.

Packing would cost more than such a product, so both operands are read in place. Vectors lie along
whichever axis fills them best. If that is one of K, the lanes are summed afterwards.
Where neighbouring lines have overlapping windows, a tile loads what they share only once.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from retape.plugin import Buffer, Plan, ceil_div, cpu
from retape_matmul.contraction import Axes, Contraction, plan_as_reduction, sum_parts
from retape_matmul.cpu.microkernels import Window, lanes_of, lanewise_tile

_WIDEST_STEP = 4
_MOST_TERMS = 512  # of one part, which is summed in the operands' own precision
_MOST_TAPS, _MOST_LINES = cpu.VECTOR_REGISTERS // 2, 8  # each takes a register


@functools.cache
def _kernel(left_step: int, right_step: int, window: Window) -> Any:
    multiply, (lines, taps, _) = lanewise_tile(left_step, right_step, window), window

    def slide(start: int, stop: int, left: Any, right: Any, result: Any, sizes: Any) -> None:
        """An operand is a pointer and offsets of its batches, any lines, and terms or parts."""
        (batches, blocks, runs, parts, length), lanes = sizes, lanes_of(result[0])
        rest, block = divmod(start, blocks)
        for _ in range(start, stop):
            part, batch = divmod(rest, batches)
            first, end, line = part * runs // parts, (part + 1) * runs // parts, block * lines
            a, b = left[0] + left[1][batch], right[0] + right[1][batch]
            out = result[0] + (result[1][batch] + result[3][part])
            for lane in range(0, length, lanes):
                multiply(
                    (a + lane * left_step, left[2] + first * taps),
                    (b + lane * right_step, right[2] + line, right[3] + first * taps),
                    (out + lane, result[2] + line),
                    (end - first, min(lanes, length - lane)),
                )
            rest, block = (rest, block + 1) if block + 1 < blocks else (rest + 1, 0)

    return cpu.kernel(slide)


def _innermost(axis: int, dims: Iterable[int]) -> list[int]:
    return sorted(dims, key=axis.__eq__)


def _overlap(b: Buffer, k_axes: Sequence[int], columns: Sequence[int]) -> tuple[Window, int, int]:
    """The window that loads the least, and the axes of its taps and lines; -1 if none overlap."""
    found = [(Window(), -1, -1)]
    nearest_first = sorted(columns, key=lambda axis: abs(b.strides[axis]))  # ties go to these
    for line_axis, tap_axis in itertools.product(nearest_first, k_axes):
        taps, lines = b.shape[tap_axis], b.shape[line_axis]
        if taps <= _MOST_TAPS and lines >= _MOST_LINES // 2 and b.strides[tap_axis]:
            hop, rest = divmod(b.strides[line_axis], abs(b.strides[tap_axis]))
            if not rest and 0 < hop < taps:
                window = Window(ceil_div(lines, ceil_div(lines, _MOST_LINES)), taps, hop)
                found.append((window, tap_axis, line_axis))
    return min(found, key=lambda x: len(x[0].sharers()) / (x[0].lines * x[0].taps))


def _offsets(x: Buffer, dims: Sequence[int]) -> NDArray[np.int64]:
    return Axes(tuple(x.shape[d] for d in dims), tuple(x.strides[d] for d in dims)).offsets()


def in_tiles(offsets: NDArray[np.int64], run: int, lines: int) -> NDArray[np.int64]:
    """Each `run` of lines as whole tiles, the last of which overlaps the one before."""
    firsts = np.maximum(np.minimum(np.arange(0, run, lines), run - lines), 0)
    chosen = np.minimum(np.add.outer(firsts, np.arange(lines)).ravel(), run - 1)
    return offsets.reshape(-1, run)[:, chosen].ravel()


def plan_sliding(plan: Plan, problem: Contraction) -> None:
    b, out, lanes = problem.b, problem.out, cpu.VECTOR_BYTES // problem.out.dtype.itemsize
    batch_rank, row_rank = problem.batch_rank, problem.row_rank
    k_axes = range(batch_rank, batch_rank + len(problem.a_axes[2].shape))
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
    in_a = axis + row_rank * (axis >= batch_rank) if axis < k_axes.stop else None
    if in_a is not None and a.strides[in_a] != 1:
        a = plan.dense(a, order=_innermost(in_a, range(a.ndim)))
    groups = range(batch_rank), k_axes, range(k_axes.stop, b.ndim)
    batch, terms, columns = ([dim for dim in group if dim != axis] for group in groups)
    window, tap_axis, line_axis = _overlap(b, terms, columns)
    terms, columns = _innermost(tap_axis, terms), _innermost(line_axis, columns)
    runs = math.prod(b.shape[dim] for dim in terms) // window.taps
    parts = ceil_div(runs, _MOST_TERMS // window.taps)

    # The sums have the axes (part, lane of K, *the result's).
    in_out = axis + (row_rank - len(k_axes)) * (axis >= batch_rank)
    in_sums, splits = 1 if axis in k_axes else in_out + 2, (parts, length if axis in k_axes else 1)
    direct = splits == (1, 1) and out.strides[in_out] == 1 and problem.epilogue.only_stores
    shape = (*splits, *out.shape)
    order = _innermost(in_sums, [0, 1, *(d + 2 for d in out.order)])
    sums = out.expand(shape) if direct else plan.scratch(shape, out.dtype, order=order)

    def term_table(x: Buffer, shift: int) -> Buffer:
        """Taps run the way that lines do, and a transposed convolution's go backwards."""
        offsets = _offsets(x, [dim + shift for dim in terms]).reshape(runs, window.taps)
        return plan.table(offsets[:, ::-1] if b.strides[tap_axis] < 0 else offsets)

    def line_table(x: Buffer, shift: int) -> Buffer:
        offsets = _offsets(x, [dim + shift for dim in columns])
        run = len(offsets) if line_axis < 0 else b.shape[line_axis]
        return plan.table(in_tiles(offsets, run, window.lines))

    batch_tables = [
        plan.table(_offsets(x, [dim + shift for dim in batch]))
        for x, shift in ((a, 0), (b, 0), (sums, 2))
    ]
    lines, sum_lines = line_table(b, 0), line_table(sums, 2 + row_rank - len(k_axes))
    batches, blocks = batch_tables[0].numel, lines.numel // window.lines
    work = window.lines * window.taps * ceil_div(runs, parts) * max(length, lanes)
    plan.launch(
        _kernel(int(in_a is not None), b.strides[axis], window),
        (a, batch_tables[0], term_table(a, row_rank)),
        (b, batch_tables[1], lines, term_table(b, 0)),
        (sums, batch_tables[2], sum_lines, plan.table(_offsets(sums, [0]))),
        (batches, blocks, runs, parts, length),
        count=parts * batches * blocks,
        grain=ceil_div(1 << 18, work),
    )
    if not direct:
        sum_parts(plan, sums, problem.epilogue)
