"""A chain of small loops as the work of one block: what shared memory holds, and when to wait."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from retape._codegen.cuda.thread_groups import WARP
from retape._codegen.loops import POSITION, Loop
from retape._runtime.buffer import Buffer
from retape._runtime.layout import Shape, ceil_div
from retape._runtime.spec import ALIGNMENT

THREADS = 256
SHARED = -2
"""The slot of a buffer in shared memory. Those from 0 on are the kernel's pointers."""

_LARGEST_TILE, _LARGEST_MAP_TILE = 16, 4  # elements of one thread
_TERMS_IN_A_TURN = 64  # unrolled, over a whole tile
_CARRIED_BYTES = 4 * 96  # of one thread's registers
_SCHEDULERS = 4  # of a multiprocessor
_BROADCAST, _EPILOGUE = 0.5, 0.4


class Step(NamedTuple):
    """A loop, of which each thread takes a `tile` at a time, `unrolled` terms in each turn.

    A tile's columns lie side by side, or else are `interleaved` with those of other threads. The
    outputs in `adding` add to what their memory holds. A step that `pauses` leaves its output in
    registers, and the next with the same `accumulator`, which `resumes`, adds to that.
    """

    loop: Loop
    tile: Shape
    interleaved: bool
    unrolled: int
    waits: bool = False
    adding: tuple[int, ...] = ()
    resumes: bool = False
    pauses: bool = False

    @property
    def tiles(self) -> Shape:
        return tuple(size // part for size, part in zip(self.loop.kept, self.tile))

    @property
    def accumulator(self) -> object:
        """Steps that have this in common give each thread the same elements of one output."""
        out, rank = self.loop.outputs[0], len(self.tile)
        place = out._slot, out._offset, out.strides[:rank]
        return place, self.loop.kept, self.tile, self.interleaved


class BlockPlan(NamedTuple):
    """Each of `copies` brings a matrix from global into shared memory, before the first step."""

    copies: tuple[tuple[Buffer, Buffer], ...]
    steps: tuple[Step, ...]
    shared_bytes: int


def plan_block(loops: Sequence[Loop], used_bytes: int, summed: Collection[int]) -> BlockPlan:
    """The loops use the first `used_bytes` of shared memory. Stores to `summed` slots add up."""
    written = {x._slot for loop in loops for x in loop.outputs}
    staging = _Staging(used_bytes, written | {POSITION, SHARED})
    steps = [_tiled(x._replace(inputs=tuple(map(staging.staged, x.inputs)))) for x in loops]
    steps = [*_with_barriers(_with_sums(_with_carried_sums(steps, summed), summed))]
    return BlockPlan(tuple(staging.copies.items()), tuple(steps), staging.end)


class _Staging:
    """Gives each input a copy in shared memory, which its transpose shares."""

    def __init__(self, start: int, left_out: Collection[int]) -> None:
        self.end, self._left_out = start, left_out
        self.copies: dict[Buffer, Buffer] = {}

    def staged(self, x: Buffer) -> Buffer:
        axes = [at for at, size in enumerate(x.shape) if size > 1 and x.strides[at]]
        if x._slot in self._left_out or len(axes) > 2 or x.dtype.itemsize < 4 or not x.numel:
            return x
        axes.sort(key=lambda axis: -x.strides[axis])
        missing = 2 - len(axes)
        shape = (*[1] * missing, *(x.shape[at] for at in axes))
        source = x.strided(shape, (*[0] * missing, *(x.strides[at] for at in axes)))
        if source not in self.copies:
            self.copies[source] = self._room_for(source)
        copy = self.copies[source]
        strides = dict(zip(axes, copy.strides[missing:]))
        return copy.strided(x.shape, [strides.get(at, 0) for at in range(x.ndim)])

    def _room_for(self, source: Buffer) -> Buffer:
        """Rows lie an odd number of vectors apart, so that a column falls on all the banks."""
        (rows, columns), itemsize = source.shape, source.dtype.itemsize
        vectors, start = ceil_div(columns * itemsize, ALIGNMENT) | 1, self.end
        self.end += rows * vectors * ALIGNMENT
        strides = vectors * ALIGNMENT // itemsize, 1
        return Buffer(SHARED, source.shape, strides, source.dtype, start // itemsize)


def _divisors(size: int, most: int) -> list[int]:
    return [n for n in range(1, most + 1) if size % n == 0]


def _tiled(loop: Loop) -> Step:
    """The tile that should take the fewest cycles, at one load from shared memory in each."""
    *outer, height, width = 1, *loop.kept
    most = _LARGEST_TILE * 4 // max((x.dtype.itemsize for x in loop.inputs), default=4)
    most = min(most, _LARGEST_TILE) if loop.reduced else _LARGEST_MAP_TILE

    def cycles(tile: tuple[int, int]) -> float:
        rows, columns = tile
        warps = ceil_div(math.prod(loop.kept) // (rows * columns), WARP)
        if not loop.reduced:
            return ceil_div(warps * WARP, THREADS) * (rows * columns + 1) - columns / 100
        loads, own = _BROADCAST * rows + columns, rows * columns * (1 + _EPILOGUE)
        return max(warps * loads, ceil_div(warps, _SCHEDULERS) * (own + loads)) + own / 100

    pairs = itertools.product(_divisors(height, most), _divisors(width, most))
    rows, columns = min((pair for pair in pairs if math.prod(pair) <= most), key=cycles)
    tile, last = (*[1] * len(outer), rows, columns)[1:], len(loop.kept) - 1
    along = [x for x in loop.inputs if any(x.strides[last + 1 :])]
    interleaved = any(x.strides[last] > 1 for x in along)
    terms = _TERMS_IN_A_TURN // (rows * columns)
    unrolled = _divisors(loop.reduced[-1], terms)[-1] if loop.reduced else 1
    return Step(loop, tile, interleaved and columns > 1, unrolled)


def _with_carried_sums(steps: list[Step], summed: Collection[int]) -> list[Step]:
    """The products that make one weight's gradient share their registers, while there are any."""
    chains, room = defaultdict[object, list[int]](list), _CARRIED_BYTES
    for at, step in enumerate(steps):
        out, *others = step.loop.outputs
        once = math.prod(step.tiles) <= THREADS and not any(out.strides[len(step.tile) :])
        if out._slot in summed and once and not others:
            chains[step.accumulator].append(at)
    for chain in chains.values():
        first = steps[chain[0]]
        nbytes = math.prod(first.tile) * first.loop.outputs[0].dtype.itemsize
        if len(chain) > 1 and nbytes <= room:
            room -= nbytes
            for at in chain:
                steps[at] = steps[at]._replace(resumes=at != chain[0], pauses=at != chain[-1])
    return steps


def _with_sums(steps: Sequence[Step], summed: Collection[int]) -> Iterator[Step]:
    begun = set[int]()
    for step in steps:
        adding = []
        for at, out in enumerate(() if step.pauses else step.loop.outputs):
            if out._slot in begun:
                adding.append(at)
            elif out._slot in summed:
                begun.add(out._slot)
        yield step._replace(adding=tuple(adding))


def _with_barriers(steps: Iterator[Step]) -> Iterator[Step]:
    """A step waits if it shares memory with one since the last barrier, and either writes it."""
    read, written = list[Buffer](), list[Buffer]()
    for step in steps:
        inputs, outputs = step.loop.inputs, () if step.pauses else step.loop.outputs
        waits = _overlap(written, inputs + outputs) or _overlap(read, outputs)
        if waits:
            read, written = [], []
        read += inputs
        written += outputs
        yield step._replace(waits=waits)


def _overlap(these: Sequence[Buffer], those: Sequence[Buffer]) -> bool:
    pairs = ((x._byte_span, y._byte_span) for x in these for y in those if x._slot == y._slot)
    return any(start < end and first < stop for (start, stop), (first, end) in pairs)
