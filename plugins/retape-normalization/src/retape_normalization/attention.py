"""`scaled_dot_product_attention`"""

from __future__ import annotations

from typing import Any

import retape
from retape import Tensor
from retape.nn import functional as F
from retape.plugin import (
    broadcast_shapes,
    check_floating,
    check_tensors,
    compute_dtype,
    export,
    number,
)
from retape_normalization.attention_ops import QUERIES, attention, weights_of

_NAME = "scaled_dot_product_attention"


def _check(query: Tensor, key: Tensor, value: Tensor, least_rank: int) -> None:
    check_tensors(_NAME, query, key, value)
    check_floating(_NAME, query, key, value)
    q, k, v = shapes = [list(x.shape) for x in (query, key, value)]
    if min(map(len, shapes)) < least_rank or q[-1] != k[-1] or k[-2] != v[-2]:
        raise RuntimeError(
            f"{_NAME}: expected a query (..., L, E), a key (..., S, E) and a value (..., S, V) "
            f"of at least {least_rank} dimensions, got shapes {q}, {k} and {v}"
        )
    if not query.dtype is key.dtype is value.dtype:
        names = ", ".join(x.dtype.name for x in (query, key, value))
        raise RuntimeError(f"{_NAME}: expected one dtype, got {names}; convert with .to(dtype)")


def _for_each_head(x: Tensor, heads: int) -> Tensor:
    *batch, groups, length, width = x.shape
    if groups == heads:
        return x
    if not groups or heads % groups:
        raise RuntimeError(
            f"{_NAME}: the {groups} heads of the key or value must divide the query's {heads}"
        )
    return x.unsqueeze(-3).expand(*batch, groups, heads // groups, length, width).flatten(-4, -3)


def _fitted(mask: Tensor, scores: tuple[int, ...], dtype: retape.dtype) -> Tensor:
    if mask.dtype not in (retape.bool, retape.float32, dtype):
        raise RuntimeError(
            f"{_NAME}: attn_mask must be bool or {dtype.name}, not {mask.dtype.name}"
        )
    sizes = zip(reversed(mask.shape), reversed(scores))
    if mask.ndim > len(scores) or any(given not in (1, wanted) for given, wanted in sizes):
        raise RuntimeError(
            f"{_NAME}: attn_mask has shape {list(mask.shape)}, which does not broadcast to "
            f"(..., queries, keys) = {list(scores)}"
        )
    fitted = mask if mask.dtype is retape.bool else mask.to(compute_dtype(dtype))
    return fitted[(None,) * (len(scores) - mask.ndim)]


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
    """`softmax(scale * query @ key.T + attn_mask) @ value`; a bool mask is True to attend.

    Memory grows linearly with the sequence, except with dropout, a mask that requires grad, or
    derivatives of higher order.
    """
    _check(query, key, value, 3 if enable_gqa else 2)
    if not 0 <= number(_NAME, dropout_p) <= 1:
        raise RuntimeError(f"{_NAME}: dropout_p must be between 0 and 1, got {dropout_p}")
    if enable_gqa:
        key, value = (_for_each_head(x, query.shape[-3]) for x in (key, value))
    scale = max(query.shape[-1], 1) ** -0.5 if scale is None else number(_NAME, scale)
    batch = broadcast_shapes(_NAME, [query.shape[:-2], key.shape[:-2]])
    shape, dtype = (*batch, query.shape[-2], key.shape[-2]), query.dtype
    mask = None if attn_mask is None else _fitted(attn_mask, shape, dtype)
    # Half precision would blur or overflow the scores. TF32 holds its operands exactly.
    query, key = (x.to(compute_dtype(dtype)) for x in (query, key))
    tf32 = query.is_cuda and (query.dtype is not dtype or retape.backends.cuda.matmul.allow_tf32)
    options: dict[str, Any] = {"causal": bool(is_causal), "scale": float(scale), "tf32": tf32}
    is_short = shape[-2] <= QUERIES.get(query.device.type, shape[-2])
    is_empty, learns_mask = 0 in (*key.shape, *value.shape), mask is not None and mask.requires_grad
    if dropout_p or is_short or is_empty or learns_mask:
        weights = weights_of(query, key, mask, **options)
        return (F.dropout(weights, dropout_p) if dropout_p else weights).to(dtype) @ value
    batch = broadcast_shapes(_NAME, [batch, value.shape[:-2]])
    inputs = query, key, value.to(query.dtype), mask
    expanded = [None if x is None else x.expand(*batch, -1, -1) for x in inputs]
    out: Tensor = attention(*expanded, **options)[0]
    return out.to(dtype)
