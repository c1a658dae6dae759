"""CPU kernels for sorting, selection and running sums."""

from __future__ import annotations

from typing import Any

import numpy as np

import retape
from retape.plugin import Buffer, Plan, Pointer, ceil_div, cpu
from retape_reductions.plans import BAD_INDEX, Planners

_ELEMENTS_PER_CHUNK = 8192
_SHORT_ROW = 64  # up to here, comparing every pair in SIMD beats clearing a radix sort's counters
_HEAP_SHARE = 12  # a heap beats a whole sort if the row is this many times its size
_LARGEST_HEAP = 32768  # beyond this, its scattered accesses miss the cache
_DIGITS = 256
_STRIP = 256  # columns that are summed side by side

_digit_counters = cpu.stack_memory(8 * _DIGITS)
_strip_totals = cpu.stack_memory(8 * _STRIP)


def _by_rows(buffer: Buffer) -> dict[str, int]:
    length = buffer.shape[-1]
    return {"count": buffer.numel // length, "grain": ceil_div(_ELEMENTS_PER_CHUNK, length)}


@cpu.inline
def _follows(key: Any, position: int, other_key: Any, other_position: int) -> Any:
    return (key > other_key) | ((key == other_key) & (position > other_position))


@cpu.kernel
def sort_by_counting(
    start: int, stop: int, all_keys: Pointer, out: tuple[Pointer, Pointer], length: int
) -> None:
    """Each entry goes behind those that precede it, which takes no branch to count."""
    for row in range(start, stop):
        keys = all_keys + row * length
        for i in range(length):
            place = row * length
            for j in range(length):
                place += _follows(keys[i], i, keys[j], j)
            out[0][place], out[1][place] = keys[i], i


@cpu.inline
def _sink(keys: Pointer, positions: Pointer, size: int, hole: int, key: Any, position: int) -> None:
    """Put an entry at `hole` or below it, in a heap whose root is the entry that sorts last."""
    child = 2 * hole + 1
    while child < size:
        right = min(child + 1, size - 1)
        child += _follows(keys[right], positions[right], keys[child], positions[child])
        if _follows(key, position, keys[child], positions[child]):
            break
        keys[hole], positions[hole] = keys[child], positions[child]
        hole, child = child, 2 * child + 1
    keys[hole], positions[hole] = key, position


@cpu.kernel
def heap_select(
    start: int, stop: int, all_keys: Pointer, all_positions: Pointer, length: int, count: int
) -> None:
    for row in range(start, stop):
        keys, positions = all_keys + row * length, all_positions + row * length
        for i in range(count - 1, -1, -1):
            _sink(keys, positions, count, i, keys[i], i)
        for i in range(count, length):
            if keys[i] < keys[0]:
                _sink(keys, positions, count, 0, keys[i], i)
        for size in range(count - 1, 0, -1):
            key, position = keys[size], positions[size]
            keys[size], positions[size] = keys[0], positions[0]
            _sink(keys, positions, size, 0, key, position)


@cpu.kernel
def radix_sort(
    start: int,
    stop: int,
    entries: tuple[Pointer, Pointer],
    spares: tuple[Pointer, Pointer],
    length: int,
    bits: int,
) -> None:
    """A byte at a time from the lowest, skipping the bytes in which a row's keys agree."""
    places = _digit_counters(entries[1])
    for row in range(start, stop):
        keys, positions = entries[0] + row * length, entries[1] + row * length
        spare_keys, spare_positions = spares[0] + row * length, spares[1] + row * length
        differing, swapped = 0, False
        for i in range(length):
            positions[i] = i
            differing |= keys[i] ^ keys[0]
        for shift in range(0, bits, 8):
            if (differing >> shift) & 255 == 0:
                continue
            for digit in range(_DIGITS):
                places[digit] = 0
            for i in range(length):
                places[(keys[i] >> shift) & 255] += 1
            passed, sign = 0, 128 if shift + 8 == bits else 0
            for digit in range(_DIGITS):
                places[digit ^ sign], passed = passed, passed + places[digit ^ sign]
            for i in range(length):
                digit = (keys[i] >> shift) & 255
                place = places[digit]
                spare_keys[place], spare_positions[place] = keys[i], positions[i]
                places[digit] = place + 1
            keys, spare_keys, swapped = spare_keys, keys, not swapped
            positions, spare_positions = spare_positions, positions
        if swapped:
            for i in range(length):
                spare_keys[i], spare_positions[i] = keys[i], positions[i]


def rank(plan: Plan, keys: Buffer, count: int) -> tuple[Buffer, Buffer]:
    length, positions = keys.shape[-1], plan.scratch(keys.shape, retape.int64)
    if count <= min(length // _HEAP_SHARE, _LARGEST_HEAP):
        plan.launch(heap_select, keys, positions, length, count, **_by_rows(keys))
    elif length <= _SHORT_ROW:
        unsorted, keys = keys, plan.scratch(keys.shape, keys.dtype)
        plan.launch(sort_by_counting, unsorted, (keys, positions), length, **_by_rows(keys))
    else:
        spares = tuple(plan.scratch(keys.shape, like.dtype) for like in (keys, positions))
        bits = 8 * keys.dtype.itemsize
        plan.launch(radix_sort, (keys, positions), spares, length, bits, **_by_rows(keys))
    return keys, positions


@cpu.kernel
def number_repeats(start: int, stop: int, keys: Pointer, out: Pointer, length: int) -> None:
    for row in range(start, stop):
        repeat = out[row * length] = 1
        for i in range(row * length + 1, (row + 1) * length):
            repeat = out[i] = repeat * (keys[i] == keys[i - 1]) + 1


def count_repeats(plan: Plan, keys: Buffer, out: Buffer) -> None:
    plan.launch(number_repeats, keys, out, keys.shape[-1], **_by_rows(keys))


@cpu.kernel
def move_by_index(
    start: int,
    stop: int,
    whole: Pointer,
    indices: Pointer,
    chosen: Pointer,
    length: int,
    count: int,
    gathering: int,
    faults: Pointer,
    code: int,
) -> None:
    for row in range(start, stop):
        for i in range(row * count, (row + 1) * count):
            if not 0 <= indices[i] < length:
                faults[0], faults[1], faults[2] = code, indices[i], length
            elif gathering:
                chosen[i] = whole[row * length + indices[i]]
            else:
                whole[row * length + indices[i]] = chosen[i]


def exchange(plan: Plan, whole: Buffer, indices: Buffer, chosen: Buffer, gathering: bool) -> None:
    settings = whole.shape[-1], chosen.shape[-1], int(gathering), plan.faults, BAD_INDEX
    plan.launch(move_by_index, whole, indices, chosen, *settings, **_by_rows(chosen))


@cpu.kernel
def running_sums(
    start: int,
    stop: int,
    x: Pointer,
    out: Pointer,
    zero: Pointer,
    length: int,
    inner: int,
    reverse: int,
) -> None:
    """A task is a strip of columns. Totals have the type of `zero`."""
    totals, strips = _strip_totals(zero), (inner + _STRIP - 1) // _STRIP
    for task in range(start, stop):
        outer, column = task // strips, task % strips * _STRIP
        at = (outer * length + reverse * (length - 1)) * inner + column
        step, width = -inner if reverse else inner, min(_STRIP, inner - column)
        if inner == 1:
            total = zero[0]
            for i in range(length):
                total += x[at + i * step]
                out[at + i * step] = total
            continue
        for j in range(width):
            totals[j] = 0
        for i in range(length):
            terms, sums = x + (at + i * step), out + (at + i * step)
            for j in range(width):
                totals[j] += terms[j]
                sums[j] = totals[j]


def scan(plan: Plan, x: Buffer, out: Buffer, reverse: bool) -> None:
    outer, length, inner = x.shape
    zero = plan.table(np.zeros(1, np.float64 if x.dtype.is_floating_point else np.int64))
    count = outer * ceil_div(inner, _STRIP)
    grain = ceil_div(_ELEMENTS_PER_CHUNK, length * min(inner, _STRIP))
    plan.launch(running_sums, x, out, zero, length, inner, int(reverse), count=count, grain=grain)


Planners(rank, count_repeats, exchange, scan).declare("cpu")
