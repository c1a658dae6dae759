"""Shape rules and gradient rules. Every lookup by index is `take`, and every write is `put`."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import retape
from retape import Tensor
from retape.plugin import (
    Buffer,
    Over,
    Plan,
    Scalar,
    Spec,
    elementwise,
    filled,
    narrow,
    op,
    overlapping,
    reduction,
    spec_of,
    takes_complex,
    takes_half,
)
from retape.plugin import scalar as s
from retape_indexing.margins import plan_padding

Shape = tuple[int, ...]
SKIPPED = -(2**63)


class OutOfBoundsError(IndexError, RuntimeError):
    """A bad index. PyTorch raises the one class or the other, depending on the function."""


class Lookup(NamedTuple):
    """How each position of a selection finds its element in a tensor.

    Along dimension `d` of the tensor, the coordinate is the position's own along `axes[d]`. Where
    that is None, it comes from the next index tensor. Those broadcast to the selection's shape.
    """

    name: str
    axes: tuple[int | None, ...]
    wraps: bool = False  # whether a negative index counts from the end
    trusted: bool = False  # whether the caller has made all indices valid
    skips: bool = False  # whether `put` leaves out the positions where an index is `SKIPPED`

    @property
    def indexed(self) -> list[int]:
        return [dim for dim, axis in enumerate(self.axes) if axis is None]

    def out_of_bounds(self, dim: int) -> str:
        """The message of a kernel's fault."""
        where = f"dimension {dim} with size {{limit}}"
        return f"{self.name}: index {{value}} is out of bounds for {where}"

    def ranges(self, x: Spec, first: int) -> dict[int, list[range]]:
        """The valid values of each index tensor, the first of which is input `first`."""
        sizes = () if self.trusted else (x.shape[dim] for dim in self.indexed)
        return {at: [range(-size * self.wraps, size)] for at, size in enumerate(sizes, first)}

    def check(self, x: Spec, selection: Spec) -> Spec:
        if selection.numel and not x.numel:
            raise OutOfBoundsError(
                f"{self.name}: every index is out of bounds for the empty shape {list(x.shape)}"
            )
        return selection


@op()
def take(x: Spec, *indices: Spec, lookup: Lookup, shape: Shape) -> Spec:
    """The selection of `shape` from `x`."""
    return lookup.check(x, x.like(shape))


@op(updates=True)
def put(
    base: Spec, values: Spec, *indices: Spec, lookup: Lookup, adds: bool, order: Shape | None
) -> Spec:
    """A copy of `base` with `values` written or added where `take` would look."""
    lookup.check(base, values)
    return base.like(order=order)


take.valid_indices(lambda x, *indices, lookup, **_: lookup.ranges(x, 1))
put.valid_indices(lambda base, *others, lookup, **_: lookup.ranges(base, 2))


@take.gradient("x")
def _(grad: Tensor, x_spec: Spec, indices: Sequence[Tensor], lookup: Lookup) -> Tensor:
    return put(filled(x_spec, 0), grad, *indices, lookup=lookup, adds=True, order=x_spec.order)


@put.gradient("base")
def _(
    grad: Tensor, values_spec: Spec, indices: Sequence[Tensor], lookup: Lookup, adds: bool
) -> Tensor:
    if adds:
        return grad
    zeros = filled(values_spec, 0)
    return put(grad, zeros, *indices, lookup=lookup, adds=False, order=spec_of(grad).order)


@put.gradient("values")
def _(grad: Tensor, values_spec: Spec, indices: Sequence[Tensor], lookup: Lookup) -> Tensor:
    return take(grad, *indices, lookup=lookup, shape=tuple(values_spec.shape))


@reduction()
def count_true(over: Over, mask: Scalar) -> Scalar:
    return over.sum(mask.to(retape.int64))


@reduction()
def largest_index(over: Over, index: Scalar) -> Scalar:
    return over.max(index)


@elementwise()
def checked_run_ends(end: Scalar, length: Scalar, needed: Scalar, *, total: int) -> Scalar:
    """`end`, if no run has a negative length and all add up to `total`."""
    negative = "repeat_interleave: repeats cannot be negative, got {value}"
    mismatch = "repeat_interleave: the repeats add up to {value}, but output_size is {limit}"
    length = s.checked(length, length >= 0, error=RuntimeError, message=negative)
    ok = needed == total
    needed = s.checked(needed, ok | (needed < 0), error=RuntimeError, message=mismatch, limit=total)
    return s.where((length >= 0) & (needed == total), s.minimum(s.maximum(end, 0), total), total)


@op()
def nonzero(mask: Spec, *, count: int) -> Spec:
    """The coordinates of the `count` true elements, one in each row, in row-major order."""
    return mask.like((count, mask.ndim), dtype=retape.int64)


@op()
def concatenate(*parts: Spec, dim: int) -> Spec:
    shape, orders = list(parts[0].shape), {part.image_order for part in parts}
    shape[dim] = sum(part.shape[dim] for part in parts)
    return parts[0].like(shape, order=orders.pop() if len(orders) == 1 else None)


@concatenate.planner()
def _(plan: Plan, *buffers: Buffer, dim: int) -> None:
    *parts, out = buffers
    for part, start in zip(parts, _starts(parts, dim)):
        plan.copy(part, out.narrow(dim, start, part.shape[dim]))


@concatenate.gradient("parts")
def _(
    grad: Tensor, parts_spec: Sequence[Spec], dim: int, wanted: Sequence[bool]
) -> list[Tensor | None]:
    return [
        narrow(grad, dim=dim, start=start, length=part.shape[dim], step=1) if want else None
        for part, start, want in zip(parts_spec, _starts(parts_spec, dim), wanted)
    ]


def _starts(parts: Sequence[Spec | Buffer], dim: int) -> list[int]:
    return list(itertools.accumulate((part.shape[dim] for part in parts), initial=0))


@op()
def reverse(x: Spec, *, dims: Shape) -> Spec:
    return x.like(order=x.order)


@reverse.planner()
def _(plan: Plan, x: Buffer, out: Buffer, *, dims: Shape) -> None:
    for dim in dims:
        x = x.narrow(dim, x.shape[dim] - 1, x.shape[dim], -1)
    plan.copy(x, out)


reverse.gradients(x=lambda grad, dims: reverse(grad, dims=dims))


@op()
def constant_pad(x: Spec, value: Spec, *, before: Shape, after: Shape) -> Spec:
    """`x` inside a margin of one `value`."""
    return x.like([sum(sizes) for sizes in zip(before, x.shape, after)], order=x.image_order)


@constant_pad.planner()
def _(plan: Plan, x: Buffer, value: Buffer, out: Buffer, *, before: Shape, after: Shape) -> None:
    plan_padding(plan, x, out, before, after, value)


@constant_pad.gradient("x")
def _(grad: Tensor, x_spec: Spec, before: Shape) -> Tensor:
    for dim, (start, size) in enumerate(zip(before, x_spec.shape)):
        if size != grad.shape[dim]:
            grad = narrow(grad, dim=dim, start=start, length=size, step=1)
    return grad


@overlapping.gradient("x")
def _(grad: Tensor, x_spec: Spec, geometry: tuple[Shape, Shape, int]) -> Tensor:
    places = overlapping(retape.arange(x_spec.shape[-1], device=grad.device), geometry=geometry)
    terms = grad.reshape(*x_spec.shape[:-1], places.numel())
    return filled(x_spec, 0).index_add(-1, places.flatten(), terms)


takes_complex(concatenate, reverse)
takes_complex(take, put, constant_pad, by_parts=True)
takes_half(concatenate, reverse, take, put, constant_pad)
