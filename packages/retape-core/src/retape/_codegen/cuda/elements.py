"""A loop's work on one thread's elements, as LLVM instructions."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from llvmlite import ir

from retape._codegen.cuda.addressing import Access, IndexType, access_of, lane_axis
from retape._codegen.emitter import I32, I64, Emitter, declare
from retape._codegen.loops import POSITION, Loop
from retape._codegen.program import Instruction, Program
from retape._runtime import dtypes
from retape._runtime.buffer import Buffer
from retape._runtime.cuda.toolchain.intrinsics import Values, load_lanes, store_lanes

if TYPE_CHECKING:
    from retape._runtime.plan import Plan


class Body(NamedTuple):
    """What is compiled into a kernel. `accesses` has the inputs first, then the outputs."""

    program: Program
    accesses: tuple[Access, ...]
    lanes: int

    @staticmethod
    def of(loop: Loop, lanes: int) -> Body:
        buffers, axis = loop.inputs + loop.outputs, lane_axis(loop)
        return Body(loop.program, tuple(access_of(b, axis, lanes) for b in buffers), lanes)

    @property
    def widens(self) -> bool:
        """A scalar program's types are all explicit, so any float64 in it is meant."""
        return any(step.dtype is dtypes.float64 for step in self.program.instructions)


def operands_argument(
    plan: Plan, loop: Loop, buffers: Sequence[Buffer], index: IndexType
) -> tuple[Any, ...]:
    """The run-time half of a Body: memory, strides between lanes, numbers and fault words."""
    memory = tuple(buffer._offset if buffer._slot == POSITION else buffer for buffer in buffers)
    steps = tuple(index(buffer.strides[lane_axis(loop)]) for buffer in buffers)
    faults = (plan.faults,) if loop.program.reports_faults else ()
    return memory, steps, numbers_of(loop), faults


def numbers_of(loop: Loop) -> tuple[Any, ...]:
    """A loop's run-time numbers, as NumPy scalars of their types."""
    kinds = {i.detail: i.dtype for i in loop.program.instructions if i.op == "number"}
    return tuple(_number(value, kinds[place]) for place, value in enumerate(loop.numbers))


def _number(value: dtypes.Number, kind: dtypes.dtype) -> Any:
    with np.errstate(over="ignore"):
        wide = np.float64(value) if kind.is_floating_point else np.uint64(int(value) % 2**64)
        return wide.astype(kind._numpy)


class Elements(Emitter):
    """Emits a Body, one lane at a time. `rows[lane]` maps instructions to their values."""

    def __init__(self, builder: ir.IRBuilder, body: Body, operands: Any = ((),) * 4) -> None:
        super().__init__(builder)
        self._body, self._program = body, body.program
        self._memory, self._steps, self._numbers, self._faults = operands
        self._first_output = len(body.accesses) - len(body.program.results)

    def library(self, name: str, kind: dtypes.dtype, args: Sequence[ir.Value]) -> ir.Value:
        suffix = "f" if kind is dtypes.float32 else ""
        return declare(self.builder, f"__nv_{name}{suffix}", self.type(kind), *args)

    def report(self, ok: ir.Value, words: Sequence[ir.Value]) -> None:
        with self.builder.if_then(self.builder.not_(ok), likely=False):
            for place, word in enumerate(words):
                self.builder.store(word, self.builder.gep(self._faults[0], [I32(place)]))

    def compute(
        self, wanted: Iterable[int], offsets: Values, rows: Sequence[dict[int, ir.Value]]
    ) -> None:
        """Add the values of `wanted` to each of `rows`, loading the inputs that they lack."""
        needed = self._program.needed(wanted, rows[0])
        inputs = {
            instruction.detail: self._load(instruction, offsets, len(rows))
            for instruction in (self._program.instructions[index] for index in needed)
            if instruction.op == "input"
        }
        for lane, values in enumerate(rows):

            def leaf(instruction: Instruction, lane: int = lane) -> ir.Value:
                if instruction.op == "number":
                    return self._numbers[instruction.detail]
                return inputs[instruction.detail][lane]

            self.run(self._program, needed, values, leaf)

    def store(
        self, outputs: Sequence[int], offsets: Values, rows: Sequence[dict[int, ir.Value]]
    ) -> None:
        """Compute some outputs, then store them: one may be the memory of an input."""
        results = [self._program.results[output] for output in outputs]
        self.compute(results, offsets, rows)
        for output, result in zip(outputs, results):
            operand, kind = self._first_output + output, self._program.instructions[result].dtype
            values = [self.storable(row[result], kind) for row in rows]
            if self._body.accesses[operand] is Access.VECTOR:
                store_lanes(self.builder, self._place(operand, offsets, 0), values)
            else:
                for lane, value in enumerate(values):
                    self.builder.store(value, self._place(operand, offsets, lane))

    def _load(self, instruction: Instruction, offsets: Values, lanes: int) -> Sequence[ir.Value]:
        operand, kind = instruction.detail, instruction.dtype
        access = self._body.accesses[operand]
        if access is Access.VECTOR:
            values = load_lanes(self.builder, self._place(operand, offsets, 0), lanes)
            return [self.loaded(value, kind) for value in values]

        def element(lane: int) -> ir.Value:
            place = self._place(operand, offsets, lane)
            return place if place.type == I64 else self.loaded(self.builder.load(place), kind)

        return [element(0)] * lanes if access is Access.REPEATED else [*map(element, range(lanes))]

    def _place(self, operand: int, offsets: Values, lane: int) -> ir.Value:
        """An element's address; or its value, if the operand is a position."""
        builder, base, offset = self.builder, self._memory[operand], offsets[operand]
        if lane:
            offset = builder.add(offset, builder.mul(self._steps[operand], offset.type(lane)))
        offset = builder.sext(offset, I64)
        return builder.add(base, offset) if base.type == I64 else builder.gep(base, [offset])
