"""Reducing the elements that are scattered to one place."""

from __future__ import annotations

from collections.abc import Callable

import retape
from retape import Tensor
from retape.plugin import Scalar, check_tensors, elementwise, export
from retape_indexing.functions import scattered

_Combine = Callable[[Tensor, Tensor], Tensor]
_REDUCTIONS = "sum", "prod", "mean", "amax", "amin"


@elementwise()
def straight_through(value: Scalar, surrogate: Scalar) -> Scalar:
    """`value`, with the derivatives of `surrogate`."""
    return value


straight_through.gradients(value=lambda: None, surrogate=lambda grad: grad)


@elementwise()
def joint_product(x: Scalar, y: Scalar) -> Scalar:
    """Unlike `mul`, its second derivative by one factor is zero rather than unused."""
    return x * y


def _combined(
    combine: _Combine, base: Tensor, index: Tensor, src: Tensor, include_self: bool
) -> Tensor:
    """Along dimension 0: sort by index, scan each run by doubling, and write the runs' ends.

    It needs no atomic operation, and never divides, so a product's derivatives are right at zeros.
    """
    index, order = index.sort(0, stable=True)
    src, reach = src.gather(0, order), 1
    while reach < len(index):
        in_run, later = index[reach:] == index[:-reach], src[reach:]
        # Masking the operands too keeps one run's infinities out of another's gradients.
        joined = combine(src[:-reach].masked_fill(~in_run, 0), later.masked_fill(~in_run, 0))
        src, reach = retape.cat([src[:reach], joined.where(in_run, later)]), reach * 2
    if include_self:
        src = combine(base.gather(0, index), src)
    spare = len(base)  # a row for all that is not the end of a run
    targets = retape.cat([index[:-1].masked_fill(index[:-1] == index[1:], spare), index[-1:]])
    return retape.cat([base, base[:1].detach()]).scatter(0, targets, src)[:spare]


def _extreme(
    combine: _Combine, base: Tensor, index: Tensor, src: Tensor, counted: Tensor, include_self: bool
) -> Tensor:
    """The gradient is shared equally among ties. `counted` marks what of `base` takes part."""
    best = _combined(combine, base.detach(), index, src.detach(), include_self)
    if not retape.is_grad_enabled() or not (base.requires_grad or src.requires_grad):
        return best
    stays = counted & ((base == best) | base.isnan())
    wins = (src == best.gather(0, index)) | src.isnan()
    ties = stays.to(base.dtype).scatter_add(0, index, wins.to(base.dtype))
    total = base.where(stays, 0).scatter_add(0, index, src.where(wins, 0))
    return straight_through(best, total / ties)


def _reduced(base: Tensor, index: Tensor, src: Tensor, reduce: str, include_self: bool) -> Tensor:
    zeros = retape.zeros_like(base, dtype=retape.int64)
    arrivals = zeros.scatter_add(0, index, retape.ones_like(index, dtype=retape.int64))
    counted = (arrivals == 0) | include_self
    if reduce in ("sum", "mean"):
        total = base.masked_fill(~counted, 0).scatter_add(0, index, src)
        if reduce != "mean":
            return total
        rounding = None if total.is_floating_point() else "floor"
        return total.div(arrivals + counted, rounding_mode=rounding).to(base.dtype)
    if reduce == "prod":
        multiply = joint_product if base.is_floating_point() else retape.mul
        return _combined(multiply, base, index, src, include_self)
    combine = retape.maximum if reduce == "amax" else retape.minimum
    return _extreme(combine, base, index, src, counted, include_self)


@export("retape", "Tensor")
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`scatter`, with the "sum", "prod", "mean", "amax" or "amin" of all that meets at a place."""
    check_tensors("scatter_reduce", src)
    if reduce not in _REDUCTIONS:
        raise RuntimeError(f"scatter_reduce: reduce must be one of {_REDUCTIONS}, not {reduce!r}")
    put = scattered("scatter_reduce", input, dim, index, src, adds=True)
    if not index.numel() or (reduce == "sum" and include_self):
        return put.into_copy()
    base, index, src = (
        retape.atleast_1d(x).transpose(0, put.dim) for x in (input, index, put.values)
    )
    result = _reduced(base, index, src, reduce, bool(include_self))
    return result.transpose(0, put.dim).reshape(input.shape).contiguous()


@export("Tensor")
def scatter_reduce_(
    self: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`scatter_reduce`, in place."""
    result = scatter_reduce(self.clone(), dim, index, src, reduce, include_self=include_self)
    return self.copy_(result)
