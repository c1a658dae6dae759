"""Rules for `vmap`. Examples are more images if they share the weights, and else more groups."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

from retape import Tensor
from retape.plugin import Batch, Op
from retape_conv.ops import Window, convolution, convolution_transposed, convolution_weights


def _as_channels(batch: Batch, images: Tensor) -> Tensor:
    return batch.expand(images).transpose(0, 1).flatten(1, 2)


def _grouped(batch: Batch, window: Window) -> Window:
    return dataclasses.replace(window, groups=batch.size * window.groups)


def _convolve(
    op: Op, batch: Batch, x: Tensor, weight: Tensor, bias: Tensor | None, *, window: Window
) -> Any:
    if weight not in batch and bias not in batch:
        return op(x.flatten(0, 1), weight, bias, window=window).unflatten(0, x.shape[:2])
    own = [None if y is None else batch.expand(y).flatten(0, 1) for y in (weight, bias)]
    grouped = op(_as_channels(batch, x), *own, window=_grouped(batch, window))
    return grouped.unflatten(1, (batch.size, -1)).transpose(0, 1)


for _op in convolution, convolution_transposed:
    _op.batching(functools.partial(_convolve, _op))


@convolution_weights.batching
def _(batch: Batch, x: Tensor, y: Tensor, *, window: Window, order: tuple[int, ...]) -> Any:
    images = _as_channels(batch, x), _as_channels(batch, y)
    weights = convolution_weights(*images, window=_grouped(batch, window), order=order)
    return weights.unflatten(0, (batch.size, -1))
