"""Images to points and back, and the products between points.

Points have the axes (block of channels, point, tile, channel in the block). A block is as wide as
the contraction's tile, so the products read them in place.
"""

from __future__ import annotations

import functools
from typing import Any

from retape.plugin import Pointer, cpu
from retape_conv.winograd import transforms
from retape_conv.winograd.matrices import POINTS, Matrix
from retape_conv.winograd.transforms import store_lanes, store_runs
from retape_matmul.cpu.microkernels import (
    TILE_ROWS,
    TILE_VECTORS,
    copy_lanes,
    multiply_tile,
    transpose_runs,
)

LANES = cpu.VECTOR_BYTES // 4
BLOCK = TILE_VECTORS * LANES
MOST_PIXELS = 4096  # of a strip
STRIP_WORDS = 6

_strip_memory = cpu.stack_memory((1 + MOST_PIXELS + LANES) * cpu.VECTOR_BYTES)


@cpu.inline
def _load(image: Pointer, channels: Pointer, live: int, step: int, count: int, to: Pointer) -> None:
    """Pixels that lie `step` apart, as vectors of channels."""
    if step == 1:
        for at in range(0, count, LANES):
            transpose_runs(image + at, channels, min(LANES, count - at), to + at * LANES, LANES)
    else:
        for at in range(count):
            copy_lanes(image + (at * step + channels[0]), 0, live, to + at * LANES)


@cpu.inline
def _store(
    image: Pointer, channels: Pointer, live: int, step: int, count: int, of: Pointer
) -> None:
    if step == 1:
        for at in range(0, count, LANES):
            store_runs(of + at * LANES, image + at, channels, min(LANES, count - at))
    else:
        for at in range(count):
            store_lanes(of + at * LANES, image + (at * step + channels[0]), live)


@functools.cache
def transforming(matrix: Matrix, is_input: bool) -> Any:
    transform, size = transforms.transform(matrix, is_input), len(matrix[0])

    def transform_strips(
        start: int, stop: int, image: Any, windows: Any, strips: Any, points: Any
    ) -> None:
        """A task is a block of channels in a strip, which is some rows of one image's tiles."""
        (origin, offsets, channels, step), (rows, columns, across) = image, windows
        (table, count, by_block), (values, per_point, per_block) = strips, points
        pixels, blocks = _strip_memory(origin) + LANES, (channels + BLOCK - 1) // BLOCK
        for lane in range(-LANES, 0):
            pixels[lane] = 0
        for task in range(start, stop):
            block, index = divmod(task, count) if by_block else (task % blocks, task // blocks)
            strip = table + index * STRIP_WORDS
            source, first, length = origin + strip[0], strip[1], strip[2]
            for lane in range(0, min(BLOCK, channels - block * BLOCK), LANES):
                channel = block * BLOCK + lane
                live = min(LANES, channels - channel)
                if is_input:
                    _load(source, offsets + channel, live, step, length, pixels)
                tile = values + (block * per_block + (strip[5] - table[5]) * BLOCK + lane)
                for row in range(strip[3], strip[4]):
                    for column in range(across):
                        ys, xs = rows + row * size, columns + column * size
                        transform(pixels, ys, xs, first, tile, per_point)
                        tile = tile + BLOCK
                if not is_input:
                    _store(source, offsets + channel, live, step, length, pixels)

    return cpu.kernel(transform_strips)


@cpu.kernel
def multiply_points(
    start: int, stop: int, left: Any, right: Any, result: Any, sizes: Any, adding: int
) -> None:
    """A task is one share of the rows, times one block of columns, at one point.

    `left` has the offsets of its rows, of its terms, and of what each term prefetches.
    """
    (a, a_per_point, a_rows, a_terms, ahead), (shares, rows, columns, terms) = left, sizes
    for task in range(start, stop):
        rest, point = divmod(task, POINTS)
        share, block = divmod(rest, (columns + BLOCK - 1) // BLOCK)
        lines, bottom = a + point * a_per_point, (share + 1) * rows // shares
        panel = right[0] + (point * right[1] + block * right[2])
        out = result[0] + (point * result[1] + block * result[2])
        vectors = (min(BLOCK, columns - block * BLOCK) + LANES - 1) // LANES
        for row in range(share * rows // shares, bottom, TILE_ROWS):
            multiply_tile(
                (lines, a_rows + row, a_terms, lines + a_rows[row + TILE_ROWS], ahead),
                (panel, terms, vectors),
                (out + row * BLOCK, result[3], min(TILE_ROWS, bottom - row), adding != 0),
            )
