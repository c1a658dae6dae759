"""The sums that batch norm needs of a product, taken while each tile is in shared memory."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from retape.plugin import Plan, Pointer, ceil_div, cuda
from retape_matmul.contraction import Contraction
from retape_matmul.cuda_kernels import Tiling


def summer(plan: Plan, problem: Contraction, tiling: Tiling) -> tuple[Any, tuple[Any, ...]] | None:
    """A helper and its argument, if the epilogue wants the sums along all of M or all of N."""
    if (statistics := problem.epilogue.statistics) is None:
        return None
    for along_n, side in (True, problem), (False, problem.transposed()):
        rows, kept = side.epilogue.statistics.rows, side.batch_rank + side.row_rank  # type: ignore[union-attr]
        shape, strides = rows.shape[:kept], rows.strides[:kept]
        if rows.extent == math.prod(shape) == rows.strided(shape, strides).extent:
            pieces = ceil_div(side.sizes[2], (tiling.b if along_n else tiling.a).size)
            walk = cuda.walk(shape, strides, np.int64)
            return _helper(tiling, along_n), (
                statistics.room(plan, pieces),
                walk,
                rows.extent,
                pieces,
            )
    return None


@functools.cache
def _helper(tiling: Tiling, along_n: bool) -> Any:
    pitch, gap = tiling.pitch, tiling.b.lanes
    lines, length = (x.size for x in ((tiling.a, tiling.b) if along_n else (tiling.b, tiling.a)))

    @cuda.jit(device=True)
    def element(memory: Pointer, line: int, at: int) -> Any:
        row, column = (line, at) if along_n else (at, line)
        return np.float64(memory[np.uint32(row * pitch + (row >> 2) * gap + column)])

    @cuda.jit(device=True)
    def sum_lines(argument: Any, memory: Pointer, sizes: Any, batch: int, corner: Any) -> None:
        """A thread takes one line of the tile."""
        parts, walk, rows, pieces = argument
        first, start = corner if along_n else (corner[1], corner[0])
        height, width = (sizes[1], sizes[2]) if along_n else (sizes[2], sizes[1])
        line, count = cuda.threadIdx.x, min(length, width - start)
        if line < lines and first + line < height:
            pivot, total, squares = element(memory, line, 0), 0.0, 0.0
            for turn in range(length):
                at = (turn + line * along_n) & (length - 1)  # neighbours read other banks
                deviation = element(memory, line, at) - pivot if at < count else 0.0
                total, squares = total + deviation, cuda.fma(deviation, deviation, squares)
            place = start // length * rows + cuda.offset_at(walk, batch * height + first + line)
            apart = pieces * rows
            parts[place], parts[place + apart] = count, pivot
            parts[place + 2 * apart], parts[place + 3 * apart] = total, squares

    return sum_lines
