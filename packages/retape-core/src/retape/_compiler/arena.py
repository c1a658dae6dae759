"""One block of memory for all of a graph's intermediate values."""

from __future__ import annotations

import bisect

from retape._runtime.layout import ceil_div

_ALIGNMENT = 128


class Arena:
    """Hands out offsets by best fit. `size` is the most that was ever needed."""

    def __init__(self) -> None:
        self.size = 0
        self._gaps: list[tuple[int, int]] = []  # start and end, in order
        self._ends: dict[int, int] = {}

    def take(self, nbytes: int) -> int:
        nbytes = max(ceil_div(nbytes, _ALIGNMENT), 1) * _ALIGNMENT
        fitting = [
            (end - start, at) for at, (start, end) in enumerate(self._gaps) if end - start >= nbytes
        ]
        if fitting:
            _, at = min(fitting)
            start, end = self._gaps.pop(at)
            if start + nbytes < end:
                self._gaps.insert(at, (start + nbytes, end))
        else:
            at_the_end = self._gaps and self._gaps[-1][1] == self.size
            start = self._gaps.pop()[0] if at_the_end else self.size
            self.size = start + nbytes
        self._ends[start] = start + nbytes
        return start

    def give_back(self, start: int) -> None:
        end = self._ends.pop(start)
        at = bisect.bisect(self._gaps, (start, end))
        if at < len(self._gaps) and self._gaps[at][0] == end:
            end = self._gaps.pop(at)[1]
        if at and self._gaps[at - 1][1] == start:
            at -= 1
            start = self._gaps.pop(at)[0]
        self._gaps.insert(at, (start, end))
