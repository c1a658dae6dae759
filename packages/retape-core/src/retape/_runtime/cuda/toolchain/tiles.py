"""Intrinsics for tiled products: asynchronous copies to shared memory, and tensor cores."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from retape._codegen.emitter import I8, I32, I64, declare
from retape._runtime.cuda.toolchain.intrinsics import Values, load_lanes, size_of, store_lanes
from retape._runtime.cuda.toolchain.language import capability, emits, types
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


def _address(builder: ir.IRBuilder, pointer: ir.Value, space: int, width: ir.Type) -> ir.Value:
    place = builder.bitcast(pointer, I8.as_pointer())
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
    Unless `wanted`, nothing is read and the copy writes zeros. On sm_75 it is a load and a store.
    """
    start_copy(builder, builder.gep(tile, [at]), builder.gep(source, [index]), count, wanted)


def start_copy(
    builder: ir.IRBuilder, target: ir.Value, source: ir.Value, count: int, wanted: ir.Value
) -> None:
    element = target.type.pointee
    size = count * size_of(element)
    with builder.if_else(_copies_asynchronously(builder)) as (asynchronously, at_once):
        with asynchronously:
            caching = "cg" if size == ALIGNMENT else "ca"  # only whole vectors can bypass L1
            operands = [
                _address(builder, target, _SHARED_SPACE, I32),
                _address(builder, source, _GLOBAL_SPACE, I64),
                I32(size),
                builder.select(wanted, I32(size), I32(0)),
            ]
            instruction = f"cp.async.{caching}.shared.global [$0], [$1], $2, $3;"
            _ptx(builder, instruction, "r,l,n,r,~{memory}", operands)
        with at_once:
            skipped = builder.block
            with builder.if_then(wanted):
                loaded, taken = load_lanes(builder, source, count), builder.block
            values = [builder.phi(element) for _ in loaded]
            for value, found in zip(values, loaded):
                value.add_incoming(element(None), skipped)
                value.add_incoming(found, taken)
            store_lanes(builder, target, values)


def finish_copies(builder: ir.IRBuilder) -> None:
    """Wait for all of this thread's copies."""
    with builder.if_then(_copies_asynchronously(builder)):
        _ptx(builder, "cp.async.commit_group;", "~{memory}")
        _ptx(builder, "cp.async.wait_group $0;", "n,~{memory}", [I32(0)])


def _copies_asynchronously(builder: ir.IRBuilder) -> ir.Value:
    return builder.icmp_signed(">=", capability(builder), I32(80))


@emits(lambda: types.void())
def commit_copies(builder: ir.IRBuilder) -> None:
    """Close the group of this thread's copies that began after the last commit."""
    with builder.if_then(_copies_asynchronously(builder)):
        _ptx(builder, "cp.async.commit_group;", "~{memory}")


@emits(lambda pending: types.void(pending) if hasattr(pending, "literal_value") else None)
def wait_for_copies(builder: ir.IRBuilder, pending: int) -> None:
    """Wait for all but this thread's latest `pending` groups, a constant."""
    with builder.if_then(_copies_asynchronously(builder)):
        _ptx(builder, "cp.async.wait_group $0;", "n,~{memory}", [I32(pending)])


@emits(lambda value: value(value) if value in (types.int32, types.int64) else None)
def keep(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    """An int32 or int64, unchanged. NVVM may not save its register by computing it again."""
    return opaque(builder, value)


def opaque(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    register = "r" if value.type == I32 else "l"
    instruction = f"mov.b{value.type.width} $0, $1;"
    return _ptx(builder, instruction, f"={register},{register}", [value], value.type)


def _nearest_tf32(builder: ir.IRBuilder, values: Values) -> list[ir.Value]:
    """Hopper rounds in one instruction. Before it, `cvt.rna` is slower than doing it by hand."""
    convert = ir.InlineAsm(ir.FunctionType(I32, [_FLOAT]), "cvt.rn.tf32.f32 $0, $1;", "=r,f")
    found = []
    with builder.if_else(builder.icmp_signed(">=", capability(builder), I32(90))) as (new, old):
        with new:
            calls = [builder.call(convert, [x], attrs=("readnone",)) for x in values]
            found.append((calls, builder.block))
        with old:
            found.append(([_raised_by_half(builder, x) for x in values], builder.block))
    rounded = [builder.phi(I32) for _ in values]
    for results, block in found:
        for phi, result in zip(rounded, results):
            phi.add_incoming(result, block)
    return rounded


def _raised_by_half(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    """Tensor cores drop 13 bits, so add half of the last that stays. NaN and inf survive this."""
    power = builder.bitcast(builder.and_(builder.bitcast(value, I32), I32(-1 << 23)), _FLOAT)
    raised = declare(builder, "llvm.fma.f32", _FLOAT, power, _FLOAT(2**-11), value)
    return builder.bitcast(raised, I32)


def _floats(count: int) -> Any:
    return types.UniTuple(types.float32, count)


def _mma_signature(sums: Any, at: Any, a: Any, b: Any) -> Any:
    return types.void(sums, types.int64, _floats(4), _floats(2))


@emits(_mma_signature)
def mma_tf32(builder: ir.IRBuilder, sums: ir.Value, at: ir.Value, a: Values, b: Values) -> None:
    """A whole warp adds a 16x8 by 8x8 product to `sums[at:at + 4]`, rounding operands to TF32.

    With `g, m = divmod(lane, 4)`, a lane holds A[g, m], A[g + 8, m], A[g, m + 4], A[g + 8, m + 4]
    in `a`; B[m, g], B[m + 4, g] in `b`; and the sums [g, 2m], [g, 2m + 1], [g + 8, 2m],
    [g + 8, 2m + 1].
    """
    words = _nearest_tf32(builder, (*a, *b))
    _mma(builder, "m16n8k8", "tf32", sums, at, words[:4], words[4:])


@emits(_mma_signature)
def mma_bfloat16(builder: ir.IRBuilder, sums: ir.Value, at: ir.Value, a: Values, b: Values) -> None:
    """As `mma_tf32`, where each operand's 32 bits hold two neighbours along K in bfloat16."""
    _mma(builder, "m16n8k16", "bf16", sums, at, a, b)


@emits(_mma_signature)
def mma_float16(builder: ir.IRBuilder, sums: ir.Value, at: ir.Value, a: Values, b: Values) -> None:
    """As `mma_bfloat16`, for float16. On sm_75 it takes two instructions."""
    with builder.if_else(builder.icmp_signed(">=", capability(builder), I32(80))) as (new, old):
        with new:
            _mma(builder, "m16n8k16", "f16", sums, at, a, b)
        with old:
            _mma(builder, "m16n8k8", "f16", sums, at, a[:2], b[:1])
            _mma(builder, "m16n8k8", "f16", sums, at, a[2:], b[1:])


def _mma(
    builder: ir.IRBuilder, shape: str, kind: str, sums: ir.Value, at: ir.Value, a: Any, b: Any
) -> None:
    places = [builder.gep(sums, [builder.add(at, I64(index))]) for index in range(4)]
    words, numbers = [builder.bitcast(x, I32) for x in (*a, *b)], itertools.count()
    groups = (",".join(f"${next(numbers)}" for _ in group) for group in (places, a, b, places))
    result = _ptx(
        builder,
        f"mma.sync.aligned.{shape}.row.col.f32.{kind}.{kind}.f32 {{{'}, {'.join(groups)}}};",
        f"=f,=f,=f,=f,{'r,' * len(words)}f,f,f,f",
        [*words, *map(builder.load, places)],
        ir.LiteralStructType([_FLOAT] * 4),
    )
    for index, place in enumerate(places):
        builder.store(builder.extract_value(result, index), place)


@emits(lambda tile, at: _floats(4)(tile, types.int64) if tile.dtype == types.float32 else None)
def load_matrices(builder: ir.IRBuilder, tile: ir.Value, at: ir.Value) -> Values:
    """A whole warp loads four 8x4 matrices of float32 from shared memory, with `ldmatrix`.

    Row `r` of matrix `i` is the aligned vector at `tile[at]` of lane `8 * i + r`. With
    `g, m = divmod(lane, 4)`, a lane gets element [g, m] of each.
    """
    result = _ptx(
        builder,
        "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {$0,$1,$2,$3}, [$4];",
        "=r,=r,=r,=r,r,~{memory}",
        [_address(builder, builder.gep(tile, [at]), _SHARED_SPACE, I32)],
        ir.LiteralStructType([I32] * 4),
    )
    return tuple(builder.bitcast(builder.extract_value(result, i), _FLOAT) for i in range(4))
