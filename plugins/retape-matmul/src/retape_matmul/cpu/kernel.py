"""One task of a contraction: a block of rows and columns, over one part of K.

A block of the right operand is packed into panels that stay in the L2 cache, while a tile's rows
of the left operand, packed or in place, stay in L1.

An operand is (pointer, batch offsets, line offsets, term offsets, line run, term run). Its lines
are its rows or columns, and a run says how many neighbours are contiguous. The result has the same
form, with rows for terms. Offsets repeat their last entry `PADDING` times, so that no tile or
vector has a special end.
"""

from __future__ import annotations

from typing import Any

from retape.plugin import Pointer, cpu
from retape_matmul.cpu.microkernels import (
    TILE_ROWS,
    TILE_VECTORS,
    copy_lanes,
    copy_vector,
    lanes_of,
    multiply_tile,
    store_first,
    transpose_runs,
)

MOST_TERMS = 288
MOST_BLOCK_BYTES = 256 << 10  # which lie on the stack, and a thread may have only twice that
PADDING = 16
STREAMS = 4
PACKED_TERM = max(8, cpu.VECTOR_BYTES // 4)  # elements between the terms of a tile's packed rows

_GROUP = 8 * TILE_ROWS  # rows that are packed together, so that whole cache lines are used
_TILE_BYTES = TILE_VECTORS * cpu.VECTOR_BYTES
_right_memory = cpu.stack_memory(MOST_BLOCK_BYTES + PADDING * _TILE_BYTES)
_left_memory = cpu.stack_memory(8 * PACKED_TERM * MOST_TERMS * _GROUP // TILE_ROWS)
_tile_memory = cpu.stack_memory(TILE_ROWS * _TILE_BYTES)


@cpu.inline
def _pack_runs(
    source: Pointer, operand: Any, block: Any, width: int, stride: int, target: Pointer
) -> None:
    """Copy runs of lines into panels of `width` lines, in which terms lie `stride` apart."""
    (first, count, first_term, block_k), run, lanes = block, operand[4], lanes_of(source)
    lines, terms, passed = operand[2] + first, operand[3] + first_term, first % run
    for start in range(0, block_k, 8):  # a few terms at once give the prefetcher several streams
        panel, line, place, left = target, 0, 0, run - passed
        while line < count:
            lane = place & (lanes - 1)
            length = min(lanes - lane, left, width - place, count - line)
            origin, vector = source + (lines[line] - lane), panel + (place - lane)
            if length == lanes:
                for k in range(start, min(start + 8, block_k)):
                    copy_vector(origin + terms[k], vector + k * stride)
            else:
                for k in range(start, min(start + 8, block_k)):
                    copy_lanes(origin + terms[k], lane, lane + length, vector + k * stride)
            line, place, left = line + length, place + length, left - length or run
            if place == width:
                panel, place = panel + block_k * stride, 0


@cpu.inline
def _pack_across(source: Pointer, operand: Any, block: Any, target: Pointer) -> None:
    """Pack lines that are not contiguous: by transposing if terms are, or else one by one."""
    (first, count, first_term, block_k), run, lanes = block, operand[5], lanes_of(source)
    terms, width, passed = operand[3] + first_term, TILE_VECTORS * lanes, first_term % run
    for line in range(0, count, lanes):
        lines, place = operand[2] + (first + line), line & (width - 1)
        vector = target + ((line - place) * block_k + place)
        k, left = 0, run - passed
        while run > 2 and k < block_k:
            length = min(lanes, left, block_k - k)
            transpose_runs(source + terms[k], lines, length, vector + k * width, width)
            k, left = k + length, left - length or run
        for term in range(k, block_k):
            row = source + terms[term]
            for lane in range(lanes):
                vector[term * width + lane] = row[lines[lane]]


@cpu.inline
def _multiply_rows(
    left: Any,
    panels: Pointer,
    block: Any,
    out: Pointer,
    result: Any,
    rows: Any,
    spare: Any,
    streams: Any,
) -> None:
    """One tile of rows, times every panel of a packed block.

    The panels take turns to prefetch: each of the streams, and then rows of the next tile.
    """
    (first, count, block_k, adding), (row, live), (tile, tile_rows) = block, rows, spare
    (a, a_rows, a_terms, next_a, next_rows), lanes = left, lanes_of(out)
    columns, out_rows, run = result[2] + first, result[3] + row, result[4]
    width, room, turn = TILE_VECTORS * lanes, run - first % run, 0
    for column in range(0, count, width):
        length = min(width, count - column)
        whole = length <= room and length & (lanes - 1) == 0
        multiply_tile(
            (a, a_rows, a_terms, streams[0][turn] + streams[2], streams[3])
            if turn < streams[1]
            else (a, a_rows, a_terms, next_a + next_rows[turn], a_terms),
            (panels + column * block_k, block_k, (length + lanes - 1) // lanes),
            (out + columns[column], out_rows, live, adding)
            if whole
            else (tile, tile_rows, live, False),
        )
        for i in range(0 if whole else live):
            line, sums = out + out_rows[i], tile + i * width
            if length <= room:
                for j in range(0, length, lanes):
                    store_first(sums + j, length - j, line + (columns[column] + j), adding)
                continue
            for j in range(length):
                at = columns[column + j]
                line[at] = line[at] + sums[j] if adding else sums[j]
        room, turn = room - width, turn + 1 if turn + 1 < TILE_ROWS else 0
        if room <= 0:
            room = run - -room % run


@cpu.inline
def _span(size: int, step: int, piece: int, pieces: int) -> tuple[int, int]:
    """One of several nearly equal pieces, which start at multiples of `step`."""
    if pieces == 1:  # dividing would take much of a small matrix's time
        return 0, size
    steps = (size + step - 1) // step
    return piece * steps // pieces * step, min((piece + 1) * steps // pieces * step, size)


@cpu.kernel
def contract(
    start: int,
    stop: int,
    left: Any,
    right: Any,
    result: Any,
    sizes: Any,
    cuts: Any,
    iotas: Any,
    packs_left: int,
    streams: Any,
    finishes: int,
    finish: Any,
) -> None:
    """`cuts` counts parts of K, blocks in each part, and blocks of rows and of columns.

    `iotas` holds the offsets of a packed tile's rows and terms, of a spare tile's rows, and of
    what each term prefetches from one of the `streams`.
    If the task `finishes`, it runs the epilogue `finish` on each group of rows that is complete.
    """
    (batches, rows, columns, terms), (parts, blocks, row_blocks, column_blocks) = sizes, cuts
    panels, packed = _right_memory(result[0]), _left_memory(result[0])
    spare, width = (_tile_memory(result[0]), iotas[2]), TILE_VECTORS * lanes_of(panels)
    for task in range(start, stop):
        rest, row_block = divmod(task, row_blocks)
        rest, column_block = divmod(rest, column_blocks)
        part, batch = divmod(rest, batches)
        top, bottom = _span(rows, TILE_ROWS, row_block, row_blocks)
        first, end = _span(columns, width, column_block, column_blocks)
        a, b = left[0] + left[1][batch], right[0] + right[1][batch]
        out = result[0] + result[1][part * batches + batch]
        for block in range(blocks):
            k, k_end = _span(terms, 1, part * blocks + block, parts * blocks)
            block_k = k_end - k
            if right[4] > 2 and right[4] >= min(right[5], lanes_of(b)):
                _pack_runs(b, right, (first, end - first, k, block_k), width, width, panels)
            else:
                _pack_across(b, right, (first, end - first, k, block_k), panels)
            for group in range(top, bottom, _GROUP):
                count = min(_GROUP, bottom - group)
                if packs_left:
                    _pack_runs(a, left, (group, count, k, block_k), TILE_ROWS, PACKED_TERM, packed)
                for row in range(group, group + count, TILE_ROWS):
                    tile = packed + (row - group) // TILE_ROWS * block_k * PACKED_TERM
                    _multiply_rows(
                        (tile, iotas[0], iotas[1], tile, iotas[0])
                        if packs_left
                        else (a, left[2] + row, left[3] + k, a, left[2] + (row + TILE_ROWS)),
                        panels,
                        (first, end - first, block_k, block > 0),
                        out,
                        result,
                        (row, min(TILE_ROWS, bottom - row)),
                        spare,
                        (streams[0], streams[1], row * streams[2] + k_end * streams[3], iotas[3]),
                    )
                if finishes and block == blocks - 1:
                    origin = (batch * rows + group) * columns
                    if column_blocks == 1:
                        cpu.call(finish, origin, origin + count * columns)
                    else:
                        for line in range(origin, origin + count * columns, columns):
                            cpu.call(finish, line + first, line + end)
