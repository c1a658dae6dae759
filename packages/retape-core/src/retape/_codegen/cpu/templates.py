"""The map and reduce templates: one SIMD kernel, generated for a `Loop`.

Tasks are the positions of the kept axes. Vectors run along the last reduced axis if memory does,
and otherwise along the last kept one.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from llvmlite import ir

from retape._codegen import scalar
from retape._codegen.cpu import vmath
from retape._codegen.cpu.vectors import Access, Vectors
from retape._codegen.emitter import I64, declare
from retape._codegen.loops import POSITION, Loop
from retape._codegen.program import Instruction, Program, program_of
from retape._runtime import dtypes
from retape._runtime.cpu import calling, target
from retape._runtime.cpu.calling import Kind, Routine
from retape._runtime.layout import ceil_div
from retape._runtime.plan import Plan

_LANES = target.VECTOR_BYTES // 4
_WIDE = 4 * _LANES  # for reductions, which would wait for each vector's total in turn
_MOST_STRANDS = 16
_RUN = 4  # rows that are summed in float32
_WORK_PER_CHUNK = 1 << 16  # about 5 us, in instructions on single elements
_FEW_ELEMENTS = 1 << 15  # fetching so few from another core's cache costs more than sharing gains
_COSTLY = {"div": 4, "sqrt": 4} | dict.fromkeys(vmath.FUNCTIONS[dtypes.float32], 20)
_STRIP = 32  # columns of a transposing map, whose cache lines are kept until the next rows use them

_Offsets = Sequence[ir.Value]
_Values = dict[int, ir.Value]


def pieces(loop: Loop, workers: int) -> int:
    rows, length = math.prod(loop.kept), math.prod(loop.reduced)
    if loop.along_rows:
        return min(length >> 15, 4 * workers) if rows < 2 * workers else 1
    # Walking far down a narrow strip of a wide matrix would defeat the prefetcher.
    return length // max(64, 16384 // rows) if length >= 256 and rows * length >= 1 << 16 else 1


def strands(loop: Loop) -> int:
    """Vectors run along the kept axes. If those are short, so many rows fill whole vectors."""
    width = math.prod(loop.kept)
    if loop.along_rows or width >= _WIDE:
        return 1
    return min(_WIDE // math.gcd(_WIDE, width), _MOST_STRANDS)


def routine(plan: Plan, loop: Loop) -> Routine:
    buffers = (*loop.inputs, *loop.outputs)
    axis = -1 if loop.along_rows else len(loop.kept) - 1
    length = buffers[0].shape[axis]
    accesses = tuple(
        Access(1 if length == 1 else b.strides[axis] if -1 <= b.strides[axis] <= 2 else None)
        for b in buffers
    )
    wide = loop.reduced and length >= (3 if loop.along_rows else 1) * _WIDE
    kernel = _Kernel(plan._name, loop.program, accesses, loop.along_rows, _WIDE if wide else _LANES)
    operands = tuple((b._offset if b._slot == POSITION else b, b.strides) for b in buffers)
    faults = (plan.faults,) if loop.program.reports_faults else ()
    return Routine(kernel, (operands, loop.kept, loop.reduced, loop.numbers, faults))


def launch(plan: Plan, loop: Loop) -> None:
    length, buffers = loop.kept[-1], (*loop.inputs, *loop.outputs)
    # Lines that lie a multiple of 1 KiB apart compete for a few sets of each cache.
    steps = [b.strides[-1] * b.dtype.itemsize for b in buffers if 1 in b.strides[:-1]]
    if loop.reduced or length < 4 * _STRIP or not any(step and step % 1024 == 0 for step in steps):
        _launch(plan, loop)
        return
    _launch(plan, _in_strips(loop, 0, length // _STRIP, _STRIP))
    if rest := length % _STRIP:
        _launch(plan, _in_strips(loop, length - rest, 1, rest))


def _in_strips(loop: Loop, start: int, count: int, width: int) -> Loop:
    """Part of a map's last axis, walked strip by strip."""
    kept = (count, *loop.kept[:-1], width)
    inputs, outputs = (
        tuple(
            b.strided(kept, (width * b.strides[-1], *b.strides), start * b.strides[-1]) for b in x
        )
        for x in (loop.inputs, loop.outputs)
    )
    return loop._replace(inputs=inputs, outputs=outputs, kept=kept)


def _launch(plan: Plan, loop: Loop) -> None:
    body, count = routine(plan, loop), math.prod(loop.kept)
    cost = sum(_COSTLY.get(instruction.op, 1) for instruction in loop.program.instructions)
    elements = count * math.prod(loop.reduced)
    chunks = elements * (cost if elements >= _FEW_ELEMENTS else cost // 8) // _WORK_PER_CHUNK
    chunks = min(chunks // plan.workers, 4) * plan.workers or chunks or 1
    multiple = 1 if loop.along_rows else 4 * _LANES
    grain = ceil_div(count, chunks * multiple) * multiple
    plan.launch(body.kernel, *body.arguments, count=count, grain=grain)


class _Kernel(NamedTuple):
    name: str
    program: Program
    accesses: tuple[Access, ...]
    along_rows: bool
    lanes: int

    def address(self, kinds: Kind) -> int:
        return _address(self, kinds)


@functools.lru_cache(maxsize=4096)
def _address(kernel: _Kernel, kinds: Kind) -> int:
    return target.load(kernel.name, (kernel[1:], kinds), lambda: [_Generator(kernel, kinds).emit()])


class _Generator:
    def __init__(self, kernel: _Kernel, kinds: Kind) -> None:
        self.kernel, self.program = kernel, kernel.program
        self.builder, arguments, self.start, self.stop = calling.begin(kinds)
        self.operands, self.kept, self.reduced, self.numbers, faults = arguments
        self.vectors = Vectors(self.builder, kernel.lanes, faults[0] if faults else None)
        self.vector_axis = -1 if kernel.along_rows else len(self.kept) - 1
        # Masks cost almost nothing with AVX-512, so a long body is not worth compiling twice.
        body = [x for x in self.program.instructions if x.varies or not self.reduced]
        long = len(body) > 24 or (self.reduced and not kernel.along_rows)
        self.peel = not (long and target.VECTOR_BYTES == 64)

    def emit(self) -> str:
        values = self._invariants({}, lambda instruction: instruction.op != "input")
        if self.kernel.along_rows:
            for _, offsets in self._walk(self.kept, self.start, self.stop):
                self._row(offsets, dict(values))
        else:
            self._lines(values)
        self.builder.ret_void()
        return str(self.builder.module)

    def _lines(self, values: _Values) -> None:
        """Tasks as vectors along the last kept axis, whose lines `start` and `stop` may cut."""
        builder, length = self.builder, self.kept[-1]
        last = builder.udiv(builder.add(self.stop, builder.sub(length, I64(1))), length)
        for line, offsets in self._walk(self.kept[:-1], builder.udiv(self.start, length), last):
            passed = builder.mul(line, length)
            begin = declare(builder, "llvm.smax.i64", I64, builder.sub(self.start, passed), I64(0))
            end = declare(builder, "llvm.smin.i64", I64, builder.sub(self.stop, passed), length)
            per_line = self._invariants(values, self._is_same_along_line, offsets)
            for column in self.vectors.vector_range(begin, end, peel=self.peel):
                self._row(self._moved(offsets, self.vector_axis, column), dict(per_line))

    def _is_same_along_line(self, instruction: Instruction) -> bool:
        if instruction.op != "input":
            return True
        varies = self.reduced and instruction.varies
        return not varies and self.kernel.accesses[instruction.detail] is Access.BROADCAST

    def _invariants(self, known: _Values, holds: Any, offsets: _Offsets = ()) -> _Values:
        """`known`, and all that follows from instructions for which `holds`."""
        values = dict(known)
        for index, instruction in enumerate(self.program.instructions):
            ready = index not in values and all(arg in values for arg in instruction.args)
            if ready and instruction.op != "reduce" and holds(instruction):
                self._run([index], values, offsets)
        return values

    def _walk(
        self, sizes: Sequence[ir.Value], start: ir.Value, stop: ir.Value
    ) -> Iterator[tuple[ir.Value, _Offsets]]:
        """A loop over positions of the leading axes, which divides only to find the first."""
        builder, digits, rest = self.builder, list[ir.Value](), start
        for size in reversed(sizes):
            digits.insert(0, self.vectors.variable(builder.urem(rest, size)))
            rest = builder.udiv(rest, size)
        for position in self.vectors.range(start, stop):
            offsets: _Offsets = [I64(0)] * len(self.operands)
            for axis, digit in enumerate(digits):
                offsets = self._moved(offsets, axis, builder.load(digit))
            yield position, offsets
            carry = I64(1)
            for digit, size in zip(reversed(digits), reversed(sizes)):
                following = builder.add(builder.load(digit), carry)
                wraps = builder.icmp_signed("==", following, size)
                builder.store(builder.select(wraps, I64(0), following), digit)
                carry = builder.zext(wraps, I64)

    def _moved(self, offsets: _Offsets, axis: int, steps: ir.Value) -> _Offsets:
        builder, moved = self.builder, []
        on_vector_axis = axis == self.vector_axis % (len(self.kept) + len(self.reduced))
        for offset, (_, strides), access in zip(offsets, self.operands, self.kernel.accesses):
            fixed = on_vector_axis and access is not Access.STRIDED
            stride = I64(access.value) if fixed else strides[axis]
            moved.append(builder.add(offset, builder.mul(steps, stride)))
        return moved

    def _sweep(self, offsets: _Offsets, depth: int = 0, skipped: int = 0) -> Iterator[_Offsets]:
        """A loop nest over the reduced axes, but for the last ones that are `skipped`."""
        if depth == len(self.reduced) - skipped:
            yield offsets
            return
        if self.kernel.along_rows and depth == len(self.reduced) - 1:
            steps = self.vectors.vector_range(I64(0), self.reduced[depth], peel=self.peel)
        else:
            steps = self.vectors.range(I64(0), self.reduced[depth])
        for step in steps:
            moved = self._moved(offsets, len(self.kept) + depth, step)
            yield from self._sweep(moved, depth + 1, skipped)

    def _row(self, offsets: _Offsets, values: _Values) -> None:
        instructions, results = self.program
        for stage in self.program.stages():
            self._reduce(stage, offsets, values)
        swept = [i for i, at in enumerate(results) if self.reduced and instructions[at].varies]
        self._store([i for i in range(len(results)) if i not in swept], offsets, values)
        if swept:
            self._hoist([results[i] for i in swept], offsets, values)
            for inner in self._sweep(offsets):
                self._store(swept, inner, dict(values))
                self._prefetch(self._swept_inputs(), self._moved(inner, len(self.kept) - 1, I64(1)))

    def _swept_inputs(self) -> list[tuple[int, dtypes.dtype]]:
        return [(x.detail, x.dtype) for x in self.program.instructions if x.op == "input"]

    def _swept_outputs(self) -> list[tuple[int, dtypes.dtype]]:
        instructions, results = self.program
        found = enumerate((instructions[at] for at in results), len(self.operands) - len(results))
        return [(operand, x.dtype) for operand, x in found if x.varies]

    def _prefetch(self, operands: list[tuple[int, dtypes.dtype]], offsets: _Offsets) -> None:
        """Later sweeps find a row in the cache, so memory is free to bring what comes next."""
        for operand, kind in operands if self.kernel.along_rows else ():
            first, _, access = self._place(operand, offsets)
            if access is Access.CONTIGUOUS and first.type != I64:
                self.vectors.prefetch(first, kind)

    def _runs(self, offsets: _Offsets) -> Iterator[Iterator[_Offsets]]:
        """The sweep of a reduction across rows, cut into runs of a few."""
        builder, axis, length = self.builder, len(self.kept + self.reduced) - 1, self.reduced[-1]
        for outer in self._sweep(offsets, skipped=1):
            for first in self.vectors.range(I64(0), length, _RUN):
                stop = declare(builder, "llvm.smin.i64", I64, builder.add(first, I64(_RUN)), length)
                yield (self._moved(outer, axis, step) for step in self.vectors.range(first, stop))

    def _reduce(self, stage: list[int], offsets: _Offsets, values: _Values) -> None:
        vectors, along_rows = self.vectors, self.kernel.along_rows
        reductions = [self.program.instructions[index] for index in stage]
        self._hoist([reduction.args[0] for reduction in reductions], offsets, values)
        narrow = vectors.narrowed(_LANES) if along_rows else vectors
        totals = [_Total(narrow, reduction, widens=True) for reduction in reductions]
        if along_rows or all(total.dtype is total.reduction.dtype for total in totals):
            outputs = self._swept_outputs() if stage == self.program.stages()[-1] else []
            for inner in self._sweep(offsets):
                self._prefetch(outputs, inner)
                self._add_terms(totals, inner, dict(values))
        else:
            for run in self._runs(offsets):
                recent = [_Total(narrow, reduction, widens=False) for reduction in reductions]
                for inner in run:
                    self._add_terms(recent, inner, dict(values))
                for total, part in zip(totals, recent):
                    total.add(part.value)
        for index, total in zip(stage, totals):
            value = vectors.across_lanes(total.combine, total.value) if along_rows else total.value
            values[index] = vectors.cast(value, total.dtype, total.reduction.dtype)

    def _add_terms(self, totals: list[_Total], offsets: _Offsets, values: _Values) -> None:
        vectors, terms = self.vectors, [total.reduction.args[0] for total in totals]
        self._run(self.program.needed(terms, values), values, offsets)
        for total, index in zip(totals, terms):
            term = values[index]
            if self.kernel.along_rows and vectors.mask is not None:
                neutral = vectors.literal(total.start, total.reduction.dtype)
                term = self.builder.select(vectors.mask, term, neutral)
            total.add(term)

    def _hoist(self, wanted: list[int], offsets: _Offsets, values: _Values) -> None:
        needed = self.program.needed(wanted, values)
        self._run([i for i in needed if not self.program.instructions[i].varies], values, offsets)

    def _store(self, outputs: list[int], offsets: _Offsets, values: _Values) -> None:
        results = self.program.results
        self._run(self.program.needed([results[i] for i in outputs], values), values, offsets)
        for output in outputs:
            operand = len(self.operands) - len(results) + output
            kind = self.program.instructions[results[output]].dtype
            self.vectors.store(values[results[output]], *self._place(operand, offsets), kind)

    def _place(self, operand: int, offsets: _Offsets) -> tuple[ir.Value, ir.Value, Access]:
        base, strides = self.operands[operand]
        offset = offsets[operand]
        first = (
            self.builder.add(base, offset) if base.type == I64 else self.builder.gep(base, [offset])
        )
        return first, strides[self.vector_axis], self.kernel.accesses[operand]

    def _run(self, indices: list[int], values: _Values, offsets: _Offsets) -> None:
        def leaf(instruction: Instruction) -> ir.Value:
            if instruction.op == "number":
                number = self.vectors.simd.splat(self.numbers[instruction.detail])
                given = dtypes.float64 if instruction.dtype.is_floating_point else dtypes.int64
                return self.vectors.cast(number, given, instruction.dtype)
            first, stride, access = self._place(instruction.detail, offsets)
            if first.type == I64:
                return self.vectors.iota(first, stride)
            strips = self.kernel.lanes > _LANES and not self.kernel.along_rows
            if strips and access is Access.CONTIGUOUS:
                # A strip has too many rows for the processor's own prefetcher to follow.
                self.vectors.prefetch(first, instruction.dtype, ahead=1)
            return self.vectors.load(first, stride, access, instruction.dtype)

        self.vectors.run(self.program, indices, values, leaf)


class _Total:
    """A reduction's running result. If it `widens`, float32 is summed in float64.

    That is accurate at any length, but slow, so it is mostly done to sums of four terms.
    """

    def __init__(self, vectors: Vectors, reduction: Instruction, *, widens: bool) -> None:
        self._vectors, self.reduction, self.dtype = vectors, reduction, reduction.dtype
        self.start, self.combine = reduction.detail
        if widens and self.combine == program_of(scalar.add, dtypes.float32, dtypes.float32):
            self.dtype, self.combine = dtypes.float64, program_of(scalar.add, *[dtypes.float64] * 2)
        self._place = vectors.variable(vectors.literal(self.start, self.dtype))

    @property
    def value(self) -> ir.Value:
        return self._vectors.builder.load(self._place)

    def add(self, term: ir.Value) -> None:
        vectors = self._vectors
        term = vectors.folded(self.reduction.detail[1], term, vectors.lanes)
        term = vectors.cast(term, self.reduction.dtype, self.dtype)
        vectors.builder.store(vectors.call(self.combine, self.value, term), self._place)
