"""Losses of logits, fused with the normalisation that makes them probabilities.

Their gradients are derived from these functions, and keep only the inputs.
"""

from __future__ import annotations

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
