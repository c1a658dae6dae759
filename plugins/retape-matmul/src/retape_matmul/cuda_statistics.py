"""The sums that batch norm needs of a product, taken while each tile is in shared memory."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from retape.plugin import Plan, Pointer, ceil_div, cuda
from retape_matmul.contraction import Contraction
from retape_matmul.cuda_kernels import Tiling

_LEAST_SQUARES, _MOST_SQUARES = 1e-25, 1e37  # between these, float32 has lost nothing to its range


def summer(plan: Plan, problem: Contraction, tiling: Tiling) -> tuple[Any, tuple[Any, ...]] | None:
    """A helper and its argument, if the epilogue wants the sums along all of M or all of N."""
    for along_n, side in (True, problem), (False, problem.transposed()):
        if (statistics := side.epilogue.statistics) is None:
            break
        rows, kept = statistics.rows, side.batch_rank + side.row_rank
        shape, strides = rows.shape[:kept], rows.strides[:kept]
        if rows.extent == math.prod(shape) == rows.strided(shape, strides).extent:
            pieces = ceil_div(side.sizes[2], (tiling.b if along_n else tiling.a).size)
            parts, walk = statistics.room(plan, pieces), cuda.walk(shape, strides, np.int64)
            return _lines(tiling, along_n), (parts, walk, rows.extent * pieces, pieces)
    return None


@functools.cache
def _lines(tiling: Tiling, along_n: bool) -> Any:
    """A helper in which each thread sums one line of the tile."""
    lines, length = (x.size for x in ((tiling.a, tiling.b) if along_n else (tiling.b, tiling.a)))
    in_float32, in_float64 = _line(tiling, along_n, length)

    @cuda.jit(device=True)
    def sum_lines(argument: Any, memory: Pointer, sizes: Any, batch: int, corner: Any) -> None:
        parts, walk, apart, pieces = argument
        first, start = corner if along_n else (corner[1], corner[0])
        height, width = (sizes[1], sizes[2]) if along_n else (sizes[2], sizes[1])
        line, count = cuda.threadIdx.x, min(length, width - start)
        if along_n:  # every fourth row begins in other banks
            line = (line & ~31) + ((line & 7) << 2) + ((line >> 3) & 3)
        if line < lines and first + line < height:
            pivot, total, squares = in_float32(memory, line)
            if count < length or not _LEAST_SQUARES < squares < _MOST_SQUARES:
                pivot, total, squares = in_float64(memory, line, count)
            place = cuda.offset_at(walk, batch * height + first + line) * pieces + start // length
            parts[place], parts[place + apart] = count, pivot
            parts[place + 2 * apart], parts[place + 3 * apart] = total, squares

    return sum_lines


def _line(tiling: Tiling, along_n: bool, length: int) -> tuple[Any, Any]:
    """Two helpers that give a pivot, and the sums of the deviations from it and of their squares.

    Converting each value would take longer than a pass of its own, so float64 is the exception.
    """
    pitch, gap, quarter = tiling.pitch, tiling.b.lanes, length // 4

    @cuda.jit(device=True)
    def place(line: int, at: int) -> Any:
        row, column = (line, at) if along_n else (at, line)
        return np.uint32(row * pitch + (row >> 2) * gap + column)

    @cuda.jit(device=True)
    def four(memory: Pointer, line: int, at: int) -> Any:
        i = place(line, at)
        if along_n:
            return cuda.load_vector(memory, i)
        return memory[i], memory[i + pitch], memory[i + 2 * pitch], memory[i + 3 * pitch]

    @cuda.jit(device=True)
    def in_float32(memory: Pointer, line: int) -> Any:
        # With the mean of 16 values as the pivot, at most three bits cancel in the variance.
        pivot = np.float32(0)
        for part in range(4):
            x = four(memory, line, part * quarter)
            pivot += (x[0] + x[1]) + (x[2] + x[3])
            cuda.unroll()
        pivot *= np.float32(1 / 16)
        total = squares = np.float32(0)
        for start in range(0, length, 16):
            recent = recent_squares = np.float32(0)
            for at in range(0, 16, 4):
                x = four(memory, line, start + at)
                a, b, c, d = x[0] - pivot, x[1] - pivot, x[2] - pivot, x[3] - pivot
                recent += (a + b) + (c + d)
                recent_squares += cuda.fma(a, a, b * b) + cuda.fma(c, c, d * d)
                cuda.unroll()
            total, squares = total + recent, squares + recent_squares
        return np.float64(pivot), np.float64(total), np.float64(squares)

    @cuda.jit(device=True)
    def in_float64(memory: Pointer, line: int, count: int) -> Any:
        pivot, total, squares = np.float64(memory[place(line, 0)]), 0.0, 0.0
        for at in range(count):
            deviation = np.float64(memory[place(line, at)]) - pivot
            total, squares = total + deviation, cuda.fma(deviation, deviation, squares)
        return pivot, total, squares

    return in_float32, in_float64
