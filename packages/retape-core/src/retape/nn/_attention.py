"""Multi-head attention (Vaswani et al., 2017)."""

from __future__ import annotations

import math
from typing import Any

import retape
from retape._api.diagnosis import explained
from retape._core.tensor import Tensor
from retape._runtime.device import DeviceLike
from retape._runtime.dtypes import dtype
from retape.nn import functional as F
from retape.nn import init
from retape.nn._module import Module
from retape.nn._weighted import Linear
from retape.nn.parameter import Parameter

_SEPARATE = ("q_proj_weight", "k_proj_weight", "v_proj_weight")


def _additive(role: str, mask: Tensor, like: Tensor, *shapes: tuple[int, ...]) -> Tensor:
    """A mask as numbers to add to the scores. A bool mask is True where attention is barred."""
    if mask.shape not in shapes:
        raise RuntimeError(
            f"MultiheadAttention: {role} has shape {list(mask.shape)}, but needs "
            f"{' or '.join(str(list(shape)) for shape in shapes)}"
        )
    if mask.dtype is retape.bool:
        return like.new_zeros(()).masked_fill(mask, -math.inf)
    if not mask.is_floating_point():
        raise AssertionError(
            f"MultiheadAttention: {role} must be bool or floating-point, not {mask.dtype.name}"
        )
    return mask.to(like.dtype)


def _masked_softmax(scores: Tensor, mask: Tensor | None) -> Tensor:
    """A query that the mask leaves with no key gets zeros, as in `scaled_dot_product_attention`."""
    if mask is None:
        return scores.softmax(-1)
    blind = (mask == -math.inf).all(-1, keepdim=True)
    return (scores + mask.masked_fill(blind, 0)).softmax(-1).masked_fill(blind, 0)


class MultiheadAttention(Module):
    """Attention in `num_heads` projections of (length, batch, embedding) or of one sequence."""

    @explained
    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: DeviceLike | None = None,
        dtype: dtype | None = None,
    ) -> None:
        super().__init__()
        positive = embed_dim > 0 and num_heads > 0
        if not positive or embed_dim % num_heads:
            raise (AssertionError if positive else ValueError)(
                f"MultiheadAttention: embed_dim={embed_dim} must be a positive multiple of "
                f"num_heads={num_heads}"
            )
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = (embed_dim if size is None else size for size in (kdim, vdim))
        self.dropout, self.add_zero_attn, self.batch_first = dropout, add_zero_attn, batch_first
        placement: dict[str, Any] = {"device": device, "dtype": dtype}

        def declare(name: str, present: bool, *shape: int) -> None:
            value = Parameter(retape.empty(shape, **placement)) if present else None
            self.register_parameter(name, value)

        packed = self.kdim == self.vdim == embed_dim
        declare("in_proj_weight", packed, 3 * embed_dim, embed_dim)
        for name, width in zip(_SEPARATE, (embed_dim, self.kdim, self.vdim)):
            declare(name, not packed, embed_dim, width)
        declare("in_proj_bias", bias, 3 * embed_dim)
        for name in "bias_k", "bias_v":
            declare(name, add_bias_kv, 1, 1, embed_dim)
        self.out_proj = Linear(embed_dim, embed_dim, bias, **placement)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for name, parameter in self.named_parameters():
            if name.endswith("proj_weight"):
                init.xavier_uniform_(parameter)
            elif name.startswith("bias_"):
                init.xavier_normal_(parameter)
            elif name.endswith("bias"):
                init.zeros_(parameter)

    def _check(self, query: Tensor, key: Tensor, value: Tensor) -> None:
        q, k, v = (list(x.shape) for x in (query, key, value))
        widths, batch = [self.embed_dim, self.kdim, self.vdim], 0 if self.batch_first else 1
        if (
            len(q) not in (2, 3)
            or len(k) != len(q)
            or k[:-1] != v[:-1]
            or [q[-1], k[-1], v[-1]] != widths
            or (len(q) == 3 and q[batch] != k[batch])
        ):
            layout = "batch, length" if self.batch_first else "length, batch"
            raise AssertionError(
                f"MultiheadAttention: expected a query, key and value of ({layout}, width) or "
                f"(length, width), with widths {widths} and as many keys as values; "
                f"got shapes {q}, {k} and {v}"
            )

    def _projected(self, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        packed, bias = self.in_proj_weight, self.in_proj_bias
        if packed is not None and query is key is value:
            return list(F.linear(query, packed, bias).chunk(3, -1))
        weights = [getattr(self, n) for n in _SEPARATE] if packed is None else packed.chunk(3)
        biases = [None] * 3 if bias is None else bias.chunk(3)
        return list(map(F.linear, (query, key, value), weights, biases))

    def _heads(self, x: Tensor) -> Tensor:
        """(batch, head, length, head_dim)"""
        x = x.unflatten(-1, (self.num_heads, self.head_dim))
        if x.ndim == 3:
            return x.transpose(0, 1).unsqueeze(0)
        return x.transpose(1, 2) if self.batch_first else x.permute(1, 2, 0, 3)

    def _extended(self, x: Tensor, bias: Tensor | None) -> Tensor:
        """Keys or values, followed by the learnt one and by the one of zeros."""
        extras = [] if bias is None else [self._heads(bias)]
        extras += [x.new_zeros(())] if self.add_zero_attn else []
        shape = (len(x), self.num_heads, 1, self.head_dim)
        return retape.cat([x, *[extra.expand(shape) for extra in extras]], 2) if extras else x

    def _mask(
        self, q: Tensor, keys: int, padding: Tensor | None, pairs: Tensor | None, batched: bool
    ) -> Tensor | None:
        batch, heads, queries, _ = q.shape
        if pairs is not None:
            shapes = (queries, keys), (batch * heads, queries, keys)
            pairs = _additive("attn_mask", pairs, q, *shapes)
            pairs = pairs.unflatten(0, (batch, heads)) if pairs.ndim == 3 else pairs
        if padding is None:
            return pairs
        padding = _additive("key_padding_mask", padding, q, (batch, keys) if batched else (keys,))
        padding = padding.reshape(batch, 1, 1, keys)
        return padding if pairs is None else pairs + padding

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The output, and the attention weights if needed. A bool mask is True to ignore a key."""
        self._check(query, key, value)
        if is_causal and attn_mask is None:
            raise RuntimeError(
                "MultiheadAttention: is_causal only describes attn_mask; pass the mask too"
            )
        batched, dropout = query.ndim == 3, self.dropout if self.training else 0.0
        q, k, v = map(self._heads, self._projected(query, key, value))
        mask = self._mask(q, k.shape[2], key_padding_mask, attn_mask, batched)
        k, v = self._extended(k, self.bias_k), self._extended(v, self.bias_v)
        if mask is not None and (added := k.shape[2] - mask.shape[-1]):
            mask = F.pad(mask, (0, added))
        weights = None
        if need_weights:
            scores = (q * self.head_dim**-0.5) @ k.transpose(2, 3)
            weights = F.dropout(_masked_softmax(scores, mask), dropout)
            mixed = weights @ v
            weights = weights.mean(1) if average_attn_weights else weights
            weights = weights if batched else weights.squeeze(0)
        else:
            mixed = F.scaled_dot_product_attention(q, k, v, mask, dropout)
        length_first = batched and not self.batch_first
        mixed = (mixed.permute(2, 0, 1, 3) if length_first else mixed.transpose(1, 2)).flatten(2)
        return self.out_proj(mixed if batched else mixed.squeeze(0)), weights
