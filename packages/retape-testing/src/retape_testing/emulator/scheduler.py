"""Runs a block's threads as fibers. Compiled by Numba; `m` is the machine.

A thread that must meet others writes a request into its record and switches to the scheduler.
One warp runs as far as it can before the next starts, the worst case for a missing barrier.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from retape_testing.emulator.machine import (
    BARRIER,
    DIVERGED,
    EXIT,
    INACTIVE,
    LDMATRIX,
    MISALIGNED,
    MMA,
    MMA_BFLOAT16,
    READY,
    SHORT_MMA_FLOAT16,
    STACK_WORDS,
    SYNCWARP,
    WARP,
)
from retape_testing.emulator.native import compiled, switch, words_at

_EVERY_LANE = (1 << WARP) - 1
_TF32_BITS = -0x2000


@compiled
def _element(word: int, request: int, part: int) -> Any:
    """The number in an operand's register, or the first or second of its pair."""
    bits = word >> 16 * part & 0xFFFF
    if request in (MMA, MMA_BFLOAT16):
        return np.int32(word & _TF32_BITS if request == MMA else bits << 16).view(np.float32)
    if bits & 0x7C00 == 0x7C00:
        return np.int32(bits >> 15 << 31 | 0x7F800000 | bits & 0x3FF).view(np.float32)
    exponent, fraction = bits >> 10 & 31, bits & 0x3FF
    size = (fraction + 1024 << exponent - 1 if exponent else fraction) / (1 << 24)
    return np.float32(-size if bits >> 15 else size)


@compiled
def _multiply(m: Any, first: int, request: int, part: int) -> None:
    """mma with the fragment layouts of the PTX manual. Half precision takes a call for each part
    of its pairs, whose k is 2 * `member` + `part`, and 8 more in the later registers.
    """
    matrices, a, b, c = m.matrices, 0, 128, 192  # a[k, row], b[k, column] and c[column, row]
    depth = 4 if request == SHORT_MMA_FLOAT16 else 8
    for lane in range(WARP):
        me, group, member = m.threads[np.uint64(first + lane)], lane >> 2, lane & 3
        for i in range(depth // 2):
            at = a + (member + 4 * (i >> 1)) * 16 + group + 8 * (i & 1)
            matrices[at] = _element(np.int64(me.ints[i]), request, part)
        for i in range(depth // 4):
            at = b + (member + 4 * i) * 8 + group
            matrices[at] = _element(np.int64(me.ints[depth // 2 + i]), request, part)
    for column in range(8):
        for row in range(16):
            total = np.float32(0)
            for k in range(depth):
                total += matrices[a + k * 16 + row] * matrices[b + k * 8 + column]
            matrices[c + column * 16 + row] = total
    for lane in range(WARP):
        for i in range(4):
            at = c + (2 * (lane & 3) + (i & 1)) * 16 + (lane >> 2) + 8 * (i >> 1)
            m.threads[np.uint64(first + lane)].floats[i] += matrices[at]


@compiled
def _deal_rows(m: Any, first: int) -> None:
    """ldmatrix.x4: each lane learns the addresses of its four words."""
    for lane in range(WARP):
        me = m.threads[np.uint64(first + lane)]
        me.ints[5] = me.ints[0]
        if me.ints[0] & 15:
            m.fault, m.running = MISALIGNED, first + lane
    for lane in range(WARP):
        for i in range(4):
            row = m.threads[np.uint64(first + 8 * i + (lane >> 2))].ints[5]
            m.threads[np.uint64(first + lane)].ints[i] = row + 4 * (lane & 3)


@compiled
def _serve(m: Any, first: int, request: int, mask: int) -> None:
    """Answer a request that every lane in `mask` has made."""
    if request == LDMATRIX:
        _deal_rows(m, first)
    elif request >= MMA:
        for part in range(1 if request == MMA else 2):
            _multiply(m, first, request, part)
    m.clock += request == SYNCWARP
    for lane in range(WARP):
        if not mask >> lane & 1:
            continue
        me = m.threads[np.uint64(first + lane)]
        me.request = READY
        if request == SYNCWARP:
            me.synced = m.clock
        elif request < MMA:  # a shuffle's operands: mask, mode, value, lane or distance
            operand = me.ints[3] & (WARP - 1)
            source = (operand, lane - operand, lane + operand, lane ^ operand)[me.ints[1]]
            inside = 0 <= source < WARP
            if inside and not mask >> source & 1:
                m.fault, m.running = INACTIVE, first + lane
            me.ints[0] = m.threads[np.uint64(first + (source if inside else lane))].ints[2]
            me.ints[1] = inside


@compiled
def _run_warp(m: Any, first: int) -> None:
    """Run until every lane has exited or waits for the block."""
    lanes = min(WARP, m.thread_count - first)
    while not m.fault:
        waiting = alive = 0
        for turn in range(lanes):
            lane = lanes - 1 - turn if m.backwards else turn
            me = m.threads[np.uint64(first + lane)]
            if me.request == READY:
                m.running = first + lane
                switch(m, me)
                if m.fault:
                    return
            waiting |= (me.request >= SYNCWARP) << lane
            alive |= (me.request != EXIT) << lane
        if not waiting:
            return
        for lane in range(lanes):
            if not waiting >> lane & 1:
                continue
            m.running = first + lane
            leader = m.threads[m.running]
            mask = _EVERY_LANE if leader.request >= MMA else leader.ints[0] & alive
            arrived = 0
            for other in range(lanes):
                me = m.threads[np.uint64(first + other)]
                same_place = (me.request < MMA) | (me.site == leader.site)
                arrived |= ((me.request == leader.request) & same_place) << other
            if mask >> lane & 1 and arrived & mask == mask:
                _serve(m, first, np.int64(leader.request), mask)
                break
        else:
            m.fault = DIVERGED


@compiled
def _run_block(m: Any) -> None:
    for index in range(m.thread_count):
        me = m.threads[index]
        me.request, me.landed, me.started, me.groups = READY, 0, 0, 0
    m.block_began, warps, busy = m.clock + 1, (m.thread_count + WARP - 1) // WARP, True
    while busy:
        m.clock = m.last_barrier = m.clock + 1
        for turn in range(warps):
            _run_warp(m, WARP * (warps - 1 - turn if m.backwards else turn))
            if m.fault:
                return
        busy, site = False, 0
        for index in range(m.thread_count):
            me = m.threads[index]
            if me.request == BARRIER:
                if busy and me.site != site:
                    m.fault, m.running = DIVERGED, index
                    return
                busy, site, me.request = True, me.site, READY


@compiled
def run_grid(m: Any, cooperative: int) -> None:
    """Unless the threads cooperate, the fiber of thread 0 runs all of a block's in turn."""
    m.fault = 0
    for index in range(m.thread_count):
        me = m.threads[index]
        rest, me.tid[0] = divmod(index, m.ntid[0])
        me.tid[2], me.tid[1] = divmod(rest, m.ntid[1])
        if cooperative or index == 0:  # as if it had been suspended just before its entry
            me.stack_pointer = m.stacks + 8 * (STACK_WORDS * (index + 1) - 2)
            top = words_at(me.stack_pointer)
            top[0], top[1] = m.entry, m.entry >> 32
    blocks = m.nctaid[0] * m.nctaid[1] * m.nctaid[2]
    for turn in range(blocks):
        rest, m.ctaid[0] = divmod(blocks - 1 - turn if m.backwards else turn, m.nctaid[0])
        m.ctaid[2], m.ctaid[1] = divmod(rest, m.nctaid[1])
        if cooperative:
            _run_block(m)
        else:
            switch(m, m.threads[0])
        if m.fault:
            return
