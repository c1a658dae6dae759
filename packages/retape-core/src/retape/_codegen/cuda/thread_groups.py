"""How the rows of a reduction are shared out among threads, blocks and launches."""

from __future__ import annotations

import math
from typing import NamedTuple

from retape._codegen.cuda.addressing import THREADS, lanes_of
from retape._codegen.loops import Loop
from retape._runtime import dtypes
from retape._runtime.layout import ceil_div

WARP = 32
_BUSY = 1024  # threads that keep a multiprocessor's memory pipeline full
_LONG = 32  # steps of one thread that are worth sharing with more threads
_ACCURATE = 128  # float32 terms that one thread may add up in a row
_SHORT_AXIS = 256
_MOST_VECTOR_TOTALS = 4  # each takes a register and a shared word per lane


class ThreadGroups(NamedTuple):
    """A group of `size` threads takes `steps` steps along one row, or along `lanes` rows at once.

    `number` groups cover all the rows.
    """

    lanes: int
    number: int
    steps: int
    size: int
    along_rows: bool

    @property
    def spacing(self) -> int:
        """How far apart a group's threads lie. Groups are interleaved if that coalesces."""
        return 1 if self.along_rows else THREADS // self.size

    @property
    def grid(self) -> int:
        return ceil_div(self.number, THREADS // self.size)


def thread_groups_for(loop: Loop, workers: int) -> ThreadGroups:
    lanes, count, steps = lanes_of(loop), math.prod(loop.kept), math.prod(loop.reduced)
    if loop.along_rows:
        steps //= lanes
        size, largest = min(_power_of_two(steps), WARP), THREADS
    else:
        if sum(map(len, loop.program.stages())) > _MOST_VECTOR_TOTALS:
            lanes = 1
        count //= lanes
        size, largest = 1, THREADS // min(_power_of_two(count), WARP // lanes)
    while size < largest and steps > size * (2 if count * size < workers * _BUSY else _LONG):
        size *= 2
    return ThreadGroups(lanes, count, steps, size, loop.along_rows)


def pieces(loop: Loop, workers: int) -> int:
    groups = thread_groups_for(loop, workers)
    serial, threads = ceil_div(groups.steps, groups.size), groups.number * groups.size
    wanted = 1
    if serial >= _LONG and threads < workers * _BUSY:
        wanted = min(ceil_div(2 * workers * _BUSY, threads), 4 * serial // _LONG)
    if _rounds_as_it_goes(loop):
        wanted = max(wanted, ceil_div(serial, _ACCURATE))
    # Pieces of one length need one launch. A short first axis, such as a batch, is cut evenly.
    first = loop.reduced[0] if loop.reduced[0] <= _SHORT_AXIS else 0
    return next((n for n in range(wanted, min(2 * wanted, first + 1)) if first % n == 0), wanted)


def _rounds_as_it_goes(loop: Loop) -> bool:
    return any(
        step.op in ("add", "mul")
        for total in loop.program.instructions
        if total.op == "reduce" and total.dtype is dtypes.float32
        for step in total.detail[1].instructions
    )


def _power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()
