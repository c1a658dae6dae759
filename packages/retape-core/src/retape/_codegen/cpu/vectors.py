"""Scalar programs on SIMD vectors: strided operands, loops and the math library."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from enum import Enum

from llvmlite import ir

from retape._codegen.cpu import vmath
from retape._codegen.cpu.simd import Simd, prefetch
from retape._codegen.emitter import I1, I32, I64, Emitter, declare
from retape._codegen.program import Program
from retape._runtime import dtypes
from retape._runtime.dtypes import dtype

_INTRINSICS = {
    name: name for name in ("fabs", "sqrt", "floor", "ceil", "trunc", "rint", "copysign")
}
_INTRINSICS["fma"] = "fmuladd"  # two instructions, not a slow library call, on a CPU that has none


class Access(Enum):
    """How the lanes of a vector lie in memory."""

    CONTIGUOUS = 1
    BROADCAST = 0
    REVERSED = -1
    ALTERNATE = 2
    STRIDED = None


class Vectors(Emitter):
    """The CPU's emitter of scalar programs.

    `mask` holds the lanes in use, or None for all. Faults go to the words at `faults`.
    """

    def __init__(self, builder: ir.IRBuilder, lanes: int, faults: ir.Value | None) -> None:
        super().__init__(builder, lanes)
        self.simd = Simd(builder, lanes)
        self.mask: ir.Value | None = None
        self._faults = faults

    def variable(self, initial: ir.Value) -> ir.Value:
        block = self.builder.block
        self.builder.position_at_start(self.builder.function.entry_basic_block)
        place = self.builder.alloca(initial.type)
        self.builder.position_at_end(block)
        self.builder.store(initial, place)
        return place

    def range(self, start: ir.Value, stop: ir.Value, step: int = 1) -> Iterator[ir.Value]:
        """Emit a loop. The body of a Python `for` over this runs once, and emits the loop's."""
        builder, index = self.builder, self.variable(start)
        head, body, end = (builder.append_basic_block() for _ in range(3))
        builder.branch(head)
        builder.position_at_end(head)
        current = builder.load(index)
        builder.cbranch(builder.icmp_signed("<", current, stop), body, end)
        builder.position_at_end(body)
        yield current
        builder.store(builder.add(current, I64(step)), index)
        builder.branch(head)
        builder.position_at_end(end)

    def vector_range(self, start: ir.Value, stop: ir.Value, *, peel: bool) -> Iterator[ir.Value]:
        """A loop over vectors that sets `mask`. With `peel`, whole vectors get their own body."""
        builder = self.builder
        if peel:
            whole = builder.sub(stop, builder.and_(builder.sub(stop, start), I64(self.lanes - 1)))
            yield from self.range(start, whole, self.lanes)
            start = whole
        for index in self.range(start, stop, self.lanes):
            left = declare(builder, "llvm.smin.i64", I64, builder.sub(stop, index), I64(self.lanes))
            self.mask = self.simd.below(left)
            yield index
            self.mask = None

    def iota(self, first: ir.Value, step: ir.Value) -> ir.Value:
        simd = self.simd
        steps = simd.multiply(simd.splat(step), simd.iota(element=I64))
        return simd.add(simd.splat(first), steps)

    def _active(self) -> ir.Value:
        return self.wide(I1)([1] * self.lanes) if self.mask is None else self.mask

    def _reversed(self, value: ir.Value) -> ir.Value:
        return self.simd.shuffle(value, value, reversed(range(self.lanes)))

    def _pointers(self, pointer: ir.Value, stride: ir.Value, kind: dtype) -> ir.Value:
        first = self.builder.ptrtoint(pointer, I64)
        addresses = self.iota(first, self.builder.mul(stride, I64(kind.itemsize)))
        return self.builder.inttoptr(addresses, self.wide(pointer.type))

    def _each_lane(
        self, pointer: ir.Value, stride: ir.Value
    ) -> Iterator[tuple[ir.Value, ir.Value]]:
        """Where no mask is needed, plain loads and stores beat AMD's gather and scatter."""
        for lane in range(self.lanes):
            yield I32(lane), pointer
            pointer = self.builder.gep(pointer, [stride])

    def _spaced(self, value: ir.Value) -> ir.Value:
        """A vector twice as long, with zeros in its odd lanes."""
        lanes = [self.lanes if at % 2 else at // 2 for at in range(2 * self.lanes)]
        return self.simd.shuffle(value, value.type(None), lanes)

    def prefetch(self, pointer: ir.Value, kind: dtype, ahead: int = 0) -> None:
        """Ask for the vector that starts so many vectors after `pointer`."""
        for lane in range(ahead * self.lanes, (ahead + 1) * self.lanes, 64 // kind.itemsize):
            prefetch(self.builder, self.simd.at(pointer, lane))

    def load(self, pointer: ir.Value, stride: ir.Value, access: Access, kind: dtype) -> ir.Value:
        builder, simd = self.builder, self.simd
        if access is Access.CONTIGUOUS:
            value = simd.load(pointer, self.mask)
        elif access is Access.BROADCAST:
            value = simd.splat(builder.load(pointer))
        elif access is Access.REVERSED:
            lowest = simd.at(pointer, 1 - self.lanes)
            value = self._reversed(simd.load(lowest, self._reversed(self._active())))
        elif access is Access.ALTERNATE:
            both = Simd(builder, 2 * self.lanes).load(pointer, self._spaced(self._active()))
            value = simd.shuffle(both, both, range(0, 2 * self.lanes, 2))
        elif self.mask is None:
            value = simd.zeros(pointer)
            for lane, place in self._each_lane(pointer, stride):
                value = builder.insert_element(value, builder.load(place), lane)
        else:
            value = simd.gather(self._pointers(pointer, stride, kind), self.mask)
        return self.loaded(value, kind)

    def store(
        self, value: ir.Value, pointer: ir.Value, stride: ir.Value, access: Access, kind: dtype
    ) -> None:
        builder, simd, value = self.builder, self.simd, self.storable(value, kind)
        if access is Access.CONTIGUOUS:
            simd.store(value, pointer, self.mask)
        elif access is Access.BROADCAST:
            builder.store(builder.extract_element(value, I32(0)), pointer)
        elif access is Access.ALTERNATE:
            simd.store(self._spaced(value), pointer, self._spaced(self._active()))
        elif self.mask is None:
            for lane, place in self._each_lane(pointer, stride):
                builder.store(builder.extract_element(value, lane), place)
        else:
            simd.scatter(value, self._pointers(pointer, stride, kind), self.mask)

    def folded(self, combine: Program, value: ir.Value, lanes: int) -> ir.Value:
        """A vector's halves combined, again and again, until so many lanes are left."""
        while (half := value.type.count // 2) >= lanes:
            low, high = (self.simd.shuffle(value, value, range(at, at + half)) for at in (0, half))
            value = self.narrowed(half).call(combine, low, high)
        return value

    def narrowed(self, lanes: int) -> Vectors:
        return Vectors(self.builder, lanes, self._faults)

    def across_lanes(self, combine: Program, value: ir.Value) -> ir.Value:
        """All lanes of a vector of any length combined, in every lane."""
        pair = self.folded(combine, value, 2)
        swapped = self.simd.shuffle(pair, pair, [1, 0])
        total = self.narrowed(2).call(combine, pair, swapped)
        return self.simd.splat(self.builder.extract_element(total, I32(0)))

    def _any(self, lanes: ir.Value) -> ir.Value:
        return declare(self.builder, f"llvm.vector.reduce.or.v{self.lanes}i1", I1, lanes)

    def report(self, ok: ir.Value, words: Sequence[ir.Value]) -> None:
        builder = self.builder
        bad = builder.and_(builder.not_(ok), self._active())
        with builder.if_then(self._any(bad), likely=False):
            for lane in self.range(I64(0), I64(self.lanes)):
                with builder.if_then(builder.extract_element(bad, lane)):
                    for index, word in enumerate(words):
                        place = builder.gep(self._faults, [I64(index)])
                        builder.store(builder.extract_element(word, lane), place)

    def library(self, name: str, kind: dtype, args: Sequence[ir.Value]) -> ir.Value:
        builder = self.builder
        if name in _INTRINSICS:
            return self.simd.intrinsic(_INTRINSICS[name], *args)
        if name not in vmath.FUNCTIONS[kind]:
            return self._lane_by_lane(name, kind, args)
        fast = self.inline(vmath.FUNCTIONS[kind][name], kind, *args)
        if name not in ("sin", "cos", "tan"):
            return fast
        result, limit = self.variable(fast), self.literal(vmath.TRIGONOMETRY_LIMIT, kind)
        far = builder.fcmp_ordered(">", self.library("fabs", kind, args), limit)
        with builder.if_then(self._any(far), likely=False):
            builder.store(builder.select(far, self._lane_by_lane(name, kind, args), fast), result)
        return builder.load(result)

    def _lane_by_lane(self, name: str, kind: dtype, args: Sequence[ir.Value]) -> ir.Value:
        builder, places = self.builder, [self.variable(arg) for arg in args]
        element = args[0].type.element
        for lane in self.range(I64(0), I64(self.lanes)):
            slots = [builder.gep(builder.bitcast(p, element.as_pointer()), [lane]) for p in places]
            symbol = name + "f" * (kind is dtypes.float32)
            builder.store(declare(builder, symbol, element, *map(builder.load, slots)), slots[0])
        return builder.load(places[0])
