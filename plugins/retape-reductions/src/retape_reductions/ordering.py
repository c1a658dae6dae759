"""Ops that need the order of elements along one dimension. Ties keep the order they came in."""

from __future__ import annotations

from typing import Any

import retape
from retape import Tensor
from retape.plugin import Spec, batch_in_front, check_floating, op, pad_apart, shifted
from retape_reductions.ops import give_to_choice, share_among_ties

_CHOSEN = ("values", "indices")


def _resized(name: str, x: Spec, dim: int, size: int) -> Spec:
    if x.dtype.is_floating_point:
        check_floating(name, x)
    return x.like((*x.shape[:dim], size, *x.shape[dim + 1 :]))


def _with_indices(values: Spec) -> tuple[Spec, Spec]:
    return values, values.like(dtype=retape.int64, order=values.order)


@op(outputs=_CHOSEN)
def sort(x: Spec, *, dim: int, descending: bool) -> tuple[Spec, Spec]:
    return _with_indices(_resized("sort", x, dim, x.shape[dim]).like(order=x.order))


@op(outputs=_CHOSEN)
def topk(x: Spec, *, dim: int, descending: bool, count: int) -> tuple[Spec, Spec]:
    return _with_indices(_resized("topk", x, dim, count))


@op()
def sort_backward(g: Spec, indices: Spec, *, dim: int, size: int) -> Spec:
    """Zeros, with each element of `g` at its index. No index comes twice in a row."""
    return _resized("sort_backward", g, dim, size)


@op()
def sort_double_backward(h: Spec, indices: Spec, *, dim: int) -> Spec:
    """The elements of `h` at `indices`."""
    return h.like(indices.shape)


@sort.gradient("x")
@topk.gradient("x")
def _unsort(grad: Tensor, indices: Tensor, x_spec: Spec, dim: int) -> Any:
    return sort_backward(grad, indices, dim=dim, size=x_spec.shape[dim])


sort_backward.gradients(g=lambda grad, indices, dim: sort_double_backward(grad, indices, dim=dim))
sort_double_backward.gradients(
    h=lambda grad, indices, h_spec, dim: _unsort(grad, indices, h_spec, dim)
)


@op(outputs=_CHOSEN)
def median(x: Spec, *, dim: int) -> tuple[Spec, Spec]:
    """The lower median, or the first NaN."""
    return _with_indices(_resized("median", x, dim, 1))


@op(outputs=_CHOSEN)
def mode(x: Spec, *, dim: int) -> tuple[Spec, Spec]:
    """The last occurrence of the smallest of the most frequent values."""
    return _with_indices(_resized("mode", x, dim, 1))


@median.gradient("x")
@mode.gradient("x")
def _(grad: Tensor, indices: Tensor, x_spec: Spec, dim: int) -> Any:
    return give_to_choice(grad, indices, x_spec, (dim,))


@op()
def shared_median(x: Spec) -> Spec:
    """The median of each row, whose gradient is shared among ties."""
    return _resized("median", x, x.ndim - 1, 1)


shared_median.gradients(x=lambda grad, x, out: share_among_ties(grad, x, out, True, (x.ndim - 1,)))


@op()
def cumsum(x: Spec, *, dim: int, reverse: bool) -> Spec:
    return _resized("cumsum", x, dim, x.shape[dim])


cumsum.gradients(x=lambda grad, dim, reverse: cumsum(grad, dim=dim, reverse=not reverse))

batch_in_front(sort, topk, sort_backward, sort_double_backward, median, mode, cumsum, dim=shifted)
batch_in_front(shared_median)
pad_apart(cumsum, mixes="dim")
