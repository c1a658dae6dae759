"""Chooses how a contraction is laid over tiles and threads, by a model of its cost in cycles."""

from __future__ import annotations

import dataclasses
import itertools
from typing import Any, NamedTuple

import numpy as np

from retape.plugin import Buffer, Epilogue, Plan, ceil_div, cpu
from retape_matmul.contraction import Axes, Contraction, sum_parts
from retape_matmul.cpu import kernel
from retape_matmul.cpu.microkernels import TILE_ROWS, TILE_VECTORS
from retape_matmul.cpu.small import is_small, plan_small

_MOST_COLUMNS = 512  # keeps a group of result rows in the cache for the epilogue
_LEAST_BLOCK_BYTES = 128 << 10  # more than the longest panel
_RUN_CYCLES, _TASK_CYCLES, _LAUNCH_CYCLES = 80, 300, 4000
_SHARING_CYCLES = 12000  # mostly for operands that sit in another core's cache


class _Schedule(NamedTuple):
    """With `staged`, results go to scratch memory, and a second launch sums and finishes them."""

    cycles: float
    problem: Contraction
    staged: bool
    parts: int
    blocks: int
    row_blocks: int
    column_blocks: int


def plan_tiled(plan: Plan, problem: Contraction) -> None:
    if is_small(problem):
        plan_small(plan, problem)
        return
    candidates = [
        schedule
        for oriented in (problem, problem.transposed())
        for schedule in _schedules(oriented.in_memory_order(), plan.workers)
    ]
    best = min(candidates, key=lambda schedule: schedule.cycles)
    problem = best.problem
    if best.staged:
        parts = plan.scratch((best.parts, *problem.out.shape), problem.out.dtype)
        first = Epilogue.storing(parts.strided(parts.shape[1:], parts.strides[1:]))
        _launch(plan, best._replace(problem=dataclasses.replace(problem, epilogue=first)), parts)
        sum_parts(plan, parts, problem.epilogue)
    else:
        _launch(plan, best, problem.out)


def _launch(plan: Plan, schedule: _Schedule, out: Buffer) -> None:
    problem, sizes = schedule.problem, schedule.problem.sizes

    def operand(buffer: Buffer, batch: Axes, lines: Axes, terms: Axes) -> tuple[Any, ...]:
        tables = [plan.table(_padded_offsets(x)) for x in (batch, lines, terms)]
        return buffer, *tables, lines.run, terms.run

    (b_batch, b_terms, b_columns), (batch, rows, columns) = problem.b_axes, problem.out_axes
    batch = Axes((schedule.parts, *batch.shape), (problem.out.numel, *batch.strides))
    block_k = ceil_div(sizes[3], schedule.parts * schedule.blocks)
    streams = _streams(problem, schedule, block_k)
    iotas = (
        np.arange(TILE_ROWS),
        np.arange(kernel.MOST_TERMS) * kernel.PACKED_TERM,
        np.arange(TILE_ROWS) * TILE_VECTORS * _lanes(problem),
        np.arange(kernel.MOST_TERMS) * TILE_ROWS * streams[2] // block_k,
    )
    plan.launch(
        kernel.contract,
        operand(problem.a, *problem.a_axes),
        operand(problem.b, b_batch, b_columns, b_terms),
        operand(out, batch, columns, rows),
        sizes,
        tuple(schedule[3:]),
        tuple(map(plan.table, iotas)),
        _packs_left(problem),
        streams,
        not problem.epilogue.only_stores,
        cpu.epilogue_routine(plan, problem.epilogue, problem.out),
        count=batch.size * schedule.row_blocks * schedule.column_blocks,
    )


def _padded_offsets(axes: Axes) -> Any:
    offsets = axes.offsets()
    return np.concatenate([offsets, offsets[-1:].repeat(kernel.PADDING)])


def _streams(problem: Contraction, schedule: _Schedule, block_k: int) -> tuple[Any, ...]:
    """Dense matrices, as wide as the result, whose next rows a task prefetches while it computes.

    Gives the buffers, how many they are, and how far into them each row and each term leads.
    """
    (batches, rows, columns, _), out = problem.sizes, problem.out
    if schedule.blocks == 1:  # what the epilogue is about to use
        buffers, per_row, per_term = (
            problem.epilogue.operands + problem.epilogue.outputs[1:],
            columns,
            0,
        )
    else:  # the operands' next block of terms
        buffers = problem.b, *([problem.transposed().b] if rows == columns else [])
        per_row, per_term = block_k * columns // rows, columns
    whole = batches == schedule.column_blocks == 1
    found = [x for x in buffers if whole and x.dtype is out.dtype and x.is_dense()]
    padded = (*found, *[out] * kernel.STREAMS)[: kernel.STREAMS]
    return padded, min(len(found), kernel.STREAMS), per_row, per_term


def _lanes(problem: Contraction) -> int:
    return cpu.VECTOR_BYTES // problem.out.dtype.itemsize


def _packs_left(problem: Contraction) -> bool:
    """Terms that lie far apart would evict each other from the cache."""
    _, rows, terms = problem.a_axes
    return rows.run >= TILE_ROWS and terms.step > 64


def _most_terms(problem: Contraction) -> int:
    """Left terms that are read in place from a line each leave only half of L1 for the panels."""
    if problem.a_axes[1].run < TILE_ROWS or _packs_left(problem):
        return kernel.MOST_TERMS
    fitting = cpu.L1_BYTES // 2 // (problem.sizes[2] * problem.out.dtype.itemsize)
    return min(fitting, kernel.MOST_TERMS) if fitting >= 64 else kernel.MOST_TERMS


def _schedules(problem: Contraction, workers: int) -> list[_Schedule]:
    (batches, rows, columns, terms), lanes = problem.sizes, _lanes(problem)
    numel, itemsize = problem.out.numel, problem.out.dtype.itemsize
    (_, a_rows, a_terms), (_, b_terms, b_columns) = problem.a_axes, problem.b_axes
    width, out_run = TILE_VECTORS * lanes, problem.out_axes[2].run
    row_tiles, panels = ceil_div(rows, TILE_ROWS), ceil_div(columns, width)

    # Cycles for each element of an operand that a task reads, and of the result that it writes.
    left_cost = 0.1 if a_terms.run >= lanes else 0.4 if max(a_rows.run, a_terms.run) > 2 else 1
    right_cost = 0.1 + min(1, 1.5 / min(b_columns.run, lanes), 4 / min(b_terms.run, lanes))
    scattered = 1.5 * min(1, width / out_run) + 4 * (out_run == 1)
    short_run = problem.out_axes[1].run  # staged rows are transposed into runs of this length
    transposing = _RUN_CYCLES / short_run if 1 < short_run < lanes else 0

    schedules, most_terms = [], _most_terms(problem)
    block_bytes = min(max(cpu.L2_BYTES // 2, _LEAST_BLOCK_BYTES), kernel.MOST_BLOCK_BYTES)
    counts = sorted({1, 2, 4, workers, 2 * workers, 4 * workers})
    for parts, row_blocks in itertools.product(counts, counts):
        blocks = ceil_div(terms, parts * most_terms)
        block_k = ceil_div(terms, parts * blocks)
        if row_blocks > row_tiles or (parts > 1 and block_k < 32):
            continue
        most = min(_MOST_COLUMNS, block_bytes // (block_k * itemsize))
        fewest = ceil_div(panels, most // width)
        for column_blocks in {min(ceil_div(fewest, count) * count, panels) for count in counts}:
            tasks = parts * batches * row_blocks * column_blocks
            tall = row_tiles * TILE_ROWS / row_blocks
            wide = min(ceil_div(panels, column_blocks) * width, ceil_div(columns, lanes) * lanes)
            busy = max(wide, 2 * lanes) * tall / (2 * lanes) + tall * left_cost + wide * right_cost
            for staged in {parts > 1, True}:
                stores = 0.1 + (1.5 * min(1, width / columns) if staged else scattered)
                task = blocks * (block_k * busy + tall * wide * stores) + _TASK_CYCLES
                # Threads seldom finish together, so smaller tasks are worth a little.
                cycles = task * (ceil_div(tasks, workers) + 0.1 * (min(tasks, workers) > 1))
                cycles += _SHARING_CYCLES * (tasks > 1)
                if staged:
                    summing = numel * (parts / 2 + 2 * (out_run < lanes) + transposing)
                    cycles += summing / workers + _LAUNCH_CYCLES
                cuts = parts, blocks, row_blocks, column_blocks
                schedules.append(_Schedule(cycles, problem, staged, *cuts))
    return schedules
