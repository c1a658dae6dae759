"""Joining, reversing, repeating and padding."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import retape
from retape import Tensor
from retape.plugin import (
    Number,
    dimension,
    dimensions,
    export,
    filled,
    integers,
    number,
    sizes,
    spec_of,
)
from retape_indexing import ops
from retape_indexing.checks import check_tensors


def _check_sequence(name: str, tensors: Sequence[Tensor]) -> None:
    if not isinstance(tensors, list | tuple):
        raise TypeError(
            f"{name}: expected a list or tuple of tensors, got {type(tensors).__name__}"
        )
    if not tensors:
        raise (ValueError if name == "cat" else RuntimeError)(
            f"{name}: expected a non-empty list of tensors"
        )
    check_tensors(name, *tensors)


@export("retape", "retape.concat")
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """The tensors joined along `dim`."""
    _check_sequence("cat", tensors)
    if any(not x.ndim for x in tensors):
        raise RuntimeError("cat: a zero-dimensional tensor cannot be concatenated; use stack")
    # PyTorch lets an empty vector join tensors of any shape.
    parts = [x for x in tensors if x.shape != (0,)] or tensors
    first, dim = parts[0].shape, dimension("cat", dim, parts[0].ndim)
    for x in parts:
        shape = x.shape
        if len(shape) != len(first) or (*shape[:dim], first[dim], *shape[dim + 1 :]) != first:
            raise RuntimeError(
                f"cat: sizes of tensors must match except in dimension {dim}, "
                f"got {list(first)} and {list(shape)}"
            )
    dtype = functools.reduce(retape.promote_types, {x.dtype for x in tensors})
    return ops.concatenate(*[x if x.dtype is dtype else x.to(dtype) for x in parts], dim=dim)


@export("retape")
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """The tensors, all of one shape, joined along a new dimension."""
    _check_sequence("stack", tensors)
    first, dim = tensors[0].shape, dimension("stack", dim, tensors[0].ndim + 1)
    for x in tensors:
        if x.shape != first:
            raise RuntimeError(
                f"stack: expects each tensor to be equal size: {list(first)} and {list(x.shape)}"
            )
    return cat([x.unsqueeze(dim) for x in tensors], dim)


@export("retape", "Tensor")
def flip(input: Tensor, *along: int | Sequence[int], dims: Sequence[int] | None = None) -> Tensor:
    """A copy in reverse order along `dims`."""
    check_tensors("flip", input)
    chosen = dimensions("flip", sizes("flip", along if dims is None else [dims]), input.ndim)
    return ops.reverse(input, dims=chosen if input.ndim else ())


@export("retape", "Tensor")
def roll(input: Tensor, shifts: int | Sequence[int], dims: int | Sequence[int] = ()) -> Tensor:
    """A copy shifted along `dims`, or as if flat; what leaves at one end enters at the other."""
    check_tensors("roll", input)
    steps, along = integers("roll", shifts), integers("roll", dims)
    if not along and len(steps) == 1:
        return roll(input.reshape(input.numel()), steps, 0).view(input.shape)
    if not steps or len(steps) != len(along):
        raise RuntimeError(f"roll: shifts {shifts} and dims {dims} must be equally many")
    for step, dim in zip(steps, along):
        size = input.size(dim)
        wrapped = step % max(size, 1)
        input = cat(input.split([size - wrapped, wrapped], dim)[::-1], dim)
    return input


@export("Tensor")
def repeat(self: Tensor, *repeats: int | Sequence[int]) -> Tensor:
    """A copy tiled so many times along each dimension; extra dimensions go in front."""
    counts = sizes("repeat", repeats)
    if len(counts) < self.ndim or min(counts, default=0) < 0:
        raise RuntimeError(
            f"repeat: expected at least {self.ndim} counts, none negative, got {list(counts)}"
        )
    pairs = list(zip(counts, (1,) * (len(counts) - self.ndim) + self.shape))
    spread = self.view([n for _, size in pairs for n in (1, size)])
    tiled = spread.expand([n for pair in pairs for n in pair])
    return tiled.clone(memory_format=retape.contiguous_format).view([a * b for a, b in pairs])


@export("F")
def pad(
    input: Tensor, pad: Sequence[int], mode: str = "constant", value: Number | None = None
) -> Tensor:
    """Margins of `value`, as (before, after) from the last dimension on. Negative ones crop."""
    check_tensors("pad", input)
    if mode != "constant":
        raise NotImplementedError(f"pad: mode {mode!r} is not supported; use 'constant'")
    widths = integers("pad", pad)
    if len(widths) % 2 or len(widths) > 2 * input.ndim:
        raise RuntimeError(
            f"pad: expected a pair of widths for each of at most {input.ndim} dimensions, "
            f"got {list(widths)}"
        )
    widths += (0,) * (2 * input.ndim - len(widths))
    before, after = widths[-2::-2], widths[::-2]
    for dim, size in enumerate(input.shape):
        start, stop = max(-before[dim], 0), size + min(after[dim], 0)
        if start > stop:
            raise RuntimeError(f"pad: {list(pad)} crops more than shape {list(input.shape)} holds")
        input = input if stop - start == size else input.narrow(dim, start, stop - start)
    margin = filled(spec_of(input).like(()), 0 if value is None else number("pad", value))
    before, after = (tuple(max(width, 0) for width in side) for side in (before, after))
    return ops.surround(input, margin, before=before, after=after)
