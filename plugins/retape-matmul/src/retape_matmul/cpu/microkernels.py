"""The contraction's inner loops, as LLVM instructions on vectors of the host's width."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from retape.plugin.cpu import VECTOR_BYTES, VECTOR_REGISTERS, Simd, prefetch, settle

# A tile's sums, one row of the right operand and a broadcast just fill the vector registers.
TILE_ROWS = 6
TILE_VECTORS = VECTOR_REGISTERS // 8
# Rows and vectors; the first that fits is used.
_TILES = (2, TILE_VECTORS), (4, TILE_VECTORS), *((TILE_ROWS, n) for n in range(TILE_VECTORS, 0, -1))

_I64 = ir.IntType(64)
_OFFSETS = types.CPointer(types.int64)


def _load_every(simd: Simd, pointer: Any, step: int, count: Any) -> Any:
    """`count` lanes that lie `step` elements apart."""
    builder, lanes = simd.builder, range(simd.lanes)
    if step == 0:
        return simd.splat(builder.load(pointer))
    span, loaded = builder.sub(builder.mul(count, _I64(step)), _I64(step - 1)), simd.zeros(pointer)
    for start in range(0, step * simd.lanes, simd.lanes):
        stop = builder.sub(span, _I64(start))
        part = simd.load(simd.at(pointer, start), simd.below(stop))
        places = [lane * step - start for lane in lanes]
        chosen = [simd.lanes + at if at in lanes else lane for lane, at in enumerate(places)]
        loaded = simd.shuffle(loaded, part, chosen)
    return loaded


@intrinsic
def lanes_of(typing: Any, pointer: Any) -> Any:
    """How many elements of this type a vector holds."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _I64(Simd.native(builder, args[0]).lanes)

    return types.int64(pointer), emit


@intrinsic
def copy_lanes(typing: Any, source: Any, start: Any, stop: Any, target: Any) -> Any:
    """Copy the lanes from `start` to `stop`. The first copy into a vector clears the rest."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source, start, stop, target = args
        simd = Simd.native(builder, source)
        first = builder.icmp_signed("==", start, _I64(0))
        others = builder.select(first, simd.zeros(target), simd.load(target))
        simd.store(simd.load(source, simd.between(start, stop), others), target)
        return context.get_dummy_value()

    return types.void(source, types.int64, types.int64, target), emit


@intrinsic
def copy_vector(typing: Any, source: Any, target: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        simd = Simd.native(builder, args[0])
        simd.store(simd.load(args[0]), args[1])
        return context.get_dummy_value()

    return types.void(source, target), emit


@intrinsic
def store_first(typing: Any, source: Any, count: Any, target: Any, adding: Any) -> Any:
    """Store a vector's first `count` lanes, or add them; the memory after them is not touched."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source, count, target, adding = args
        simd = Simd.native(builder, source)
        total = cgutils.alloca_once_value(builder, simd.load(source))
        with builder.if_then(adding):
            earlier = simd.load(target, simd.below(count))
            builder.store(simd.add(earlier, builder.load(total)), total)
        simd.store(builder.load(total), target, simd.below(count))
        return context.get_dummy_value()

    return types.void(source, types.int64, target, types.boolean), emit


@intrinsic
def transpose_runs(
    typing: Any, source: Any, offsets: Any, count: Any, target: Any, stride: Any
) -> Any:
    """Write a whole square of vectors, whose column i is `count` elements from `offsets[i]` on."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source, offsets, count, target, stride = args
        simd = Simd.native(builder, source)
        starts = [simd.through(source, offsets, i) for i in range(simd.lanes)]
        rows = [simd.load(start, simd.below(count)) for start in starts]
        for i, row in enumerate(simd.transposed(rows)):
            simd.store(row, simd.at(target, builder.mul(stride, _I64(i))))
        return context.get_dummy_value()

    return types.void(source, _OFFSETS, types.int64, target, types.int64), emit


@intrinsic
def multiply_tile(typing: Any, left: Any, right: Any, result: Any) -> Any:
    """Compute one tile in registers.

    `left` is a pointer, the offsets of the tile's rows, the offsets of the terms, and a pointer
    and offsets to prefetch, one for each term.
    `right` is a packed panel, and how many terms and vectors it has.
    `result` is a pointer, the offsets of its rows, how many to write, and whether to add to them.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, (panel, terms, vectors), result = (cgutils.unpack_tuple(builder, x) for x in args)
        operands, live = [*left, panel, terms, *result], result[2]
        done = builder.append_basic_block()
        for height, width in _TILES:
            as_wide = builder.icmp_signed("==", vectors, _I64(width))
            with builder.if_then(
                builder.and_(as_wide, builder.icmp_signed("<=", live, _I64(height)))
            ):
                builder.call(_tile_function(builder.module, height, width, operands), operands)
                builder.branch(done)
        builder.branch(done)
        builder.position_at_end(done)
        return context.get_dummy_value()

    return types.void(left, right, result), emit


def _tile_function(module: Any, height: int, width: int, operands: list[Any]) -> Any:
    """Never inlined, so that the caller's variables cannot crowd its registers."""
    signature = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
    function = ir.Function(module, signature, module.get_unique_name(f"tile_{height}x{width}"))
    function.attributes.add("noinline")
    function.linkage = "internal"
    builder, args = ir.IRBuilder(function.append_basic_block()), function.args
    _emit_tile(Simd.native(builder, args[0]), height, width, args)
    builder.ret_void()
    return function


def _emit_tile(simd: Simd, height: int, width: int, operands: Any) -> None:
    a, a_rows, a_terms, ahead, ahead_terms, panel, terms, out, out_rows, live, adding = operands
    builder = simd.builder
    columns = [vector * simd.lanes for vector in range(width)]
    sources = [simd.through(a, a_rows, i) for i in range(height)]
    sums = [[cgutils.alloca_once_value(builder, simd.zeros(out)) for _ in columns] for _ in sources]
    for i in range(height):
        for column in range(width * simd.lanes - 1, -1, -simd.lanes * 64 // VECTOR_BYTES):
            prefetch(builder, simd.at(simd.through(out, out_rows, i), column))

    with cgutils.for_range(builder, terms) as loop:
        offset = builder.load(simd.at(a_terms, loop.index))
        prefetch(builder, simd.through(ahead, ahead_terms, loop.index))
        packed = simd.at(panel, builder.mul(loop.index, _I64(TILE_VECTORS * simd.lanes)))
        factors = [simd.load(simd.at(packed, column)) for column in columns]
        for source, row in zip(sources, sums):
            x = simd.splat(builder.load(simd.at(source, offset)))
            for factor, total in zip(factors, row):
                builder.store(simd.multiply_add(x, factor, builder.load(total)), total)
            settle(builder, [builder.load(total) for total in row])

    for i, row in enumerate(sums):
        with builder.if_then(builder.icmp_signed("<", _I64(i), live), likely=True):
            places = [simd.at(simd.through(out, out_rows, i), column) for column in columns]
            with builder.if_then(adding):
                for place, total in zip(places, row):
                    builder.store(simd.add(builder.load(total), simd.load(place)), total)
            for place, total in zip(places, row):
                simd.store(builder.load(total), place)


class Window(NamedTuple):
    """A tile's `lines`, whose terms come in runs of `taps`.

    Tap `t + hop` of a line reads the same right operand as tap `t` of the next line does.
    """

    lines: int = TILE_ROWS
    taps: int = 1
    hop: int = 1

    def sharers(self) -> list[list[tuple[int, int]]]:
        """For each vector that a run reads, the lines and taps that use it."""
        places: dict[int, list[tuple[int, int]]] = {}
        for line, tap in itertools.product(range(self.lines), range(self.taps)):
            places.setdefault(line * self.hop + tap, []).append((line, tap))
        return list(places.values())


def lanewise_tile(left_step: int, right_step: int, window: Window) -> Any:
    """`multiply(left, right, result, (runs, count))` sums one vector for each of a tile's lines.

    `left` is a pointer and the offsets of its terms, `right` also has those of its lines before
    them, and `result` has only those of its lines. The first `count` lanes are used, and they lie
    so many steps apart.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (a, a_terms), (b, lines, b_terms), (out, out_lines), (runs, count) = (
            cgutils.unpack_tuple(builder, x) for x in args
        )
        simd = Simd.native(builder, out)
        sources = [simd.through(b, lines, i) for i in range(window.lines)]
        sums = [cgutils.alloca_once_value(builder, simd.zeros(out)) for _ in sources]
        with cgutils.for_range(builder, runs) as loop:
            first = builder.mul(loop.index, _I64(window.taps))
            terms = [builder.add(first, _I64(tap)) for tap in range(window.taps)]
            xs = [_load_every(simd, simd.through(a, a_terms, k), left_step, count) for k in terms]
            for sharers in window.sharers():
                line, tap = sharers[0]
                place = simd.through(sources[line], b_terms, terms[tap])
                y = _load_every(simd, place, right_step, count)
                for line, tap in sharers:
                    total = simd.multiply_add(xs[tap], y, builder.load(sums[line]))
                    builder.store(total, sums[line])
        for i, total in enumerate(sums):
            simd.store(builder.load(total), simd.through(out, out_lines, i), simd.below(count))
        return context.get_dummy_value()

    @intrinsic
    def multiply(typing: Any, left: Any, right: Any, result: Any, sizes: Any) -> Any:
        return types.void(left, right, result, sizes), emit

    return multiply
