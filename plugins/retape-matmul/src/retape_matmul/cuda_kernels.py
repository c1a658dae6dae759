"""The tiled contraction kernel.

A block is two by two warps, and computes one tile. It walks K in steps, with the copies
for the next few steps in flight. At the end the sums cross shared memory once, so that the
epilogue reads and writes whole lines of global memory.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from retape.plugin import Pointer, cuda
from retape_matmul.cuda_panels import CHUNKS, THREADS, Panel, Reader, copier, matrix_reader, reader

_BAND = 8  # rows of tiles that run side by side, and share their columns in the L2 cache


class Tiling(NamedTuple):
    """What is compiled into a kernel, apart from its epilogue."""

    a: Panel
    b: Panel
    tensor_cores: bool
    index: Any  # np.int32 or np.int64
    stages: int  # steps that shared memory holds at once
    pairs: str = ""  # the dtype of half precision, of which each operand's element holds two

    @property
    def pitch(self) -> int:
        """The distance between rows of finished sums; every fourth row is one vector further."""
        return self.b.size + self.b.lanes

    @property
    def shared_bytes(self) -> int:
        panels = self.stages * (self.a.elements + self.b.elements)
        sums = self.a.size * self.pitch + self.a.size // 4 * self.b.lanes
        return max(panels, sums) * 16 // self.a.lanes

    @property
    def blocks_per_sm(self) -> int:
        """The blocks that should share a multiprocessor, which limits their registers."""
        words = self.a.size * self.b.size // THREADS * 4 // self.a.lanes  # of one thread's sums
        fitting = {32: 4, 64: 3, 128: 2} if self.tensor_cores else {32: 3, 64: 2}
        return fitting[words]

    @property
    def groups(self) -> tuple[int, int]:
        """Into how many groups a warp's lanes fall when they read rows, and columns."""
        return (8, 8) if self.tensor_cores else (8, 4)

    @property
    def fragments(self) -> tuple[int, int]:
        """How many rows, and columns, a thread reads."""
        return self.a.size // 2 // self.groups[0], self.b.size // 2 // self.groups[1]

    @property
    def readers(self) -> tuple[Reader, ...]:
        if self.tensor_cores:
            return matrix_reader(self.a, 16), matrix_reader(self.b, 8)
        return tuple(map(reader, (self.a, self.b), self.groups, self.fragments))


@cuda.jit(device=True)
def _sum_nothing(argument: Any, memory: Pointer, sizes: Any, batch: int, corner: Any) -> None:
    pass


@functools.cache
def kernel(tiling: Tiling, finish: Any, sum_lines: Any = None) -> Any:
    """`sizes` are the batches, M, N and K; with split-K, each part gets `steps` steps."""
    widens, sum_lines = sum_lines is not None, sum_lines or _sum_nothing
    height, width, pitch, gap = tiling.a.size, tiling.b.size, tiling.pitch, tiling.b.lanes
    compute, width_shift = _tile(tiling), width.bit_length() - 1

    @cuda.jit(launch_bounds=(THREADS, tiling.blocks_per_sm), widens=widens)
    def contract_tiles(
        a: Any,
        b: Any,
        epilogue: Any,
        lane_shift: int,
        sizes: Any,
        tiles: Any,
        steps: int,
        statistics: Any,
    ) -> None:
        memory = cuda.shared.array(0, cuda.element_type(a[0]), alignment=16)
        (batches, rows, columns, _), (down, across) = sizes, tiles
        part, tile = cuda.divmod32(cuda.blockIdx.x, down * across)
        split, batch = cuda.divmod32(part, batches)
        band, tile = cuda.divmod32(tile, _BAND * across)
        right, lower = cuda.divmod32(tile, min(_BAND, down - band * _BAND))
        top, left = (band * _BAND + lower) * height, right * width
        compute(memory, a, b, sizes, batch, top, left, split * steps, steps)
        sum_lines(statistics, memory, sizes, batch, (top, left))

        own = cuda.threadIdx.x << lane_shift
        row, column = own >> width_shift, own & (width - 1)
        apart, stop = (THREADS << lane_shift) >> width_shift, min(height, rows - top)
        indices, places = cuda.local.array(4, np.int64), cuda.local.array(4, np.int32)
        corner = (part * rows + top) * columns + left + column
        while left + column < columns and row < stop:
            # Four rows at a time; any past the end are the first once more.
            for turn in range(4):
                own = row + turn * apart if row + turn * apart < stop else row
                indices[turn] = (corner + own * columns) >> lane_shift
                places[turn] = own * pitch + (own >> 2) * gap + column
                cuda.unroll()
            index = indices[0], indices[1], indices[2], indices[3]
            finish(epilogue, index, memory, (places[0], places[1], places[2], places[3]))
            row += 4 * apart

    kind = tiling.pairs or ("TF32" if tiling.tensor_cores else f"float{128 // tiling.a.lanes}")
    along = ("neither", "A", "B", "both")[tiling.a.along_k + 2 * tiling.b.along_k]
    contract_tiles.tile = f"{kind}, {height} x {width}, {along} along K"  # for reports
    return contract_tiles


@functools.cache
def _tile(tiling: Tiling) -> Any:
    """A helper that leaves a tile's sums in shared memory."""
    (find_a, copy_a), (find_b, copy_b), leave = copier(tiling.a), copier(tiling.b), _leaver(tiling)
    a_copies, b_copies, index = tiling.a.copies, tiling.b.copies, tiling.index
    fragment_of_a, fragment_of_b = (x.find for x in tiling.readers)
    multiply = (_multiply_on_tensor_cores if tiling.tensor_cores else _multiply)(tiling)
    count, step_k = tiling.a.size * tiling.b.size // THREADS, CHUNKS * tiling.a.lanes
    b_start, stage = tiling.a.elements, tiling.a.elements + tiling.b.elements
    lead, last_stage = (tiling.stages - 1) * step_k, (tiling.stages - 1) * stage
    still_in_flight = tiling.stages - 2
    half_height, half_width = tiling.a.size // 2, tiling.b.size // 2

    @cuda.jit(device=True)
    def compute(
        memory: Pointer,
        a: Any,
        b: Any,
        sizes: Any,
        batch: int,
        top: int,
        left: int,
        first: int,
        steps: int,
    ) -> None:
        sums = cuda.local.array(count, cuda.element_type(memory))
        for place in range(count):
            sums[place] = 0
            cuda.unroll()
        thread = cuda.threadIdx.x
        row, column = ((thread >> 6) & 1) * half_height, ((thread >> 5) & 1) * half_width
        _, rows, columns, k_size = sizes
        # A warp that is outside only helps to copy.
        inside = cuda.keep(np.int32(top + row < rows and left + column < columns))
        a_rows, b_columns = cuda.local.array(a_copies, index), cuda.local.array(b_copies, index)
        a_place, a_k = find_a(a, batch, top, rows, a_rows)
        b_place, b_k = find_b(b, batch, left, columns, b_columns)
        a_fragment = cuda.keep(np.int32(fragment_of_a(row)))
        b_fragment = cuda.keep(np.int32(b_start + fragment_of_b(column)))
        start, stop = cuda.keep(index(first * step_k)), index(min(k_size, (first + steps) * step_k))
        ahead, at = start, np.int32(0)  # the k that is copied next, and where to
        while index(ahead - lead) < stop:
            cuda.wait_for_copies(still_in_flight)
            cuda.syncthreads()
            if ahead < stop:
                copy_a(memory, at + a_place, a, a_rows, ahead + a_k, stop)
                copy_b(memory, at + b_start + b_place, b, b_columns, ahead + b_k, stop)
            cuda.commit_copies()
            at = np.int32(0 if at == last_stage else at + stage)
            if inside and index(ahead - lead) >= start:
                multiply(memory, at + a_fragment, at + b_fragment, sums)
            ahead = index(ahead + step_k)
        cuda.syncthreads()
        leave(memory, row, column, sums)
        cuda.syncthreads()

    return compute


def _multiply(tiling: Tiling) -> Any:
    """One step in full precision: a thread adds the outer products of its two fragments."""
    (rows, columns), lanes = tiling.fragments, tiling.a.lanes
    read_a, read_b = (x.read for x in tiling.readers)
    a_row, a_k = tiling.a.fragment_strides(rows)
    b_column, b_k = tiling.b.fragment_strides(columns)
    a_count, b_count = rows * lanes, columns * lanes

    @cuda.jit(device=True)
    def multiply(memory: Pointer, a_at: int, b_at: int, sums: Pointer) -> None:
        a = cuda.local.array(a_count, cuda.element_type(memory), alignment=16)
        b = cuda.local.array(b_count, cuda.element_type(memory), alignment=16)
        for chunk in range(CHUNKS):
            read_a(memory, a_at, chunk, a)
            read_b(memory, b_at, chunk, b)
            for k in range(lanes):
                for i in range(rows):
                    x = a[i * a_row + k * a_k]
                    for j in range(columns):
                        at = i * columns + j
                        sums[at] = cuda.fma(x, b[j * b_column + k * b_k], sums[at])
                        cuda.unroll()
                    cuda.unroll()
                cuda.unroll()

    return multiply


def _multiply_on_tensor_cores(tiling: Tiling) -> Any:
    """One step on tensor cores."""
    rows, columns = tiling.fragments
    read_a, read_b = (x.read for x in tiling.readers)
    b_count, mma = 4 * columns, getattr(cuda, f"mma_{tiling.pairs or 'tf32'}")

    @cuda.jit(device=True)
    def multiply(memory: Pointer, a_at: int, b_at: int, sums: Pointer) -> None:
        b = cuda.local.array(b_count, np.float32, alignment=16)
        for j in range(columns):
            cuda.store_vector(b, 4 * j, read_b(memory, b_at, 8 * j, 0))
            cuda.unroll()
        for half in range(2):
            for i in range(0, rows, 2):
                a = read_a(memory, a_at, 8 * i, 8 * half)
                for j in range(columns):
                    at = 4 * j + 2 * half
                    mma(sums, 2 * i * columns + 4 * j, a, (b[at], b[at + 1]))
                    cuda.unroll()
                cuda.unroll()
            cuda.unroll()

    return multiply


def _leaver(tiling: Tiling) -> Any:
    """A helper that stores a thread's sums in shared memory, in rows."""
    (rows, columns), (row_groups, column_groups) = tiling.fragments, tiling.groups
    (tall, wide), pitch, gap = (x.adjacent for x in tiling.readers), tiling.pitch, tiling.b.lanes
    # For each sum: which of the thread's rows, which of its columns, and which neighbour's column.
    if tiling.tensor_cores:
        members, pairs = 2, [(i, j) for i in range(0, rows, 2) for j in range(columns)]
        owners = [(i + n // 2, j, n % 2) for i, j in pairs for n in range(4)]
    else:
        members, owners = 1, [(i, j, 0) for i in range(rows) for j in range(columns)]

    def distance(i: int, j: int, neighbour: int) -> int:
        row = i // tall * tall * row_groups + i % tall
        column = j // wide * wide * column_groups + j % wide + neighbour * wide
        return row * pitch + row // 4 * gap + column

    distances = np.array([distance(*owner) for owner in owners])
    order, count, vectors = np.argsort(distances), len(owners), wide > 1

    @cuda.jit(device=True)
    def leave(memory: Pointer, row: int, column: int, sums: Pointer) -> None:
        group, member = (cuda.threadIdx.x >> 2) & 7, cuda.threadIdx.x & 3
        own = row + group * tall
        start = own * pitch + (own >> 2) * gap + column + member * members * wide
        vector = cuda.local.array(wide, cuda.element_type(memory), alignment=16)
        for first in range(0, count, wide):
            for lane in range(wide):
                vector[lane] = sums[order[first + lane]]
                cuda.unroll()
            at = start + distances[order[first]]
            if vectors:
                cuda.store_vector(memory, at, cuda.load_vector(vector, 0))
            else:
                memory[np.uint32(at)] = vector[0]
            cuda.unroll()

    return leave
