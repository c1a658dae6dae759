"""The block template: one kernel runs a whole BlockPlan, each block on its own chunk of rows.

Shapes and strides are compiled in, so every address is a thread's own offset plus a constant.
No loop is empty.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from llvmlite import ir

from retape._codegen.cuda.block_plans import SHARED, THREADS, BlockPlan, Step
from retape._codegen.cuda.elements import Body, Elements, numbers_of
from retape._codegen.emitter import I1, I32, I64, declare, stored_type
from retape._codegen.loops import POSITION
from retape._codegen.program import Instruction
from retape._runtime.buffer import Buffer
from retape._runtime.cuda.toolchain import intrinsics, tiles
from retape._runtime.cuda.toolchain.language import emits, jit, shared, special_register, types
from retape._runtime.layout import Shape, ceil_div
from retape._runtime.spec import ALIGNMENT

if TYPE_CHECKING:
    from retape._runtime.plan import Plan

_EARLY_WORDS = 48  # registers
_Row = dict[int, ir.Value]
_Terms = Sequence[tuple[int, ir.Value, int]]
"""The part of a position that is not constant: axes, with an index and what it is multiplied by."""


def launch_blocks(
    plan: Plan, work: BlockPlan, memory: Sequence[Buffer], steps: Sequence[int], count: int
) -> None:
    """From one block to the next, each pointer in `memory` moves on by its step, in elements."""
    numbers: dict[tuple[object, bytes], Any] = {}  # equal ones share a parameter

    def numbered(step: Step) -> Step:
        keys = [(x.dtype, x.tobytes()) for x in numbers_of(step.loop)]
        numbers.update(zip(keys, numbers_of(step.loop)))
        places = tuple(map(list(numbers).index, keys))
        return step._replace(loop=step.loop._replace(numbers=places))

    kernel = _kernel(work._replace(steps=tuple(map(numbered, work.steps))))
    faults = (plan.faults,) if any(x.loop.program.reports_faults for x in work.steps) else ()
    operands = tuple(memory), tuple(steps), tuple(numbers.values()), faults
    plan.launch(kernel, operands, grid=count, block=THREADS, shared=work.shared_bytes)


@functools.cache
def _kernel(work: BlockPlan) -> Any:
    @emits(lambda smem, operands: types.void(smem, operands))
    def run(builder: ir.IRBuilder, smem: ir.Value, operands: Any) -> None:
        block = _Block(builder, smem, operands)
        block.copy_in(work.copies)
        for step in work.steps:
            if step.waits:
                intrinsics.barrier(builder)
            _StepEmitter(block, step).emit()

    widens = any(Body(step.loop.program, (), 1).widens for step in work.steps)

    @jit(launch_bounds=(THREADS, 1), widens=widens)
    def run_chunks(operands: Any) -> None:
        run(shared.array(0, np.uint8, alignment=ALIGNMENT), operands)

    return run_chunks


class _Block:
    """A block's memory and threads."""

    def __init__(self, builder: ir.IRBuilder, smem: ir.Value, operands: Any) -> None:
        pointers, steps, self.numbers, self.faults = operands
        chunk = builder.zext(special_register(builder, "ctaid.x"), I64)
        moved = (builder.gep(x, [builder.mul(chunk, step)]) for x, step in zip(pointers, steps))
        self.builder, self._bases = builder, {SHARED: smem, **dict(enumerate(moved))}
        self.accumulators: dict[object, list[ir.Value]] = {}

    def variables(self, values: Sequence[ir.Value]) -> list[ir.Value]:
        with self.builder.goto_entry_block():
            made = [self.builder.alloca(value.type) for value in values]
        for value, variable in zip(values, made):
            self.builder.store(value, variable)
        return made

    @contextlib.contextmanager
    def share_of(self, shape: Shape) -> Iterator[list[ir.Value]]:
        """The coordinates of each of this thread's cells, in turn."""
        builder, count = self.builder, math.prod(shape)
        # Hidden, or NVVM would keep every step's offsets in registers for later steps.
        thread = tiles.opaque(builder, special_register(builder, "tid.x"))
        mine = builder.icmp_unsigned("<", thread, I32(count)) if count < THREADS else I1(1)
        with builder.if_then(mine), self.turns(shape, thread, THREADS) as coordinates:
            yield coordinates

    @contextlib.contextmanager
    def turns(self, shape: Shape, first: ir.Value, stride: int) -> Iterator[list[ir.Value]]:
        """The coordinates of every `stride`th cell. There must be at least one."""
        builder, count = self.builder, math.prod(shape)
        once = contextlib.nullcontext(first)
        with (
            intrinsics.rolled_loop(builder, first, count, stride) if count > stride else once as at
        ):
            coordinates = []
            for size in shape[:0:-1]:
                coordinates.append(builder.urem(at, I32(size)))
                at = builder.udiv(at, I32(size))
            yield [at, *reversed(coordinates)]

    def address(self, x: Buffer, terms: _Terms) -> ir.Value:
        """Of the buffer's element; or its value, if the buffer is a position."""
        builder, index = self.builder, I32 if x._slot == SHARED else I64
        offset = index(x._offset)
        for axis, value, factor in terms:
            if stride := factor * x.strides[axis]:
                offset = builder.add(offset, builder.mul(builder.zext(value, index), index(stride)))
        if x._slot == POSITION:
            return offset
        base = builder.bitcast(self._bases[x._slot], stored_type(x.dtype).as_pointer())
        return builder.gep(base, [offset], inbounds=True)

    def copy_in(self, copies: Sequence[tuple[Buffer, Buffer]]) -> None:
        for source, target in copies:
            (rows, columns), lanes = source.shape, ALIGNMENT // source.dtype.itemsize
            even = columns % lanes == source.strides[0] % lanes == 0
            width = lanes if even and source.aligned and source.strides[1] == 1 else 1
            with self.share_of((rows, columns // width)) as (row, column):
                ends = (
                    self.address(x, [(0, row, 1), (1, column, width)]) for x in (target, source)
                )
                tiles.start_copy(self.builder, next(ends), next(ends), width, I1(1))
        tiles.finish_copies(self.builder)
        intrinsics.barrier(self.builder)


def _runs(x: Buffer, terms: _Terms, offsets: Sequence[int]) -> Iterator[tuple[int, int]]:
    """The constant offsets, as the starts and lengths of the widest accesses that are aligned."""
    most = min(ALIGNMENT // x.dtype.itemsize, 4) if x._slot_aligned and x._slot != POSITION else 1
    most = math.gcd(most, *(factor * x.strides[axis] for axis, _, factor in terms))
    left = set(offsets)
    while left:
        start, length = min(left), most
        while (start + x._offset) % length or not left.issuperset(range(start, start + length)):
            length //= 2
        left.difference_update(range(start, start + length))
        yield start, length


class _StepEmitter:
    """A thread computes its tile's `points` side by side, each with a row of known values."""

    def __init__(self, block: _Block, step: Step) -> None:
        self._block, self._builder, self._step, self._loop = block, block.builder, step, step.loop
        self._program = program = step.loop.program
        self._elements = Elements(block.builder, Body(program, (), 1), ((), (), (), block.faults))
        spacing = step.tiles[-1] if step.interleaved else 1
        *outer, columns = map(range, step.tile)
        self._points = list(itertools.product(*outer, [spacing * column for column in columns]))

    def emit(self) -> None:
        step, loop, results = self._step, self._loop, self._program.results
        factors = (*step.tile[:-1], 1 if step.interleaved else step.tile[-1])
        swept = [at for at, x in enumerate(loop.outputs) if any(x.strides[len(loop.kept) :])]
        with self._block.share_of(step.tiles) as coordinates:
            terms = [
                x for x in zip(itertools.count(), coordinates, factors) if step.tiles[x[0]] > 1
            ]
            rows: list[_Row] = [{} for _ in self._points]
            self._compute(self._early_inputs(), terms, self._points, rows)
            for totals in self._program.stages():
                self._reduce(totals, terms, rows)
            if swept:
                with self._sweep(terms, rows) as turn:
                    self._store(swept, *turn)
            once = [at for at in range(len(results)) if at not in swept]
            self._store(once, terms, self._points, rows)

    def _early_inputs(self) -> list[int]:
        """Some of those in global memory, to be loaded while the reduction runs."""
        inputs = self._loop.inputs
        early = [
            (at, inputs[x.detail])
            for at, x in enumerate(self._program.instructions)
            if x.op == "input" and inputs[x.detail]._slot >= 0 and not x.varies
        ]
        words = itertools.accumulate(
            len(self._points) * ceil_div(x.dtype.itemsize, 4) for _, x in early
        )
        return [at for (at, _), total in zip(early, words) if total <= _EARLY_WORDS]

    @contextlib.contextmanager
    def _sweep(self, terms: _Terms, rows: list[_Row]) -> Iterator[tuple[_Terms, Any, list[_Row]]]:
        """A loop along the reduced axes. A turn has several points for each of the tile's."""
        unrolled, (*outer, last) = self._step.unrolled, self._loop.reduced
        shape, factors = (*outer, last // unrolled), (*[1] * len(outer), unrolled)
        points = [(*x, *[0] * len(outer), k) for k in range(unrolled) for x in self._points]
        with self._block.turns(shape, I32(0), 1) as coordinates:
            along = zip(itertools.count(len(self._loop.kept)), coordinates, factors)
            moving = itertools.compress(along, (size > 1 for size in shape))
            yield [*terms, *moving], points, [dict(row) for row in rows * unrolled]

    def _reduce(self, totals: Sequence[int], terms: _Terms, rows: list[_Row]) -> None:
        builder, instructions = self._builder, self._program.instructions
        sums = {total: self._sums(total) for total in totals}
        parts = {total: self._factors(total) or instructions[total].args for total in totals}
        with self._sweep(terms, rows) as (moved, points, lanes):
            self._compute([*itertools.chain(*parts.values())], moved, points, lanes)
            for total in totals:
                values = list(map(builder.load, sums[total]))
                for at, lane in zip(itertools.cycle(range(len(rows))), lanes):
                    values[at] = self._combined(total, values[at], *map(lane.get, parts[total]))
                for value, variable in zip(values, sums[total]):
                    builder.store(value, variable)
        for total in totals:
            for row, variable in zip(rows, sums[total]):
                row[total] = builder.load(variable)

    def _sums(self, total: int) -> list[ir.Value]:
        """A variable for each point, at its starting value."""
        instruction = self._program.instructions[total]
        start = self._elements.literal(instruction.detail[0], instruction.dtype)
        return self._block.variables([start] * len(self._points))

    def _factors(self, total: int) -> tuple[int, ...]:
        """Those of a sum's terms, if they are products that nothing else needs rounded."""
        instructions, results = self._program
        (term,), kind = instructions[total].args, instructions[total].dtype
        adds = [x.op for x in instructions[total].detail[1].instructions[2:]] == ["add"]
        alone = sum(term in x.args for x in instructions) == 1 and term not in results
        fuses = adds and alone and instructions[term].op == "mul" and kind.is_floating_point
        return instructions[term].args if fuses else ()

    def _combined(self, total: int, old: ir.Value, *parts: ir.Value) -> ir.Value:
        if len(parts) == 2:
            name = f"llvm.fma.{old.type.intrinsic_name}"
            return declare(self._builder, name, old.type, *parts, old)
        return self._elements.call(self._program.instructions[total].detail[1], old, *parts)

    def _compute(
        self, wanted: Sequence[int], terms: _Terms, points: Sequence[Shape], rows: list[_Row]
    ) -> None:
        needed = self._program.needed(wanted, rows[0])
        inputs = [x for x in map(self._program.instructions.__getitem__, needed) if x.op == "input"]
        loaded = {x.detail: self._load(self._loop.inputs[x.detail], terms, points) for x in inputs}
        for at, row in enumerate(rows):

            def leaf(instruction: Instruction, at: int = at) -> ir.Value:
                if instruction.op == "number":
                    return self._block.numbers[self._loop.numbers[instruction.detail]]
                return loaded[instruction.detail][at]

            self._elements.run(self._program, needed, row, leaf)

    def _load(self, x: Buffer, terms: _Terms, points: Sequence[Shape]) -> list[ir.Value]:
        builder, first, offsets = self._builder, self._block.address(x, terms), _offsets(x, points)
        if x._slot == POSITION:
            return [builder.add(first, I64(offset)) for offset in offsets]
        found: dict[int, ir.Value] = {}
        for start, length in _runs(x, terms, offsets):
            place = builder.gep(first, [I64(start)], inbounds=True)
            found.update(enumerate(intrinsics.load_lanes(builder, place, length), start))
        return [self._elements.loaded(found[offset], x.dtype) for offset in offsets]

    def _store(
        self, outputs: Sequence[int], terms: _Terms, points: Sequence[Shape], rows: list[_Row]
    ) -> None:
        """Compute some outputs, then store them: one may be the memory of an input."""
        builder, results = self._builder, self._program.results
        step, carried = self._step, self._block.accumulators
        self._compute([results[at] for at in outputs], terms, points, rows)
        for at in outputs:
            x, values = self._loop.outputs[at], [row[results[at]] for row in rows]
            plus = functools.partial(self._elements.inline, operator.add, x.dtype)
            if step.resumes:
                values = list(map(plus, map(builder.load, carried[step.accumulator]), values))
            if step.pauses:
                carried[step.accumulator] = self._block.variables(values)
                return
            if at in step.adding:
                values = list(map(plus, self._load(x, terms, points), values))
            first, offsets = self._block.address(x, terms), _offsets(x, points)
            stored = {k: self._elements.storable(v, x.dtype) for k, v in zip(offsets, values)}
            for start, length in _runs(x, terms, offsets):
                place = builder.gep(first, [I64(start)], inbounds=True)
                intrinsics.store_lanes(builder, place, [stored[start + k] for k in range(length)])


def _offsets(x: Buffer, points: Sequence[Shape]) -> list[int]:
    return [sum(map(operator.mul, point, x.strides)) for point in points]
