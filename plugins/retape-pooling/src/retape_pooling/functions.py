"""PyTorch's pooling functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import retape
from retape import Tensor
from retape.plugin import export, integer
from retape_pooling import ops
from retape_pooling.arguments import OutputSize, Sizes, adaptive, sliding
from retape_pooling.windows import Axes, Divisor


def _maximum(x: Tensor, axes: Axes, return_indices: bool) -> Any:
    if return_indices:
        return ops.max_pool(x, axes=axes, index_dtype=retape.int64)
    return ops.max_pool(x, axes=axes, index_dtype=retape.int32)[0]  # half as much to save


def _average(x: Tensor, axes: Axes, count_include_pad: bool, override: int | None) -> Tensor:
    divisor: Divisor = "padded" if count_include_pad else "inside"
    if override is not None:
        name = f"avg_pool{len(axes)}d"
        if not (divisor := integer(name, override)):
            raise RuntimeError(f"{name}: divisor_override must not be zero; use None for a mean")
    return ops.avg_pool(x, axes=axes, divisor=divisor)


def _exported(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    function.__name__ = function.__qualname__ = name
    return export("F")(function)


def _max_pool(rank: int) -> Callable[..., Any]:
    name = f"max_pool{rank}d"

    def function(
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        """The maximum of each window over the last dimensions, and optionally its index."""
        axes = sliding(name, input, rank, kernel_size, stride, padding, dilation, ceil_mode)
        return _maximum(input, axes, return_indices)

    return _exported(name, function)


def _avg_pool(rank: int) -> Callable[..., Tensor]:
    name = f"avg_pool{rank}d"

    def function(
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Tensor:
        """The mean of each window over the last dimensions."""
        axes = sliding(name, input, rank, kernel_size, stride, padding, 1, ceil_mode)
        return _average(input, axes, count_include_pad, divisor_override)

    return _exported(name, function)


@export("F")
def avg_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window over the last dimension."""
    axes = sliding("avg_pool1d", input, 1, kernel_size, stride, padding, 1, ceil_mode)
    return _average(input, axes, count_include_pad, None)


def _adaptive_max_pool(rank: int) -> Callable[..., Any]:
    name = f"adaptive_max_pool{rank}d"

    def function(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
        """Max pooling with the windows that give `output_size`, in which None keeps a size."""
        return _maximum(input, adaptive(name, input, rank, output_size), return_indices)

    return _exported(name, function)


def _adaptive_avg_pool(rank: int) -> Callable[..., Tensor]:
    name = f"adaptive_avg_pool{rank}d"

    def function(input: Tensor, output_size: OutputSize) -> Tensor:
        """Average pooling with the windows that give `output_size`, in which None keeps a size."""
        axes = adaptive(name, input, rank, output_size, averages=True)
        if all(axis.outputs == 1 for axis in axes):
            return ops.global_avg_pool(input, dims=tuple(range(input.ndim - rank, input.ndim)))
        return ops.avg_pool(input, axes=axes, divisor="inside")

    return _exported(name, function)


_RANKS = (1, 2, 3)
max_pool1d, max_pool2d, max_pool3d = map(_max_pool, _RANKS)
avg_pool2d, avg_pool3d = map(_avg_pool, (2, 3))  # the 1-D one takes no divisor
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = map(_adaptive_max_pool, _RANKS)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = map(_adaptive_avg_pool, _RANKS)
