"""Attention as one op, which takes a block of queries at a time and never holds all scores.

Its backward op makes each block's weights again, and gets its own derivatives from a definition.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import retape
from retape import Tensor
from retape.plugin import (
    Buffer,
    Epilogue,
    Over,
    Plan,
    Scalar,
    Spec,
    batch_in_front,
    ceil_div,
    op,
    reduction,
)
from retape.plugin import scalar as s
from retape_matmul.ops import matmul, plan_matmul
from retape_normalization.ops import row_major
from retape_reductions.ops import softmax_backward

QUERIES = {"cpu": 64, "cuda": 512}
"""In a block: on a CPU its scores should stay in the cache, and on a GPU fill the card."""

_KEY_COUNTS = 16  # that causal blocks may have, since each needs tables of its own


def _masked(scores: Scalar, mask: Scalar | None, hidden: Scalar | None) -> Scalar:
    """A bool mask picks keys and any other is added."""
    if mask is not None:
        scores = s.where(mask, scores, -math.inf) if mask.dtype is retape.bool else scores + mask
    return scores if hidden is None else s.where(hidden, -math.inf, scores)


def _softmax(over: Over, scores: Scalar) -> tuple[Scalar, Scalar, Scalar]:
    """The weights, which are `exp(scores - shift) * norm`, and those two."""
    peak = over.max(scores)
    blind = peak == -math.inf  # a query that is left with no key gets zeros
    weight = s.exp(scores - (shift := s.where(blind, 0, peak)))
    return weight * (norm := s.where(blind, 0, 1 / over.sum(weight))), shift, norm


@reduction(order=row_major)
def masked_softmax(over: Over, scores: Scalar, mask: Scalar | None, last: Scalar | None) -> Scalar:
    """Keys after `last` are left out too."""
    hidden = None if last is None else over.position > last.to(over.position.dtype)
    return _softmax(over, _masked(scores, mask, hidden))[0]


@masked_softmax.gradient("scores", "mask")
def _(grad: Tensor, out: Tensor, dims: tuple[int, ...]) -> tuple[Tensor, ...]:
    return (softmax_backward(grad, out, dims=dims),) * 2


def weights_of(
    query: Tensor, key: Tensor, mask: Tensor | None, *, causal: bool, scale: float, tf32: bool
) -> Any:
    """All the weights at once."""
    scores = matmul(query * scale, key.mT, batch=None, tf32=tf32)
    last = retape.arange(query.shape[-2], device=query.device).unsqueeze(1) if causal else None
    return masked_softmax(scores, mask, last, dims=(scores.ndim - 1,))


@op(outputs=("out", "shift", "norm"))
def attention(
    query: Spec,
    key: Spec,
    value: Spec,
    mask: Spec | None,
    *,
    causal: bool,
    scale: float,
    tf32: bool,
) -> tuple[Spec, ...]:
    """The inputs have the same leading sizes. Only `out` has a gradient, and the mask has none."""
    each = query.like((*query.shape[:-1], 1))
    return query.like((*query.shape[:-1], value.shape[-1])), each, each


@op(outputs=("query_grad", "key_grad", "value_grad"))
def attention_backward(
    seed: Spec, query: Spec, key: Spec, value: Spec, mask: Spec | None, *outputs: Spec, **_: Any
) -> tuple[Spec, ...]:
    return tuple(x.like(order=x.order if all(x.strides) else None) for x in (query, key, value))


batch_in_front(attention, attention_backward)


@attention.gradient("query", "key", "value")
def _(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    out: Tensor,
    shift: Tensor,
    norm: Tensor,
    causal: bool,
    scale: float,
    tf32: bool,
) -> Any:
    outputs = out.detach(), shift.detach(), norm.detach()
    options = {"causal": causal, "scale": scale, "tf32": tf32}
    return attention_backward(grad, query, key, value, mask, *outputs, **options)


@attention_backward.definition
def _(
    seed: Tensor, query: Tensor, key: Tensor, value: Tensor, mask: Any, *_: Tensor, **options: Any
) -> tuple[Tensor, ...]:
    def times(a: Tensor, b: Tensor) -> Any:
        return matmul(a, b, batch=None, tf32=options["tf32"])

    weights = weights_of(query, key, mask, **options)
    slopes = softmax_backward(times(seed, value.mT), weights, dims=(weights.ndim - 1,))
    scale = options["scale"]
    return times(slopes, key) * scale, times(slopes.mT, query) * scale, times(weights.mT, seed)


class _Block(NamedTuple):
    """So many `queries` from `start` on, and the first so many `keys`, which are all they see."""

    start: int
    queries: int
    keys: int

    def of_queries(self, x: Buffer) -> Buffer:
        return x.narrow(x.ndim - 2, self.start, self.queries)

    def of_keys(self, x: Buffer) -> Buffer:
        return x.narrow(x.ndim - 2, 0, self.keys)

    def of_scores(self, x: Buffer) -> Buffer:
        return self.of_queries(x).narrow(x.ndim - 1, 0, self.keys)

    def scores(self, plan: Plan, query: Buffer) -> Buffer:
        return plan.scratch((*query.shape[:-2], self.queries, self.keys), query.dtype)


def _blocks(plan: Plan, query: Buffer, key: Buffer, causal: bool) -> Iterator[_Block]:
    """Each has the plan's scratch memory to itself."""
    length, keys, size = query.shape[-2], key.shape[-2], QUERIES[plan.device_type]
    step = size * ceil_div(keys, size * _KEY_COUNTS)
    for start in range(0, length, size):
        end = min(start + size, length)
        with plan.reusing_scratch():
            yield _Block(
                start, end - start, min(ceil_div(end, step) * step, keys) if causal else keys
            )


class _Scores:
    """Makes products of queries and keys into scores, given the `operands` for their block."""

    def __init__(
        self,
        plan: Plan,
        query: Buffer,
        key: Buffer,
        mask: Buffer | None,
        causal: bool,
        scale: float,
    ) -> None:
        shape = (*query.shape[:-1], key.shape[-2])
        self._masks, self._causal, self._scale = mask is not None, causal, scale
        self._operands = [mask.expand(shape)] if mask else []
        if causal:
            places = plan.table(np.arange(max(shape[-2:]), dtype=np.int32))
            self._operands += [
                places.strided(shape[-2:], at).expand(shape) for at in ((0, 1), (1, 0))
            ]

    def operands(self, block: _Block) -> list[Buffer]:
        return [*map(block.of_scores, self._operands)]

    def __call__(self, product: Scalar, *values: Scalar) -> Scalar:
        hidden = values[-2] > values[-1] if self._causal else None
        return _masked(product * self._scale, values[0] if self._masks else None, hidden)


def _transposed(x: Buffer) -> Buffer:
    return x.permute([*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


@attention.planner()
def _(plan: Plan, *buffers: Any, causal: bool, scale: float, tf32: bool) -> None:
    query, key, value, mask, out, shift, norm = buffers
    scores_of = _Scores(plan, query, key, mask, causal, scale)
    for block in _blocks(plan, query, key, causal):
        scores, weights = block.scores(plan, query), block.scores(plan, query)
        masking = Epilogue.storing(scores).after(scores_of, *scores_of.operands(block))
        plan_matmul(
            plan, block.of_queries(query), _transposed(block.of_keys(key)), masking, tf32=tf32
        )
        results = weights, block.of_queries(shift), block.of_queries(norm)
        plan.reduce(_softmax, [scores], results, dims=[scores.ndim - 1])
        storing = Epilogue.storing(block.of_queries(out))
        plan_matmul(plan, weights, block.of_keys(value), storing, tf32=tf32)


@attention_backward.planner()
def _(plan: Plan, *buffers: Any, causal: bool, scale: float, tf32: bool) -> None:
    seed, query, key, value, mask, out, shift, norm, query_grad, key_grad, value_grad = buffers
    scores_of = _Scores(plan, query, key, mask, causal, scale)

    def weight(product: Scalar, shift: Scalar, norm: Scalar, *values: Scalar) -> Scalar:
        return s.exp(scores_of(product, *values) - shift) * norm

    def slope(product: Scalar, weight: Scalar, mean: Scalar) -> Scalar:
        return weight * (product - mean) * scale

    mean = plan.scratch(shift.shape, shift.dtype)  # of a query's products in `slope`, by weight
    plan.reduce(lambda over, x, y: over.sum(x * y), [seed, out], [mean], dims=[out.ndim - 1])
    plan.fill(key_grad, 0)
    plan.fill(value_grad, 0)
    for block in _blocks(plan, query, key, causal):
        weights, slopes = block.scores(plan, query), block.scores(plan, query)
        queries, seeds, means, *statistics = map(block.of_queries, (query, seed, mean, shift, norm))
        weighing = Epilogue.storing(weights).after(weight, *statistics, *scores_of.operands(block))
        plan_matmul(plan, queries, _transposed(block.of_keys(key)), weighing, tf32=tf32)
        sloping = Epilogue.storing(slopes).after(slope, weights, means)
        plan_matmul(plan, seeds, _transposed(block.of_keys(value)), sloping, tf32=tf32)
        storing = Epilogue.storing(block.of_queries(query_grad))
        plan_matmul(plan, slopes, block.of_keys(key), storing, tf32=tf32)
        for factors, rows, grad in (slopes, queries, key_grad), (weights, seeds, value_grad):
            with plan.reusing_scratch():
                total = block.of_keys(grad)
                part = plan.scratch(total.shape, total.dtype)
                plan_matmul(plan, _transposed(factors), rows, Epilogue.storing(part), tf32=tf32)
                plan.map(operator.add, [total, part], [total])
