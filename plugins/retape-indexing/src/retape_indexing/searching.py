"""Finding places in sorted sequences, and distinct elements."""

from __future__ import annotations

import math
from typing import Any

import retape
from retape import Tensor
from retape.plugin import (
    Scalar,
    TensorOrNumber,
    check_tensors,
    dimension,
    elementwise,
    export,
    promote,
)
from retape.plugin import scalar as s


@elementwise()
def advance(count: Scalar, element: Scalar, value: Scalar, *, step: int, right: bool) -> Scalar:
    """`count` plus `step`, if the value goes after the element. NaN goes after everything."""
    passed = (element <= value if right else element < value) | s.isnan(value)
    return s.where(passed, count + step, count)


def _bisect(sequences: Tensor, values: Tensor, right: bool) -> Tensor:
    """How many elements go before each value: at least `count`, and `undecided` more at most."""
    count, undecided = retape.zeros_like(values, dtype=retape.int64), sequences.shape[-1]
    while undecided:
        step = (undecided + 1) // 2
        elements = sequences.gather(-1, count + (step - 1))
        count = advance(count, elements, values, step=step, right=right)
        undecided -= step
    return count


@export("retape")
def searchsorted(
    sorted_sequence: Tensor,
    input: TensorOrNumber,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Where each value would go in the last dimension: before its equals, or to their `right`."""
    check_tensors("searchsorted", sorted_sequence)
    if side not in (None, "left", "right") or (right and side == "left"):
        raise RuntimeError(
            f"searchsorted: side must be 'left' or 'right', and agree with right={right}; "
            f"got {side!r}"
        )
    sequences, values = (x.detach() for x in promote("searchsorted", sorted_sequence, input))
    shared = sequences.ndim == 1
    if not shared and (sequences.shape[:-1] != values.shape[:-1] or not sequences.ndim):
        raise RuntimeError(
            f"searchsorted: the sequence {list(sequences.shape)} must be a vector, or match the "
            f"values {list(values.shape)} in all but the last dimension"
        )
    if sorter is not None:
        check_tensors("searchsorted", sorter)
        if (sorter.shape, sorter.dtype) != (sequences.shape, retape.int64):
            raise RuntimeError(
                f"searchsorted: the sorter must be int64 of shape {list(sequences.shape)}, got "
                f"{sorter.dtype.name} of shape {list(sorter.shape)}"
            )
        sequences = sequences.gather(-1, sorter)
    rows = values.reshape(values.numel()) if shared else values
    found = _bisect(sequences, rows, bool(right) or side == "right").reshape(values.shape)
    return found.int() if out_int32 else found


@export("retape")
def bucketize(
    input: TensorOrNumber, boundaries: Tensor, *, out_int32: bool = False, right: bool = False
) -> Tensor:
    """`searchsorted` in one vector of `boundaries`."""
    check_tensors("bucketize", boundaries)
    if boundaries.ndim != 1:
        raise RuntimeError(f"bucketize: boundaries must be a vector, not {list(boundaries.shape)}")
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


def _lexicographic_order(rows: Tensor) -> Tensor:
    order = retape.arange(len(rows), device=rows.device)
    for column in reversed(rows.unbind(1)):
        order = order[column[order].argsort(stable=True)]
    return order


def _distinct(
    name: str, x: Tensor, dim: int | None, *, sort: bool, inverse: bool, counts: bool
) -> Any:
    check_tensors(name, x)
    if dim is not None and not x.ndim:
        raise IndexError(f"{name}: a 0-d tensor has no dimension {dim}; leave dim out")
    axis = 0 if dim is None else dimension(name, dim, x.ndim)
    items = x.reshape(x.numel()) if dim is None else x
    rows = items.detach().movedim(axis, 0)
    rows = rows.reshape(len(rows), math.prod(rows.shape[1:]))
    order = _lexicographic_order(rows if sort else rows[:, :0])
    rows = rows[order]
    is_new = rows.new_ones(len(rows), dtype=retape.bool)
    is_new[1:] = (rows[1:] != rows[:-1]).any(1)
    (starts,) = is_new.nonzero(as_tuple=True)
    results = [items.index_select(axis, order[starts])]
    if inverse:
        groups = order.scatter(0, order, is_new.cumsum(0) - 1)
        results.append(groups.view(x.shape) if dim is None else groups)
    if counts:
        results.append(starts.diff(append=starts.new_full((1,), len(rows))))
    return tuple(results) if inverse or counts else results[0]


@export("retape", "Tensor")
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct elements, or slices along `dim`, always in order.

    On request also which of them each element equals, and how often each occurs.
    """
    return _distinct("unique", input, dim, sort=True, inverse=return_inverse, counts=return_counts)


@export("retape", "Tensor")
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """As `unique`, but only neighbours are merged."""
    name = "unique_consecutive"
    return _distinct(name, input, dim, sort=False, inverse=return_inverse, counts=return_counts)
