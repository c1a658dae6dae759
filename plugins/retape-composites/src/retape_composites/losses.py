"""Losses on distances, rankings and likelihoods. `reduction` is "mean", "sum" or "none"."""

from __future__ import annotations

import math

import retape
from retape import Tensor
from retape.plugin import check_tensors, export, number
from retape_normalization.losses import reduced

_LEAST_SQUARE = 1e-12  # added to squared lengths


def _check_same_rank(name: str, *tensors: Tensor) -> None:
    check_tensors(name, *tensors)
    if len({x.ndim for x in tensors}) > 1:
        raise RuntimeError(
            f"{name}: got shapes {[list(x.shape) for x in tensors]}; their ranks must be equal"
        )


@export("F", "retape")
def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The `p`-norm of `x1 - x2 + eps`, along the last dimension."""
    return retape.linalg.vector_norm(retape.sub(x1, x2) + eps, p, -1, keepdim)


@export("F")
def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0, *, reduction: str = "mean"
) -> Tensor:
    """`1 - cos` where the target is 1, and how far `cos` exceeds `margin` where it is -1."""
    name = "cosine_embedding_loss"
    check_tensors(name, input1, input2, target)
    if target.ndim > 1 or not input1.ndim == input2.ndim == target.ndim + 1:
        raise RuntimeError(
            f"{name}: got shapes {[list(x.shape) for x in (input1, input2, target)]}; pass two "
            "matrices with a target for each row, or two vectors with one"
        )
    first, second = (x.square().sum(-1) + _LEAST_SQUARE for x in (input1, input2))
    cosine = (input1 * input2).sum(-1) / (first * second).sqrt()
    apart = (cosine - margin).clamp(min=0).masked_fill(target != -1, 0)
    return reduced(name, retape.where(target == 1, 1 - cosine, apart), reduction)


@export("F")
def margin_ranking_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0, *, reduction: str = "mean"
) -> Tensor:
    """How far `target * (input1 - input2)` falls short of `margin`."""
    _check_same_rank("margin_ranking_loss", input1, input2, target)
    shortfall = (float(margin) - target * (input1 - input2)).clamp(min=0)
    return reduced("margin_ranking_loss", shortfall, reduction)


@export("F")
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    *,
    reduction: str = "mean",
) -> Tensor:
    """How far `negative` falls short of being `margin` further from `anchor` than `positive` is."""
    name = "triplet_margin_loss"
    if not number(name, margin) > 0:
        raise ValueError(f"{name}: margin must be greater than 0, not {margin}")
    _check_same_rank(name, anchor, positive, negative)
    near, far = (pairwise_distance(anchor, x, p, eps) for x in (positive, negative))
    far = far.minimum(pairwise_distance(positive, negative, p, eps)) if swap else far
    return reduced(name, (margin + near - far).clamp(min=0), reduction)


@export("F")
def gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """Minus the log-density of `target` about `input`, and with `full` its constant term."""
    name = "gaussian_nll_loss"
    check_tensors(name, input, target)
    var = var if isinstance(var, Tensor) else retape.full_like(input, number(name, var))
    if (var < 0).any():
        raise ValueError(f"{name}: var has the negative entry {var.min().item()}")
    var = var.unsqueeze(-1) if var.shape == input.shape[:-1] != input.shape else var
    differing = [size for size, wanted in zip(var.shape, input.shape) if size != wanted]
    if var.ndim != input.ndim or differing not in ([], [1]):
        raise ValueError(
            f"{name}: var has shape {list(var.shape)}; give it the input's, {list(input.shape)}, "
            "or one size of 1 in it"
        )
    var = var + (var.clamp(min=eps) - var).detach()  # the gradient ignores the floor
    losses = (var.log() + (input - target).square() / var) / 2
    return reduced(name, losses + math.log(2 * math.pi) / 2 if full else losses, reduction)


@export("F")
def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    *,
    eps: float = 1e-8,
    reduction: str = "mean",
) -> Tensor:
    """Minus the log-probability of the counts `target`, and with `full` Stirling's term."""
    check_tensors("poisson_nll_loss", input, target)
    losses = input.exp() - target * input if log_input else input - target * (input + eps).log()
    if full:
        counts = target.masked_fill(target <= 1, 1)
        stirling = counts * counts.log() - counts + (2 * math.pi * counts).log() / 2
        losses = losses + stirling.masked_fill(target <= 1, 0)
    return reduced("poisson_nll_loss", losses, reduction)
