"""Rearranging the pixels and channels of images."""

from __future__ import annotations

import math
from collections.abc import Sequence

import retape
from retape import Tensor
from retape.nn import functional as F
from retape.plugin import check_tensors, export, integer, integers

Sizes = int | Sequence[int]


def _divides(name: str, x: Tensor, factor: int, dims: Sequence[int], power: int = 1) -> None:
    check_tensors(name, x)
    if x.ndim < 3 or integer(name, factor) < 1 or any(x.shape[d] % factor**power for d in dims):
        raise RuntimeError(
            f"{name}: got shape {list(x.shape)} and {factor}; pass at least 3 dimensions, of which "
            f"{list(dims)} can be divided by a positive {factor**power}"
        )


@export("F", "retape")
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Makes each `upscale_factor ** 2` channels one, with a square of pixels for each pixel."""
    _divides("pixel_shuffle", input, r := upscale_factor, [-3], 2)
    *batch, channels, height, width = input.shape
    squares = input.unflatten(-3, (channels // r**2, r, r)).movedim((-4, -3), (-3, -1))
    return squares.clone(memory_format=retape.contiguous_format).view(
        *batch, channels // r**2, height * r, width * r
    )


@export("F", "retape")
def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`."""
    _divides("pixel_unshuffle", input, r := downscale_factor, [-2, -1])
    *batch, channels, height, width = input.shape
    squares = input.reshape(*batch, channels, height // r, r, width // r, r)
    moved = squares.movedim((-3, -1), (-4, -3)).clone(memory_format=retape.contiguous_format)
    return moved.flatten(-5, -3)


@export("F", "retape")
def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Deals out the channels of `groups` equal runs in turn."""
    _divides("channel_shuffle", input, groups, [1])
    dealt = input.unflatten(1, (groups, input.shape[1] // groups)).transpose(1, 2)
    return dealt.clone(memory_format=retape.contiguous_format).flatten(1, 2)


@export("F")
def local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """Divides by `(k + alpha * m) ** beta`, where `m` is the mean square of `size` channels."""
    check_tensors("local_response_norm", input)
    if input.ndim < 3:
        raise ValueError(f"local_response_norm: shape {list(input.shape)} needs 3 dimensions")
    if not input.numel():
        return input
    squares = F.pad(input.square(), [0, 0] * (input.ndim - 2) + [size // 2, (size - 1) // 2])
    return input / (k + alpha * squares.unfold(1, size, 1).mean(-1)) ** beta


def _windows(name: str, padded: Tensor, kernel: Sizes, dilation: Sizes, stride: Sizes) -> Tensor:
    """A view of shape (..., kernel height, kernel width, rows, columns)."""
    axes = zip(*(integers(name, x, count=2) for x in (kernel, dilation, stride)))
    for size, gap, step in axes:
        span = gap * (size - 1) + 1
        if min(size, gap, step) < 1 or span > padded.shape[-2]:
            raise RuntimeError(
                f"{name}: a window of {size} with dilation {gap} and stride {step} must be "
                f"positive, and fit in a padded size of {padded.shape[-2]}"
            )
        # The axis gives way to its windows, and the next one comes to the same place.
        padded = padded.movedim(-2, 0).unfold(0, span, step)[..., ::gap]
    return padded.movedim((1, 0), (-2, -1))


def _margins(name: str, padding: Sizes) -> list[int]:
    rows, columns = integers(name, padding, count=2)
    if min(rows, columns) < 0:
        raise RuntimeError(f"{name}: padding {[rows, columns]} cannot be negative")
    return [columns, columns, rows, rows]


@export("F")
def unfold(
    input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    """The windows of a convolution, as columns: (N, C * window's elements, windows)."""
    check_tensors("unfold", input)
    if input.ndim not in (3, 4) or 0 in input.shape[-3:]:
        raise RuntimeError(f"unfold: expected an image or a batch, got shape {list(input.shape)}")
    padded = F.pad(input, _margins("unfold", padding))
    windows = _windows("unfold", padded, kernel_size, dilation, stride)
    return windows.clone(memory_format=retape.contiguous_format).flatten(-2).flatten(-4, -2)


@export("F")
def fold(
    input: Tensor,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
) -> Tensor:
    """The transpose of `unfold`: an image in which the windows are added up."""
    check_tensors("fold", input)
    (height, width), margins = integers("fold", output_size, count=2), _margins("fold", padding)
    shape = height + 2 * margins[2], width + 2 * margins[0]
    pixels = retape.arange(math.prod(shape), device=input.device).view(shape)
    places = _windows("fold", pixels, kernel_size, dilation, stride).flatten(-2).flatten(0, 1)
    if (
        input.ndim not in (2, 3)
        or input.shape[-2] % len(places)
        or input.shape[-1] != places.shape[1]
    ):
        raise RuntimeError(
            f"fold: got shape {list(input.shape)}; these windows need (N, C * {len(places)}, "
            f"{places.shape[1]})"
        )
    terms = input.unflatten(-2, (input.shape[-2] // len(places), len(places))).flatten(-2)
    sums = input.new_zeros(*terms.shape[:-1], pixels.numel()).index_add(-1, places.flatten(), terms)
    return F.pad(sums.unflatten(-1, shape), [-margin for margin in margins])


def _unpooled(
    rank: int, x: Tensor, indices: Tensor, kernel: Sizes, stride: Sizes | None, padding: Sizes,
    output_size: Sequence[int] | None,
) -> Tensor:  # fmt: skip
    name = f"max_unpool{rank}d"
    check_tensors(name, x, indices)
    if x.ndim - rank not in (1, 2) or indices.shape != x.shape:
        raise RuntimeError(
            f"{name}: got shapes {list(x.shape)} and {list(indices.shape)}; pass the results of "
            f"max_pool{rank}d with return_indices=True"
        )
    sizes, steps, margins = (
        integers(name, y, count=rank) for y in (kernel, stride or kernel, padding)
    )
    axes = zip(x.shape[-rank:], sizes, steps, margins)
    usual = [(count - 1) * step + size - 2 * margin for count, size, step, margin in axes]
    shape = usual if output_size is None else list(integers(name, output_size)[-rank:])
    if len(shape) != rank or any(abs(a - b) >= step for a, b, step in zip(shape, usual, steps)):
        raise ValueError(f"{name}: output_size {shape} must be within a stride of {usual}")
    zeros = x.new_zeros(*x.shape[:-rank], math.prod(shape))
    return zeros.scatter(-1, indices.flatten(-rank), x.flatten(-rank)).unflatten(-1, shape)


def _unpooling(rank: int) -> object:
    def function(
        input: Tensor,
        indices: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        output_size: Sequence[int] | None = None,
    ) -> Tensor:
        """Zeros, with the results of max pooling where they came from."""
        return _unpooled(rank, input, indices, kernel_size, stride, padding, output_size)

    function.__name__ = function.__qualname__ = f"max_unpool{rank}d"
    return export("F")(function)


max_unpool1d, max_unpool2d, max_unpool3d = map(_unpooling, (1, 2, 3))
