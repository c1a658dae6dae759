"""Cutting, turning and filling tensors."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import retape
from retape import Tensor
from retape.plugin import (
    TensorOrNumber,
    batched_like,
    check_tensors,
    dimension,
    dimensions,
    export,
    integer,
    integers,
    number,
)
from retape_composites.elements import in_place, public

_MOST_SECTIONS = 2**24  # more would take gigabytes for the views alone


@public
def ravel(input: Tensor) -> Tensor:
    """All elements in one contiguous dimension."""
    return retape.flatten(input).contiguous()


@public
def argwhere(input: Tensor) -> Tensor:
    """The coordinates of the elements that are not zero, one in each row."""
    return retape.nonzero(input)


def _at_least(name: str, x: Tensor, rank: int) -> Tensor:
    check_tensors(name, x)
    if x.ndim < rank:
        raise RuntimeError(f"{name}: shape {list(x.shape)} needs at least {rank} dimensions")
    return x


@public
def flipud(input: Tensor) -> Tensor:
    """The rows in reverse order."""
    return _at_least("flipud", input, 1).flip(0)


@public
def fliplr(input: Tensor) -> Tensor:
    """The columns in reverse order."""
    return _at_least("fliplr", input, 2).flip(1)


@public
def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """Turned `k` times by a right angle, from the first of `dims` towards the second."""
    rank, listed = _at_least("rot90", input, 2).ndim, integers("rot90", dims)
    if len(listed) != 2 or not all(-rank <= dim < rank for dim in listed):
        raise RuntimeError(f"rot90: dims={list(listed)} must be two of the {rank} dimensions")
    first, second = dimensions("rot90", listed, rank)
    flipped = [[], [second], [first, second], [first]][integer("rot90", k) % 4]
    turned = input.flip(flipped) if flipped else input.clone()
    return turned.transpose(first, second) if k % 2 else turned


@public
def split_with_sizes(input: Tensor, split_sizes: Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """`split` into parts of these sizes."""
    return retape.split(input, integers("split_with_sizes", split_sizes), dim)


@public
def tensor_split(
    input: Tensor, indices_or_sections: int | Sequence[int] | Tensor, dim: int = 0
) -> tuple[Tensor, ...]:
    """Views of so many nearly equal parts, or of the parts between these indices."""
    dim = dimension("tensor_split", dim, _at_least("tensor_split", input, 1).ndim)
    given = indices_or_sections
    if isinstance(given, Tensor) and (given.ndim > 1 or given.dtype is not retape.int64):
        raise RuntimeError(f"tensor_split: expected int64 in at most 1 dimension, got {given!r}")
    if isinstance(cuts := given.tolist() if isinstance(given, Tensor) else given, Sequence):
        bounds = [None, *integers("tensor_split", cuts), None]
    elif (count := integer("tensor_split", cuts)) in range(1, _MOST_SECTIONS + 1):
        size, longer = divmod(input.shape[dim], count)
        bounds = [part * size + min(part, longer) for part in range(count + 1)]
    else:
        raise RuntimeError(f"tensor_split: cannot make {count} sections; pass from 1 to 2**24")
    return tuple(input[(*[slice(None)] * dim, slice(*ends))] for ends in itertools.pairwise(bounds))


@public
def take(input: Tensor, index: Tensor) -> Tensor:
    """The elements at these positions of the flattened tensor."""
    check_tensors("take", input, index)
    if index.dtype is not retape.int64:
        raise RuntimeError(f"take: expected int64 indices, got {index.dtype.name}; use .long()")
    return input.flatten()[index.flatten()].view(index.shape)


@export("retape")
def unravel_index(indices: Tensor, shape: int | Sequence[int]) -> tuple[Tensor, ...]:
    """The coordinates of these positions in a flattened tensor of `shape`."""
    check_tensors("unravel_index", indices)
    sizes = integers("unravel_index", shape)
    if indices.is_floating_point() or indices.is_complex() or indices.dtype is retape.bool:
        raise TypeError(f"unravel_index: expected integers, got {indices.dtype.name}; use .long()")
    if min(sizes, default=0) < 0:
        raise ValueError(f"unravel_index: shape {list(sizes)} has a negative size")
    steps = (math.prod(sizes[dim + 1 :]) for dim in range(len(sizes)))
    return tuple(indices.long() // step % size for step, size in zip(steps, sizes))


@public
def index_fill(input: Tensor, dim: int, index: Tensor, value: TensorOrNumber) -> Tensor:
    """`input`, with `value` at these indices along `dim`."""
    check_tensors("index_fill", input, index)
    dim = dimension("index_fill", dim, input.ndim)
    if index.ndim > 1 or index.dtype is not retape.int64:
        raise IndexError(f"index_fill: the index must be a vector of int64, not {index.dtype.name}")
    chosen = index.new_zeros(input.shape[dim] if input.ndim else 1, dtype=retape.bool)
    chosen[index.flatten()] = True
    mask = chosen.view([size if at == dim else 1 for at, size in enumerate(input.shape)])
    filler = value if isinstance(value, Tensor) else number("index_fill", value)
    return input.masked_fill(mask, filler)


@public
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """`input`, with the first elements of `source` in turn where `mask` holds."""
    check_tensors("masked_scatter", input, mask, source)
    if mask.dtype is not retape.bool or source.dtype is not input.dtype:
        raise RuntimeError(
            f"masked_scatter: expected a bool mask and a source of {input.dtype.name}, got "
            f"{mask.dtype.name} and {source.dtype.name}"
        )
    whole, mask = retape.broadcast_tensors(input, mask)
    places = mask.flatten().nonzero().flatten()
    if source.numel() < len(places):
        raise RuntimeError(
            f"masked_scatter: the mask has {len(places)} ones, but the source only "
            f"{source.numel()} elements"
        )
    return whole.flatten().index_copy(0, places, source.flatten()[: len(places)]).view(whole.shape)


def _pasted(name: str, x: Tensor, src: Tensor, dim: int, place: int | slice) -> Tensor:
    check_tensors(name, x, src)
    result = batched_like(x, src).clone()
    part = result[(*[slice(None)] * dimension(name, dim, x.ndim), place)]
    if part.shape != src.shape:
        raise RuntimeError(f"{name}: src has shape {list(src.shape)}, not {list(part.shape)}")
    part.copy_(src)
    return result


@public
def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    """`input`, with `src` where `select` would look."""
    return _pasted("select_scatter", input, src, dim, integer("select_scatter", index))


@public
def slice_scatter(
    input: Tensor,
    src: Tensor,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Tensor:
    """`input`, with `src` at `start:end:step` along `dim`."""
    return _pasted("slice_scatter", input, src, dim, slice(start, end, step))


index_fill_, masked_scatter_ = in_place(index_fill), in_place(masked_scatter)
