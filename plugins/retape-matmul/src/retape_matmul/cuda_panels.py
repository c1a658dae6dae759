"""One step's share of an operand in shared memory: how it gets there, and on into registers."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from retape.plugin import Pointer, cuda

THREADS = 128
CHUNKS = 4  # vectors of depth in one step


class Panel(NamedTuple):
    """`size` rows (or columns) by one step of depth, kept in lines that global memory has too.

    A line runs `along_depth`, or else along the rows. A vector has `lanes` elements.
    """

    size: int
    along_depth: bool
    lanes: int

    @property
    def lines(self) -> int:
        return self.size if self.along_depth else CHUNKS * self.lanes

    @property
    def length(self) -> int:
        return CHUNKS * self.lanes if self.along_depth else self.size

    @property
    def skew(self) -> tuple[int, int]:
        """A gap after every so many lines, which spreads a warp's reads over all the banks."""
        return (2, self.lanes) if self.along_depth else (self.lanes, 2 * self.lanes)

    @property
    def elements(self) -> int:
        every, gap = self.skew
        return self.lines * self.length + self.lines // every * gap

    def fragment_strides(self, count: int) -> tuple[int, int]:
        """From one of a fragment's `count` rows to the next, and from one depth to the next."""
        return (self.lanes, 1) if self.along_depth else (1, count)

    @property
    def adjacent(self) -> int:
        """How many neighbouring rows one read gives a thread."""
        return 1 if self.along_depth else self.lanes


@functools.cache
def fetcher(panel: Panel) -> Any:
    """A helper with which a block starts to copy a panel, in vectors if the operand allows."""
    vectors, elements = _copier(panel, panel.lanes), _copier(panel, 1)

    @cuda.jit(device=True)
    def fetch(
        memory: Pointer, at: int, operand: Any, batch: int, first: int, start: int, depth: int
    ) -> None:
        if operand[4]:
            vectors(memory, at, operand, batch, first, start, depth)
        else:
            elements(memory, at, operand, batch, first, start, depth)

    return fetch


def _copier(panel: Panel, width: int) -> Any:
    """A thread keeps one place along the lines, so that neighbours read neighbouring memory."""
    along_depth, length, (every, gap) = panel.along_depth, panel.length, panel.skew
    across = length // width
    abreast = THREADS // across
    turns, skew_shift = panel.lines // abreast, every.bit_length() - 1
    line_shift = across.bit_length() - 1

    @cuda.jit(device=True)
    def copy(
        memory: Pointer, at: int, operand: Any, batch: int, first: int, start: int, depth: int
    ) -> None:
        source, batches, inner, outer, _ = operand
        index, thread = cuda.element_type(inner), cuda.threadIdx.x
        place, own = (thread & (across - 1)) * width, (thread >> line_shift) & (abreast - 1)
        along, down = (start, first) if along_depth else (first, start)
        base, left = index(batches[batch] + inner[along + place]), np.int32(depth - start)
        # All the look-ups go first, so that their latencies overlap.
        offsets = cuda.local.array(turns, index)
        for turn in range(turns):
            offsets[turn] = base + outer[down + own + turn * abreast]
            cuda.unroll()
        for turn in range(turns):
            line = own + turn * abreast
            target = at + line * length + (line >> skew_shift) * gap + place
            wanted = np.int32(place if along_depth else line) < left
            cuda.copy_async(memory, target, source, offsets[turn], width, wanted)
            cuda.unroll()

    return copy


@functools.cache
def reader(panel: Panel, groups: int, count: int) -> Any:
    """A helper that loads a thread's fragment: `count` rows by one vector of depth.

    A warp's rows begin at `first`, and are dealt out to `groups` groups of its lanes, `adjacent`
    at a time.
    """
    along_depth, length, lanes, (every, gap) = (
        panel.along_depth,
        panel.length,
        panel.lanes,
        panel.skew,
    )
    adjacent, skew_shift = panel.adjacent, every.bit_length() - 1
    # Each read's distance from the first.
    if along_depth:
        distances = tuple(
            row * groups * length + row * groups // every * gap for row in range(count)
        )
    else:
        starts = range(0, count * groups, lanes * groups)
        distances = tuple(line * length + start for line in range(lanes) for start in starts)

    @cuda.jit(device=True)
    def read(
        memory: Pointer, at: int, first: int, group: int, chunk: int, fragment: Pointer
    ) -> None:
        row, depth = first + group * adjacent, chunk * lanes
        line, place = (row, depth) if along_depth else (depth, row)
        start = at + line * length + (line >> skew_shift) * gap + place
        for turn in range(count):
            vector = cuda.load_vector(memory, start + distances[turn])
            cuda.store_vector(fragment, turn * lanes, vector)
            cuda.unroll()

    return read
