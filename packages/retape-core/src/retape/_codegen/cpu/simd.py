"""SIMD vectors as LLVM instructions. The templates and the plugins' kernels all build on these."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from llvmlite import ir

from retape._codegen.emitter import I8, I32, I64, declare, stored_type
from retape._runtime import dtypes
from retape._runtime.cpu import target

_FLOAT32 = stored_type(dtypes.float32)
_FLOAT_BITS = {_FLOAT32: 32, stored_type(dtypes.float64): 64}
_UNALIGNED = I32(1)


class Simd:
    """An emitter of instructions on vectors of `lanes` elements, whose type the operands give.

    A mask is a vector of bits. Memory is not touched in the lanes that it leaves out.
    """

    def __init__(self, builder: ir.IRBuilder, lanes: int) -> None:
        self.builder, self.lanes = builder, lanes

    @staticmethod
    def native(builder: ir.IRBuilder, pointer: ir.Value) -> Simd:
        """With as many lanes as the host's vectors hold of what `pointer` points to."""
        element = pointer.type.pointee
        return Simd(builder, 8 * target.VECTOR_BYTES // (_FLOAT_BITS.get(element) or element.width))

    def type(self, element: ir.Type) -> ir.Type:
        """The vector type of these elements."""
        return ir.VectorType(element, self.lanes)

    def zeros(self, pointer: ir.Value) -> ir.Value:
        """A vector of zeros, of what `pointer` points to."""
        return self.type(pointer.type.pointee)(None)

    def number(self, value: float, element: ir.Type = _FLOAT32) -> ir.Value:
        """A floating-point constant in every lane."""
        return self.type(element)([float(value)] * self.lanes)

    def iota(self, step: int = 1, element: ir.Type = I32) -> ir.Value:
        """The integers 0, `step`, 2 * `step` and so on."""
        return self.type(element)([step * lane for lane in range(self.lanes)])

    def splat(self, value: ir.Value) -> ir.Value:
        """A value in every lane."""
        one = self.builder.insert_element(self.type(value.type)(ir.Undefined), value, I32(0))
        return self.shuffle(one, one, [0] * self.lanes)

    def below(self, stop: ir.Value) -> ir.Value:
        """The mask of the lanes before `stop`."""
        return self.builder.icmp_signed("<", self.iota(), self._bound(stop))

    def between(self, start: ir.Value, stop: ir.Value) -> ir.Value:
        """The mask of the lanes from `start` to `stop`."""
        started = self.builder.icmp_signed(">=", self.iota(), self._bound(start))
        return self.builder.and_(started, self.below(stop))

    def _bound(self, lane: ir.Value) -> ir.Value:
        return self.splat(self.builder.trunc(lane, I32))

    def at(self, pointer: ir.Value, offset: ir.Value | int) -> ir.Value:
        """`pointer + offset`, in elements."""
        return self.builder.gep(pointer, [I64(offset) if isinstance(offset, int) else offset])

    def through(self, pointer: ir.Value, offsets: ir.Value, index: ir.Value | int) -> ir.Value:
        """`pointer + offsets[index]`."""
        return self.at(pointer, self.builder.load(self.at(offsets, index)))

    def load(
        self, pointer: ir.Value, mask: ir.Value | None = None, others: ir.Value | None = None
    ) -> ir.Value:
        """Consecutive elements. Lanes outside the mask come from `others`, or are zero."""
        vector = self.type(pointer.type.pointee)
        if mask is None:
            return self.builder.load(self.builder.bitcast(pointer, vector.as_pointer()), align=1)
        name, others = f"llvm.masked.load.{_suffix(vector)}.p0", others or vector(None)
        return declare(self.builder, name, vector, pointer, _UNALIGNED, mask, others)

    def store(self, vector: ir.Value, pointer: ir.Value, mask: ir.Value | None = None) -> None:
        """Write consecutive elements."""
        builder = self.builder
        if mask is None:
            builder.store(vector, builder.bitcast(pointer, vector.type.as_pointer()), align=1)
        else:
            name = f"llvm.masked.store.{_suffix(vector.type)}.p0"
            declare(builder, name, ir.VoidType(), vector, pointer, _UNALIGNED, mask)

    def gather(self, pointers: ir.Value, mask: ir.Value) -> ir.Value:
        """An element from each of a vector of pointers. Lanes outside the mask are zero."""
        vector = self.type(pointers.type.element.pointee)
        name = f"llvm.masked.gather.{_suffix(vector)}.v{self.lanes}p0"
        return declare(self.builder, name, vector, pointers, _UNALIGNED, mask, vector(None))

    def scatter(self, vector: ir.Value, pointers: ir.Value, mask: ir.Value) -> None:
        """Write an element at each of a vector of pointers."""
        name = f"llvm.masked.scatter.{_suffix(vector.type)}.v{self.lanes}p0"
        declare(self.builder, name, ir.VoidType(), vector, pointers, _UNALIGNED, mask)

    def shuffle(self, x: ir.Value, y: ir.Value, lanes: Iterable[int]) -> ir.Value:
        """Any number of lanes, counted through `x` and then `y`."""
        chosen = list(lanes)
        return self.builder.shuffle_vector(x, y, ir.VectorType(I32, len(chosen))(chosen))

    def transposed(self, rows: Sequence[ir.Value]) -> list[ir.Value]:
        """The columns of a square of vectors."""
        lanes = range(self.lanes)
        for bit in (1 << n for n in range(self.lanes.bit_length() - 1)):
            low = [(lane ^ bit) + self.lanes if lane & bit else lane for lane in lanes]
            high = [lane + self.lanes if lane & bit else lane ^ bit for lane in lanes]
            rows = [
                self.shuffle(rows[i & ~bit], rows[i | bit], high if i & bit else low) for i in lanes
            ]
        return list(rows)

    def add(self, x: ir.Value, y: ir.Value) -> ir.Value:
        return (self.builder.fadd if _is_floating(x) else self.builder.add)(x, y)

    def subtract(self, x: ir.Value, y: ir.Value) -> ir.Value:
        return (self.builder.fsub if _is_floating(x) else self.builder.sub)(x, y)

    def multiply(self, x: ir.Value, y: ir.Value) -> ir.Value:
        return (self.builder.fmul if _is_floating(x) else self.builder.mul)(x, y)

    def divide(self, x: ir.Value, y: ir.Value) -> ir.Value:
        return (self.builder.fdiv if _is_floating(x) else self.builder.sdiv)(x, y)

    def multiply_add(self, x: ir.Value, y: ir.Value, z: ir.Value) -> ir.Value:
        """`x * y + z` of floats, rounded once where the host has an instruction for it."""
        return self.intrinsic("fmuladd", x, y, z)

    def intrinsic(self, name: str, *vectors: ir.Value) -> ir.Value:
        """One of LLVM's lanewise functions, such as `sqrt` or `fabs`."""
        vector = vectors[0].type
        return declare(self.builder, f"llvm.{name}.{_suffix(vector)}", vector, *vectors)


def settle(builder: ir.IRBuilder, vectors: Sequence[ir.Value]) -> None:
    """Keep later loads after these values, or LLVM may hoist them all and run out of registers."""
    if target.IS_X86 and target.VECTORS_ARE_NATIVE:
        signature = ir.FunctionType(ir.VoidType(), [vector.type for vector in vectors])
        builder.asm(signature, "", "v," * len(vectors) + "~{memory}", vectors, side_effect=True)


def prefetch(builder: ir.IRBuilder, pointer: ir.Value) -> None:
    """Ask for the cache line at `pointer`, which may point anywhere."""
    address = builder.bitcast(pointer, I8.as_pointer())
    declare(builder, "llvm.prefetch.p0", ir.VoidType(), address, *map(I32, (0, 3, 1)))


def _is_floating(vector: ir.Value) -> bool:
    return vector.type.element in _FLOAT_BITS


def _suffix(vector: ir.Type) -> str:
    return f"v{vector.count}{vector.element.intrinsic_name}"
