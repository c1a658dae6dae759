"""One step's share of an operand in shared memory: how it gets there, and on into registers."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from retape.plugin import Pointer, cuda

THREADS = 128
CHUNKS = 4  # vectors along K in one step


class Panel(NamedTuple):
    """`size` rows (or columns) by one step along K, kept in lines that global memory has too.

    A line runs `along_k`, or else along the rows. A vector has `lanes` elements. A copy
    takes `width` elements: a vector if the operand has them, or else one.
    """

    size: int
    along_k: bool
    lanes: int
    width: int
    tensor_cores: bool

    @property
    def copies(self) -> int:
        """Of each thread, in one step."""
        return self.lines * self.length // (THREADS * self.width)

    @property
    def lines(self) -> int:
        return self.size if self.along_k else CHUNKS * self.lanes

    @property
    def length(self) -> int:
        return CHUNKS * self.lanes if self.along_k else self.size

    @property
    def skew(self) -> tuple[int, int]:
        """A gap after every so many lines, which spreads a warp's reads over all the banks."""
        if self.along_k:
            return 2, self.lanes
        return 1 if self.tensor_cores else self.lanes, 2 * self.lanes

    @property
    def elements(self) -> int:
        every, gap = self.skew
        return self.lines * self.length + self.lines // every * gap

    def fragment_strides(self, count: int) -> tuple[int, int]:
        """From one of a fragment's `count` rows to the next, and from one k to the next."""
        return (self.lanes, 1) if self.along_k else (1, count)


class Reader(NamedTuple):
    """Helpers that bring a thread's fragment of a panel into registers.

    `find(first)` gives its place in the panel, if the warp's rows begin at `first`. One `read`
    from there gives `adjacent` neighbouring rows.
    """

    find: Any
    read: Any
    adjacent: int


@functools.cache
def copier(panel: Panel) -> tuple[Any, Any]:
    """Helpers that find a thread's rows in an operand, and that start to copy one step of them.

    A thread keeps its rows and its place in the step, so a step has only one new offset to find.
    """
    along_k, length, width, (every, gap) = (
        panel.along_k,
        panel.length,
        panel.width,
        panel.skew,
    )
    abreast = length // width if along_k else THREADS // panel.lines  # threads on one line
    copies, apart = panel.copies, panel.size // panel.copies
    distance = apart * length + apart // every * gap if along_k else apart
    line_shift, skew_shift = abreast.bit_length() - 1, every.bit_length() - 1
    adjacent = 1 if along_k else width

    @cuda.jit(device=True)
    def find_rows(operand: Any, batch: int, first: int, count: int, offsets: Pointer) -> Any:
        """Also gives the thread's place in the panel, and its k in the step."""
        _, batches, rows, _ = operand
        line, place = cuda.threadIdx.x >> line_shift, (cuda.threadIdx.x & (abreast - 1)) * width
        row, k = (line, place) if along_k else (place, line)
        index, base = cuda.element_type(offsets), cuda.offset_at(batches, batch)
        for turn in range(copies):
            # Rows past the end repeat the last, and their sums are dropped.
            own = min(index(first + row + turn * apart), index(count - adjacent))
            offsets[turn] = cuda.keep(index(base + cuda.offset_at(rows, own)))
            cuda.unroll()
        target = line * length + (line >> skew_shift) * gap + place
        return cuda.keep(np.int32(target)), cuda.keep(np.int32(k))

    @cuda.jit(device=True)
    def copy(memory: Pointer, at: int, operand: Any, offsets: Pointer, k: int, stop: int) -> None:
        source, _, _, k_walk = operand
        index, step = cuda.element_type(offsets), cuda.offset_at(k_walk, k)
        for turn in range(copies):
            target, offset = at + turn * distance, index(offsets[turn] + step)
            cuda.copy_async(memory, target, source, offset, width, index(k) < index(stop))
            cuda.unroll()

    return find_rows, copy


@functools.cache
def reader(panel: Panel, groups: int, count: int) -> Reader:
    """A reader of `count` rows by one vector along K.

    A warp's rows are dealt out to `groups` of its lanes: 8 by `lane // 4`, or 4 by `lane % 4`.
    """
    along_k, length, lanes, (every, gap) = (
        panel.along_k,
        panel.length,
        panel.lanes,
        panel.skew,
    )
    adjacent, skew_shift = 1 if along_k else lanes, every.bit_length() - 1
    # From one vector along K to the next, and from a fragment's first read to each.
    if along_k:
        rows = range(0, count * groups, groups)
        stride, distances = lanes, tuple(row * length + row // every * gap for row in rows)
    else:
        starts = range(0, count * groups, lanes * groups)
        stride = lanes * length + gap
        distances = tuple(line * length + start for line in range(lanes) for start in starts)

    @cuda.jit(device=True)
    def find(first: int) -> Any:
        lane = cuda.threadIdx.x & 31
        row = first + (lane >> 2 if groups == 8 else lane & 3) * adjacent
        return row * length + (row >> skew_shift) * gap if along_k else row

    @cuda.jit(device=True)
    def read(memory: Pointer, at: int, chunk: int, fragment: Pointer) -> None:
        for turn in range(count):
            vector = cuda.load_vector(memory, at + chunk * stride + distances[turn])
            cuda.store_vector(fragment, turn * lanes, vector)
            cuda.unroll()

    return Reader(find, read, adjacent)


@functools.cache
def matrix_reader(panel: Panel, height: int) -> Reader:
    """A reader of a lane's four values for tensor cores, of `height` rows from `row` on.

    With `g, m = divmod(lane, 4)` they are rows g and g + 8 at m and m + 4 past `k`; or, if there
    are only 8 rows, row g at every fourth k from m on. They arrive in the registers that the
    instruction wants: Hopper rounds in place, and any other order would cost a move for each.
    Where lines run along the rows, 2g and 2g + 1 stand for g and g + 8, and are one load.
    """
    along_k, length, (every, gap) = panel.along_k, panel.length, panel.skew
    pitch, row_bits, adjacent = length + gap, height.bit_length() - 1, 1 if along_k else height // 8

    @cuda.jit(device=True)
    def find(first: int) -> Any:
        lane = cuda.threadIdx.x & 31
        if along_k:
            line = first + (lane & (height - 1))
            return line * length + (line >> 1) * gap + (lane >> row_bits) * 4
        return (lane & 3) * pitch + first + (lane >> 2) * adjacent

    @cuda.jit(device=True)
    def read(memory: Pointer, at: int, row: int, k: int) -> Any:
        """`row` and `k` are constants."""
        if along_k:
            return cuda.load_matrices(memory, at + row * length + row // every * gap + k)
        start = at + k * pitch + row
        if height == 16:
            return cuda.load_pair(memory, start) + cuda.load_pair(memory, start + 4 * pitch)
        x, y = memory[np.uint64(start)], memory[np.uint64(start + 4 * pitch)]  # unsigned: no wrap
        return x, y, memory[np.uint64(start + 8 * pitch)], memory[np.uint64(start + 12 * pitch)]

    return Reader(find, read, adjacent)
