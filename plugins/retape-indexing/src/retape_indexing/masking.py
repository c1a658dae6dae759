"""Rules for graphs whose sizes change, in which the padding of an index may hold anything."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import retape
from retape import Tensor
from retape.plugin import Padding, Scalar, elementwise, pad_apart
from retape.plugin import scalar as s
from retape_indexing import ops
from retape_indexing.ops import SKIPPED, Lookup, OutOfBoundsError, Shape, put, take

pad_apart(ops.concatenate, mixes="dim")
pad_apart(ops.reverse, mixes="dims")


@elementwise()
def real_index(index: Scalar, size: Scalar, *, lookup: Lookup, dim: int) -> Scalar:
    """An index into a padded dimension, checked and counted from the start by its real `size`."""
    index = index.to(retape.int64)
    inside = (index >= (-size if lookup.wraps else 0)) & (index < size)
    message = lookup.out_of_bounds(dim)
    index = s.checked(index, inside, error=OutOfBoundsError, message=message, limit=size)
    return s.where(inside, s.where(index < 0, index + size, index), 0)


real_index.padding(lambda padding, *inputs, **attributes: real_index(*inputs, **attributes))


def _valid(padding: Padding, x: Tensor, indices: Sequence[Tensor], lookup: Lookup) -> list[Any]:
    def valid(index: Any, dim: int) -> Any:
        if (size := x.shape[dim]) in padding:
            return real_index(index, padding.count([size]), lookup=lookup, dim=dim)
        return index

    return [valid(padding.fill(index, 0), dim) for index, dim in zip(indices, lookup.indexed)]


def _follows(padding: Padding, x: Tensor, selection: Sequence[int], lookup: Lookup) -> bool:
    """Whether the selection's padding lies in that of `x`, along the axes that they share."""
    sizes = [(selection[at], size) for at, size in zip(lookup.axes, x.shape) if at is not None]
    return all(own == size for own, size in sizes if own in padding)


@take.padding
def _(padding: Padding, x: Tensor, *indices: Tensor, lookup: Lookup, shape: Shape) -> Any:
    if not _follows(padding, x, shape, lookup):
        return None
    return take(x, *_valid(padding, x, indices, lookup), lookup=lookup, shape=shape)


@put.padding
def _(
    padding: Padding, base: Tensor, values: Tensor, *indices: Tensor, lookup: Lookup, **options: Any
) -> Any:
    if not _follows(padding, base, values.shape, lookup):
        return None
    first, *others = _valid(padding, base, indices, lookup)
    scattered = [1 if axis in lookup.axes else size for axis, size in enumerate(values.shape)]
    first = padding.fill(first.long(), SKIPPED, scattered)
    return put(base, values, first, *others, lookup=lookup._replace(skips=True), **options)
