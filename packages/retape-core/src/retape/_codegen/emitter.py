"""Scalar programs as LLVM instructions, on single values or on SIMD vectors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from retape._codegen import float16
from retape._codegen.program import Instruction, Program, program_of
from retape._codegen.scalar import Scalar
from retape._runtime import dtypes
from retape._runtime.dtypes import dtype

I1, I8, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 32, 64))
_FLOATS = {dtypes.float32: ir.FloatType(), dtypes.float64: ir.DoubleType()}
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_BITWISE = {"and": "and_", "or": "or_", "xor": "xor", "shl": "shl"}


def stored_type(kind: dtype) -> ir.Type:
    """How a dtype lies in memory; the two half-precision types are plain 16-bit words."""
    return _FLOATS.get(kind) or ir.IntType(8 * kind.itemsize)


def declare(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    """Call an external function or an LLVM intrinsic."""
    function = builder.module.globals.get(name) or ir.Function(
        builder.module, ir.FunctionType(result, [a.type for a in arguments]), name
    )
    return builder.call(function, arguments)


class Emitter:
    """An emitter of instructions on `lanes` elements. A device supplies its math library."""

    def __init__(self, builder: ir.IRBuilder, lanes: int = 1) -> None:
        self.builder, self.lanes = builder, lanes

    def library(self, name: str, kind: dtype, args: Sequence[ir.Value]) -> ir.Value:
        """Call the C math function `name`."""
        raise NotImplementedError

    def report(self, ok: ir.Value, words: Sequence[ir.Value]) -> None:
        """Write `words` to the plan's fault words unless `ok`."""
        raise NotImplementedError

    def wide(self, element: ir.Type) -> ir.Type:
        return element if self.lanes == 1 else ir.VectorType(element, self.lanes)

    def type(self, kind: dtype) -> ir.Type:
        return self.wide(I1 if kind is dtypes.bool else stored_type(kind))

    def literal(self, value: Any, kind: dtype) -> ir.Value:
        if kind.is_floating_point:
            with np.errstate(over="ignore"):
                value = float(kind._numpy.type(value))
        else:
            value = int(value)
        return self.type(kind)(value if self.lanes == 1 else [value] * self.lanes)

    def loaded(self, value: ir.Value, kind: dtype) -> ir.Value:
        """A value from memory, as registers hold it."""
        if kind is not dtypes.bool:
            return value
        return self.builder.icmp_unsigned("!=", value, value.type(None))

    def storable(self, value: ir.Value, kind: dtype) -> ir.Value:
        return self.builder.zext(value, self.wide(I8)) if kind is dtypes.bool else value

    def run(
        self,
        program: Program,
        indices: Sequence[int],
        values: dict[int, ir.Value],
        leaf: Callable[[Instruction], ir.Value],
    ) -> None:
        """Emit some instructions, adding to `values`; `leaf` supplies inputs and numbers."""
        for index in indices:
            instruction = program.instructions[index]
            if instruction.op in ("input", "number"):
                values[index] = leaf(instruction)
            else:
                kinds = [program.instructions[arg].dtype for arg in instruction.args]
                values[index] = self._emit(
                    instruction, kinds, [values[a] for a in instruction.args]
                )

    def call(self, program: Program, *arguments: ir.Value) -> ir.Value:
        """Emit a program from `program_of`, such as the one that combines two totals."""
        values: dict[int, ir.Value] = {}
        everything = range(len(program.instructions))
        self.run(program, everything, values, lambda instruction: arguments[instruction.detail])
        return values[program.results[0]]

    def inline(self, function: Callable[..., Scalar], kind: dtype, *args: ir.Value) -> ir.Value:
        return self.call(program_of(function, *[kind] * len(args)), *args)

    def cast(self, value: ir.Value, source: dtype, target: dtype) -> ir.Value:
        builder, wanted = self.builder, self.type(target)
        if source is target:
            return value
        if source in dtypes.HALF_PRECISION:
            single = self.inline(
                float16.WIDEN[source], dtypes.int32, builder.zext(value, self.wide(I32))
            )
            return self.cast(single, dtypes.float32, target)
        if target in dtypes.HALF_PRECISION:
            single = self.cast(value, source, dtypes.float32)
            return builder.trunc(
                self.inline(float16.NARROW[target], dtypes.float32, single), wanted
            )
        if target is dtypes.bool:
            return self._compare("ne", source, value, self.literal(0, source))
        if source.is_floating_point and target.is_floating_point:
            return (builder.fpext if target is dtypes.float64 else builder.fptrunc)(value, wanted)
        if target.is_floating_point:
            return (builder.sitofp if source.is_signed else builder.uitofp)(value, wanted)
        if source.is_floating_point:
            return self._to_integer(value, source, target)
        if target.itemsize < source.itemsize:
            return builder.trunc(value, wanted)
        return (builder.sext if source.is_signed else builder.zext)(value, wanted)

    def _to_integer(self, value: ir.Value, source: dtype, target: dtype) -> ir.Value:
        # LLVM leaves values out of range undefined; they become the lowest integer, as on x86.
        builder, through = self.builder, target if target.itemsize >= 4 else dtypes.int32
        bound = 2 ** (8 * through.itemsize - 1)
        size = self.library("fabs", source, [value])
        fits = builder.fcmp_ordered("<", size, self.literal(bound, source))
        safe = builder.select(fits, value, self.literal(-bound, source))
        return self.cast(builder.fptosi(safe, self.type(through)), through, target)

    def _compare(self, op: str, kind: dtype, x: ir.Value, y: ir.Value) -> ir.Value:
        builder = self.builder
        if kind.is_floating_point:
            compare = builder.fcmp_unordered if op == "ne" else builder.fcmp_ordered
        else:
            compare = builder.icmp_signed if kind.is_signed else builder.icmp_unsigned
        return compare(_COMPARISONS[op], x, y)

    def _emit(self, instruction: Instruction, kinds: list[dtype], args: list[ir.Value]) -> ir.Value:
        builder, op, kind = self.builder, instruction.op, instruction.dtype
        if op == "literal":
            return self.literal(instruction.detail, kind)
        if op == "cast":
            return self.cast(args[0], kinds[0], kind)
        if op == "bitcast":
            return builder.bitcast(args[0], self.type(kind))
        if op == "where":
            return builder.select(*args)
        if op == "check":
            self.report(args[1], args[2:])
            return args[0]
        if op in _COMPARISONS:
            return self._compare(op, kinds[0], *args)
        if not kind.is_floating_point:
            return self._emit_integer(op, kind, args)
        if op == "neg":
            return builder.fsub(self.literal(-0.0, kind), args[0])
        if op in ("add", "sub", "mul", "div"):
            return getattr(builder, f"f{op}")(*args)
        return self.library(op, kind, args)

    def _emit_integer(self, op: str, kind: dtype, args: list[ir.Value]) -> ir.Value:
        builder = self.builder
        if kind is dtypes.bool:
            op = {"add": "or", "mul": "and"}.get(op, op)
        if op == "neg":
            return builder.sub(self.literal(0, kind), args[0])
        if op == "shr":
            return (builder.ashr if kind.is_signed else builder.lshr)(*args)
        if op != "div":
            return getattr(builder, _BITWISE.get(op, op))(*args)
        # Hardware traps on x / 0 and on lowest / -1; for both divisors x * y is the answer.
        (x, y), one = args, self.literal(1, kind)
        traps = self._compare("eq", kind, y, self.literal(0, kind))
        if kind.is_signed:
            traps = builder.or_(traps, self._compare("eq", kind, y, self.literal(-1, kind)))
        divide = builder.sdiv if kind.is_signed else builder.udiv
        return builder.select(traps, builder.mul(x, y), divide(x, builder.select(traps, one, y)))
