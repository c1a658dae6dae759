"""Rules for `vmap`."""

from __future__ import annotations

from typing import Any

from retape import Tensor
from retape.plugin import Batch
from retape_matmul.ops import linear, matmul, stacked_linear


@matmul.batching
def _(examples: Batch, a: Tensor, b: Tensor, /, *, batch: Any, tf32: bool) -> Any:
    ndim = max(examples.ndim(a), examples.ndim(b), 2 + len(batch or ()))
    a, b = examples.align(a, ndim), examples.align(b, ndim)
    if batch is None:
        return matmul(a, b, batch=None, tf32=tf32)
    summed = matmul(a, b, batch=(True, *[False] * (ndim - 2 - len(batch)), *batch), tf32=tf32)
    return summed.reshape(examples.size, *summed.shape[-2 - len(batch) :])


@linear.batching
def _(batch: Batch, x: Tensor, weight: Tensor, bias: Tensor | None, *, tf32: bool) -> Any:
    if weight not in batch and bias not in batch:
        return linear(x, weight, bias, tf32=tf32)
    ndim = batch.ndim(x)
    if ndim == 2 and weight in batch and bias in batch and _is_plain(bias, weight):
        return stacked_linear(batch.expand(x), weight, bias, tf32=tf32)  # one call, and not four
    product = matmul(x, batch.align(weight, ndim).mT, batch=None, tf32=tf32)
    return product if bias is None else product + batch.align(bias, ndim)


def _is_plain(bias: Any, weight: Tensor) -> bool:
    """Whether the bias needs neither broadcasting nor a cast."""
    return bias.dtype is weight.dtype and bias.shape == weight.shape[:2]
