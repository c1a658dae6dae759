"""Differences and integrals of sampled functions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import retape
from retape import Tensor
from retape.plugin import (
    TensorOrNumber,
    check_tensors,
    dimension,
    dimensions,
    export,
    integer,
    number,
)


def _axis(name: str, x: Tensor, dim: int) -> int:
    check_tensors(name, x)
    if not x.ndim:
        raise RuntimeError(f"{name}: a 0-d tensor has no dimension to work along; unsqueeze it")
    return dimension(name, dim, x.ndim)


def _neighbours(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """All but the last, and all but the first."""
    pairs = max(x.shape[dim] - 1, 0)
    return x.narrow(dim, 0, pairs), x.narrow(dim, x.shape[dim] - pairs, pairs)


@export("retape", "Tensor")
def diff(
    input: Tensor,
    n: int = 1,
    dim: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Tensor:
    """Each element minus the one before it, `n` times over."""
    dim = _axis("diff", input, dim)
    if integer("diff", n) < 0:
        raise RuntimeError(f"diff: the order n must be at least 0, not {n}")
    if not n:
        return input.clone()
    parts = [x for x in (prepend, input, append) if x is not None]
    x = retape.cat(parts, dim) if len(parts) > 1 else input
    for _ in range(min(n, x.shape[dim] + 1)):
        before, after = _neighbours(x, dim)
        x = after ^ before if x.dtype is retape.bool else after - before
    return x


def _slope(y: Tensor, spacing: TensorOrNumber, edge_order: int) -> Tensor:
    """Along the last dimension: the slope of the parabola through each point and two others."""
    if isinstance(spacing, Tensor) and spacing.ndim:
        if spacing.shape != y.shape[-1:]:
            raise RuntimeError(
                f"gradient: expected {y.shape[-1]} coordinates, got shape {list(spacing.shape)}"
            )
        widths = diff(spacing)
        chords, share = diff(y) / widths, widths[:-1] / (widths[:-1] + widths[1:])
    else:
        chords = diff(y) / spacing
        share = chords.new_full((1,), 0.5)
    before, after = _neighbours(chords, -1)
    bend, first, last = after - before, chords[..., :1], chords[..., -1:]
    if edge_order == 2:
        first, last = first - bend[..., :1] * share[:1], last + bend[..., -1:] * (1 - share[-1:])
    return retape.cat([first, before + bend * share, last], -1)


@export("retape")
def gradient(
    input: Tensor,
    *,
    spacing: TensorOrNumber | Sequence[TensorOrNumber] | None = None,
    dim: int | Sequence[int] | None = None,
    edge_order: int = 1,
) -> tuple[Tensor, ...]:
    """The derivative along each `dim`, by central differences.

    `spacing` is one step for all, or for each dimension a step or a vector of coordinates.
    """
    check_tensors("gradient", input)
    if input.dtype in (retape.bool, retape.uint8):
        raise RuntimeError(f"gradient: {input.dtype.name} has no differences; use .float()")
    if edge_order not in (1, 2):
        raise RuntimeError(f"gradient: edge_order must be 1 or 2, not {edge_order}")
    dims = range(input.ndim) if dim is None else dimensions("gradient", dim, input.ndim)
    steps: Any = 1 if spacing is None else spacing
    steps = steps if isinstance(steps, list | tuple) else [number("gradient", steps)] * len(dims)
    if len(steps) != len(dims):
        raise RuntimeError(f"gradient: expected {len(dims)} spacings, got {len(steps)}")
    if any(input.size(d) <= edge_order for d in dims):
        raise RuntimeError(
            f"gradient: each dimension needs {edge_order + 1} points, got {list(input.shape)}"
        )
    return tuple(
        _slope(input.movedim(d, -1), step, edge_order).movedim(-1, d)
        for d, step in zip(dims, steps)
    )


def _trapezoids(
    name: str, y: Tensor, x: Tensor | None, dx: float | None, dim: int
) -> tuple[Tensor, int]:
    """The area over each interval, and the dimension that they lie along."""
    dim = _axis(name, y, dim) - y.ndim
    if x is not None and dx is not None:
        raise TypeError(f"{name}: got both x and dx; pass one")
    check_tensors(name, y if x is None else x)
    if retape.bool in (y.dtype, y.dtype if x is None else x.dtype):
        raise RuntimeError(f"{name}: cannot integrate bool tensors; use .float()")
    before, after = _neighbours(y, dim)
    if x is None:
        return (before + after) * (number(name, 1 if dx is None else dx) / 2), dim
    if x.ndim == 1:
        if len(x) != y.shape[dim]:
            raise RuntimeError(f"{name}: there are {y.shape[dim]} samples but {len(x)} points x")
        x = x.view(len(x), *[1] * (-dim - 1))
    x = x.view((1,) * (y.ndim - x.ndim) + tuple(x.shape))
    return (before + after) * diff(x, dim=dim) / 2, dim


@export("retape", "retape.trapz")
def trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1
) -> Tensor:
    """The integral by the trapezoidal rule, of samples at the points `x` or `dx` apart."""
    areas, dim = _trapezoids("trapezoid", y, x, dx, dim)
    return areas.sum(dim)


@export("retape")
def cumulative_trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1
) -> Tensor:
    """`trapezoid` up to each point but the first."""
    areas, dim = _trapezoids("cumulative_trapezoid", y, x, dx, dim)
    return areas.cumsum(dim)
