"""Reductions that are one scalar function, each with its backward and double backward.

Outputs keep the reduced dimensions, at size 1. In backward ops `g` is the gradient of the result
`y`, and `h` is the gradient of the backward op's own result. An op with no rule here is
differentiated from its scalar function.
"""

from __future__ import annotations

import math
from typing import Any

import retape
from retape import Tensor
from retape.plugin import (
    Batch,
    Buffer,
    Over,
    Padding,
    Plan,
    Scalar,
    Spec,
    elementwise,
    filled,
    op,
    reduction,
    reshape,
    takes_complex,
    takes_half,
)
from retape.plugin import scalar as s
from retape_reductions.moments import moments, scaled_deviation

Dims = tuple[int, ...]


def _zero() -> None:
    return None


def _row_major(*specs: Spec, **attributes: Any) -> None:
    return None


def _wide(x: Scalar) -> Scalar:
    return x.to(retape.float64)


# Sums


@reduction()
def sum(over: Over, x: Scalar, *, dtype: retape.dtype) -> Scalar:
    return over.sum(x.to(dtype))


sum.gradients(x=lambda grad: grad)  # broadcasting is a view, and needs no kernel


@reduction()
def mean(over: Over, x: Scalar, *, dtype: retape.dtype) -> Scalar:
    return over.mean(x.to(dtype))


@elementwise()
def mean_backward(g: Scalar, *, shape: Dims) -> Scalar:
    """`shape` has the sizes that were averaged."""
    return g / math.prod(shape)


@mean_backward.padding
def _(padding: Padding, g: Tensor, *, shape: Dims) -> Any:
    return g / padding.count(shape)


@mean.gradient("x")
def _(grad: Tensor, x_spec: Spec, dims: Dims) -> Any:
    return mean_backward(grad, shape=tuple([x_spec.shape[dim] for dim in dims]))


mean_backward.gradients(g=lambda grad, shape: mean_backward(grad, shape=shape))


@op()
def total(x: Spec, *, averages: bool = False, kept: int = 0) -> Spec:
    """The sum or mean along all but the first `kept` dimensions, which are those of `vmap`.

    Most losses end in it, and it saves them a reshape.
    """
    return x.like(x.shape[:kept])


takes_half(total)


@total.batching
def _(batch: Batch, x: Tensor, *, averages: bool = False, kept: int = 0) -> Any:
    return total(x, averages=averages, kept=kept + 1)


@total.rewrite
def _(graph: Any, x: Any, *, averages: bool = False, kept: int = 0) -> Any:
    dims = tuple(range(kept, x.spec.ndim))
    reduced = graph.call(mean if averages else sum, x, dims=dims, dtype=x.spec.dtype)
    return graph.call(reshape, reduced, shape=tuple(x.spec.shape[:kept]))


@total.padding
def _(padding: Padding, x: Tensor, *, averages: bool = False, kept: int = 0) -> Any:
    reduced = (mean if averages else sum)(x, dims=tuple(range(kept, x.ndim)), dtype=x.dtype)
    return reshape(reduced, shape=tuple(x.shape[:kept]))


@total.planner()
def _(plan: Plan, x: Buffer, out: Buffer, *, averages: bool = False, kept: int = 0) -> None:
    function, dims = Over.mean if averages else Over.sum, range(kept, x.ndim)
    plan.reduce(function, [x], [out.reshape([*out.shape, *[1] * len(dims)])], dims=dims)


@total.gradient("x")
def _(grad: Tensor, x_spec: Spec, averages: bool, kept: int) -> Any:
    rest = x_spec.shape[kept:]
    grad = grad.reshape(*grad.shape, *[1] * len(rest)) if kept else grad
    return mean_backward(grad, shape=tuple(rest)) if averages else grad


@reduction()
def any_nonzero(over: Over, x: Scalar) -> Scalar:
    return over.max(x.to(retape.bool))


@reduction()
def all_nonzero(over: Over, x: Scalar) -> Scalar:
    return over.min(x.to(retape.bool))


@elementwise()
def isclose(x: Scalar, y: Scalar, *, rtol: float, atol: float, equal_nan: bool) -> Scalar:
    gap = abs(x - y)
    close = (x == y) | ((gap <= abs(y) * rtol + atol) & (gap < math.inf))
    return close | (s.isnan(x) & s.isnan(y)) if equal_nan else close


# Spread


@reduction()
def var(over: Over, x: Scalar, *, freedom: float, dtype: retape.dtype) -> Scalar:
    return (moments(over, x).squares / freedom).to(dtype)


@reduction()
def var_backward(over: Over, g: Scalar, x: Scalar, *, freedom: float) -> Scalar:
    """In the dtype of `g`, which is float64 if it comes from `std`."""
    mean, residue = (y.to(g.dtype) for y in moments(over, x)[:2])
    slope = g * (2 / freedom if freedom else math.inf)
    return scaled_deviation(x.to(g.dtype), mean, slope, -residue * slope).to(x.dtype)


@reduction()
def var_double_backward(over: Over, h: Scalar, x: Scalar, *, freedom: float) -> Scalar:
    """In float64, as `std` needs it."""
    mean, residue, _ = moments(over, x)
    total = over.sum(_wide(h) * (_wide(x) - _wide(mean))) - _wide(residue) * over.sum(_wide(h))
    return total * 2 / freedom


var.gradients(x=lambda grad, x, freedom, dims: var_backward(grad, x, freedom=freedom, dims=dims))
var_backward.gradients(
    g=lambda grad, x, freedom, dims: var_double_backward(grad, x, freedom=freedom, dims=dims),
    x=lambda grad, g, freedom, dims: var_backward(g, grad, freedom=freedom, dims=dims),
)
var_double_backward.gradients(
    h=lambda grad, x, freedom, dims: var_backward(grad, x, freedom=freedom, dims=dims),
    x=lambda grad, h, freedom, dims: var_backward(grad, h, freedom=freedom, dims=dims),
)


def _ratio(x: Scalar, y: Scalar) -> Scalar:
    """`x / y`, except that it and all of its derivatives are zero where `y` is."""
    return s.where(y == 0, 0, x / s.where(y == 0, 1, y))


@elementwise()
def std(variance: Scalar, *, dtype: retape.dtype) -> Scalar:
    """A square root whose slope at zero is zero. The variance is float64, which can hold it."""
    return s.sqrt(variance).to(dtype)


@elementwise()
def std_backward(g: Scalar, y: Scalar) -> Scalar:
    return _ratio(_wide(g), _wide(y) * 2)


std.gradients(variance=lambda grad, out: std_backward(grad, out))


@reduction()
def vector_norm(over: Over, x: Scalar, *, power: float) -> Scalar:
    if power == 2:
        return s.sqrt(over.sum(_wide(x) * _wide(x))).to(x.dtype)
    if power == 1:
        return over.sum(abs(x))
    if power == 0:
        return over.sum((x != 0).to(x.dtype))
    if math.isinf(power):
        return over.max(abs(x)) if power > 0 else over.min(abs(x))
    if 0 < power < 1:
        return s.pow(over.sum(s.pow(abs(x), power)), 1 / power)
    # In units of the element that counts most, no power overflows.
    extreme = over.max(abs(x)) if power > 0 else over.min(abs(x))
    unit = s.where((extreme > 0) & (extreme < math.inf), extreme, 1)
    return unit * s.pow(over.sum(s.pow(abs(x) / unit, power)), 1 / power)


@reduction()
def vector_norm_backward(over: Over, g: Scalar, x: Scalar, y: Scalar, *, power: float) -> Scalar:
    if power == 2:
        return g * _ratio(x, y)
    sign = (x > 0).to(x.dtype) - (x < 0).to(x.dtype)
    if power == 1:
        return g * sign
    if math.isinf(power):
        wins = _wins(abs(x), y, nan_wins=True)
        return g / over.sum(wins) * wins * sign
    flat = (x == 0) | (y == 0) | ((abs(x) == math.inf) & (power < 0))
    size, norm = s.where(flat, 1, abs(x)), s.where(flat, 1, y)
    if 0 < power < 1:  # the least elements have the steepest slopes, so no ratio may underflow
        slope = s.pow(size, power - 1) * s.pow(norm, 1 - power)
    else:
        slope = s.pow(size / norm, power - 1)
    return s.where(flat, 0, g * sign * slope)


@vector_norm.gradient("x")
def _(grad: Tensor, x: Tensor, out: Tensor, power: float, dims: Dims) -> Any:
    return vector_norm_backward(grad, x, out, power=power, dims=dims) if power else None


# Extremes, whose gradient is shared among ties


def _wins(x: Scalar, y: Scalar, nan_wins: bool) -> Scalar:
    """In PyTorch, NaNs share the gradient of `max()`, but spoil that of `amax()`."""
    return ((x == y) | s.isnan(x) if nan_wins else x == y).to(x.dtype)


@reduction()
def amax(over: Over, x: Scalar, *, nan_wins: bool) -> Scalar:
    return over.max(x)


@reduction()
def amin(over: Over, x: Scalar, *, nan_wins: bool) -> Scalar:
    return over.min(x)


@reduction()
def extreme_backward(over: Over, g: Scalar, x: Scalar, y: Scalar, *, nan_wins: bool) -> Scalar:
    wins = _wins(x, y, nan_wins)
    return g / over.sum(wins) * wins


@reduction()
def extreme_double_backward(
    over: Over, h: Scalar, x: Scalar, y: Scalar, *, nan_wins: bool
) -> Scalar:
    wins = _wins(x, y, nan_wins)
    return over.sum(h * wins) / over.sum(wins)


@amax.gradient("x")
@amin.gradient("x")
def share_among_ties(grad: Tensor, x: Tensor, out: Tensor, nan_wins: bool, dims: Dims) -> Any:
    return extreme_backward(grad, x, out, nan_wins=nan_wins, dims=dims)


extreme_backward.gradients(
    g=lambda grad, x, y, nan_wins, dims: extreme_double_backward(
        grad, x, y, nan_wins=nan_wins, dims=dims
    ),
    x=_zero,
    y=_zero,
)
extreme_double_backward.gradients(
    h=lambda grad, x, y, nan_wins, dims: extreme_backward(grad, x, y, nan_wins=nan_wins, dims=dims),
    x=_zero,
    y=_zero,
)

# Extremes with an index, which takes all of the gradient


def first_position(over: Over, found: Scalar) -> Scalar:
    """Where `found` first holds, or `over.size` if it never does."""
    return over.min(s.where(found, over.position, over.size))


def _located(over: Over, x: Scalar, extreme: Scalar) -> tuple[Scalar, Scalar]:
    return extreme, first_position(over, (x == extreme) | s.isnan(x))


@reduction(outputs=("values", "indices"))
def max(over: Over, x: Scalar) -> tuple[Scalar, Scalar]:
    return _located(over, x, over.max(x))


@reduction(outputs=("values", "indices"))
def min(over: Over, x: Scalar) -> tuple[Scalar, Scalar]:
    return _located(over, x, over.min(x))


@reduction()
def choice_backward(over: Over, g: Scalar, indices: Scalar, zeros: Scalar) -> Scalar:
    return s.where(over.position == indices, g, zeros)


@reduction()
def choice_double_backward(over: Over, h: Scalar, indices: Scalar) -> Scalar:
    return over.sum(s.where(over.position == indices, h, 0))


@max.gradient("x")
@min.gradient("x")
def give_to_choice(grad: Tensor, indices: Tensor, x_spec: Spec, dims: Dims) -> Any:
    return choice_backward(grad, indices, filled(x_spec, 0), dims=dims)


choice_backward.gradients(
    g=lambda grad, indices, dims: choice_double_backward(grad, indices, dims=dims), zeros=_zero
)
choice_double_backward.gradients(
    h=lambda grad, indices, h_spec, dims: give_to_choice(grad, indices, h_spec, dims)
)

# Exponentials


@reduction(outputs=("out", "peak", "total"))
def logsumexp(over: Over, x: Scalar) -> tuple[Scalar, ...]:
    """`total` is the sum of `exp(x - peak)`, in which `peak` counts as a constant.

    Gradients use these two, since adding a large `peak` rounds `log(total)` away.
    """
    peak = over.max(x)
    total = s.where(abs(peak) == math.inf, 1, over.sum(s.exp(x - peak)))
    return s.log(total) + peak, peak, total


@elementwise()
def logsumexp_backward(g: Scalar, x: Scalar, peak: Scalar) -> Scalar:
    """`g` is the gradient of `total`."""
    return g * s.exp(x - peak)


@reduction(outputs=("of_g", "of_x"))
def logsumexp_double_backward(
    over: Over, h: Scalar, g: Scalar, x: Scalar, peak: Scalar
) -> tuple[Scalar, ...]:
    weighted = h * s.exp(x - peak)
    return over.sum(weighted), weighted * g


@logsumexp.gradient("x")
def _(
    grad: Tensor | None, grad_total: Tensor | None, x: Tensor, peak: Tensor, total: Tensor
) -> Any:
    if grad is not None:
        grad_total = grad / total if grad_total is None else grad / total + grad_total
    return None if grad_total is None else logsumexp_backward(grad_total, x, peak.detach())


@logsumexp_backward.gradient("g", "x")
def _(grad: Tensor, g: Tensor, x: Tensor, peak: Tensor) -> Any:
    dims = tuple(dim for dim in range(x.ndim) if x.shape[dim] != peak.shape[dim])
    return logsumexp_double_backward(grad, g, x, peak, dims=dims)


@reduction(order=_row_major)
def softmax(over: Over, x: Scalar) -> Scalar:
    weight = s.exp(x - over.max(x))
    return weight * (1 / over.sum(weight))


@reduction()
def softmax_backward(over: Over, g: Scalar, y: Scalar) -> Scalar:
    return y * (g - over.sum(g * y))


@reduction()
def softmax_double_backward(over: Over, h: Scalar, g: Scalar, y: Scalar) -> Scalar:
    return h * (g - over.sum(g * y)) - g * over.sum(h * y)


softmax.gradients(x=lambda grad, out, dims: softmax_backward(grad, out, dims=dims))
softmax_backward.gradients(
    g=lambda grad, y, dims: softmax_backward(grad, y, dims=dims),
    y=lambda grad, g, y, dims: softmax_double_backward(grad, g, y, dims=dims),
)


@reduction(order=_row_major)
def log_softmax(over: Over, x: Scalar) -> Scalar:
    shifted = x - over.max(x)
    return shifted - s.log(over.sum(s.exp(shifted)))


@reduction()
def log_softmax_backward(over: Over, g: Scalar, y: Scalar) -> Scalar:
    return g - s.exp(y) * over.sum(g)


@reduction(outputs=("of_g", "of_y"))
def log_softmax_double_backward(over: Over, h: Scalar, g: Scalar, y: Scalar) -> tuple[Scalar, ...]:
    weighted = h * s.exp(y)
    return h - over.sum(weighted), -weighted * over.sum(g)


log_softmax.gradients(x=lambda grad, out, dims: log_softmax_backward(grad, out, dims=dims))


@log_softmax_backward.gradient("g", "y")
def _(grad: Tensor, g: Tensor, y: Tensor, dims: Dims) -> Any:
    return log_softmax_double_backward(grad, g, y, dims=dims)


takes_complex(sum, mean, mean_backward, any_nonzero, all_nonzero)
