"""The transforms' inner loops, on vectors of channels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from retape.plugin.cpu import Simd
from retape_conv.winograd import accuracy
from retape_conv.winograd.matrices import SIDE, Matrix

_I64 = ir.IntType(64)


def _combined(simd: Simd, factors: Sequence[float], vectors: Sequence[Any]) -> Any:
    terms = sorted(((f, x) for f, x in zip(factors, vectors) if f), key=lambda term: term[0] != 1)
    (factor, total), *rest = ((simd.number(f), x) for f, x in terms)
    total = simd.multiply(factor, total)
    for factor, x in rest:
        total = simd.multiply_add(factor, x, total)
    return total


def _input_transform(simd: Simd, matrix: Matrix, line: Sequence[Any]) -> list[Any]:
    """`matrix @ line`. The rows of opposite points differ only in the sign of their odd terms."""
    values = [_combined(simd, matrix[0], line)]
    for row in matrix[1:-1:2]:
        even, odd = (_combined(simd, row[parity::2], line[parity::2]) for parity in (0, 1))
        values += [simd.add(even, odd), simd.subtract(even, odd)]
    return [*values, _combined(simd, matrix[-1], line)]


def _output_transform(simd: Simd, matrix: Matrix, line: Sequence[Any]) -> list[Any]:
    """`matrix.T @ line`, from the sums and the differences at opposite points."""
    pairs, rows = list(zip(line[1:-1:2], line[2:-1:2])), (matrix[0], *matrix[1:-1:2], matrix[-1])
    by_parity = [
        [line[0], *(join(x, y) for x, y in pairs), line[-1]] for join in (simd.add, simd.subtract)
    ]
    return [_combined(simd, column, by_parity[i % 2]) for i, column in enumerate(zip(*rows))]


def transform(matrix: Matrix, is_input: bool) -> Any:
    """`run(pixels, rows, columns, first, points, step)`: the input transform, from a window to
    points `step` apart, or the output transform, from those to a tile.

    A pixel is vector number `row + column - first`. All that lie outside the image are number -1.
    """
    apply, size = _input_transform if is_input else _output_transform, len(matrix[0])

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pixels, rows, columns, first, points, step = args
        simd = Simd.native(builder, pixels)

        def pixel(i: int, j: int) -> Any:
            row, column = builder.load(simd.at(rows, i)), builder.load(simd.at(columns, j))
            index = builder.sub(builder.add(row, column), first)
            index = builder.select(builder.icmp_signed("<", index, _I64(0)), _I64(-1), index)
            return simd.at(pixels, builder.mul(index, _I64(simd.lanes)))

        def point(i: int, j: int) -> Any:
            return simd.at(points, builder.mul(step, _I64(i * SIDE + j)))

        source, target, count = (pixel, point, size) if is_input else (point, pixel, SIDE)
        halves, loaded, last = [], [], point(SIDE, 0)
        for i in range(count):
            loaded += (line := [simd.load(source(i, j)) for j in range(count)])
            halves.append(apply(simd, matrix, line))
        if is_input:
            simd.store(accuracy.squared_peak(simd, loaded), last)
        else:
            scale = accuracy.Scale(simd, matrix, loaded, simd.load(last))
        for j, half in enumerate(zip(*halves)):
            for i, value in enumerate(apply(simd, matrix, half)):
                simd.store(value if is_input else scale.trusted(value), target(i, j))
        return context.get_dummy_value()

    @intrinsic
    def run(
        typing: Any, pixels: Any, rows: Any, columns: Any, first: Any, points: Any, step: Any
    ) -> Any:
        return types.void(pixels, rows, columns, types.int64, points, types.int64), emit

    return run


@intrinsic
def store_runs(typing: Any, square: Any, target: Any, offsets: Any, count: Any) -> Any:
    """Write `count` elements of the square's column i at `offsets[i]`; the lowest i wins a tie."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        square, target, offsets, count = args
        simd = Simd.native(builder, square)
        rows = [simd.load(simd.at(square, i * simd.lanes)) for i in range(simd.lanes)]
        for i, column in reversed(list(enumerate(simd.transposed(rows)))):
            simd.store(column, simd.through(target, offsets, i), simd.below(count))
        return context.get_dummy_value()

    return types.void(square, target, offsets, types.int64), emit


@intrinsic
def store_lanes(typing: Any, source: Any, target: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        simd = Simd.native(builder, args[0])
        simd.store(simd.load(args[0]), args[1], simd.below(args[2]))
        return context.get_dummy_value()

    return types.void(source, target, types.int64), emit
