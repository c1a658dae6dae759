"""PyTorch's functions that choose elements: extremes, order statistics and sorting."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, overload

import retape
from retape import Tensor, return_types
from retape.plugin import Op, dimension, integer, reshaped
from retape_reductions import ops, ordering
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
    return reduce(op, x, dims, keepdim, nan_wins=name in ("max", "min"))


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
    along: Op,
    overall: Op,
    pairwise: Callable[[Tensor, Tensor], Tensor],
    x: Tensor,
    dim: Any,
    keepdim: bool,
    other: Tensor | None,
) -> Any:
    name = along.name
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


def _along(op: Op, x: Tensor, dim: int, **attributes: Any) -> list[Tensor]:
    """Run an ordering op, to which a 0-d tensor is a row of one."""
    dim = dimension(op.name, dim, x.ndim)
    if x.ndim:
        return list(op(x, dim=dim, **attributes))
    return [reshaped(result, ()) for result in op(x.reshape(1), dim=0, **attributes)]


def _order_statistic(op: Op, x: Tensor, dim: int, keepdim: bool) -> list[Tensor]:
    dims = one_dim(op.name, x, dim)
    check_inhabited(op.name, x, dim, dims)
    return [dropped(result, dims, keepdim) for result in _along(op, x, dim)]


@overload
def median(input: Tensor) -> Tensor: ...
@overload
def median(input: Tensor, dim: int, keepdim: bool = False) -> return_types.median: ...
@public()
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The lower median of all elements; or that along `dim`, with indices."""
    if dim is not None:
        return return_types.median(*_order_statistic(ordering.median, input, dim, keepdim))
    if keepdim:
        raise TypeError("median: keepdim needs a dim; pass one")
    return reshaped(ordering.shared_median(input.reshape(input.numel())), ())


@public()
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> return_types.mode:
    """The smallest of the most frequent values along `dim`, and its last index."""
    return return_types.mode(*_order_statistic(ordering.mode, input, dim, keepdim))


@public()
def sort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False
) -> return_types.sort:
    """The values in order along `dim`, and their indices. Always stable; NaN is largest."""
    return return_types.sort(*_along(ordering.sort, input, dim, descending=bool(descending)))


@public()
def argsort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False
) -> Tensor:
    """The indices that `sort` gives."""
    return sort(input.detach(), dim, descending).indices


@public()
def topk(
    input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> return_types.topk:
    """The `k` largest or smallest values along `dim`, and their indices. Always in order."""
    size = (input.shape or (1,))[dimension("topk", dim, input.ndim)]
    if not 0 <= (count := integer("topk", k)) <= size:
        raise RuntimeError(f"topk: k={k} is out of range; dimension {dim} has {size} elements")
    count = count if input.ndim else 1
    chosen = _along(ordering.topk, input, dim, descending=bool(largest), count=count)
    return return_types.topk(*chosen)
