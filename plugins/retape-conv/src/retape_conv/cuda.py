"""Pads an image with zeros on a GPU, and changes its memory format, in one pass."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from retape.plugin import Buffer, Plan, Pointer, ceil_div, cuda

_THREADS, _SECTOR_BYTES = 256, 32


def can_pad(padded: Buffer) -> bool:
    return padded.dtype.is_floating_point and padded.dtype.itemsize >= 4 and padded.numel < 2**31


def plan_padding(plan: Plan, image: Buffer, padded: Buffer, before: Sequence[int]) -> None:
    """A thread takes one position, and one channel or a whole sector of them."""
    sector, missing = _SECTOR_BYTES // padded.dtype.itemsize, 5 - padded.ndim
    width = sector if padded.strides[1] == 1 and padded.shape[1] % sector == 0 else 1
    groups = padded.shape[1] // width
    inner = groups if image.strides[1] == 1 else 1  # neighbouring threads read neighbours

    def spatial(values: Sequence[int], filler: int) -> tuple[int, ...]:
        return (*[filler] * missing, *values)

    def strides(x: Buffer) -> tuple[int, ...]:
        return (*x.strides[:2], *spatial(x.strides[2:], 0))

    plan.launch(
        _kernel(width),
        *(image, strides(image), spatial(image.shape[2:], 1), spatial(before, 0)),
        *(padded, strides(padded), spatial(padded.shape[2:], 1)),
        *(inner, groups // inner, padded.numel // width),
        grid=ceil_div(padded.numel // width, _THREADS),
        block=_THREADS,
    )


@cuda.jit(device=True)
def _offset(strides: Any, image: int, channel: int, z: int, y: int, x: int) -> Any:
    return (
        image * strides[0] + channel * strides[1] + z * strides[2] + y * strides[3] + x * strides[4]
    )


@functools.cache
def _kernel(width: int) -> Any:
    half = width // 2

    @cuda.jit
    def pad_image(
        source: Pointer,
        steps: Any,
        sizes: Any,
        before: Any,
        target: Pointer,
        strides: Any,
        shape: Any,
        inner: int,
        outer: int,
        count: int,
    ) -> None:
        index = cuda.global_index()
        if index >= count:
            return
        rest, near = cuda.divmod32(np.int32(index), inner)
        rest, x = cuda.divmod32(rest, shape[2])
        rest, y = cuda.divmod32(rest, shape[1])
        rest, z = cuda.divmod32(rest, shape[0])
        image, far = cuda.divmod32(rest, outer)
        channel, k, j, i = (near + far) * width, z - before[0], y - before[1], x - before[2]
        inside = 0 <= k < sizes[0] and 0 <= j < sizes[1] and 0 <= i < sizes[2]
        values = cuda.local.array(width, cuda.element_type(target), alignment=16)
        first = _offset(steps, image, channel, k, j, i)
        for lane in range(width):
            values[lane] = (
                source[first + lane * steps[1]] if inside else cuda.element_type(target)(0)
            )
            cuda.unroll()
        at = _offset(strides, image, channel, z, y, x)
        if half:
            cuda.store_vector(target, at, cuda.load_vector(values, 0))
            cuda.store_vector(target, at + half, cuda.load_vector(values, half))
        else:
            target[at] = values[0]

    return pad_image
