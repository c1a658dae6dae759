"""Sampling images and volumes at given points. It is a composition, so any derivative exists."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import retape
from retape import Tensor
from retape.plugin import check_floating, check_tensors, compute_dtype, export, integers
from retape_indexing import ops
from retape_indexing.ops import Lookup

_CUBIC = -0.75  # the slope of Keys's kernel at 1
_LOOKUP = Lookup("grid_sample", (0, 1, None), trusted=True)
_Tap = tuple[Tensor, Tensor | float]  # a coordinate and its weight


def _inside(x: Tensor, size: int, padding: str, aligned: bool) -> Tensor:
    """Coordinates, moved into the image unless it is padded with zeros."""
    if padding == "reflection":
        low, span = (0, size - 1) if aligned else (-0.5, size)
        phase = (x - low).abs().fmod(2 * span) if span else x * 0
        x = retape.where(phase < span, phase, 2 * span - phase) + low
    if padding == "zeros":
        return x
    return retape.where((x > 0) & (x < size - 1), x, x.detach().nan_to_num().clamp(0, size - 1))


def _keys(distance: Tensor, *, is_near: bool) -> Tensor:
    if is_near:
        return ((_CUBIC + 2) * distance - (_CUBIC + 3)) * distance.square() + 1
    return (((distance - 5) * distance + 8) * distance - 4) * _CUBIC


def _taps(place: Tensor, size: int, mode: str, padding: str, aligned: bool) -> list[_Tap]:
    """Along one axis, for places from -1 to 1."""
    x = (place + 1) / 2 * (size - 1) if aligned else ((place + 1) * size - 1) / 2
    if mode != "bicubic":
        x = _inside(x, size, padding, aligned)
    if mode == "nearest":
        return [(x.round(), 1.0)]
    before = x.detach().floor()
    share = x - before
    if mode == "bilinear":
        return [(before, 1 - share), (before + 1, share)]
    distances = share + 1, share, 1 - share, 2 - share
    return [
        (_inside(before + step, size, padding, aligned), _keys(distance, is_near=step in (0, 1)))
        for step, distance in enumerate(distances, -1)
    ]


@export("F")
def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """The images or volumes at the points of `grid`, whose x, y and z run from -1 to 1."""
    _check(input, grid, mode, padding_mode)
    if input.dtype is not compute_dtype(input.dtype):  # half precision cannot tell pixels apart
        wide = grid_sample(input.float(), grid.float(), mode, padding_mode, align_corners)
        return wide.to(input.dtype)
    sizes, points = input.shape[2:], grid.flatten(1, -2).unsqueeze(1).unbind(-1)[::-1]
    axes = [_taps(*axis, mode, padding_mode, bool(align_corners)) for axis in zip(points, sizes)]
    pixels, shape = input.flatten(2), (*input.shape[:2], points[0].shape[-1])

    def term(corner: Sequence[_Tap]) -> Tensor:
        index: Any = 0
        is_outside: Any = False
        for (x, _), size in zip(corner, sizes):
            beyond = ~((x >= 0) & (x < size))
            index, is_outside = index * size + x.masked_fill(beyond, 0).long(), beyond | is_outside
        values: Tensor = ops.take(pixels, index, lookup=_LOOKUP, shape=shape)
        return values.masked_fill(is_outside, 0) * math.prod(weight for _, weight in corner)

    first, *others = map(term, itertools.product(*axes))
    return sum(others, first).unflatten(2, grid.shape[1:-1])


def _check(x: Tensor, grid: Tensor, mode: str, padding: str) -> None:
    check_tensors("grid_sample", x, grid)
    check_floating("grid_sample", x, grid)
    if mode not in ("bilinear", "nearest", "bicubic"):
        raise ValueError(f"grid_sample: mode {mode!r} is not bilinear, nearest or bicubic")
    if padding not in ("zeros", "border", "reflection"):
        raise ValueError(
            f"grid_sample: padding_mode {padding!r} is not zeros, border or reflection"
        )
    ranks = (4,) if mode == "bicubic" else (4, 5)
    fits = x.ndim in ranks and grid.ndim == x.ndim and grid.shape[-1] == x.ndim - 2
    if not fits or len(grid) != len(x) or 0 in x.shape[2:]:
        raise RuntimeError(
            f"grid_sample: got shapes {list(x.shape)} and {list(grid.shape)}; pass images (N, C, "
            "H, W) with a grid (N, h, w, 2), or unless bicubic, volumes with a grid (N, d, h, w, 3)"
        )


@export("F")
def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The grid with which `grid_sample` applies an affine map, for results of shape `size`."""
    check_tensors("affine_grid", theta)
    shape = integers("affine_grid", size)
    rank = len(shape) - 2
    fits = rank in (2, 3) and theta.shape == (shape[0], rank, rank + 1) and min(shape) > 0
    if not fits or not theta.is_floating_point():
        raise ValueError(
            f"affine_grid: got {theta.dtype.name} {list(theta.shape)} for size {list(shape)}; pass "
            "floats of shape (N, 2, 3) for (N, C, H, W), or (N, 3, 4) for (N, C, D, H, W)"
        )
    *columns, grid = theta.view(len(theta), *[1] * rank, rank, rank + 1).unbind(-1)
    for axis, (column, count) in enumerate(zip(columns, reversed(shape[2:]))):
        end = (count > 1) * (1 if align_corners else 1 - 1 / count)
        places = retape.linspace(-end, end, count, dtype=theta.dtype, device=theta.device)
        grid = grid + column * places.view(count, *[1] * (axis + 1))
    return grid
