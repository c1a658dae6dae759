"""Which calls of a graph must wait for which. The GPU may run the others side by side."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence

from retape._runtime.buffer import Buffer
from retape._runtime.cuda.calls import KernelCall

_STRETCH = 4096  # calls that are ordered together, at a cost that grows with their square


class _History:
    """Who has touched each run of one slot's bytes. A set of calls is the bits of an integer."""

    def __init__(self) -> None:
        self._starts: list[float] = [-float("inf")]
        self._writer, self._readers = [0], [0]

    def touch(self, buffer: Buffer, call: int) -> int:
        """Note an access, and give the calls that must come before it."""
        first, last = map(self._run_from, buffer._byte_span)
        earlier = 0
        for run in range(first, last):
            earlier |= self._writer[run]
            if buffer._only_read:
                self._readers[run] |= call
            else:
                earlier |= self._readers[run]
                self._writer[run], self._readers[run] = call, 0
        return earlier & ~call

    def _run_from(self, byte: int) -> int:
        run = bisect.bisect_left(self._starts, byte)
        if self._starts[run : run + 1] != [byte]:
            self._starts.insert(run, byte)
            for column in self._writer, self._readers:
                column.insert(run, column[run - 1])
        return run


def one_by_one(calls: Sequence[KernelCall]) -> list[list[int]]:
    return [[position - 1] if position else [] for position in range(len(calls))]


def by_memory(calls: Sequence[KernelCall]) -> list[list[int]]:
    """For each call, the fewest earlier ones to wait for. No two slots may share written memory."""
    waits: list[list[int]] = []
    ends: list[int] = []
    for start in range(0, len(calls), _STRETCH):
        stretch = [[start + at for at in own] for own in _within(calls[start : start + _STRETCH])]
        waits += [own or ends for own in stretch]
        ends = sorted(set(range(start, len(waits))).difference(*stretch))
    return waits


def _within(calls: Sequence[KernelCall]) -> Iterator[list[int]]:
    histories = defaultdict[int, _History](_History)
    behind: list[int] = []  # each call, and all that it waits for in any way
    for position, call in enumerate(calls):
        earlier, covered, nearest = 0, 1 << position, []
        for buffer in call.buffers:
            earlier |= histories[buffer._slot].touch(buffer, 1 << position)
        while earlier := earlier & ~covered:
            nearest.append(earlier.bit_length() - 1)
            covered |= behind[nearest[-1]]
        behind.append(covered)
        yield nearest
