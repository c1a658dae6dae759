"""PyTorch's functions that choose elements: extremes, order statistics and sorting."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, overload

import retape
from retape import Tensor, return_types
from retape.plugin import Op
from retape_reductions import ops
from retape_reductions.arguments import (
    Axes,
    check_inhabited,
    dropped,
    one_dim,
    public,
    reduce,
    some_dims,
)


def _extreme(name: str, op: Op, x: Tensor, dim: Axes, keepdim: bool) -> Tensor:
    dims = some_dims(name, x, dim)
    check_inhabited(name, x, dim, dims)
    return reduce(op, x, dims, keepdim, nan_wins=name != op.name)


@public()
def amax(input: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor:
    """The largest value along `dim`. Ties share the gradient."""
    return _extreme("amax", ops.amax, input, dim, keepdim)


@public()
def amin(input: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor:
    """The smallest value along `dim`. Ties share the gradient."""
    return _extreme("amin", ops.amin, input, dim, keepdim)


def _choose(name: str, op: Op, x: Tensor, dim: int | None, keepdim: bool) -> list[Tensor]:
    """One value from each row, and its index."""
    dims = one_dim(name, x, dim)
    check_inhabited(name, x, dim, dims)
    return [dropped(result, dims, keepdim) for result in op(x, dims=dims)]


@public()
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of the first largest element along `dim`, or in the flattened tensor."""
    return _choose("argmax", ops.max, input.detach(), dim, keepdim)[1]


@public()
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of the first smallest element along `dim`, or in the flattened tensor."""
    return _choose("argmin", ops.min, input.detach(), dim, keepdim)[1]


def _three_forms(
    along: Op, overall: Op, pairwise: Callable[[Tensor, Tensor], Tensor], x: Tensor, *rest: Any
) -> Any:
    name, (dim, keepdim, other) = along.name, rest
    if isinstance(dim, Tensor) and other is None:
        dim, other = None, dim
    if dim is not None and other is None:
        return getattr(return_types, name)(*_choose(name, along, x, dim, keepdim))
    if dim is not None or keepdim:
        raise TypeError(f"{name}: pass nothing, or dim and perhaps keepdim, or a second tensor")
    return _extreme(name, overall, x, None, False) if other is None else pairwise(x, other)


@overload
def max(input: Tensor, other: Tensor = ...) -> Tensor: ...
@overload
def max(input: Tensor, dim: int, keepdim: bool = False) -> return_types.max: ...
@public()  # type: ignore[misc]
def max(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Any = None) -> Any:
    """The largest element; the largest along `dim`, with indices; or the larger of two tensors."""
    return _three_forms(ops.max, ops.amax, retape.maximum, input, dim, keepdim, other)


@overload
def min(input: Tensor, other: Tensor = ...) -> Tensor: ...
@overload
def min(input: Tensor, dim: int, keepdim: bool = False) -> return_types.min: ...
@public()  # type: ignore[misc]
def min(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Any = None) -> Any:
    """The smallest element; the smallest along `dim`, with indices; or the smaller of two."""
    return _three_forms(ops.min, ops.amin, retape.minimum, input, dim, keepdim, other)
