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


@compiled
def access(m: Any, at: int, size: int, alignment: int, kind: int, region: int, site: int) -> None:
    """`region` is the parameter or shared array that the address derives from, if that is known."""
    fault = BOUNDS
    for index in range(m.region_count) if region == ANY_REGION else range(region, region + 1):
        allowed = m.regions[np.uint64(index)]
        if allowed.start <= at and at + size <= allowed.stop:
            fault = MISALIGNED if at & (alignment - 1) else 0
            break
    if not fault and 0 <= at - m.shared < SHARED_BYTES:
        fault = _touch_shared(m, at - m.shared, size, kind)
    if fault:
        fail(m, fault, site)


@compiled
def start_copy(m: Any, target: int, source: int, size: int, wanted: int, site: int) -> None:
    """The data moves at once, but nobody may touch it until it has been waited for."""
    me, offset = m.threads[m.running], (target - m.shared) & 0xFFFFFFFF
    anywhere = np.int64(ANY_REGION)
    if offset >= SHARED_BYTES:
        fail(m, np.int64(BOUNDS), site)
    if me.started - me.landed == MOST_COPIES:
        fail(m, np.int64(OVERFLOW), site)
    if wanted:
        access(m, source, size, size, np.int64(READ), anywhere, site)
    access(m, m.shared + offset, size, size, np.int64(WRITE), anywhere, site)
    for word in range(size >> 2):
        words_at(m.shared + offset)[word] = words_at(source)[word] if wanted else 0
    for index in range(offset >> m.cell_shift, (offset + size) >> m.cell_shift):
        m.cells[np.uint64(index)].writer = _COPYING
    copy = m.copies[m.running * MOST_COPIES + (me.started & (MOST_COPIES - 1))]
    copy.offset, copy.size, copy.group = offset, size, me.groups
    me.started += 1


@compiled
def finish_copies(m: Any, pending: int) -> None:
    """Copies land as late as the instruction set allows."""
    me = m.threads[m.running]
    while me.landed < me.started:
        copy = m.copies[m.running * MOST_COPIES + (me.landed & (MOST_COPIES - 1))]
        if copy.group >= me.groups - pending:
            break
        for index in range(copy.offset >> m.cell_shift, (copy.offset + copy.size) >> m.cell_shift):
            m.cells[index].writer, m.cells[index].written = m.running, m.clock
        me.landed += 1
