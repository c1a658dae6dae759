"""Margins around a tensor: of one value, or made of its own elements."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from retape import Tensor
from retape.plugin import (
    Buffer,
    Number,
    Plan,
    Spec,
    check_tensors,
    export,
    filled,
    integers,
    number,
    op,
    spec_of,
    takes_complex,
)
from retape_indexing import ops
from retape_indexing.margins import inside, margins_of, plan_padding
from retape_indexing.ops import Shape


def _cropped(x: Tensor, dim: int, before: int, after: int) -> Tensor:
    """What is left when the negative widths have been cut off."""
    start, stop = max(-before, 0), x.shape[dim] + min(after, 0)
    if start > stop:
        raise RuntimeError(f"pad: {[before, after]} crops more than shape {list(x.shape)} holds")
    return x if stop - start == x.shape[dim] else x.narrow(dim, start, stop - start)


@op()
def extend(x: Spec, *, before: Shape, after: Shape, mode: str) -> Spec:
    """`x` inside margins that are made of its own elements."""
    return x.like([sum(sizes) for sizes in zip(before, x.shape, after)], order=x.image_order)


@extend.planner()
def _(plan: Plan, x: Buffer, out: Buffer, *, before: Shape, after: Shape, mode: str) -> None:
    plan_padding(plan, x, out, before, after, mode)


@op()
def fold_margins(x: Spec, *, before: Shape, after: Shape, mode: str) -> Spec:
    """The inside of `x`, with each element of a margin added to the one that it would show."""
    return x.like([n - a - b for n, a, b in zip(x.shape, before, after)], order=x.image_order)


@fold_margins.planner()
def _(plan: Plan, x: Buffer, out: Buffer, *, before: Shape, after: Shape, mode: str) -> None:
    plan.copy(x, whole := plan.scratch(x.shape, x.dtype, order=x.order))
    for margin, source in reversed(list(margins_of(whole, before, after, mode))):
        if dims := [dim for dim in range(x.ndim) if margin.shape[dim] != source.shape[dim]]:
            plan.reduce(lambda over, a, b: a + over.sum(b), [source, margin], [source], dims=dims)
        else:
            plan.map(operator.add, [source, margin], [source])
    plan.copy(inside(whole, before, after), out)


@extend.gradient("x", depends_on=["x"])
def _(grad: Tensor, before: Shape, after: Shape, mode: str) -> Tensor:
    return fold_margins(grad, before=before, after=after, mode=mode)


fold_margins.gradients(
    x=lambda grad, before, after, mode: extend(grad, before=before, after=after, mode=mode)
)


takes_complex(extend, fold_margins, by_parts=True)


def _check_widths(x: Tensor, dim: int, before: int, after: int, mode: str, batched: bool) -> None:
    size = x.shape[dim]
    if mode != "circular" and (0 in x.shape[batched:] or size + before + after < 1):
        raise RuntimeError(
            f"pad: in mode {mode!r} only the batch may be empty, before or after; got widths "
            f"{[before, after]} for dimension {dim} of shape {list(x.shape)}"
        )
    if mode != "replicate" and max(before, after) > (widest := size - (mode == "reflect")):
        raise RuntimeError(
            f"pad: in mode {mode!r}, a dimension of size {size} takes a width of at most "
            f"{widest}, got {max(before, after)}; pad in several steps"
        )


def _padded(x: Tensor, widths: Shape, mode: str, value: Number) -> Tensor:
    """As in PyTorch, a circle closes around what cropping leaves, and other margins come first."""
    dims, crops_last = range(x.ndim - len(widths) // 2, x.ndim), mode in ("reflect", "replicate")
    widths += (0,) * (2 * x.ndim - len(widths))
    sides = widths[-2::-2], widths[::-2]
    before, after = (tuple(max(width, 0) for width in side) for side in sides)

    def cropped(x: Tensor) -> Tensor:
        for dim in dims:
            x = _cropped(x, dim, sides[0][dim], sides[1][dim])
        return x

    x = x if crops_last else cropped(x)
    if mode == "constant":
        return ops.constant_pad(x, filled(spec_of(x).like(()), value), before=before, after=after)
    for dim in dims:
        _check_widths(x, dim, sides[0][dim], sides[1][dim], mode, batched=dims[0] == 2)
    out: Tensor = extend(x, before=before, after=after, mode=mode)
    return cropped(out).contiguous() if crops_last and min(widths) < 0 else out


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
        filling = 0 if value is None else number("pad", value, stored_as=input.dtype)
        return _padded(input, widths, mode, filling)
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
    return _padded(input, widths, mode, 0)
