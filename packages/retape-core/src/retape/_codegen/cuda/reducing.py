"""The reduce template: a group of threads runs every stage of a row, then stores its results."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from llvmlite import ir

from retape._codegen.cuda import addressing
from retape._codegen.cuda.addressing import THREADS, advance, locate
from retape._codegen.cuda.elements import Body, Elements, operands_argument
from retape._codegen.cuda.thread_groups import WARP, thread_groups_for
from retape._codegen.emitter import I32
from retape._codegen.loops import Loop
from retape._runtime.buffer import Buffer
from retape._runtime.cuda.calls import register_name
from retape._runtime.cuda.toolchain.intrinsics import Values, swap_in_warp, unroll
from retape._runtime.cuda.toolchain.language import (
    blockIdx,
    emits,
    jit,
    numba_type,
    shared,
    syncthreads,
    threadIdx,
    types,
)

if TYPE_CHECKING:
    from retape._runtime.plan import Plan

_Rows = list[dict[int, ir.Value]]


class _Reduction(NamedTuple):
    """A Body whose lanes lie along one row, or across as many rows.

    A thread carries a flat tuple, `known`: for each of its rows, the totals so far and the inputs
    that are constant along it. The `swept` outputs have an element for every step of a row.
    """

    body: Body
    along_rows: bool
    swept: tuple[int, ...]

    @property
    def rows(self) -> int:
        return 1 if self.along_rows else self.body.lanes

    @property
    def carried(self) -> list[int]:
        return [
            index
            for index, instruction in enumerate(self.body.program.instructions)
            if instruction.op in ("input", "reduce") and not instruction.varies
        ]

    def unpack(self, known: Values) -> _Rows:
        values = iter(known)
        return [dict(zip(self.carried, values)) for _ in range(self.rows)]

    def pack(self, rows: _Rows) -> Values:
        return tuple(row[index] for row in rows for index in self.carried)

    def lanes_from(self, rows: _Rows) -> _Rows:
        return [dict(rows[lane % self.rows]) for lane in range(self.body.lanes)]


def launch_reduce(plan: Plan, loop: Loop) -> None:
    groups = thread_groups_for(loop, plan.workers)
    index, rank = addressing.index_type(loop), len(loop.kept)
    program, buffers = loop.program, loop.inputs + loop.outputs
    swept = tuple(
        output
        for output, result in enumerate(program.results)
        if program.instructions[result].varies or any(loop.outputs[output].strides[rank:])
    )
    reduction = _Reduction(Body.of(loop, groups.lanes), loop.along_rows, swept)
    kept, reduced = [b.strides[:rank] for b in buffers], [b.strides[rank:] for b in buffers]
    stepped = {i.detail for i in program.instructions if i.op == "input" and i.varies}
    stepped.update(len(loop.inputs) + output for output in swept)
    touched = [b if i in stepped else _once_per_row(b, rank) for i, b in enumerate(buffers)]
    plan.launch(
        _kernel(reduction, index),
        operands_argument(plan, loop, touched, index),
        addressing.axes_argument(loop.kept, kept, reduction.rows, index),
        addressing.axes_argument(loop.reduced, reduced, groups.lanes // reduction.rows, index),
        groups.number,
        index(groups.steps),
        tuple(np.int32(length.bit_length() - 1) for length in (groups.spacing, groups.size)),
        np.int32(0),
        grid=groups.grid,
        block=THREADS,
        shared=8 * THREADS * reduction.rows * max(map(len, program.stages())),
    )


def _once_per_row(buffer: Buffer, rank: int) -> Buffer:
    """An empty row has no elements, yet its totals are stored."""
    shape = buffer.shape[:rank] + tuple(max(size, 1) for size in buffer.shape[rank:])
    return buffer.strided(shape, buffer.strides)


@functools.cache
def _kernel(reduction: _Reduction, index: Any) -> Any:
    stages, sweeps = len(reduction.body.program.stages()), bool(reduction.swept)
    begin, accumulate = _begin(reduction), _accumulate(reduction)
    merge_in_warp, post, merge_posted = _merging(reduction)
    store_step, store_row = _storing(reduction)

    @jit(launch_bounds=THREADS, widens=reduction.body.widens)
    def reduce_rows(
        operands: Any,
        kept: Any,
        reduced: Any,
        groups: int,
        steps: Any,
        shifts: Any,
        first_block: Any,
    ) -> None:
        smem, thread = shared.array(0, np.int64), threadIdx.x
        spacing, size = np.int32(1 << shifts[0]), np.int32(1 << shifts[1])
        member = np.int32((thread >> shifts[0]) & (size - 1))
        own = (thread >> (shifts[0] + shifts[1]) << shifts[0]) + (thread & (spacing - 1))
        group = (blockIdx.x - first_block) * (THREADS >> shifts[1]) + own
        # A group beyond the last row takes no steps, but must still come to the barriers.
        needed = group < groups
        first = index(member) if needed else steps
        start = locate(kept, group if needed else 0)
        known = begin(operands, start)

        for stage in range(stages):
            step = first
            while step < steps:
                known = accumulate(stage, known, operands, advance(start, reduced, step))
                step = index(step + size)
            # A butterfly, which leaves the same totals with every member.
            distance = spacing
            while distance < spacing * size:
                if distance < WARP:
                    known = merge_in_warp(stage, known, distance)
                else:
                    post(stage, known, smem, thread)
                    syncthreads()
                    known = merge_posted(stage, known, smem, thread ^ distance)
                    syncthreads()
                distance = np.int32(2 * distance)
            unroll()

        step = first
        while sweeps and step < steps:
            store_step(known, operands, advance(start, reduced, step))
            step = index(step + size)
        if needed and member == 0:
            store_row(known, operands, start)

    reduce_rows.mergeable = True
    return reduce_rows


def _begin(reduction: _Reduction) -> Any:
    instructions = reduction.body.program.instructions
    names = tuple(register_name(instructions[index].dtype) for index in reduction.carried)

    @emits(lambda operands, start: numba_type(names * reduction.rows)(operands, start))
    def begin(builder: ir.IRBuilder, operands: Any, start: Values) -> Values:
        elements = Elements(builder, reduction.body, operands)
        starts = {
            index: elements.literal(total.detail[0], total.dtype)
            for index, total in enumerate(instructions)
            if total.op == "reduce"
        }
        rows = [dict(starts) for _ in range(reduction.rows)]
        elements.compute(reduction.carried, start, rows)
        return reduction.pack(rows)

    return begin


def _in_stage(
    builder: ir.IRBuilder,
    reduction: _Reduction,
    stage: ir.Value,
    known: Values,
    update: Callable[[list[int], _Rows], None],
) -> Values:
    """Emit `update(totals, rows)` for each stage, under a test that unrolling folds away."""
    for number, totals in enumerate(reduction.body.program.stages()):
        rows, skipped = reduction.unpack(known), builder.block
        with builder.if_then(builder.icmp_signed("==", stage, stage.type(number))):
            update(totals, rows)
            taken = builder.block
        merged = tuple(builder.phi(value.type) for value in known)
        for phi, old, new in zip(merged, known, reduction.pack(rows)):
            phi.add_incoming(old, skipped)
            phi.add_incoming(new, taken)
        known = merged
    return known


def _accumulate(reduction: _Reduction) -> Any:
    instructions = reduction.body.program.instructions

    @emits(lambda stage, known, operands, offsets: known(types.int32, known, operands, offsets))
    def accumulate(
        builder: ir.IRBuilder, stage: ir.Value, known: Values, operands: Any, offsets: Values
    ) -> Values:
        elements = Elements(builder, reduction.body, operands)

        def update(totals: list[int], rows: _Rows) -> None:
            lanes = reduction.lanes_from(rows)
            elements.compute([instructions[total].args[0] for total in totals], offsets, lanes)
            for total in totals:
                (term,), (_, combining) = instructions[total].args, instructions[total].detail
                combine = functools.partial(elements.call, combining)
                terms = [lane[term] for lane in lanes]
                while len(terms) > len(rows):
                    terms = list(map(combine, terms[::2], terms[1::2]))
                for row, value in zip(rows, terms):
                    row[total] = combine(row[total], value)

        return _in_stage(builder, reduction, stage, known, update)

    return accumulate


def _merging(reduction: _Reduction) -> tuple[Any, Any, Any]:
    """Intrinsics that combine a stage's totals with another thread's."""
    instructions = reduction.body.program.instructions

    def merge(
        builder: ir.IRBuilder,
        stage: ir.Value,
        known: Values,
        exchange: Callable[[int, ir.Value], ir.Value | None],
    ) -> Values:
        """`exchange(slot, own)` gives the other thread's value, if there is one to combine."""
        elements = Elements(builder, reduction.body)

        def update(totals: list[int], rows: _Rows) -> None:
            for slot, (row, total) in enumerate((row, total) for row in rows for total in totals):
                if (other := exchange(slot, row[total])) is not None:
                    row[total] = elements.call(instructions[total].detail[1], row[total], other)

        return _in_stage(builder, reduction, stage, known, update)

    def cell(
        builder: ir.IRBuilder, smem: ir.Value, slot: int, thread: ir.Value, kind: ir.Type
    ) -> ir.Value:
        word = builder.gep(smem, [builder.add(thread, I32(slot * THREADS))])
        return builder.bitcast(word, kind.as_pointer())

    @emits(lambda stage, known, distance: known(types.int32, known, types.int32))
    def merge_in_warp(
        builder: ir.IRBuilder, stage: ir.Value, known: Values, distance: ir.Value
    ) -> Values:
        return merge(builder, stage, known, lambda _, own: swap_in_warp(builder, own, distance))

    @emits(lambda stage, known, smem, thread: types.void(types.int32, known, smem, types.int32))
    def post(
        builder: ir.IRBuilder, stage: ir.Value, known: Values, smem: ir.Value, thread: ir.Value
    ) -> None:
        def write(slot: int, own: ir.Value) -> None:
            builder.store(own, cell(builder, smem, slot, thread, own.type))

        merge(builder, stage, known, write)

    @emits(lambda stage, known, smem, thread: known(types.int32, known, smem, types.int32))
    def merge_posted(
        builder: ir.IRBuilder, stage: ir.Value, known: Values, smem: ir.Value, thread: ir.Value
    ) -> Values:
        def read(slot: int, own: ir.Value) -> ir.Value:
            return builder.load(cell(builder, smem, slot, thread, own.type))

        return merge(builder, stage, known, read)

    return merge_in_warp, post, merge_posted


def _storing(reduction: _Reduction) -> tuple[Any, Any]:
    """Intrinsics that store the outputs of one step, and those that a row has one of."""
    once = [i for i in range(len(reduction.body.program.results)) if i not in reduction.swept]

    @emits(lambda known, operands, offsets: types.void(known, operands, offsets))
    def store_step(builder: ir.IRBuilder, known: Values, operands: Any, offsets: Values) -> None:
        lanes = reduction.lanes_from(reduction.unpack(known))
        Elements(builder, reduction.body, operands).store(reduction.swept, offsets, lanes)

    @emits(lambda known, operands, start: types.void(known, operands, start))
    def store_row(builder: ir.IRBuilder, known: Values, operands: Any, start: Values) -> None:
        Elements(builder, reduction.body, operands).store(once, start, reduction.unpack(known))

    return store_step, store_row
