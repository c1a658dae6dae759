"""Normalisation along `dims`. Weights, biases and statistics broadcast against the input."""

from __future__ import annotations

from typing import Any

import retape
from retape import Tensor
from retape.plugin import Over, Scalar, Spec, elementwise, reduction
from retape.plugin import scalar as s

_Optional = Scalar | None


def row_major(*specs: Spec | None, **attributes: Any) -> None:
    return None


def _like_image(x: Spec, *others: Spec | None, **attributes: Any) -> tuple[int, ...]:
    return x.image_order


def _scale(var: Scalar, weight: _Optional, eps: float) -> Scalar:
    return (1 if weight is None else weight) / s.sqrt(var + eps)


def _shifted(x: Scalar, bias: _Optional) -> Scalar:
    return x if bias is None else x + bias


def _moments(over: Over, x: Scalar) -> tuple[Scalar, Scalar]:
    mean = over.mean(x)
    centred = x - mean
    return mean, over.mean(centred * centred)


def _moments_in_one_pass(over: Over, x: Scalar) -> tuple[Scalar, Scalar]:
    """For float32. In float64, cancellation costs less than rounding the mean to float32 does."""
    wide = x.to(retape.float64)
    mean = over.mean(wide)
    var = s.maximum(over.mean(wide * wide) - mean * mean, 0)
    return mean.to(x.dtype), var.to(x.dtype)


# Batch norm with the batch's statistics


@reduction(outputs=("out", "mean", "var"), order=_like_image)
def batch_norm(
    over: Over, x: Scalar, weight: _Optional, bias: _Optional, *, eps: float
) -> tuple[Scalar, ...]:
    mean, var = (_moments_in_one_pass if x.dtype is retape.float32 else _moments)(over, x)
    return _shifted((x - mean) * _scale(var, weight, eps), bias), mean, var


@batch_norm.gradient("x", "weight", "bias")
def _(
    grad: Tensor | None,
    grad_mean: Tensor | None,
    grad_var: Tensor | None,
    x: Tensor,
    weight: Tensor | None,
    mean: Tensor,
    var: Tensor,
    eps: float,
    dims: tuple[int, ...],
) -> Any:
    return batch_norm_backward(x, weight, mean, var, grad, grad_mean, grad_var, eps=eps, dims=dims)


def _affine_gradients(
    over: Over, g: Scalar, centred: Scalar, var: Scalar, eps: float
) -> tuple[Scalar, Scalar]:
    return over.sum(g * centred) * _scale(var, None, eps), over.sum(g)


@reduction(outputs=("dx", "dweight", "dbias"), order=_like_image)
def batch_norm_backward(
    over: Over,
    x: Scalar,
    weight: _Optional,
    mean: Scalar,
    var: Scalar,
    g: _Optional,
    g_mean: _Optional,
    g_var: _Optional,
    *,
    eps: float,
) -> tuple[Scalar, ...]:
    """Higher derivatives reach `x` through the saved statistics too, as `g_mean` and `g_var`."""
    g = Scalar.of(0, x.dtype) if g is None else g
    centred, scale = x - mean, _scale(var, weight, eps)
    dweight, dbias = _affine_gradients(over, g, centred, var, eps)
    dmean = _shifted(-scale * dbias, g_mean)
    dvar = _shifted(-0.5 * scale * dweight * _scale(var, None, eps), g_var)
    return g * scale + centred * (2 * dvar / over.size) + dmean / over.size, dweight, dbias


@elementwise(outputs=("new_mean", "new_var"))
def running_statistics(
    old_mean: Scalar, old_var: Scalar, mean: Scalar, var: Scalar, momentum: Scalar, *, count: int
) -> tuple[Scalar, Scalar]:
    """Moving averages of the mean and of the unbiased variance."""
    kept, unbiased = 1 - momentum, var * (count / (count - 1))
    return kept * old_mean + momentum * mean, kept * old_var + momentum * unbiased


# Batch norm with given statistics


@elementwise(order=_like_image)
def frozen_batch_norm(
    x: Scalar, weight: _Optional, bias: _Optional, mean: _Optional, var: Scalar, *, eps: float
) -> Scalar:
    return _shifted((x if mean is None else x - mean) * _scale(var, weight, eps), bias)


@reduction(outputs=("dweight", "dbias"))
def frozen_batch_norm_affine_backward(
    over: Over, x: Scalar, mean: _Optional, var: Scalar, g: Scalar, *, eps: float
) -> tuple[Scalar, Scalar]:
    return _affine_gradients(over, g, x if mean is None else x - mean, var, eps)


@frozen_batch_norm.gradient("x")
def _(grad: Tensor, weight: Tensor | None, var: Tensor, eps: float) -> Any:
    return frozen_batch_norm(grad, weight, None, None, var, eps=eps)


@frozen_batch_norm.gradient("weight", "bias")
def _(grad: Tensor, x: Tensor, mean: Tensor | None, var: Tensor, eps: float) -> Any:
    dims = (0, *range(2, x.ndim))
    return frozen_batch_norm_affine_backward(x, mean, var, grad, eps=eps, dims=dims)


# Norms of rows


@reduction(order=row_major)
def layer_norm(over: Over, x: Scalar, weight: _Optional, bias: _Optional, *, eps: float) -> Scalar:
    """A row stays in the cache, so its gradient recomputes the statistics rather than save them."""
    mean, var = _moments(over, x)
    unit = (x - mean) * _scale(var, None, eps)
    return _shifted(unit if weight is None else unit * weight, bias)


@reduction(outputs=("dx", "mean", "scale"), order=row_major)
def layer_norm_backward(
    over: Over, x: Scalar, weight: _Optional, g: Scalar, *, eps: float
) -> tuple[Scalar, ...]:
    mean, var = _moments(over, x)
    centred, scale, g = x - mean, _scale(var, None, eps), g if weight is None else g * weight
    slope = over.mean(g * centred) * (scale * scale)
    return (g - over.mean(g) - centred * slope) * scale, mean, scale


@reduction(outputs=("dweight", "dbias"))
def layer_norm_affine_backward(
    over: Over, x: Scalar, mean: Scalar, scale: Scalar, g: Scalar
) -> tuple[Scalar, Scalar]:
    return over.sum(g * ((x - mean) * scale)), over.sum(g)


@layer_norm.gradient("x", "weight", "bias")
def _(
    grad: Tensor,
    x: Tensor,
    weight: Tensor | None,
    wanted: tuple[bool, ...],
    eps: float,
    dims: tuple[int, ...],
) -> tuple[Tensor | None, ...]:
    if not any(wanted[:2]):
        return None, None, grad
    dx, mean, scale = layer_norm_backward(x, weight, grad, eps=eps, dims=dims)
    if weight is None or not wanted[1]:
        return dx, None, grad
    sizes = (1,) * (x.ndim - weight.ndim) + weight.shape
    shared = tuple(dim for dim, size in enumerate(sizes) if size == 1)
    return dx, *layer_norm_affine_backward(x, mean, scale, grad, dims=shared)


@reduction(order=row_major)
def rms_norm(over: Over, x: Scalar, weight: _Optional, *, eps: float) -> Scalar:
    unit = x * _scale(over.mean(x * x), None, eps)
    return unit if weight is None else unit * weight
