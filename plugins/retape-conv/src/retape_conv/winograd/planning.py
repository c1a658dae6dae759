"""Cuts a convolution into chunks whose points are still in the cache when they are next read."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import retape
from retape.plugin import Buffer, Epilogue, Plan, ceil_div
from retape_conv.ops import Window
from retape_conv.winograd import kernels
from retape_conv.winograd.kernels import BLOCK, LANES, MOST_PIXELS
from retape_conv.winograd.matrices import FILTERS, INPUTS, RESULTS, SIDE, TAPS, TILE, Matrix
from retape_matmul.cpu.simd import TILE_ROWS

_POINTS = SIDE * SIDE
_LAST = (0, 2, 3, 1)
_OUTSIDE = -(1 << 40)
_CHUNK_BYTES = 2 << 20  # of points, for each thread
_STRIP_PIXELS = 512
_TRANSFORM_COST = 350  # in multiply-adds
_WORTHWHILE = 0.8  # of the direct method's cost
_FEWEST_CHANNELS = 16


def pays(images: int, weight: Buffer, window: Window) -> bool:
    """Whether the convolution suits the method, and is then expected to be faster."""
    plain = (window.kernel, window.stride, window.dilation) == ((TAPS, TAPS), (1, 1), (1, 1))
    if not plain or window.groups > 1 or weight.dtype is not retape.float32:
        return False
    (outputs, inputs), (height, width) = weight.shape[:2], window.output
    if min(outputs, inputs) < _FEWEST_CHANNELS or 0 in (images, *window.input):
        return False
    if not all(0 <= x < TAPS for x in window.padding):
        return False
    tiles = images * ceil_div(height, TILE) * ceil_div(width, TILE)
    products = _POINTS * ceil_div(tiles, TILE_ROWS) * TILE_ROWS
    transforms = _TRANSFORM_COST * (1 + tiles / inputs + tiles / outputs)
    fits = SIDE * max(width, window.input[1]) <= MOST_PIXELS
    return fits and products + transforms < _WORTHWHILE * images * height * width * TAPS * TAPS


class _Points(NamedTuple):
    memory: Buffer
    per_point: int
    per_block: int

    @staticmethod
    def of(plan: Plan, tiles: int, channels: int) -> _Points:
        """An odd number of cache lines between points spreads them over the cache's sets."""
        per_point = ceil_div(ceil_div(channels, BLOCK) * tiles * BLOCK, 32) * 32 + 16
        memory = plan.scratch((_POINTS * per_point,), retape.float32)
        return _Points(memory, per_point, tiles * BLOCK)


class _Tiling:
    """The windows of an image that `matrix` transforms, in strips.

    A strip is its address, its first pixel, its length, its range of rows of tiles, and its first
    tile. `grid` counts the tiles down and across.
    """

    def __init__(
        self,
        plan: Plan,
        image: Buffer,
        matrix: Matrix,
        grid: Sequence[int] = (1, 1),
        padding: Sequence[int] = (0, 0),
        flipped: bool = False,
    ) -> None:
        self._plan, self._image, self._matrix = plan, image, matrix
        (images, self.channels, height, width), (down, across) = image.shape, grid
        self.tiles, size = images * down * across, len(matrix[0])

        def windows(count: int, before: int, limit: int, scale: int) -> Buffer:
            at = np.add.outer(np.arange(count) * TILE - before, np.arange(size))
            at = at[:, ::-1] if flipped else at
            return plan.table(np.where((0 <= at) & (at < limit), at * scale, _OUTSIDE))

        rows = windows(down, padding[0], height, width)
        self._windows = rows, windows(across, padding[1], width, 1), across
        self._step = _pixel_step(image)
        tall = max(1, _STRIP_PIXELS // (TILE * TILE * across))
        image_of, top = (x.ravel() for x in np.mgrid[:images, :down:tall])
        end = np.minimum(top + tall, down)
        first = np.clip(top * TILE - padding[0], 0, height) * width
        last = np.clip((end - 1) * TILE + size - padding[0], 0, height) * width
        address = image_of * image.strides[0] + first * self._step
        starts = (image_of * down + top) * across
        self._starts: list[int] = [*starts.tolist(), self.tiles]
        self._strips = plan.table(np.stack([address, first, last - first, top, end, starts], 1))

    def chunks(self, tiles: int) -> list[slice]:
        """Runs of strips, each of about this many tiles."""
        strips = len(self._starts) - 1
        count = min(ceil_div(self.tiles, tiles), strips)
        return [slice(i * strips // count, (i + 1) * strips // count) for i in range(count)]

    def tiles_in(self, strips: slice) -> int:
        first, *_, end = self._starts[strips.start : strips.stop + 1]
        return end - first

    def transform(
        self, points: _Points, spreads: bool, channels: slice, strips: slice = slice(None)
    ) -> None:
        start, stop, _ = strips.indices(len(self._starts) - 1)
        first, end, _ = channels.indices(self.channels)
        image, count = self._image.narrow(1, first, end - first), stop - start
        offsets = np.pad(np.arange(end - first) * image.strides[1], (0, LANES), "edge")
        tasks = ceil_div(end - first, BLOCK) * count
        self._plan.launch(
            kernels.transforming(self._matrix, spreads),
            (image, self._plan.table(offsets), end - first, self._step),
            self._windows,
            (self._strips.narrow(0, start, count), count),
            tuple(points),
            count=tasks,
            grain=ceil_div(tasks, 8 * self._plan.workers),
        )


def _pixel_step(image: Buffer) -> int:
    """The distance between pixels; 0 unless they are evenly spaced, and they or channels adjoin."""
    (_, _, height, width), (_, per_channel, per_row, step) = image.shape, image.strides
    step = step if width > 1 else per_row if height > 1 else 1
    even = height == 1 or per_row == width * step
    return step if even and 1 in (step, per_channel) else 0


def _readable(plan: Plan, image: Buffer) -> Buffer:
    return image if _pixel_step(image) else plan.dense(image, order=_LAST)


def _writable(plan: Plan, out: Epilogue) -> Buffer:
    target = out.outputs[0]
    return target if _pixel_step(target) else plan.scratch(target.shape, target.dtype)


def _finish(plan: Plan, results: Buffer, out: Epilogue) -> None:
    if not out.only_stores or results is not out.outputs[0]:
        plan.map(out.function, [results, *out.operands], out.outputs)


def _multiply(
    plan: Plan,
    operands: tuple[_Points, _Points, _Points],
    sizes: tuple[int, int, int],
    *,
    over_tiles: bool = False,
    adding: bool = False,
) -> None:
    """The left operand's rows are its tiles, or its channels if the sum is `over_tiles`."""
    (left, right, result), (rows, columns, terms) = operands, sizes
    block, lane = np.divmod(np.arange(rows if over_tiles else terms), BLOCK)
    channels = block * left.per_block + lane
    tiles = np.arange(terms if over_tiles else rows) * BLOCK
    if over_tiles:
        by_row, by_term, ahead = channels, tiles, tiles + 2 * TILE_ROWS
    else:
        by_row, by_term, ahead = tiles, channels, channels + lane * (TILE_ROWS - 1)
    tables = np.pad(by_row, (0, 2 * TILE_ROWS), "edge"), by_term, ahead
    blocks = ceil_div(columns, BLOCK)
    plan.launch(
        kernels.multiply_points,
        (left.memory, left.per_point, *map(plan.table, tables)),
        tuple(right),
        (*result, plan.table(np.arange(TILE_ROWS) * BLOCK)),
        (blocks, *sizes),
        int(adding),
        count=_POINTS * blocks,
    )


def _cuts(plan: Plan, image: _Tiling, rows: int, columns: int) -> tuple[list[slice], list[slice]]:
    """Chunks of strips and of columns. The filters' points, or else the image's, are kept whole."""
    room = _CHUNK_BYTES * plan.workers // (4 * _POINTS)
    if image.tiles > columns:
        return image.chunks(max(room // (rows + columns), 16 * TILE_ROWS)), [slice(0, columns)]
    width = ceil_div(room // (rows + image.tiles) + 1, BLOCK) * BLOCK
    starts = range(0, columns, width)
    return image.chunks(image.tiles), [slice(x, min(x + width, columns)) for x in starts]


def plan_correlation(
    plan: Plan, x: Buffer, weight: Buffer, out: Epilogue, padding: Sequence[int], *, flipped: bool
) -> None:
    """`weight` has the axes (input channel, output channel, *taps)."""
    results, (inputs, outputs) = _writable(plan, out), weight.shape[:2]
    grid = [ceil_div(size, TILE) for size in results.shape[2:]]
    image = _Tiling(plan, _readable(plan, x), INPUTS, grid, padding)
    filters = _Tiling(plan, _readable(plan, weight), FILTERS, flipped=flipped)
    sums = _Tiling(plan, results, RESULTS, grid)
    chunks, column_chunks = _cuts(plan, image, inputs, outputs)
    tiles, width = max(map(image.tiles_in, chunks)), column_chunks[0].stop
    sizes = (tiles, inputs), (inputs, width), (tiles, width)
    left, right, products = (_Points.of(plan, *size) for size in sizes)
    for columns in column_chunks:
        filters.transform(right, True, columns)
        for strips in chunks:
            if columns.start == 0:
                image.transform(left, True, slice(None), strips)
            counts = image.tiles_in(strips), columns.stop - columns.start, inputs
            _multiply(plan, (left, right, products), counts)
            sums.transform(products, False, columns, strips)
    _finish(plan, results, out)


def plan_weights(plan: Plan, x: Buffer, y: Buffer, out: Epilogue, padding: Sequence[int]) -> None:
    results, inputs, outputs = _writable(plan, out), x.shape[1], y.shape[1]
    grid = [ceil_div(size, TILE) for size in y.shape[2:]]
    image = _Tiling(plan, _readable(plan, x), INPUTS, grid, padding)
    slopes = _Tiling(plan, _readable(plan, y), RESULTS, grid)
    filters = _Tiling(plan, results, FILTERS)
    chunks, column_chunks = _cuts(plan, image, outputs, inputs)
    tiles, width = max(map(image.tiles_in, chunks)), column_chunks[0].stop
    sizes = (tiles, outputs), (tiles, width), (outputs, width)
    left, right, products = (_Points.of(plan, *size) for size in sizes)
    for columns in column_chunks:
        for strips in chunks:
            if columns.start == 0:
                slopes.transform(left, True, slice(None), strips)
            image.transform(right, True, columns, strips)
            counts = outputs, columns.stop - columns.start, image.tiles_in(strips)
            _multiply(
                plan, (left, right, products), counts, over_tiles=True, adding=strips.start > 0
            )
        filters.transform(products, False, columns)
    _finish(plan, results, out)
