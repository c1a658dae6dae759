"""Looking up rows of a table that is being learnt."""

from __future__ import annotations

import retape
from retape import Tensor
from retape.plugin import Scalar, elementwise, export, filled, integer, spec_of
from retape_indexing import ops
from retape_indexing.checks import check_indexing
from retape_indexing.ops import Lookup


@elementwise()
def share_gradient(x: Scalar, count: Scalar) -> Scalar:
    """`x`, whose gradient is divided by `count`."""
    return x


share_gradient.gradients(x=lambda grad, count: grad / count)


def _rows(weight: Tensor, indices: Tensor) -> Tensor:
    lookup, shape = Lookup("embedding", (None, indices.ndim)), (*indices.shape, weight.shape[1])
    return ops.take(weight, indices.unsqueeze(-1), lookup=lookup, shape=shape)


@retape.no_grad()
def _shorten(weight: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> None:
    rows = _rows(weight, indices)
    lengths = rows.norm(norm_type, 1, keepdim=True)
    shortened = (rows * (max_norm / (lengths + 1e-7))).where(lengths > max_norm, rows)
    weight.index_put_((indices,), shortened)


@export("F")
def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The row of `weight` for each index. The row `padding_idx` gets no gradient.

    Rows that are used and are longer than `max_norm` are first shortened, in place.
    """
    check_indexing("embedding", weight, input)
    if sparse:
        raise NotImplementedError("embedding: there are no sparse gradients; leave sparse out")
    if weight.ndim != 2:
        raise RuntimeError(f"embedding: weight must be 2-D, got shape {list(weight.shape)}")
    count = len(weight)
    if padding_idx is not None and not -count <= integer("embedding", padding_idx) < count:
        raise AssertionError(f"embedding: padding_idx {padding_idx} must be within {count} rows")
    if max_norm is not None:
        _shorten(weight, input.flatten(), max_norm, norm_type)
    rows = _rows(weight, input)
    if scale_grad_by_freq and rows.requires_grad:
        ones = filled(spec_of(weight).like((input.numel(), 1)), 1)
        uses = weight.new_zeros(count, 1).index_add(0, input.flatten(), ones)
        rows = share_gradient(rows, _rows(uses, input))
    if padding_idx is not None and rows.requires_grad:
        rows = rows.where(input.unsqueeze(-1) != padding_idx % count, rows.detach())
    return rows
