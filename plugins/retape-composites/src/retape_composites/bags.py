"""Sums, means and maxima of embeddings."""

from __future__ import annotations

import math

import retape
from retape import Tensor
from retape.nn import functional as F
from retape.plugin import check_tensors, export


def _bags(input: Tensor, offsets: Tensor | None, includes_end: bool) -> tuple[Tensor, int]:
    """The bag of each index, and how many there are."""
    places = retape.arange(input.numel(), device=input.device)
    if input.ndim == 2 and offsets is None:
        return places // max(input.shape[1], 1), len(input)
    if input.ndim != 1 or offsets is None or offsets.ndim != 1:
        raise ValueError(
            f"embedding_bag: got indices of shape {list(input.shape)}; pass a matrix with a bag in "
            "each row, or a vector with a vector of the offsets at which bags start"
        )
    starts = offsets[: len(offsets) - includes_end].long().contiguous()
    if len(offsets) and (offsets[0] != 0 or offsets[-1] > len(input) or (offsets.diff() < 0).any()):
        raise RuntimeError(
            f"embedding_bag: offsets {offsets.tolist()} must rise from 0 to at most {len(input)}"
        )
    return retape.searchsorted(starts, places, right=True) - 1, len(starts)


@export("F")
def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """The "sum", "mean" or "max" of each bag's embeddings, leaving out `padding_idx`."""
    check_tensors("embedding_bag", input, weight)
    if mode not in ("sum", "mean", "max"):
        raise ValueError(f"embedding_bag: mode {mode!r} is not sum, mean or max")
    bags, count = _bags(input, offsets, include_last_offset)
    indices, options = input.flatten(), (max_norm, norm_type, scale_grad_by_freq, sparse)
    rows = F.embedding(indices, weight, padding_idx, *options)
    if per_sample_weights is not None:
        if mode != "sum" or per_sample_weights.shape != input.shape:
            raise (ValueError if mode == "sum" else NotImplementedError)(
                "embedding_bag: per_sample_weights need mode='sum' and the shape of the indices"
            )
        rows = rows * per_sample_weights.reshape(-1, 1)
    if padding_idx is not None:  # to a spare bag
        bags = bags.masked_fill(indices == padding_idx % len(weight), count)
    totals = rows.new_zeros(count + 1, rows.shape[1])
    sizes = bags.new_zeros(count + 1).index_add(0, bags, retape.ones_like(bags)).unsqueeze(1)
    if mode == "max":
        places = bags.unsqueeze(1).expand_as(rows)
        largest = (totals - math.inf).scatter_reduce(0, places, rows, "amax")
        return largest.masked_fill(sizes == 0, 0)[:count]
    totals = totals.index_add(0, bags, rows)
    return (totals / sizes.clamp(min=1) if mode == "mean" else totals)[:count]
