"""Joining, reversing, repeating, and cutting out triangles."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import retape
from retape import Tensor
from retape.plugin import (
    check_tensors,
    dimension,
    dimensions,
    export,
    filled,
    integer,
    integers,
    sizes,
    spec_of,
)
from retape_indexing import ops
from retape_indexing.checks import check_indexing, check_sequence


@export("retape", "retape.concat")
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """The tensors joined along `dim`."""
    check_sequence("cat", tensors)
    if any(not x.ndim for x in tensors):
        raise RuntimeError("cat: a zero-dimensional tensor cannot be concatenated; use stack")
    # PyTorch lets an empty vector join tensors of any shape.
    first = next((x.shape for x in tensors if x.shape != (0,)), tensors[0].shape)
    dim = dimension("cat", dim, len(first))
    nothing = (*first[:dim], 0, *first[dim + 1 :])
    kept = [x for x in tensors if x.shape != (0,) or x.requires_grad] or tensors
    parts = [x.view(nothing) if x.shape == (0,) else x for x in kept]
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
    check_sequence("stack", tensors)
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
    chosen = dimensions("flip", sizes("flip", along, keyword=dims), input.ndim)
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


def _sources(repeats: Tensor, total: int | None) -> Tensor:
    """Each position of `repeats`, as often as it says: the number of runs that have ended."""
    ends, needed = repeats.cumsum(0), repeats.sum()
    total = max(int(needed) if total is None else integer("repeat_interleave", total), 0)
    ends = ops.checked_run_ends(ends, repeats, needed, total=total)
    ended = ends.new_zeros(total + 1).index_add(0, ends, filled(spec_of(ends), 1))
    return ended[:total].cumsum(0)


@export("retape", "Tensor")
def repeat_interleave(
    input: Tensor,
    repeats: int | Tensor | None = None,
    dim: int | None = None,
    *,
    output_size: int | None = None,
) -> Tensor:
    """Each slice along `dim`, or each element, `repeats` times in a row.

    A single tensor is the repeats of 0, 1, 2 and so on. With a tensor of repeats, `output_size`
    saves reading their sum, which a compiled function cannot do.
    """
    name = "repeat_interleave"
    check_tensors(name, input)
    if repeats is None:
        input, repeats = retape.arange(input.numel(), dtype=input.dtype, device=input.device), input
    x, dim = (input.flatten(), 0) if dim is None else (input, dimension(name, dim, input.ndim))
    size = x.size(dim)
    if isinstance(repeats, Tensor):
        check_indexing(name, x, repeats)
        if repeats.shape not in ((), (1,), (size,)):
            raise RuntimeError(
                f"{name}: expected one count or {size}, got shape {list(repeats.shape)}"
            )
        return x.index_select(dim, _sources(repeats.to(x.device).expand(size), output_size))
    if integer(name, repeats) < 0 or output_size not in (None, size * repeats):
        raise RuntimeError(
            f"{name}: repeats={repeats} must be at least 0, and output_size={output_size}, if "
            f"given, {size} times that"
        )
    spread = x.unsqueeze(dim + 1).expand(*x.shape[: dim + 1], repeats, *x.shape[dim + 1 :])
    return spread.clone(memory_format=retape.contiguous_format).flatten(dim, dim + 1)


@export("retape", "Tensor")
def tile(input: Tensor, *dims: int | Sequence[int]) -> Tensor:
    """`repeat`, where leading dimensions that get no count stay as they are."""
    counts = sizes("tile", dims)
    return repeat(input, (1,) * (input.ndim - len(counts)) + counts)


def _outside_triangle(name: str, x: Tensor, diagonal: int) -> Tensor:
    check_tensors(name, x)
    if x.ndim < 2:
        raise RuntimeError(f"{name}: expected at least 2 dimensions, got shape {list(x.shape)}")
    rows, columns = (retape.arange(size, device=x.device) for size in x.shape[-2:])
    heights, diagonal = columns - rows.unsqueeze(1), integer(name, diagonal)
    return heights > diagonal if name == "tril" else heights < diagonal


@export("retape", "Tensor")
def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """Matrices with zeros above a diagonal, which is counted upwards from the main one."""
    outside = _outside_triangle("tril", input, diagonal)
    return input.masked_fill(outside, 0).contiguous()


@export("retape", "Tensor")
def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """Matrices with zeros below a diagonal, which is counted upwards from the main one."""
    outside = _outside_triangle("triu", input, diagonal)
    return input.masked_fill(outside, 0).contiguous()


@export("Tensor")
def tril_(self: Tensor, diagonal: int = 0) -> Tensor:
    """`tril`, in place."""
    return self.masked_fill_(_outside_triangle("tril", self, diagonal), 0)


@export("Tensor")
def triu_(self: Tensor, diagonal: int = 0) -> Tensor:
    """`triu`, in place."""
    return self.masked_fill_(_outside_triangle("triu", self, diagonal), 0)
