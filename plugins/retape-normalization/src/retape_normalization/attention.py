"""Attention, as two products around one fused softmax, so that it has every derivative."""

from __future__ import annotations

import math

import retape
from retape import Tensor
from retape.nn import functional as F
from retape.plugin import (
    Over,
    Scalar,
    check_floating,
    check_tensors,
    compute_dtype,
    export,
    number,
    reduction,
)
from retape.plugin import scalar as s
from retape_matmul.ops import matmul
from retape_normalization.ops import row_major
from retape_reductions import ops as reductions

_NAME = "scaled_dot_product_attention"


@reduction(order=row_major)
def masked_softmax(over: Over, scores: Scalar, mask: Scalar | None, last: Scalar | None) -> Scalar:
    """A bool mask picks keys and any other is added. Keys after `last` are left out too.

    A query that is left with no key gets zeros.
    """
    if mask is not None:
        scores = s.where(mask, scores, -math.inf) if mask.dtype is retape.bool else scores + mask
    if last is not None:
        scores = s.where(over.position <= last.to(over.position.dtype), scores, -math.inf)
    peak = over.max(scores)
    blind = peak == -math.inf
    weight = s.exp(scores - s.where(blind, 0, peak))
    return weight * s.where(blind, 0, 1 / over.sum(weight))


@masked_softmax.gradient("scores", "mask")
def _(grad: Tensor, out: Tensor, dims: tuple[int, ...]) -> tuple[Tensor, ...]:
    return (reductions.softmax_backward(grad, out, dims=dims),) * 2


def _check(query: Tensor, key: Tensor, value: Tensor, least_rank: int) -> None:
    check_tensors(_NAME, query, key, value)
    check_floating(_NAME, query, key, value)
    q, k, v = shapes = [list(x.shape) for x in (query, key, value)]
    if min(map(len, shapes)) < least_rank or q[-1] != k[-1] or k[-2] != v[-2]:
        raise RuntimeError(
            f"{_NAME}: expected a query (..., L, E), a key (..., S, E) and a value (..., S, V) "
            f"of at least {least_rank} dimensions, got shapes {q}, {k} and {v}"
        )


def _for_each_head(x: Tensor, heads: int) -> Tensor:
    *batch, groups, length, width = x.shape
    if groups == heads:
        return x
    if not groups or heads % groups:
        raise RuntimeError(
            f"{_NAME}: the {groups} heads of the key or value must divide the query's {heads}"
        )
    return x.unsqueeze(-3).expand(*batch, groups, heads // groups, length, width).flatten(-4, -3)


def _scores(query: Tensor, key: Tensor, scale: float) -> Tensor:
    """Half precision would blur or overflow them. TF32 holds its operands exactly."""
    if query.dtype is compute_dtype(query.dtype):
        return (query * scale) @ key.mT
    products: Tensor = matmul(query.float(), key.float().mT, batch=None, tf32=query.is_cuda)
    return products * scale


def _fitted(mask: Tensor, scores: Tensor, dtype: retape.dtype) -> Tensor:
    if mask.dtype not in (retape.bool, retape.float32, dtype):
        raise RuntimeError(
            f"{_NAME}: attn_mask must be bool or {dtype.name}, not {mask.dtype.name}"
        )
    sizes = zip(reversed(mask.shape), reversed(scores.shape))
    if mask.ndim > scores.ndim or any(given not in (1, wanted) for given, wanted in sizes):
        raise RuntimeError(
            f"{_NAME}: attn_mask has shape {list(mask.shape)}, which does not broadcast to "
            f"(..., queries, keys) = {list(scores.shape)}"
        )
    return mask if mask.dtype is retape.bool else mask.to(scores.dtype)


@export("F")
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`softmax(scale * query @ key.T + attn_mask) @ value`; a bool mask is True to attend."""
    _check(query, key, value, 3 if enable_gqa else 2)
    if not 0 <= number(_NAME, dropout_p) <= 1:
        raise RuntimeError(f"{_NAME}: dropout_p must be between 0 and 1, got {dropout_p}")
    if enable_gqa:
        key, value = (_for_each_head(x, query.shape[-3]) for x in (key, value))
    scale = max(query.shape[-1], 1) ** -0.5 if scale is None else number(_NAME, scale)
    scores = _scores(query, key, scale)
    mask = None if attn_mask is None else _fitted(attn_mask, scores, query.dtype)
    last = retape.arange(query.shape[-2], device=query.device).unsqueeze(1) if is_causal else None
    weights = masked_softmax(scores, mask, last, dims=(scores.ndim - 1,))
    return (F.dropout(weights, dropout_p) if dropout_p else weights).to(value.dtype) @ value
