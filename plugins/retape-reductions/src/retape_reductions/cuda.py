"""CUDA kernels for sorting, selection and running sums."""

from __future__ import annotations

from typing import Any

import numpy as np

import retape
from retape.plugin import Buffer, Plan, Pointer, ceil_div, cuda
from retape_reductions.plans import BAD_INDEX, Planners

_Entries = tuple[Pointer, Pointer]  # keys, and their positions in the row

_WARP = 32
_BLOCK = 256
_TILE = 1024  # entries that a block sorts in shared memory
_MERGED_PER_THREAD = 8
_STEPS = 64  # of one thread or warp along a running sum; few enough to keep float32 accurate


def _threads(count: int) -> dict[str, int]:
    return {"grid": ceil_div(count, _BLOCK), "block": _BLOCK}


@cuda.jit(launch_bounds=_BLOCK)
def sort_runs(
    entries: _Entries, rows: int, length: int, levels: int, count: int, last_key: Any
) -> None:
    """Bitonic sort of each run of `2**levels` entries. Short rows share a block."""
    keys = cuda.shared.array(_TILE, cuda.element_type(entries[0]))
    slots = cuda.shared.array(_TILE, np.int32)
    width = 1 << levels
    padded = (length + width - 1) >> levels << levels
    for slot in range(cuda.threadIdx.x, _TILE, _BLOCK):
        row, position = divmod(cuda.blockIdx.x * _TILE + slot, padded)
        real = row < rows and position < length
        keys[slot] = entries[0][row * length + position] if real else last_key
        slots[slot] = slot
    cuda.syncthreads()
    for level in range(levels):
        for step in range(level, -1, -1):
            # A level's first step mirrors its run, so that every comparison sorts upwards.
            partner = (2 << step) - 1 if step == level else 1 << step
            for pair in range(cuda.threadIdx.x, _TILE // 2, _BLOCK):
                a = pair + (pair >> step << step)
                b = a ^ partner
                if keys[a] > keys[b] or (keys[a] == keys[b] and slots[a] > slots[b]):
                    keys[a], keys[b], slots[a], slots[b] = keys[b], keys[a], slots[b], slots[a]
            cuda.syncthreads()
    for slot in range(cuda.threadIdx.x, _TILE, _BLOCK):
        row, position = divmod(cuda.blockIdx.x * _TILE + slot, padded)
        if row < rows and position < length and position & (width - 1) < count:
            entries[0][row * length + position] = keys[slot]
            entries[1][row * length + position] = position + slots[slot] - slot


@cuda.jit(launch_bounds=_BLOCK)
def merge_runs(
    entries: _Entries,
    merged: _Entries,
    rows: int,
    length: int,
    width: int,
    count: int,
    group_size: int,
) -> None:
    """Merge neighbouring runs, of which only the first `count` entries matter.

    Each thread of a pair's group finds by bisection where its part of the result begins.
    """
    keys, positions = entries
    pair, member = divmod(cuda.global_index(), group_size)
    row, pair = divmod(pair, (length + 2 * width - 1) // (2 * width))
    left, rest = row * length + pair * 2 * width, length - pair * 2 * width
    right, first = left + width, member * _MERGED_PER_THREAD
    lefts, rights = min(rest, width, count), max(0, min(rest - width, width, count))
    stop = min(first + _MERGED_PER_THREAD, lefts + rights, count)
    if row >= rows or first >= stop:
        return
    taken, most = max(0, first - rights), min(first, lefts)
    while taken < most:
        middle = (taken + most) >> 1
        if keys[left + middle] <= keys[right + first - middle - 1]:
            taken = middle + 1
        else:
            most = middle
    for place in range(first, stop):
        source = right + place - taken
        if taken < lefts and (place - taken >= rights or keys[left + taken] <= keys[source]):
            source = left + taken
            taken += 1
        merged[0][left + place], merged[1][left + place] = keys[source], positions[source]


def rank(plan: Plan, keys: Buffer, count: int) -> tuple[Buffer, Buffer]:
    length, rows = keys.shape[-1], keys.numel // keys.shape[-1]
    levels = (min(length, _TILE) - 1).bit_length()
    width, entries = 1 << levels, (keys, plan.scratch(keys.shape, retape.int64))
    last_key = np.dtype(keys.dtype.name).type(np.iinfo(keys.dtype.name).max)
    tiles = ceil_div(rows * ceil_div(length, width) * width, _TILE)
    plan.launch(sort_runs, entries, rows, length, levels, count, last_key, grid=tiles, block=_BLOCK)
    if width < length:
        merged = plan.scratch(keys.shape, keys.dtype), plan.scratch(keys.shape, retape.int64)
    while width < length:
        group_size = ceil_div(min(2 * width, count), _MERGED_PER_THREAD)
        threads = _threads(rows * ceil_div(length, 2 * width) * group_size)
        plan.launch(merge_runs, entries, merged, rows, length, width, count, group_size, **threads)
        entries, merged, width = merged, entries, 2 * width
    return entries


@cuda.jit(launch_bounds=_BLOCK)
def number_repeats(keys: Pointer, out: Pointer, total: int, length: int) -> None:
    i = cuda.global_index()
    if i < total:
        first, last = i - i % length, i
        while first < last:
            middle = (first + last) >> 1
            if keys[middle] < keys[i]:
                first = middle + 1
            else:
                last = middle
        out[i] = i - first + 1


def count_repeats(plan: Plan, keys: Buffer, out: Buffer) -> None:
    plan.launch(number_repeats, keys, out, keys.numel, keys.shape[-1], **_threads(keys.numel))


@cuda.jit(launch_bounds=_BLOCK)
def move_by_index(
    whole: Pointer,
    indices: Pointer,
    chosen: Pointer,
    total: int,
    length: int,
    count: int,
    gathering: int,
    faults: Pointer,
    code: int,
) -> None:
    i = cuda.global_index()
    if i >= total:
        return
    if not 0 <= indices[i] < length:
        faults[0], faults[1], faults[2] = code, indices[i], length
    elif gathering:
        chosen[i] = whole[i // count * length + indices[i]]
    else:
        whole[i // count * length + indices[i]] = chosen[i]


def exchange(plan: Plan, whole: Buffer, indices: Buffer, chosen: Buffer, gathering: bool) -> None:
    sizes = chosen.numel, whole.shape[-1], chosen.shape[-1]
    settings = *sizes, int(gathering), plan.faults, BAD_INDEX
    plan.launch(move_by_index, whole, indices, chosen, *settings, **_threads(chosen.numel))


@cuda.jit(launch_bounds=_BLOCK)
def sum_segments(
    x: Pointer,
    out: Pointer,
    totals: Pointer,
    shape: tuple[int, int, int],
    segments: int,
    lanes: int,
    reverse: int,
) -> None:
    """Running sums that restart in each segment, which `lanes` threads walk: one, or a warp."""
    wide = cuda.element_type(totals)
    outers, length, inner = shape
    task, lane = divmod(cuda.global_index(), lanes)
    line, column = divmod(task, inner)
    outer, segment = divmod(line, segments)
    if outer >= outers:
        return
    total, first = wide(0), segment * _STEPS * lanes
    for base in range(first, min(first + _STEPS * lanes, length), lanes):
        i = base + lane
        at = (outer * length + (length - 1 - i if reverse else i)) * inner + column
        partial = wide(x[at]) if i < length else wide(0)
        if lanes > 1:
            for distance in (1, 2, 4, 8, 16):
                below = cuda.shfl_up_sync(-1, partial, distance)
                partial += below if lane >= distance else wide(0)
        total += partial
        if i < length:
            out[at] = total
        if lanes > 1:
            total = cuda.shfl_sync(-1, total, _WARP - 1)
    if lane == 0:
        totals[task] = total


@cuda.jit(launch_bounds=_BLOCK)
def add_earlier_segments(
    out: Pointer, sums: Pointer, shape: tuple[int, int, int], segments: int, span: int, reverse: int
) -> None:
    outers, length, inner = shape
    at = cuda.global_index()
    line, column = divmod(at, inner)
    outer, i = divmod(line, length)
    segment = (length - 1 - i if reverse else i) // span
    if outer < outers and segment > 0:
        out[at] += sums[(outer * segments + segment - 1) * inner + column]


def scan(plan: Plan, x: Buffer, out: Buffer, reverse: bool) -> None:
    outer, length, inner = x.shape
    lanes = _WARP if inner == 1 and length > _WARP // 4 else 1
    segments = ceil_div(length, _STEPS * lanes)
    wide = x.dtype if x.dtype.is_floating_point else retape.int64
    totals = plan.scratch((outer, segments, inner), wide)
    settings = x.shape, segments, lanes, int(reverse)
    plan.launch(sum_segments, x, out, totals, *settings, **_threads(totals.numel * lanes))
    if segments > 1:
        scan(plan, totals, sums := plan.scratch(totals.shape, wide), False)
        settings = x.shape, segments, _STEPS * lanes, int(reverse)
        plan.launch(add_earlier_segments, out, sums, *settings, **_threads(out.numel))


Planners(rank, count_repeats, exchange, scan).declare("cuda")
