"""Resizing with a filter that widens as the image shrinks, so that nothing aliases.

For RGB photos this is the arithmetic of Pillow 13, and gives its pixels several times as fast:
22-bit weights, one axis at a time, rounding to bytes after each. Both passes mix whole rows, which
vectorises; the horizontal one works on the transposed image.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

import retape
from retape import Tensor
from retape.plugin import Buffer, Plan, Pointer, Spec, ceil_div, cpu, op
from retape_vision.transforms._images import Box, InterpolationMode, floating, rounded

_BITS = 22
_BLOCK = 16  # pixels in a cache line
_GRID = 64  # sides are padded to a multiple of this, so that random crops share a few plans
_SPAN = 512  # pixels of a row that are summed at a time


def _cubic(x: NDArray[Any], a: float = -0.5) -> Any:
    """Keys's kernel."""
    return np.where(x < 1, ((a + 2) * x - (a + 3)) * x * x + 1, (((x - 5) * x + 8) * x - 4) * a)


# How far each filter reaches, and its weight at a distance below that.
FILTERS: dict[InterpolationMode, tuple[int, Callable[[NDArray[Any]], NDArray[Any]]]] = {
    InterpolationMode.BILINEAR: (1, lambda x: 1 - x),
    InterpolationMode.BICUBIC: (2, _cubic),
}


def _taps(length: int, count: int, mode: InterpolationMode) -> tuple[NDArray[Any], NDArray[Any]]:
    """For each of `count` new cells, a run of the `length` old ones, and their weights."""
    (radius, shape), step = FILTERS[mode], length / count
    stretch = max(step, 1.0)
    reach, centres = radius * stretch, (np.arange(count)[:, None] + 0.5) * step
    taps = min(math.ceil(2 * reach), length)
    cells = np.clip((centres - reach + 0.5).astype(np.int64), 0, length - taps) + np.arange(taps)
    distances = np.abs(cells - centres + 0.5) * (1 / stretch)
    weights = np.where(distances < radius, shape(distances), 0)
    return cells, weights / weights.cumsum(1)[:, -1:]


def _aliased_taps(length: int, count: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """The same for PyTorch's plain bicubic, which is sharper and always takes four cells."""
    centres = (np.arange(count)[:, None] + 0.5) * (length / count) - 0.5
    cells = np.floor(centres).astype(np.int64) + np.arange(-1, 3)
    return cells.clip(0, length - 1), _cubic(np.abs(cells - centres), a=-0.75)


def resize_tensor(
    img: Tensor, size: tuple[int, int], mode: InterpolationMode, antialias: bool
) -> Tensor:
    """Bicubic, or antialiased bilinear: the ways that `interpolate` lacks."""
    values = floating(img)
    for count in reversed(size):
        length = values.shape[-1]
        cells, weights = _taps(length, count, mode) if antialias else _aliased_taps(length, count)
        neighbours = values[..., retape.tensor(cells, device=img.device)]
        values = (neighbours * values.new_tensor(weights)).sum(-1).mT
    return rounded(values.contiguous(), img.dtype)


@functools.lru_cache(maxsize=2048)
def _fixed_taps(length: int, count: int, mode: InterpolationMode) -> Tensor:
    """A row for each new cell: its first old cell, then the weights in fixed point."""
    cells, weights = _taps(length, count, mode)
    fixed = np.trunc(weights * 2**_BITS + np.copysign(0.5, weights))
    return retape.from_numpy(np.hstack([cells[:, :1], fixed]).astype(np.int32))


_sums = cpu.stack_memory(3 * 4 * _SPAN)


@cpu.kernel
def _transpose(start: int, stop: int, x: Pointer, out: Pointer, rows: int, columns: int) -> None:
    for top in range(start * _BLOCK, min(stop * _BLOCK, rows), _BLOCK):
        height = min(_BLOCK, rows - top)
        for column in range(columns):
            source, target = x + (top * columns + column), out + (column * rows + top)
            for row in range(height):
                target[row] = source[row * columns]


@cpu.inline
def _byte(total: int) -> Any:
    return np.int32(min(max(total, 0), (256 << _BITS) - 1) >> _BITS)


@cpu.kernel
def _mix_rows(
    start: int, stop: int, x: Pointer, out: Pointer, table: Pointer, taps: int, width: int
) -> None:
    red = _sums(table)
    green, blue = red + _SPAN, red + 2 * _SPAN
    for row in range(start, stop):
        entry = table + row * (1 + taps)
        for left in range(0, width, _SPAN):
            span = min(_SPAN, width - left)
            for i in range(span):
                red[i] = green[i] = blue[i] = 1 << (_BITS - 1)
            for tap in range(taps):
                source, weight = x + ((entry[0] + tap) * width + left), entry[1 + tap]
                for i in range(span):
                    red[i] += (source[i] & 255) * weight
                    green[i] += (source[i] >> 8 & 255) * weight
                    blue[i] += (source[i] >> 16 & 255) * weight
            target = out + (row * width + left)
            for i in range(span):
                target[i] = _byte(red[i]) | _byte(green[i]) << 8 | _byte(blue[i]) << 16


@op()
def _resample(pixels: Spec, down: Spec, across: Spec, *, down_first: bool) -> Spec:
    """Apply `_fixed_taps` to a dense int32 matrix, whose bytes are red, green, blue and padding."""
    return pixels.like((down.shape[0], across.shape[0]))


@_resample.planner("cpu")
def _plan(
    plan: Plan, pixels: Buffer, down: Buffer, across: Buffer, out: Buffer, *, down_first: bool
) -> None:
    # A loader's processes already fill the cores, so each launch is one task.
    def turned(x: Buffer, out: Buffer | None = None) -> Buffer:
        out, blocks = out or plan.scratch(x.shape[::-1], x.dtype), ceil_div(x.shape[0], _BLOCK)
        plan.launch(_transpose, x, out, *x.shape, count=blocks, grain=blocks)
        return out

    def mixed(x: Buffer, table: Buffer, out: Buffer | None = None) -> Buffer:
        (rows, entry), width = table.shape, x.shape[1]
        out = out or plan.scratch((rows, width), x.dtype)
        plan.launch(_mix_rows, x, out, table, entry - 1, width, count=rows, grain=rows)
        return out

    if down_first:
        turned(mixed(turned(mixed(pixels, down)), across), out)
    else:
        mixed(turned(mixed(turned(pixels), across)), down, out)


def resize_photo(
    photo: Image.Image, box: Box, size: tuple[int, int], mode: InterpolationMode
) -> Image.Image:
    """Crop an RGB image and resize it with one of `FILTERS`."""
    top, left, height, width = box
    rows, columns = (ceil_div(side, _GRID) * _GRID for side in (height, width))
    padded = photo.crop((left, top, left + columns, top + rows)).tobytes("raw", "RGBX")
    pixels = _resample(
        retape.from_numpy(np.frombuffer(padded, np.int32).reshape(rows, columns)),
        _fixed_taps(height, size[0], mode),
        _fixed_taps(width, size[1], mode),
        down_first=height - size[0] > max(2 * (width - size[1]), 0),  # as Pillow chooses
    )
    resized = Image.frombytes("RGB", size[::-1], pixels.numpy(), "raw", "RGBX")
    resized.info = photo.info.copy()
    return resized
