"""Cuts a convolution into chunks whose points are still in the cache when they are next read."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

import retape
from retape.plugin import Buffer, Epilogue, Plan, ceil_div, cpu
from retape_conv.ops import Window
from retape_conv.winograd import kernels
from retape_conv.winograd.kernels import BLOCK, MOST_PIXELS
from retape_conv.winograd.matrices import INPUTS, POINTS, RESULTS, SIDE, TAPS, TILE
from retape_conv.winograd.repair import plan_repair
from retape_conv.winograd.tiling import Chunk, Points, Tiling, pixel_step
from retape_matmul.cpu.microkernels import TILE_ROWS

_LAST, _SWAPPED = (0, 2, 3, 1), (1, 0, 2, 3)
_CHUNK_BYTES, _FEWEST_TILES = 2 << 20, 48  # of points, for each thread
_SLAB_FILTERS, _SLAB_COLUMNS = 64, 64
_TRANSFORM_COST = 350  # in multiply-adds
_WORTHWHILE = 0.8  # of the direct method's cost
_FEWEST_CHANNELS = 16

_Direct = Callable[[Epilogue], None]
"""Plans the same convolution as a contraction."""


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
    products = POINTS * ceil_div(tiles, TILE_ROWS) * TILE_ROWS
    transforms = _TRANSFORM_COST * (1 + tiles / inputs + tiles / outputs)
    fits = SIDE * max(width, window.input[1]) <= MOST_PIXELS
    return fits and products + transforms < _WORTHWHILE * images * height * width * TAPS * TAPS


def _readable(plan: Plan, image: Buffer) -> Buffer:
    return image if pixel_step(image) else plan.dense(image, order=_LAST)


def _writable(plan: Plan, out: Epilogue) -> Buffer:
    target = out.outputs[0]
    fits = pixel_step(target) and target.is_dense(target.order)
    return target if fits else plan.scratch(target.shape, target.dtype)


def _finish(
    plan: Plan, results: Buffer, unrepaired: Buffer, direct: _Direct, out: Epilogue
) -> None:
    with cpu.only_if(plan, unrepaired):
        direct(Epilogue.storing(results))
    if not out.only_stores or results is not out.outputs[0]:
        plan.map(out.function, [results, *out.operands], out.outputs)


def _multiply(
    plan: Plan,
    operands: tuple[Points, Points, Points],
    rows: range,
    columns: range,
    terms: range,
    *,
    shares: int = 1,
    over_tiles: bool = False,
    adding: bool = False,
) -> None:
    """The left operand's rows are its tiles, or its channels if the sum is `over_tiles`."""
    left, right, result = operands
    block, lane = np.divmod(np.array(rows if over_tiles else terms), BLOCK)
    channels = block * left.per_block + lane
    tiles = np.arange(len(terms if over_tiles else rows)) * BLOCK
    by_row, by_term = (channels, tiles) if over_tiles else (tiles, channels)
    ahead = tiles + 2 * TILE_ROWS if over_tiles else channels + lane * (TILE_ROWS - 1)
    tables = np.pad(by_row, (0, 2 * TILE_ROWS), "edge"), by_term, ahead
    plan.launch(
        kernels.multiply_points,
        (left.memory, left.per_point, *map(plan.table, tables)),
        tuple(right),
        (*result, plan.table(np.arange(TILE_ROWS) * BLOCK)),
        (shares, len(rows), len(columns), len(terms)),
        int(adding),
        count=POINTS * ceil_div(len(columns), BLOCK) * shares,
        grain=ceil_div(4000 * shares, len(rows) * len(terms)),
    )


class _Cuts(NamedTuple):
    """Whichever has fewer points, the image or the filters, is kept whole.

    The other is transformed piece by piece: the image in `chunks`, or the filters in `slabs` and
    `columns`, of which each thread has its own.
    """

    keeps_image: bool
    chunks: list[Chunk]
    slabs: list[Chunk]
    columns: list[range]

    @staticmethod
    def of(plan: Plan, image: Tiling, filters: Tiling) -> _Cuts:
        columns = range(filters.channels)
        if image.tiles > len(columns):
            fitting = _CHUNK_BYTES // (4 * POINTS * (filters.tiles + len(columns)))
            chunks = image.chunks(plan.workers * max(fitting, _FEWEST_TILES))
            return _Cuts(False, chunks, [filters.whole], [columns])
        width, slabs = plan.workers * _SLAB_COLUMNS, filters.chunks(max(_SLAB_FILTERS, image.tiles))
        return _Cuts(True, [image.whole], slabs, [columns[x : x + width] for x in columns[::width]])

    @property
    def largest(self) -> tuple[int, int, int]:
        """The most tiles in a chunk, filters in a slab, and columns."""
        tiles, filters = (max(len(x.tiles) for x in cut) for cut in (self.chunks, self.slabs))
        return tiles, filters, len(self.columns[0])


def plan_correlation(
    plan: Plan,
    x: Buffer,
    weight: Buffer,
    out: Epilogue,
    padding: Sequence[int],
    direct: _Direct,
    *,
    flipped: bool,
) -> None:
    """`weight` has the axes (input channel, output channel, *taps)."""
    results, inputs = _writable(plan, out), range(x.shape[1])
    grid = [ceil_div(size, TILE) for size in results.shape[2:]]
    image = Tiling(plan, _readable(plan, x), INPUTS, grid, padding)
    filters = Tiling.of_filters(plan, _readable(plan, weight), flipped)
    sums = Tiling(plan, results, RESULTS, grid)
    cuts = _Cuts.of(plan, image, filters)
    tiles, k, width = cuts.largest
    sizes = (tiles, len(inputs)), (k, width), (tiles, width)
    left, right, products = (Points.of(plan, *size) for size in sizes)
    for columns, chunk in itertools.product(cuts.columns, cuts.chunks):
        if columns.start == 0:
            image.transform(left, True, inputs, chunk, by_block=False)
        shares = 1 if cuts.keeps_image else min(plan.workers, len(chunk.strips))
        for slab in cuts.slabs:
            if chunk is cuts.chunks[0]:
                filters.transform(right, True, columns, slab, by_block=True)
            ranges, adding = (chunk.tiles, columns, slab.tiles), slab is not cuts.slabs[0]
            _multiply(plan, (left, right, products), *ranges, shares=shares, adding=adding)
        sums.transform(products, False, columns, chunk, by_block=cuts.keeps_image)
    taps = weight.narrow(2, TAPS - 1, TAPS, -1).narrow(3, TAPS - 1, TAPS, -1) if flipped else weight
    _finish(plan, results, plan_repair(plan, x, taps, padding, results), direct, out)


def plan_weights(
    plan: Plan, x: Buffer, y: Buffer, out: Epilogue, padding: Sequence[int], direct: _Direct
) -> None:
    results, outputs = _writable(plan, out), range(y.shape[1])
    grid = [ceil_div(size, TILE) for size in y.shape[2:]]
    image = Tiling(plan, _readable(plan, x), INPUTS, grid, padding)
    slopes = Tiling(plan, _readable(plan, y), RESULTS, grid)
    filters = Tiling.of_filters(plan, results)
    cuts = _Cuts.of(plan, image, filters)
    tiles, height, width = cuts.largest
    sizes = (tiles, len(outputs)), (tiles, width), (height, width)
    left, right, products = (Points.of(plan, *size) for size in sizes)
    for columns, chunk in itertools.product(cuts.columns, cuts.chunks):
        if columns.start == 0:
            slopes.transform(left, True, outputs, chunk, by_block=True)
        image.transform(right, True, columns, chunk, by_block=True)
        for slab in cuts.slabs:
            ranges, adding = (slab.tiles, columns, chunk.tiles), chunk is not cuts.chunks[0]
            _multiply(plan, (left, right, products), *ranges, over_tiles=True, adding=adding)
            if chunk is cuts.chunks[-1]:
                filters.transform(products, False, columns, slab, by_block=True)
    too_many = plan_repair(plan, x.permute(_SWAPPED), y, padding, results.permute(_SWAPPED))
    _finish(plan, results, too_many, direct, out)
