"""Losses. Those of logits are fused with the normalisation that makes them probabilities.

Gradients with no rule are derived from these functions, and keep only the inputs.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import retape
from retape import Tensor
from retape.plugin import Over, Padding, Scalar, Spec, elementwise, reduction
from retape.plugin import scalar as s


def _log_softmax(over: Over, x: Scalar) -> Scalar:
    shifted = x - s.detach(over.max(x))
    return shifted - s.log(over.sum(s.exp(shifted)))


def _checked(over: Over, label: Scalar, from_logits: bool, ignore_index: int) -> Scalar:
    """Gradients check too, since a graph drops a loss that nothing reads."""
    label = label.to(over.position.dtype)
    return s.checked(
        label,
        (label == ignore_index) | ((label >= 0) & (label < over.size)),
        error=IndexError,
        message=f"{'cross_entropy' if from_logits else 'nll_loss'}: Target {{value}} is out of "
        "bounds for {limit} classes; labels count from 0, and only ignore_index may lie outside",
        limit=over.size,
    )


@reduction(outputs=("loss", "share", "peak", "total"))
def label_loss(
    over: Over,
    x: Scalar,
    label: Scalar,
    weight: Scalar | None,
    *,
    from_logits: bool,
    ignore_index: int,
    smoothing: float,
) -> tuple[Scalar, ...]:
    """The loss of one sample, whose classes lie along `dims`, and its weight in a mean.

    Of logits, `total` is the sum of `exp(x - peak)`, in which `peak` counts as a constant.
    """
    label = _checked(over, label, from_logits, ignore_index)
    counted, (chosen, share) = label != ignore_index, _choice(over, label, weight, x)
    costs, loss = -x, over.sum(s.where(chosen, -x, 0))
    peak = total = Scalar.of(0, x.dtype)
    if from_logits:  # as `_log_softmax`, but the chosen logit needs no pass of its own
        peak = s.detach(over.max(x))
        total = over.sum(s.exp(x - peak))
        costs, loss = costs + peak + s.log(total), loss + peak + s.log(total)
    loss = loss * share
    if smoothing:
        spread = over.mean(costs if weight is None else costs * weight)
        loss = (1 - smoothing) * loss + smoothing * spread
    return s.where(counted, loss, 0), s.where(counted, share, 0), peak, total


def _choice(over: Over, label: Scalar, weight: Scalar | None, x: Scalar) -> tuple[Scalar, Scalar]:
    """Where the labelled class is, and its weight."""
    chosen = over.position == label
    return chosen, Scalar.of(1, x.dtype) if weight is None else over.sum(s.where(chosen, weight, 0))


@reduction()
def label_loss_backward(
    over: Over,
    g: Scalar | None,
    g_total: Scalar | None,
    x: Scalar,
    label: Scalar,
    weight: Scalar | None,
    peak: Scalar,
    total: Scalar,
    *,
    from_logits: bool,
    ignore_index: int,
    smoothing: float,
) -> Scalar:
    """Higher derivatives reach `x` through the saved `total` too, as `g_total`."""
    g = Scalar.of(0, x.dtype) if g is None else g
    label = _checked(over, label, from_logits, ignore_index)
    chosen, share = _choice(over, label, weight, x)
    target, mass = s.where(chosen, share, 0), share
    if smoothing:
        even = Scalar.of(1, x.dtype) if weight is None else weight
        target = (1 - smoothing) * target + smoothing / max(over.size, 1) * even
        mass = (1 - smoothing) * mass + smoothing * over.mean(even)
    slope = -target
    if from_logits:
        odds = s.exp(x - peak)
        slope = odds * (mass / total) - target
    dx = s.where(label != ignore_index, g * slope, 0)
    return dx + odds * g_total if from_logits and g_total is not None else dx


@label_loss.padding
def _(padding: Padding, x: Tensor, label: Tensor, weight: Tensor | None, **options: Any) -> Any:
    if any(x.shape[dim] in padding for dim in options["dims"]):
        return None
    return label_loss(x, padding.fill(label, 0), weight, **options)


@label_loss_backward.padding
def _(
    padding: Padding, g: Any, g_total: Any, x: Any, label: Any, *rest: Any, **options: Any
) -> Any:
    if any(x.shape[dim] in padding for dim in options["dims"]):
        return None
    return label_loss_backward(g, g_total, x, padding.fill(label, 0), *rest, **options)


@label_loss.valid_indices
def _(x: Spec, *_: Spec, dims: Sequence[int], ignore_index: int, **__: Any) -> Any:
    return {
        1: [range(math.prod(x.shape[dim] for dim in dims)), range(ignore_index, ignore_index + 1)]
    }


@label_loss.gradient("x")
def _(
    grad: Tensor | None,
    grad_total: Tensor | None,
    x: Tensor,
    label: Tensor,
    weight: Tensor | None,
    peak: Tensor,
    total: Tensor,
    from_logits: bool,
    ignore_index: int,
    smoothing: float,
    dims: tuple[int, ...],
) -> Any:
    options = {"from_logits": from_logits, "ignore_index": ignore_index, "smoothing": smoothing}
    saved = x, label, weight, peak.detach(), total
    return label_loss_backward(grad, grad_total, *saved, **options, dims=dims)


@reduction()
def distribution_loss(
    over: Over, x: Scalar, target: Scalar, weight: Scalar | None, *, smoothing: float
) -> Scalar:
    """The cross entropy of logits with class probabilities."""
    if smoothing:
        target = target * (1 - smoothing) + smoothing / max(over.size, 1)
    return -over.sum(_log_softmax(over, x) * (target if weight is None else target * weight))


@elementwise()
def binary_loss(x: Scalar, target: Scalar, pos_weight: Scalar | None) -> Scalar:
    """Choosing a side at zero, which `abs` would not, keeps every derivative right there."""
    below, above = s.where(x < 0, x, 0), s.where(x < 0, 0, x)
    tail = s.log1p(s.exp(below - above))
    positive, negative = target if pos_weight is None else target * pos_weight, 1 - target
    tails = tail if pos_weight is None else (positive + negative) * tail
    return negative * above - positive * below + tails


def _if_probabilities(p: Scalar, target: Scalar, result: Scalar) -> Scalar:
    valid = (p >= 0) & (p <= 1) & (target >= 0) & (target <= 1)
    checked = s.checked(
        valid.to(retape.int32),
        valid,
        error=RuntimeError,
        message="binary_cross_entropy: all elements of input and target should be between 0 and "
        "1; for logits, use binary_cross_entropy_with_logits",
    )
    return s.where(checked, result, math.nan)


@elementwise()
def probability_loss(p: Scalar, target: Scalar) -> Scalar:
    """Logarithms stop at -100, so that a certain and wrong prediction has a finite loss."""
    loss = (target - 1) * s.maximum(s.log1p(-p), -100) - target * s.maximum(s.log(p), -100)
    return _if_probabilities(p, target, loss)


@elementwise()
def probability_loss_backward(g: Scalar, p: Scalar, target: Scalar) -> Scalar:
    return _if_probabilities(p, target, g * (p - target) / s.maximum(p * (1 - p), 1e-12))


probability_loss.gradients(p=lambda grad, p, target: probability_loss_backward(grad, p, target))


@elementwise()
def squared_error(x: Scalar, target: Scalar) -> Scalar:
    return (error := x - target) * error


@elementwise()
def robust_loss(error: Scalar, *, bend: float, slope: float) -> Scalar:
    """A parabola, which `bend` away from zero has reached `slope` and goes on straight."""
    near = abs(error) < bend
    small = s.where(near, error, 0)
    return s.where(near, small * small * (0.5 * slope / bend), (abs(error) - 0.5 * bend) * slope)


@elementwise()
def divergence(x: Scalar, target: Scalar, *, log_target: bool) -> Scalar:
    if log_target:
        return s.exp(target) * (target - x)
    return target * (s.log(s.where(target == 0, 1, target)) - x)
