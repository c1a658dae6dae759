"""Losses. Those of logits are fused with the normalisation that makes them probabilities.

Gradients with no rule are derived from these functions, and keep only the inputs.
"""

from __future__ import annotations

import math

import retape
from retape.plugin import Over, Scalar, elementwise, reduction
from retape.plugin import scalar as s


def _log_softmax(over: Over, x: Scalar) -> Scalar:
    shifted = x - s.detach(over.max(x))
    return shifted - s.log(over.sum(s.exp(shifted)))


@reduction(outputs=("loss", "share"))
def label_loss(
    over: Over,
    x: Scalar,
    label: Scalar,
    weight: Scalar | None,
    *,
    from_logits: bool,
    ignore_index: int,
    smoothing: float,
) -> tuple[Scalar, Scalar]:
    """The loss of one sample, whose classes lie along `dims`, and its weight in a mean."""
    label = label.to(over.position.dtype)
    label = s.checked(
        label,
        (label == ignore_index) | ((label >= 0) & (label < over.size)),
        error=IndexError,
        message=f"{'cross_entropy' if from_logits else 'nll_loss'}: Target {{value}} is out of "
        "bounds for {limit} classes; labels count from 0, and only ignore_index may lie outside",
        limit=over.size,
    )
    counted, chosen = label != ignore_index, over.position == label
    costs = -(_log_softmax(over, x) if from_logits else x)
    costs = costs if weight is None else costs * weight
    loss = over.sum(s.where(chosen, costs, 0))
    if smoothing:
        loss = (1 - smoothing) * loss + smoothing * over.mean(costs)
    share = Scalar.of(1, x.dtype) if weight is None else over.sum(s.where(chosen, weight, 0))
    return s.where(counted, loss, 0), s.where(counted, share, 0)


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
    positive = target if pos_weight is None else target * pos_weight
    return positive * (tail - below) + (1 - target) * (tail + above)


@elementwise()
def probability_loss(p: Scalar, target: Scalar) -> Scalar:
    """Logarithms stop at -100, so that a certain and wrong prediction has a finite loss."""
    valid = (p >= 0) & (p <= 1) & (target >= 0) & (target <= 1)
    checked = s.checked(
        valid.to(retape.int32),
        valid,
        error=RuntimeError,
        message="binary_cross_entropy: all elements of input and target should be between 0 and "
        "1; for logits, use binary_cross_entropy_with_logits",
    )
    loss = (target - 1) * s.maximum(s.log1p(-p), -100) - target * s.maximum(s.log(p), -100)
    return s.where(checked, loss, math.nan)


@elementwise()
def probability_loss_backward(g: Scalar, p: Scalar, target: Scalar) -> Scalar:
    return g * (p - target) / s.maximum(p * (1 - p), 1e-12)


probability_loss.gradients(p=lambda grad, p, target: probability_loss_backward(grad, p, target))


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
