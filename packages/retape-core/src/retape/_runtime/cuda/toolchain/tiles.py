"""Intrinsics for tiled products: asynchronous copies to shared memory, and TF32 tensor cores."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from retape._codegen.emitter import I8, I32, I64, declare
from retape._runtime.cuda.toolchain.intrinsics import Values, size_of
from retape._runtime.cuda.toolchain.language import emits, types
from retape._runtime.spec import ALIGNMENT

_GLOBAL_SPACE, _SHARED_SPACE = 1, 3
_VOID, _FLOAT = ir.VoidType(), ir.FloatType()


def _ptx(
    builder: ir.IRBuilder,
    instruction: str,
    constraints: str,
    operands: Sequence[ir.Value] = (),
    result: ir.Type = _VOID,
) -> ir.Value:
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    assembly = ir.InlineAsm(kind, instruction, constraints, side_effect=True)
    return builder.call(assembly, operands, attrs=("convergent",))


def _address(
    builder: ir.IRBuilder, memory: ir.Value, index: ir.Value, space: int, width: ir.Type
) -> ir.Value:
    place = builder.bitcast(builder.gep(memory, [index]), I8.as_pointer())
    return builder.ptrtoint(builder.addrspacecast(place, I8.as_pointer(space)), width)


def _copy_signature(tile: Any, at: Any, source: Any, index: Any, count: Any, wanted: Any) -> Any:
    if tile.dtype != source.dtype or not hasattr(count, "literal_value"):
        return None  # Numba then asks again, with literal types
    return types.void(tile, types.int64, source, types.int64, count, types.boolean)


@emits(_copy_signature)
def copy_async(
    builder: ir.IRBuilder,
    tile: ir.Value,
    at: ir.Value,
    source: ir.Value,
    index: ir.Value,
    count: int,
    wanted: ir.Value,
) -> None:
    """Start copying `count` elements from global `source[index]` to shared `tile[at]`.

    `count` is a constant that makes 4, 8 or 16 bytes, and both ends are aligned to that size.
    Unless `wanted`, nothing is read and the copy writes zeros.
    """
    size = count * size_of(tile.type.pointee)
    caching = "cg" if size == ALIGNMENT else "ca"  # only whole vectors can bypass the L1 cache
    operands = [
        _address(builder, tile, at, _SHARED_SPACE, I32),
        _address(builder, source, index, _GLOBAL_SPACE, I64),
        I32(size),
        builder.select(wanted, I32(size), I32(0)),
    ]
    instruction = f"cp.async.{caching}.shared.global [$0], [$1], $2, $3;"
    _ptx(builder, instruction, "r,l,n,r,~{memory}", operands)


@emits(lambda: types.void())
def commit_copies(builder: ir.IRBuilder) -> None:
    """Close the group of this thread's copies that began after the last commit."""
    _ptx(builder, "cp.async.commit_group;", "~{memory}")


@emits(lambda pending: types.void(pending) if hasattr(pending, "literal_value") else None)
def wait_for_copies(builder: ir.IRBuilder, pending: int) -> None:
    """Wait for all but this thread's latest `pending` groups, a constant."""
    _ptx(builder, "cp.async.wait_group $0;", "n,~{memory}", [I32(pending)])


@emits(lambda value: value(value) if value in (types.int32, types.int64) else None)
def keep(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    """An int32 or int64, unchanged. NVVM may not save its register by computing it again."""
    register = "r" if value.type == I32 else "l"
    instruction = f"mov.b{value.type.width} $0, $1;"
    return _ptx(builder, instruction, f"={register},{register}", [value], value.type)


def _nearest_tf32(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    """Tensor cores drop 13 bits, so add half of the last that stays. `cvt.rna` takes longer."""
    power = builder.bitcast(builder.and_(builder.bitcast(value, I32), I32(-1 << 23)), _FLOAT)
    raised = declare(builder, "llvm.fma.f32", _FLOAT, power, _FLOAT(2**-11), value)
    return builder.bitcast(raised, I32)


def _floats(count: int) -> Any:
    return types.UniTuple(types.float32, count)


@emits(lambda sums, at, a, b: types.void(sums, types.int64, _floats(4), _floats(2)))
def mma_tf32(builder: ir.IRBuilder, sums: ir.Value, at: ir.Value, a: Values, b: Values) -> None:
    """A whole warp adds a 16x8 by 8x8 product to `sums[at:at + 4]`, rounding operands to TF32.

    With `g, m = divmod(lane, 4)`, a lane holds A[g, m], A[g + 8, m], A[g, m + 4], A[g + 8, m + 4]
    in `a`; B[m, g], B[m + 4, g] in `b`; and the sums [g, 2m], [g, 2m + 1], [g + 8, 2m],
    [g + 8, 2m + 1].
    """
    rounded = [_nearest_tf32(builder, value) for value in (*a, *b)]
    places = [builder.gep(sums, [builder.add(at, I64(index))]) for index in range(4)]
    result = _ptx(
        builder,
        "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
        "{$0,$1,$2,$3}, {$4,$5,$6,$7}, {$8,$9}, {$10,$11,$12,$13};",
        "=f,=f,=f,=f,r,r,r,r,r,r,f,f,f,f",
        [*rounded, *map(builder.load, places)],
        ir.LiteralStructType([_FLOAT] * 4),
    )
    for index, place in enumerate(places):
        builder.store(builder.extract_value(result, index), place)
