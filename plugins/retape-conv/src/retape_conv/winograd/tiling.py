"""An image's windows, and the launches that turn them into points and back."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import retape
from retape.plugin import Buffer, Plan, ceil_div
from retape_conv.winograd import kernels
from retape_conv.winograd.kernels import BLOCK, LANES
from retape_conv.winograd.matrices import FILTERS, POINTS, TAPS, TILE, Matrix

_OUTSIDE = -(1 << 40)
_STRIP_PIXELS, _STRIP_FILTERS = 512, 16


class Points(NamedTuple):
    memory: Buffer
    per_point: int
    per_block: int

    @staticmethod
    def of(plan: Plan, tiles: int, channels: int) -> Points:
        """An odd number of cache lines between points spreads them over the cache's sets."""
        per_point = ceil_div(tiles * BLOCK, 32) * 32 + 16
        memory = plan.scratch((ceil_div(channels, BLOCK) * POINTS * per_point,), retape.float32)
        return Points(memory, per_point, POINTS * per_point)


class Chunk(NamedTuple):
    strips: range
    tiles: range


class Tiling:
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
        stride = min(size, TILE)

        def windows(count: int, before: int, limit: int, scale: int) -> Buffer:
            at = np.add.outer(np.arange(count) * stride - before, np.arange(size))
            at = at[:, ::-1] if flipped else at
            return plan.table(np.where((0 <= at) & (at < limit), at * scale, _OUTSIDE))

        rows = windows(down, padding[0], height, width)
        self._windows = rows, windows(across, padding[1], width, 1), across
        self._step = pixel_step(image)
        tall = (
            _STRIP_FILTERS if matrix is FILTERS else max(1, _STRIP_PIXELS // (TILE * TILE * across))
        )
        image_of, top = (x.ravel() for x in np.mgrid[:images, :down:tall])
        end = np.minimum(top + tall, down)
        first = np.clip(top * stride - padding[0], 0, height) * width
        last = np.clip((end - 1) * stride + size - padding[0], 0, height) * width
        address = image_of * image.strides[0] + first * self._step
        starts = (image_of * down + top) * across
        self._starts: list[int] = [*starts.tolist(), self.tiles]
        self._strips = plan.table(np.stack([address, first, last - first, top, end, starts], 1))
        offsets = np.arange(self.channels) * image.strides[1]
        self._channels = plan.table(np.pad(offsets, (0, LANES), "edge"))
        self.whole = self.chunks(self.tiles)[0]

    @staticmethod
    def of_filters(plan: Plan, weight: Buffer, flipped: bool = False) -> Tiling:
        """Filters that follow each other in memory are one tall image, which transposes faster."""
        (count, channels, _, _), (per_filter, per_channel, *per_tap) = weight.shape, weight.strides
        if (per_filter, *per_tap) != (TAPS * TAPS, TAPS, 1):
            return Tiling(plan, weight, FILTERS, flipped=flipped)
        tall = weight.strided((1, channels, count * TAPS, TAPS), (0, per_channel, *per_tap))
        return Tiling(plan, tall, FILTERS, (count, 1), flipped=flipped)

    def chunks(self, tiles: int) -> list[Chunk]:
        """Runs of strips, each of about this many tiles."""
        strips = len(self._starts) - 1
        count = min(ceil_div(self.tiles, tiles), strips)
        ends = [i * strips // count for i in range(count + 1)]
        return [
            Chunk(range(start, stop), range(self._starts[start], self._starts[stop]))
            for start, stop in itertools.pairwise(ends)
        ]

    def transform(
        self, points: Points, is_input: bool, channels: range, chunk: Chunk, *, by_block: bool
    ) -> None:
        """A thread's share of the tasks is some blocks of channels, or else some strips."""
        count, width = len(chunk.strips), len(channels)
        offsets = self._channels.narrow(0, channels.start, width)
        tasks = ceil_div(width, BLOCK) * count
        self._plan.launch(
            kernels.transforming(self._matrix, is_input),
            (self._image, offsets, width, self._step),
            self._windows,
            (self._strips.narrow(0, chunk.strips.start, count), count, int(by_block)),
            tuple(points),
            count=tasks,
            grain=ceil_div(tasks, 8 * self._plan.workers),
        )


def pixel_step(image: Buffer) -> int:
    """The distance between pixels; 0 unless they are evenly spaced, and they or channels adjoin."""
    (_, _, height, width), (_, per_channel, per_row, step) = image.shape, image.strides
    step = step if width > 1 else per_row if height > 1 else 1
    even = height == 1 or per_row == width * step
    return step if even and 1 in (step, per_channel) else 0
