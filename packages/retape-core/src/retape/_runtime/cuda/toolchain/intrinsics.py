"""What Numba lacks for fast kernels on raw pointers.

Wherever these take `memory`, it is a pointer or a contiguous array, and its index never wraps.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from llvmlite import ir

from retape._codegen.emitter import I32, I64, declare
from retape._runtime.cuda.toolchain.language import emits, special_register, types
from retape._runtime.spec import ALIGNMENT

Values = tuple[ir.Value, ...]


def size_of(kind: ir.Type) -> int:
    return {"float": 4, "double": 8}.get(str(kind)) or int(kind.width) // 8


def load_lanes(builder: ir.IRBuilder, first: ir.Value, lanes: int) -> Values:
    """Consecutive elements in one access, which must be aligned to its whole size."""
    element = first.type.pointee
    if lanes == 1:
        return (builder.load(first),)
    pointer = builder.bitcast(first, ir.VectorType(element, lanes).as_pointer())
    vector = builder.load(pointer, align=lanes * size_of(element))
    return tuple(builder.extract_element(vector, I32(lane)) for lane in range(lanes))


def store_lanes(builder: ir.IRBuilder, first: ir.Value, values: Sequence[ir.Value]) -> None:
    element = first.type.pointee
    if len(values) == 1:
        builder.store(values[0], first)
        return
    vector = ir.VectorType(element, len(values))(ir.Undefined)
    for lane, value in enumerate(values):
        vector = builder.insert_element(vector, value, I32(lane))
    pointer = builder.bitcast(first, vector.type.as_pointer())
    builder.store(vector, pointer, align=len(values) * size_of(element))


def swap_in_warp(builder: ir.IRBuilder, value: ir.Value, distance: ir.Value) -> ir.Value:
    """The value of lane `own ^ distance`. Unlike Numba's shuffle, this takes any scalar."""
    kind = value.type
    if not isinstance(kind, ir.IntType):
        bits = builder.bitcast(value, ir.IntType(8 * size_of(kind)))
        return builder.bitcast(swap_in_warp(builder, bits, distance), kind)
    if kind.width > 32:
        low, high = (
            builder.zext(swap_in_warp(builder, builder.trunc(half, I32), distance), I64)
            for half in (value, builder.lshr(value, I64(32)))
        )
        return builder.or_(low, builder.shl(high, I64(32)))
    every_lane, butterfly, last_lane = I32(-1), I32(3), I32(31)
    result = ir.LiteralStructType([I32, ir.IntType(1)])
    operands = every_lane, butterfly, builder.zext(value, I32), distance, last_lane
    shuffled = declare(builder, "llvm.nvvm.shfl.sync.i32", result, *operands)
    return builder.trunc(builder.extract_value(shuffled, 0), kind)


def barrier(builder: ir.IRBuilder) -> None:
    declare(builder, "llvm.nvvm.barrier0", ir.VoidType())


def _mark_loop(jump: ir.Instruction, wish: str) -> None:
    module = jump.module
    loop = module.add_metadata([f"loop {len(module.metadata)}"])
    loop.operands = (loop, module.add_metadata([wish]))
    jump.set_metadata("llvm.loop", loop)


@contextlib.contextmanager
def rolled_loop(builder: ir.IRBuilder, first: ir.Value, stop: int, step: int) -> Iterator[ir.Value]:
    """A loop of at least one turn over an int32, which is never unrolled."""
    before, body, after = builder.block, *map(builder.append_basic_block, ("turn", "done"))
    builder.branch(body)
    builder.position_at_end(body)
    index = builder.phi(I32)
    yield index
    index.add_incoming(first, before)
    index.add_incoming(following := builder.add(index, I32(step)), builder.block)
    more = builder.icmp_signed("<", following, I32(stop))
    _mark_loop(builder.cbranch(more, body, after), "llvm.loop.unroll.disable")
    builder.position_at_end(after)


def _vector_type(memory: Any) -> Any:
    return types.UniTuple(memory.dtype, 8 * ALIGNMENT // memory.dtype.bitwidth)


@emits(lambda: types.int64())
def global_index(builder: ir.IRBuilder) -> ir.Value:
    """`blockIdx.x * blockDim.x + threadIdx.x` as an int64 that cannot overflow."""
    block, size, thread = (
        builder.zext(special_register(builder, f"{name}.x"), I64)
        for name in ("ctaid", "ntid", "tid")
    )
    return builder.add(builder.mul(block, size), thread)


@emits(lambda x, y: types.UniTuple(types.int32, 2)(types.int32, types.int32))
def divmod32(builder: ir.IRBuilder, x: ir.Value, y: ir.Value) -> Values:
    """`divmod(x, y)` for 0 <= x < 2**31 and 0 < y < 2**31; `//` and `%` divide in 64 bits."""
    quotient = builder.udiv(x, y)
    return quotient, builder.sub(x, builder.mul(quotient, y))


@emits(lambda memory: types.NumberClass(memory.dtype)(memory))
def element_type(builder: ir.IRBuilder, memory: ir.Value) -> None:
    """The type of `memory[0]`: call it to cast a value, or declare an array of it."""


@emits(lambda x, y, z: z(z, z, z))
def fma(builder: ir.IRBuilder, x: ir.Value, y: ir.Value, z: ir.Value) -> ir.Value:
    """`x * y + z` in the type of `z`, rounded once. Written as operators, it is rounded twice."""
    if isinstance(z.type, ir.IntType):
        return builder.add(builder.mul(x, y), z)
    return declare(builder, f"llvm.fma.{z.type.intrinsic_name}", z.type, x, y, z)


@emits(lambda memory, index, value: memory.dtype(memory, types.int64, memory.dtype))
def atomic_add(
    builder: ir.IRBuilder, memory: ir.Value, index: ir.Value, value: ir.Value
) -> ir.Value:
    """`memory[index] += value` for float32, float64, int32 or int64; gives the old value."""
    place = builder.gep(memory, [index])
    if isinstance(value.type, ir.IntType):
        return builder.atomic_rmw("add", place, value, "monotonic")
    bits = 8 * size_of(value.type)
    name = f"llvm.nvvm.atomic.load.add.f{bits}.p0f{bits}"
    return declare(builder, name, value.type, place, value)


@emits(lambda memory, index: _vector_type(memory)(memory, types.int64))
def load_vector(builder: ir.IRBuilder, memory: ir.Value, index: ir.Value) -> Values:
    """The 16 bytes from `memory[index]` on, as a tuple. They must be on a 16-byte boundary."""
    lanes = ALIGNMENT // size_of(memory.type.pointee)
    return load_lanes(builder, builder.gep(memory, [index]), lanes)


@emits(lambda memory, index: types.UniTuple(memory.dtype, 2)(memory, types.int64))
def load_pair(builder: ir.IRBuilder, memory: ir.Value, index: ir.Value) -> Values:
    """`memory[index]` and the next, in one access, which must be aligned to their whole size."""
    return load_lanes(builder, builder.gep(memory, [index]), 2)


@emits(lambda memory, index, values: types.void(memory, types.int64, _vector_type(memory)))
def store_vector(builder: ir.IRBuilder, memory: ir.Value, index: ir.Value, values: Values) -> None:
    """Store a tuple of 16 bytes from `memory[index]` on, which must be on a 16-byte boundary."""
    store_lanes(builder, builder.gep(memory, [index]), values)


@emits(lambda: types.void())
def syncwarp(builder: ir.IRBuilder) -> None:
    """A barrier for all the lanes of a warp."""
    declare(builder, "llvm.nvvm.bar.warp.sync", ir.VoidType(), I32(-1))


@emits(lambda: types.void())
def unroll(builder: ir.IRBuilder) -> None:
    """As the last statement of a loop with constant bounds, unrolls it fully.

    A local array stays in registers only if every loop that indexes it is unrolled.
    """

    def branch(target: ir.Block) -> ir.Instruction:
        jump = ir.IRBuilder.branch(builder, target)
        if target.is_terminated:  # the jump back to the loop's header
            del builder.branch
            _mark_loop(jump, "llvm.loop.unroll.full")
        return jump

    builder.branch = branch
