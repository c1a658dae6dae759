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
    READY,
    STACK_WORDS,
    SYNCWARP,
    WARP,
)
from retape_testing.emulator.native import compiled, switch, words_at

_EVERY_LANE = (1 << WARP) - 1
_TF32_BITS = -0x2000


@compiled
def _multiply(m: Any, first: int) -> None:
    """mma.m16n8k8 with the TF32 fragment layouts of the PTX manual."""
    matrices, a, b, c = m.matrices, 0, 128, 192  # a[k, row], b[k, column] and c[column, row]
    for lane in range(WARP):
        me, group, member = m.threads[np.uint64(first + lane)], lane >> 2, lane & 3
        for i in range(4):
            at = a + (member + 4 * (i >> 1)) * 16 + group + 8 * (i & 1)
            matrices[at] = np.int32(me.ints[i] & _TF32_BITS).view(np.float32)
        for i in range(2):
            at = b + (member + 4 * i) * 8 + group
            matrices[at] = np.int32(me.ints[4 + i] & _TF32_BITS).view(np.float32)
    for column in range(8):
        for row in range(16):
            total = np.float32(0)
            for k in range(8):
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
    if request == MMA:
        _multiply(m, first)
    elif request == LDMATRIX:
        _deal_rows(m, first)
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
