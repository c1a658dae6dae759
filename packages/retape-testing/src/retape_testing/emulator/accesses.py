"""The checks that a kernel calls before it touches memory. Compiled by Numba; `m` is the machine.

Two accesses to shared memory are ordered if a barrier lies between them, or a syncwarp when both
threads are of one warp. Unordered accesses race unless both read or both are atomic.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from retape_testing.emulator.machine import (
    ANY_REGION,
    ATOMIC,
    BOUNDS,
    IN_FLIGHT,
    MISALIGNED,
    MOST_COPIES,
    OVERFLOW,
    RACE,
    READ,
    SHARED_BYTES,
    UNWRITTEN,
    VECTOR_BYTES,
    WARP,
    WRITE,
)
from retape_testing.emulator.native import compiled, inlined, switch, words_at

# In place of a thread's number: a copy in flight; several readers of the same warp, or of several.
_COPYING, _MANY_LANES, _MANY_WARPS = -1, 1 << 11, 1 << 12


@compiled
def fail(m: Any, fault: int, site: int) -> None:
    """Abandon the launch. The scheduler never comes back to this fiber."""
    me = m.threads[m.running]
    m.fault, me.site = fault, site
    switch(me, m)


@inlined
def _unordered(m: Any, other: int, when: int) -> Any:
    if when < m.last_barrier or other == m.running:
        return False
    return (other & ~_MANY_LANES) >> 5 != m.running >> 5 or when >= m.threads[m.running].synced


@inlined
def _touch_shared(m: Any, offset: int, size: int, kind: int) -> int:
    thread = np.int64(m.running)
    for index in range(offset >> m.cell_shift, (offset + size) >> m.cell_shift):
        cell = m.cells[np.uint64(index)]
        if cell.written < m.block_began:
            if kind != WRITE:
                return UNWRITTEN
        elif cell.writer == _COPYING:
            return IN_FLIGHT
        elif _unordered(m, cell.writer, cell.written) and not (kind == ATOMIC and cell.atomic):
            return RACE
        others_read = _unordered(m, cell.reader, cell.read)
        if kind == READ:
            same_warp = (cell.reader & ~_MANY_LANES) >> 5 == thread >> 5
            readers = thread | _MANY_LANES if same_warp else _MANY_WARPS
            cell.reader, cell.read = readers if others_read else thread, m.clock
        elif others_read:
            return RACE
        else:
            cell.writer, cell.written, cell.atomic = thread, m.clock, kind == ATOMIC
    return 0


@inlined
def _misplaced(m: Any, at: int, size: int, alignment: int, region: int) -> int:
    allowed = m.regions[np.uint64(region)]
    if at < allowed.start or at + size > allowed.stop:
        return BOUNDS
    return MISALIGNED if at & (alignment - 1) else 0


@inlined
def _misplaced_everywhere(m: Any, at: int, size: int, alignment: int) -> Any:
    region, fault = np.int64(0), np.int64(BOUNDS)
    while fault == BOUNDS and region < m.region_count:
        region, fault = region + 1, _misplaced(m, at, size, alignment, region)
    return fault


@compiled
def _record(m: Any, offset: int, size: int, kind: int, site: int) -> None:
    fault = _touch_shared(m, offset, size, kind)
    if fault:
        fail(m, fault, site)


@compiled
def access(m: Any, at: int, size: int, alignment: int, kind: int, region: int, site: int) -> None:
    """`region` is the parameter or shared array that the address derives from, if that is known."""
    if region == ANY_REGION:
        fault = _misplaced_everywhere(m, at, size, alignment)
    else:
        fault = _misplaced(m, at, size, alignment, region)
    if fault:
        fail(m, fault, site)
    offset = at - m.shared
    if not 0 <= offset < SHARED_BYTES:
        return
    if kind == READ and size == alignment == VECTOR_BYTES:
        # Once two lanes of a warp have read a vector, more of its lanes can tell nothing new.
        vector, now = m.vectors[np.uint64(offset >> 4)], m.clock * WARP + (m.running >> 5)
        if vector.when != now:
            vector.when, vector.reader = now, m.running
        elif vector.reader == _MANY_LANES:
            return
        elif vector.reader != m.running:
            vector.reader = _MANY_LANES
    _record(m, offset, size, kind, site)


@compiled
def start_copy(m: Any, target: int, source: int, size: int, wanted: int, site: int) -> None:
    """The data moves at once, but nobody may touch it until it has been waited for."""
    me, offset = m.threads[m.running], (target - m.shared) & 0xFFFFFFFF
    fault = _misplaced_everywhere(m, m.shared + offset, size, size)
    if offset >= SHARED_BYTES:
        fault = BOUNDS
    if wanted and not fault:
        fault = _misplaced_everywhere(m, source, size, size)
    if me.started - me.landed == MOST_COPIES:
        fault = OVERFLOW
    if not fault:
        fault = _touch_shared(m, offset, size, np.int64(WRITE))
    if fault:
        fail(m, fault, site)
    for word in range(size >> 2):
        words_at(m.shared + offset)[word] = words_at(source)[word] if wanted else 0
    for index in range(offset >> m.cell_shift, (offset + size) >> m.cell_shift):
        m.cells[np.uint64(index)].writer = _COPYING
    copy = _copy_in_flight(m, me.started)
    copy.offset, copy.size, copy.group = offset, size, me.groups
    me.started += 1


@inlined
def _copy_in_flight(m: Any, number: int) -> Any:
    # Threads take turns, so their records are interleaved to share cache lines.
    return m.copies[np.uint64((number & (MOST_COPIES - 1)) * m.thread_count + m.running)]


@compiled
def finish_copies(m: Any, pending: int) -> None:
    """Copies land as late as the instruction set allows."""
    me = m.threads[m.running]
    while me.landed < me.started:
        copy = _copy_in_flight(m, me.landed)
        if copy.group >= me.groups - pending:
            break
        for index in range(copy.offset >> m.cell_shift, (copy.offset + copy.size) >> m.cell_shift):
            cell = m.cells[np.uint64(index)]
            cell.writer, cell.written = m.running, m.clock
        me.landed += 1
