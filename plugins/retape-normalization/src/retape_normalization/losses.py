"""The losses of `nn.functional`. `reduction` is "mean", "sum" or "none"."""

from __future__ import annotations

import math

import retape
from retape import Tensor
from retape.plugin import check_floating, export, integer, number, promote, warn
from retape_normalization import loss_ops


def reduced(name: str, losses: Tensor, reduction: str, shares: Tensor | None = None) -> Tensor:
    """A mean divides by the sum of `shares`, if they are given."""
    if reduction == "mean":
        return losses.mean() if shares is None else losses.sum() / shares.sum()
    if reduction not in ("sum", "none"):
        raise ValueError(f"{name}: reduction={reduction!r} is not 'mean', 'sum' or 'none'")
    return losses.sum() if reduction == "sum" else losses


def _compared(name: str, input: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    input, target = promote(name, input, target)
    if input.shape != target.shape:
        warn(
            f"{name}: the target's shape {list(target.shape)} differs from the input's "
            f"{list(input.shape)}, and broadcasting them is likely a mistake; make them equal"
        )
    return input, target


def _errors(name: str, input: Tensor, target: Tensor) -> Tensor:
    input, target = _compared(name, input, target)
    return input - target


@export("F")
def mse_loss(
    input: Tensor, target: Tensor, *, reduction: str = "mean", weight: Tensor | None = None
) -> Tensor:
    """The squared error."""
    input, target = _compared(name := "mse_loss", input, target)
    check_floating(name, input)
    losses = _weighted(name, loss_ops.squared_error(input, target), weight)
    return reduced(name, losses, reduction, weight)


@export("F")
def l1_loss(
    input: Tensor, target: Tensor, *, reduction: str = "mean", weight: Tensor | None = None
) -> Tensor:
    """The absolute error."""
    losses = _weighted("l1_loss", _errors("l1_loss", input, target).abs(), weight)
    return reduced("l1_loss", losses, reduction, weight)


@export("F")
def huber_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: Tensor | None = None,
) -> Tensor:
    """Half the squared error up to an error of `delta`, and from there a straight line."""
    name = "huber_loss"
    if not (delta := float(number(name, delta))) > 0:
        raise RuntimeError(f"{name}: delta must be positive, got {delta}")
    check_floating(name, errors := _errors(name, input, target))
    bends = delta < math.inf
    losses = loss_ops.robust_loss(errors, bend=delta, slope=delta) if bends else errors**2 / 2
    return reduced(name, _weighted(name, losses, weight), reduction)


@export("F")
def smooth_l1_loss(
    input: Tensor, target: Tensor, *, reduction: str = "mean", beta: float = 1.0
) -> Tensor:
    """The absolute error, less `beta / 2`, with a parabola for errors below `beta`."""
    name = "smooth_l1_loss"
    if not (beta := float(number(name, beta))) >= 0:
        raise RuntimeError(f"{name}: beta must not be negative, got {beta}")
    check_floating(name, errors := _errors(name, input, target))
    losses = loss_ops.robust_loss(errors, bend=beta, slope=1.0) if beta else errors.abs()
    return reduced(name, losses, reduction)


def _weighted(name: str, losses: Tensor, weight: Tensor | None) -> Tensor:
    if weight is not None and weight.shape != losses.shape:
        raise ValueError(
            f"{name}: weight has shape {list(weight.shape)}, but needs the input's, "
            f"{list(losses.shape)}"
        )
    return losses if weight is None else losses * weight


@export("F")
def kl_div(
    input: Tensor, target: Tensor, *, reduction: str = "mean", log_target: bool = False
) -> Tensor:
    """The Kullback-Leibler divergence from log-probabilities. "batchmean" averages over samples."""
    for x in input, target:
        check_floating("kl_div", x)
    losses = loss_ops.divergence(*promote("kl_div", input, target), log_target=bool(log_target))
    if reduction == "batchmean":
        return losses.sum() / (len(input) if input.ndim else 1)
    if reduction == "mean":
        warn(
            "kl_div: reduction='mean' also divides by the number of classes; "
            "for the divergence as it is defined, use 'batchmean'"
        )
    return reduced("kl_div", losses, reduction)


def _check_same_shape(name: str, input: Tensor, target: Tensor) -> None:
    if target.shape != input.shape:
        raise ValueError(
            f"{name}: target size {list(target.shape)} must be the same as input size "
            f"{list(input.shape)}"
        )


@export("F")
def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = "mean"
) -> Tensor:
    """The cross entropy between predicted and target probabilities."""
    name = "binary_cross_entropy"
    _check_same_shape(name, input, target)
    check_floating(name, input, target)
    losses = loss_ops.probability_loss(input, target)
    if weight is not None:
        losses = losses * weight.to(input.dtype).expand_as(input)
    return reduced(name, losses, reduction)


@export("F")
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """The cross entropy between `sigmoid(input)` and target probabilities."""
    name = "binary_cross_entropy_with_logits"
    _check_same_shape(name, input, target)
    input, target = promote(name, input, target)
    check_floating(name, input)
    weight, pos_weight = (
        x if x is None else x.to(input.dtype).expand_as(input) for x in (weight, pos_weight)
    )
    losses = loss_ops.binary_loss(input, target, pos_weight)
    return reduced(name, losses if weight is None else losses * weight, reduction)


def _classes(name: str, input: Tensor, weight: Tensor | None) -> tuple[int, Tensor | None]:
    """The dimension that counts classes, and the classes' weights laid along it."""
    check_floating(name, input, weight)
    if input.ndim == 0:
        raise ValueError(f"{name}: expected input of (classes,) or (batch, classes, ...), got 0-d")
    dim = min(1, input.ndim - 1)
    if weight is not None and weight.shape != (input.shape[dim],):
        raise RuntimeError(
            f"{name}: weight has shape {list(weight.shape)}, but needs one value for each of "
            f"{input.shape[dim]} classes"
        )
    return dim, None if weight is None else weight.reshape(*weight.shape, *[1] * (input.ndim - 2))


def _label_loss(
    name: str,
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    smoothing: float,
) -> Tensor:
    dim, weight = _classes(name, input, weight)
    samples = (*input.shape[:dim], *input.shape[dim + 1 :])
    if target.shape != samples:
        raise (ValueError if target.shape[:1] != samples[:1] else RuntimeError)(
            f"{name}: an input of shape {list(input.shape)} needs labels of shape {list(samples)}, "
            f"but the target has shape {list(target.shape)}"
        )
    if target.dtype not in (retape.int64, retape.uint8):
        raise RuntimeError(f"{name}: labels must be int64, not {target.dtype.name}; use .long()")
    if weight is not None and weight.requires_grad and retape.is_grad_enabled():
        raise RuntimeError(f"{name}: is not differentiable with respect to weight; detach it")
    losses, shares, _, _ = loss_ops.label_loss(
        input,
        target.unsqueeze(dim),
        weight,
        from_logits=name == "cross_entropy",
        ignore_index=number(name, integer(name, ignore_index), stored_as=retape.int64),
        smoothing=smoothing,
        dims=(dim,),
    )
    return (
        losses.squeeze(dim)
        if reduction == "none"
        else reduced(name, losses, reduction, shares.detach())
    )


@export("F")
def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """Minus the log-probability that `input` gives to each label."""
    return _label_loss("nll_loss", input, target, weight, ignore_index, reduction, 0.0)


@export("F")
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The cross entropy between `softmax(input)` and labels or class probabilities."""
    name = "cross_entropy"
    if not 0 <= (smoothing := float(number(name, label_smoothing))) <= 1:
        raise RuntimeError(f"{name}: label_smoothing must be between 0 and 1, got {smoothing}")
    if target.shape != input.shape or not target.is_floating_point():
        return _label_loss(name, input, target, weight, ignore_index, reduction, smoothing)
    if ignore_index >= 0:
        raise RuntimeError(f"{name}: ignore_index={ignore_index} needs labels, not probabilities")
    input, target = promote(name, input, target)
    dim, weight = _classes(name, input, weight)
    if reduction == "mean" and not input.numel():  # NaN, also for samples with no classes
        return input.mean()
    losses = loss_ops.distribution_loss(input, target, weight, smoothing=smoothing, dims=(dim,))
    return reduced(name, losses.squeeze(dim), reduction)
