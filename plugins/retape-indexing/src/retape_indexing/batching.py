"""Rules for `vmap`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from retape import Tensor
from retape.plugin import Batch, batch_in_front, shifted, shifted_order
from retape_indexing.ops import Lookup, Shape, concatenate, constant_pad, put, reverse, take
from retape_indexing.padding import extend, fold_margins


def _no_margin(sizes: Shape) -> Shape:
    return 0, *sizes


batch_in_front(concatenate, dim=shifted)
batch_in_front(reverse, dims=shifted)
batch_in_front(extend, fold_margins, before=_no_margin, after=_no_margin)


@constant_pad.batching
def _(batch: Batch, x: Tensor, value: Tensor, *, before: Shape, after: Shape) -> Any:
    """The value is a number, so all examples share it."""
    return constant_pad(x, value, before=_no_margin(before), after=_no_margin(after))


def _for_batch(lookup: Lookup, *, shared: bool) -> Lookup:
    """The selection has the batch's dimension, and so has the tensor unless it is `shared`."""
    axes = [None if axis is None else axis + 1 for axis in lookup.axes]
    return lookup._replace(axes=(*axes,) if shared else (0, *axes))


def _aligned(batch: Batch, indices: Sequence[Tensor], ndim: int) -> list[Tensor]:
    return [batch.align(index, ndim) for index in indices]


@take.batching
def _(batch: Batch, x: Tensor, *indices: Tensor, lookup: Lookup, shape: Shape) -> Any:
    lookup = _for_batch(lookup, shared=x not in batch)
    return take(x, *_aligned(batch, indices, len(shape)), lookup=lookup, shape=(batch.size, *shape))


@put.batching
def _(batch: Batch, *inputs: Tensor, lookup: Lookup, adds: bool, order: Shape | None) -> Any:
    base, values, *indices = inputs
    operands = (
        batch.expand(base),
        batch.expand(values),
        *_aligned(batch, indices, batch.ndim(values)),
    )
    lookup = _for_batch(lookup, shared=False)
    return put(*operands, lookup=lookup, adds=adds, order=shifted_order(order))
