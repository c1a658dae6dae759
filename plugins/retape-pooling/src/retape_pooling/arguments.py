"""From PyTorch's arguments to the windows along each axis."""

from __future__ import annotations

import math
from collections.abc import Sequence

from retape import Tensor
from retape.plugin import check_floating, check_tensors, integers
from retape_pooling.windows import Adaptive, Axes, Sliding

Sizes = int | Sequence[int]
OutputSize = int | Sequence[int | None]

_LIMIT = 2**30  # kernels count the cells of one channel, and their padding, in 32 bits


def _spatial_shape(name: str, x: Tensor, rank: int) -> tuple[int, ...]:
    check_tensors(name, x)
    check_floating(name, x)
    if x.ndim not in (rank + 1, rank + 2):
        too_few = name.startswith("adaptive") and x.ndim <= rank > 1  # PyTorch checks that apart
        raise (ValueError if too_few else RuntimeError)(
            f"{name}: expected a {rank + 1}-D input or a {rank + 2}-D batch, "
            f"got shape {list(x.shape)}"
        )
    shape = x.shape[-rank:]
    if math.prod(shape) > _LIMIT:
        raise RuntimeError(
            f"{name}: a channel may have at most {_LIMIT} elements, got shape {list(x.shape)}; "
            "pool it in pieces"
        )
    return shape


def _check_filled(name: str, x: Tensor, dims: int) -> None:
    if 0 in x.shape[-dims:]:
        raise RuntimeError(
            f"{name}: the last {dims} dimensions must not be empty, got shape {list(x.shape)}"
        )


def _option(name: str, option: str, value: Sizes, rank: int, least: int = 1) -> tuple[int, ...]:
    found = integers(f"{name}: {option}", value, count=rank)
    if min(found) < least or max(found) > _LIMIT:
        raise RuntimeError(f"{name}: {option} must be from {least} to {_LIMIT}, got {value}")
    return found


def sliding(
    name: str,
    x: Tensor,
    rank: int,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
) -> Axes:
    shape = _spatial_shape(name, x, rank)
    _check_filled(name, x, rank + 1)
    kernels = _option(name, "kernel_size", kernel_size, rank)
    unset = stride is None or (isinstance(stride, list | tuple) and not stride)
    strides = kernels if unset else _option(name, "stride", stride or 0, rank)
    paddings = _option(name, "padding", padding, rank, least=0)
    dilations = _option(name, "dilation", dilation, rank)
    axes = []
    for size, kernel, step, margin, dilation in zip(shape, kernels, strides, paddings, dilations):
        if margin > kernel // 2:
            raise RuntimeError(
                f"{name}: pad should be at most half of kernel size, "
                f"got padding {padding} and kernel_size {kernel_size}"
            )
        slack = size + 2 * margin - (kernel - 1) * dilation - 1
        count = (slack + (step - 1 if ceil_mode else 0)) // step + 1
        if ceil_mode and (count - 1) * step >= size + margin:  # it would start past the input
            count -= 1
        if count < 1:
            raise RuntimeError(
                f"{name}: output size is too small: no window of {list(kernels)} fits the input "
                f"of shape {list(x.shape)}; use a smaller kernel_size or more padding"
            )
        axes.append(Sliding(size, count, kernel, step, margin, dilation))
    return tuple(axes)


def adaptive(
    name: str, x: Tensor, rank: int, output_size: OutputSize, *, averages: bool = False
) -> Axes:
    shape = _spatial_shape(name, x, rank)
    wanted = output_size if isinstance(output_size, Sequence) else (output_size,) * rank
    if len(wanted) != rank:
        raise RuntimeError(f"{name}: output_size must be one size or {rank}, got {output_size}")
    filled = [size if count is None else count for size, count in zip(shape, wanted)]
    counts = _option(name, "output_size", filled, rank, least=0)
    if not averages:
        _check_filled(name, x, x.ndim - 1)
    elif set(counts) != {1}:  # the global mean of nothing is NaN
        _check_filled(name, x, rank)
    return tuple(
        Sliding(size, count, size // count, size // count)
        if count and size % count == 0
        else Adaptive(size, count)
        for size, count in zip(shape, counts)
    )
