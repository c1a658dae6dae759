"""PyTorch's pooling functions."""

from __future__ import annotations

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


def _adaptive_average(name: str, x: Tensor, rank: int, output_size: OutputSize) -> Tensor:
    axes = adaptive(name, x, rank, output_size, averages=True)
    if all(axis.outputs == 1 for axis in axes):
        return ops.global_avg_pool(x, dims=tuple(range(x.ndim - rank, x.ndim)))
    return ops.avg_pool(x, axes=axes, divisor="inside")


@export("F")
def max_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window over the last dimension, and optionally its index."""
    axes = sliding("max_pool1d", input, 1, kernel_size, stride, padding, dilation, ceil_mode)
    return _maximum(input, axes, return_indices)


@export("F")
def max_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window over the last two dimensions, and optionally its index."""
    axes = sliding("max_pool2d", input, 2, kernel_size, stride, padding, dilation, ceil_mode)
    return _maximum(input, axes, return_indices)


@export("F")
def max_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window over the last three dimensions, and optionally its index."""
    axes = sliding("max_pool3d", input, 3, kernel_size, stride, padding, dilation, ceil_mode)
    return _maximum(input, axes, return_indices)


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


@export("F")
def avg_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window over the last two dimensions."""
    axes = sliding("avg_pool2d", input, 2, kernel_size, stride, padding, 1, ceil_mode)
    return _average(input, axes, count_include_pad, divisor_override)


@export("F")
def avg_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window over the last three dimensions."""
    axes = sliding("avg_pool3d", input, 3, kernel_size, stride, padding, 1, ceil_mode)
    return _average(input, axes, count_include_pad, divisor_override)


@export("F")
def adaptive_max_pool1d(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> Any:
    """`max_pool1d` with the windows that give `output_size`, in which None keeps a size."""
    return _maximum(input, adaptive("adaptive_max_pool1d", input, 1, output_size), return_indices)


@export("F")
def adaptive_max_pool2d(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> Any:
    """`max_pool2d` with the windows that give `output_size`, in which None keeps a size."""
    return _maximum(input, adaptive("adaptive_max_pool2d", input, 2, output_size), return_indices)


@export("F")
def adaptive_max_pool3d(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> Any:
    """`max_pool3d` with the windows that give `output_size`, in which None keeps a size."""
    return _maximum(input, adaptive("adaptive_max_pool3d", input, 3, output_size), return_indices)


@export("F")
def adaptive_avg_pool1d(input: Tensor, output_size: OutputSize) -> Tensor:
    """`avg_pool1d` with the windows that give `output_size`, in which None keeps a size."""
    return _adaptive_average("adaptive_avg_pool1d", input, 1, output_size)


@export("F")
def adaptive_avg_pool2d(input: Tensor, output_size: OutputSize) -> Tensor:
    """`avg_pool2d` with the windows that give `output_size`, in which None keeps a size."""
    return _adaptive_average("adaptive_avg_pool2d", input, 2, output_size)


@export("F")
def adaptive_avg_pool3d(input: Tensor, output_size: OutputSize) -> Tensor:
    """`avg_pool3d` with the windows that give `output_size`, in which None keeps a size."""
    return _adaptive_average("adaptive_avg_pool3d", input, 3, output_size)
