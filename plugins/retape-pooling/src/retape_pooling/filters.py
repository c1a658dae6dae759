"""Bicubic and antialiased resampling, in which an output cell is a weighted sum of a window."""

from __future__ import annotations

import math

import retape
from retape import Tensor


def _triangle(distance: Tensor) -> Tensor:
    return (1 - distance).clamp(min=0)


def _cubic(distance: Tensor, slope: float) -> Tensor:
    """Keys' kernel (1981), which has this slope at a distance of 1."""
    near = ((slope + 2) * distance - (slope + 3)) * distance * distance + 1
    far = slope * (((distance - 5) * distance + 8) * distance - 4)
    return retape.where(distance < 1, near, far.masked_fill(distance >= 2, 0))


def _range(count: int, like: Tensor) -> Tensor:
    return retape.arange(count, dtype=retape.float64, device=like.device)


def _summed(
    x: Tensor, dim: int, cells: Tensor, weights: Tensor, unused: Tensor | None = None
) -> Tensor:
    """The last three have a row for each output cell. Cells beyond an edge stand for that edge."""
    indices, shape = (
        cells.long().clamp(0, x.shape[dim] - 1),
        (*cells.shape, *[1] * (x.ndim - 1 - dim)),
    )
    terms = x.index_select(dim, indices.flatten()).unflatten(dim, cells.shape)
    terms = terms if unused is None else terms.masked_fill(unused.view(shape), 0)  # may be NaN
    return (terms * weights.to(x.dtype).view(shape)).sum(dim + 1)


def cubic(x: Tensor, dim: int, count: int, step: float, shift: float) -> Tensor:
    sources = ((_range(count, x) + shift) * step - shift).unsqueeze(1)
    cells = sources.floor() + _range(4, x) - 1
    return _summed(x, dim, cells, _cubic((cells - sources).abs(), -0.75))


def antialiased(x: Tensor, dim: int, count: int, step: float, is_cubic: bool) -> Tensor:
    """As in Pillow, the filter widens as the axis shrinks, and ends at the edges."""
    width = max(step, 1)
    reach, centers = width * (2 if is_cubic else 1), ((_range(count, x) + 0.5) * step).unsqueeze(1)
    cells = (centers - reach + 0.5).floor().clamp(min=0) + _range(2 * math.ceil(reach) + 1, x)
    unused = cells >= (centers + reach + 0.5).floor().clamp(max=x.shape[dim])
    distances = (cells + 0.5 - centers).abs() / width
    weights = (_cubic(distances, -0.5) if is_cubic else _triangle(distances)).masked_fill(unused, 0)
    return _summed(x, dim, cells, weights / weights.sum(1, keepdim=True), unused)
