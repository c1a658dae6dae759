"""Margins around a tensor: of one value, or made of its own elements."""

from __future__ import annotations

from collections.abc import Sequence

from retape import Tensor
from retape.plugin import Number, export, filled, integers, number, spec_of
from retape_indexing import ops
from retape_indexing.checks import check_tensors
from retape_indexing.ops import Shape


def _cropped(x: Tensor, dim: int, before: int, after: int) -> Tensor:
    """What is left when the negative widths have been cut off."""
    start, stop = max(-before, 0), x.shape[dim] + min(after, 0)
    if start > stop:
        raise RuntimeError(f"pad: {[before, after]} crops more than shape {list(x.shape)} holds")
    return x if stop - start == x.shape[dim] else x.narrow(dim, start, stop - start)


def _margin(x: Tensor, dim: int, width: int, mode: str, *, leading: bool) -> Tensor:
    size = x.shape[dim]
    if mode == "replicate":
        edge = x.narrow(dim, 0 if leading else -1, 1)
        return edge.expand([width if d == dim else -1 for d in range(x.ndim)])
    if width > (widest := size - (mode == "reflect")):
        raise RuntimeError(
            f"pad: in mode {mode!r}, a dimension of size {size} takes a width of at most "
            f"{widest}, got {width}; pad in several steps"
        )
    if mode == "reflect":
        return x.narrow(dim, 1 if leading else widest - width, width).flip(dim)
    return x.narrow(dim, size - width if leading else 0, width)


def _extended(x: Tensor, dim: int, before: int, after: int, mode: str) -> Tensor:
    """As in PyTorch, a circle closes around what cropping leaves, and other modes crop last."""
    if mode == "circular":
        x, before, after = _cropped(x, dim, before, after), max(before, 0), max(after, 0)
    elif 0 in x.shape[1:] or x.shape[dim] + before + after < 1:
        raise RuntimeError(
            f"pad: in mode {mode!r} only the batch may be empty, before or after; got widths "
            f"{[before, after]} for dimension {dim} of shape {list(x.shape)}"
        )
    first = [_margin(x, dim, before, mode, leading=True)] if before > 0 else []
    last = [_margin(x, dim, after, mode, leading=False)] if after > 0 else []
    joined = ops.concatenate(*first, x, *last, dim=dim)
    return _cropped(joined, dim, before, after).contiguous() if min(before, after) < 0 else joined


def _surrounded(x: Tensor, widths: Shape, value: Number) -> Tensor:
    widths += (0,) * (2 * x.ndim - len(widths))
    before, after = widths[-2::-2], widths[::-2]
    for dim in range(x.ndim):
        x = _cropped(x, dim, before[dim], after[dim])
    before, after = (tuple(max(width, 0) for width in side) for side in (before, after))
    return ops.surround(x, filled(spec_of(x).like(()), value), before=before, after=after)


@export("F")
def pad(
    input: Tensor, pad: Sequence[int], mode: str = "constant", value: Number | None = None
) -> Tensor:
    """Margins as (before, after), from the last dimension on. Negative ones crop."""
    check_tensors("pad", input)
    widths = integers("pad", pad)
    count, odd = divmod(len(widths), 2)
    if odd or count > input.ndim:
        raise RuntimeError(
            f"pad: expected a pair of widths for each of at most {input.ndim} dimensions, "
            f"got {list(widths)}"
        )
    if mode == "constant":
        return _surrounded(input, widths, 0 if value is None else number("pad", value))
    if mode not in ("reflect", "replicate", "circular"):
        raise NotImplementedError(
            f"pad: mode {mode!r} is unknown; use 'constant', 'reflect', 'replicate' or 'circular'"
        )
    if value:
        raise RuntimeError(f"pad: mode {mode!r} takes no value, got {value}; leave it out")
    if count not in (1, 2, 3) or input.ndim - count not in (1, 2):
        raise NotImplementedError(
            f"pad: mode {mode!r} pads 1 to 3 dimensions, after 1 or 2 that it leaves; got "
            f"{list(widths)} for shape {list(input.shape)}"
        )
    for dim, before, after in zip(reversed(range(input.ndim)), widths[::2], widths[1::2]):
        input = _extended(input, dim, before, after, mode)
    return input
