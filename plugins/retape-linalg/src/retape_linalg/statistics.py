"""Distances and covariances."""

from __future__ import annotations

import retape
from retape import Tensor
from retape.plugin import check_floating, check_tensors, export, integer, number, warn
from retape_linalg.matrices import check_matrices

_FEW_POINTS = 25
_MODES = (
    "use_mm_for_euclid_dist_if_necessary",
    "use_mm_for_euclid_dist",
    "donot_use_mm_for_euclid_dist",
)


@export("retape", "Tensor")
def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """The `p`-norm of the difference."""
    check_tensors("dist", input, other)
    return retape.linalg.vector_norm(input - other, p)


@export("retape")
def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = _MODES[0]) -> Tensor:
    """The `p`-norm distance from each row of `x1` to each row of `x2`.

    Euclidean distances among more than 25 rows come by default from a matrix product, which is
    quicker, but less accurate for rows that are close.
    """
    check_matrices("cdist", x1)
    check_matrices("cdist", x2)
    check_floating("cdist", x1, x2)
    if compute_mode not in _MODES:
        raise ValueError(f"cdist: compute_mode {compute_mode!r} is not one of {_MODES}")
    if not number("cdist", p) >= 0:
        raise RuntimeError(f"cdist: p must be at least 0, got {p}")
    if x1.shape[-1] != x2.shape[-1]:
        raise RuntimeError(
            f"cdist: the rows of shapes {list(x1.shape)} and {list(x2.shape)} must be equally long"
        )
    many = max(x1.shape[-2], x2.shape[-2]) > _FEW_POINTS
    if p == 2 and (compute_mode == _MODES[1] or (compute_mode == _MODES[0] and many)):
        lengths = x1.square().sum(-1).unsqueeze(-1) + x2.square().sum(-1).unsqueeze(-2)
        squares = lengths - 2 * (x1 @ x2.mT)
        coincide = squares <= 0  # where the root has no finite slope
        return squares.masked_fill(coincide, 1).sqrt().masked_fill(coincide, 0)
    differences = x1.unsqueeze(-2) - x2.unsqueeze(-3)
    return retape.linalg.vector_norm(differences, p if x1.shape[-1] else 1, -1)


@export("retape", "Tensor")
def cov(
    input: Tensor,
    *,
    correction: int = 1,
    fweights: Tensor | None = None,
    aweights: Tensor | None = None,
) -> Tensor:
    """The covariance matrix of variables in rows, whose columns are observations.

    `fweights` count how often each observation occurred, and `aweights` say how much it matters.
    """
    check_tensors("cov", input)
    if input.ndim > 2 or input.dtype is retape.bool:
        raise RuntimeError(
            f"cov: expected numbers in at most 2 dimensions, got {input.dtype.name} of shape "
            f"{list(input.shape)}"
        )
    x = input if input.ndim == 2 else input.reshape(1, input.numel())
    x = x if x.is_floating_point() or x.is_complex() else x.to(retape.get_default_dtype())
    count, correction = x.shape[1], integer("cov", correction)
    weights = x.real.new_ones(count)
    for name, given, floating in ("fweights", fweights, False), ("aweights", aweights, True):
        if given is not None:
            weights = weights * _checked_weights(name, given, count, floating)
    total = weights.sum()
    freedom = total - correction * (1 if aweights is None else (weights * aweights).sum() / total)
    is_weighted = fweights is not None or aweights is not None
    if is_weighted and count and total == 0:
        raise RuntimeError("cov: the weights sum to zero; give some observation a weight")
    if (freedom if is_weighted else count - correction) <= 0:
        warn("cov: there are no degrees of freedom; lower the correction", UserWarning)
    centred = x - (x * weights).sum(1, keepdim=True) / total
    return ((centred * weights) @ centred.mH / freedom.clamp(min=0)).squeeze()


def _checked_weights(name: str, weights: Tensor, count: int, floating: bool) -> Tensor:
    check_tensors("cov", weights)
    right_kind = weights.is_floating_point() == floating and weights.dtype is not retape.bool
    if weights.ndim > 1 or weights.numel() != count or not right_kind:
        raise RuntimeError(
            f"cov: {name} must be a vector of {count} {'floats' if floating else 'integers'}, got "
            f"{weights.dtype.name} of shape {list(weights.shape)}"
        )
    if (weights < 0).any():
        raise RuntimeError(f"cov: {name} cannot be negative, got {weights.min().item()}")
    return weights
