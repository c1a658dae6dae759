"""Normalisation along `dims`. Weights, biases and statistics broadcast against the input."""

from __future__ import annotations

import math
from typing import Any

import retape
from retape import Tensor
from retape.plugin import Over, Padding, Scalar, Spec, compute_dtype, elementwise, reduction
from retape.plugin import scalar as s
from retape_reductions.moments import moments, scaled_deviation

_Optional = Scalar | None


def row_major(*specs: Spec | None, **attributes: Any) -> None:
    return None


def _like_image(x: Spec, *others: Spec | None, **attributes: Any) -> tuple[int, ...]:
    return x.image_order


def _scale(var: Scalar, weight: _Optional, eps: float) -> Scalar:
    return (1 if weight is None else weight) / s.sqrt(var + eps)


def _shifted(x: Scalar, bias: _Optional) -> Scalar:
    return x if bias is None else x + bias


def _affine(x: Scalar, weight: _Optional, bias: _Optional) -> Scalar:
    if weight is None:
        return _shifted(x, bias)
    return x * weight if bias is None else s.fma(x, weight, bias)


def _standardized(over: Over, x: Scalar, eps: float) -> tuple[Scalar, Scalar, Scalar]:
    """`(x - mean) * scale`, `mean` and `scale`, which is `1 / sqrt(var + eps)`."""
    mean, residue, squares = moments(over, x)
    scale = _scale(squares / over.size, None, eps).to(x.dtype)
    return scaled_deviation(x, mean, scale, -residue * scale), mean, scale


def _shared_dims(x: Tensor, *parameters: Tensor | Spec | None) -> tuple[int, ...]:
    """Those of `x` along which no parameter varies."""
    shapes = [(1,) * (x.ndim - y.ndim) + y.shape for y in parameters if y is not None]
    return tuple(dim for dim, sizes in enumerate(zip(*shapes)) if set(sizes) == {1})


# Batch norm with the batch's statistics


@reduction(outputs=("out", "mean", "scale", "var"), order=_like_image)
def batch_norm(
    over: Over, x: Scalar, weight: _Optional, bias: _Optional, *, eps: float
) -> tuple[Scalar, ...]:
    """`var` is only for the running statistics, and counts as a constant."""
    mean, residue, squares = moments(over, x)
    var = squares / over.size
    scale = _scale(var, None, eps).to(x.dtype)
    gain = _affine(scale, weight, None)
    out = scaled_deviation(x, mean, gain, _shifted(-residue * gain, bias))
    return out, s.widened(mean), s.widened(scale), var.to(compute_dtype(x.dtype))


@batch_norm.gradient("x", "weight", "bias")
def _(
    grad: Tensor | None,
    grad_mean: Tensor | None,
    grad_scale: Tensor | None,
    x: Tensor,
    weight: Tensor | None,
    mean: Tensor,
    scale: Tensor,
    dims: tuple[int, ...],
) -> Any:
    return batch_norm_backward(x, weight, mean, scale, grad, grad_mean, grad_scale, dims=dims)


@reduction(outputs=("dx", "dweight", "dbias"), order=_like_image)
def batch_norm_backward(
    over: Over,
    x: Scalar,
    weight: _Optional,
    mean: Scalar,
    scale: Scalar,
    g: _Optional,
    g_mean: _Optional,
    g_scale: _Optional,
) -> tuple[Scalar, ...]:
    """Higher derivatives reach `x` through the saved statistics too, as `g_mean` and `g_scale`."""
    g = Scalar.of(0, x.dtype) if g is None else g
    unit, gain = scaled_deviation(x, mean, scale), _affine(scale, weight, None)
    dweight, dbias = over.sum(g * unit), over.sum(g)
    offset = _shifted(-gain * dbias, g_mean) / over.size
    slope = -_shifted(gain * dweight, None if g_scale is None else g_scale * scale * scale)
    return s.fma(g, gain, s.fma(unit, slope / over.size, offset)), *map(s.widened, (dweight, dbias))


@elementwise(outputs=("new_mean", "new_var"))
def running_statistics(
    old_mean: Scalar, old_var: Scalar, mean: Scalar, var: Scalar, momentum: Scalar, *, shape: Any
) -> tuple[Scalar, Scalar]:
    """Moving averages of the mean and of the variance, unbiased for samples of `shape` if any."""
    kept, unbiased = 1 - momentum, var * _correction(math.prod(shape)) if shape else var
    return kept * old_mean + momentum * mean, kept * old_var + momentum * unbiased


def _correction(count: Any) -> Any:
    return count / (count - 1)


@running_statistics.padding
def _(padding: Padding, *inputs: Tensor, shape: Any) -> Any:
    *others, var, momentum = inputs
    if any(size in padding for size in shape):
        var, shape = var * _correction(padding.count(shape).double()).to(var.dtype), ()
    return running_statistics(*others, var, momentum, shape=shape)


# Batch norm with given statistics


@elementwise(order=_like_image)
def frozen_batch_norm(
    x: Scalar, weight: _Optional, bias: _Optional, mean: _Optional, var: Scalar, *, eps: float
) -> Scalar:
    return _affine(x if mean is None else x - mean, _scale(var, weight, eps), bias)


@reduction(outputs=("dweight", "dbias"))
def frozen_batch_norm_affine_backward(
    over: Over, x: Scalar, mean: _Optional, var: Scalar, g: Scalar, *, eps: float
) -> tuple[Scalar, Scalar]:
    x, g = s.widened(x), s.widened(g)
    return over.sum(g * (x if mean is None else x - mean)) * _scale(var, None, eps), over.sum(g)


@frozen_batch_norm.gradient("x", depends_on=["x"])
def _(grad: Tensor, weight: Tensor | None, var: Tensor, eps: float) -> Any:
    return frozen_batch_norm(grad, weight, None, None, var, eps=eps)


@frozen_batch_norm.gradient("weight", "bias")
def _(
    grad: Tensor,
    x: Tensor,
    mean: Tensor | None,
    var: Tensor,
    eps: float,
    weight_spec: Spec | None,
    bias_spec: Spec | None,
) -> Any:
    dims = _shared_dims(grad, weight_spec, bias_spec, mean, var)
    return frozen_batch_norm_affine_backward(x, mean, var, grad, eps=eps, dims=dims)


# Norms of rows


@reduction(order=row_major)
def layer_norm(over: Over, x: Scalar, weight: _Optional, bias: _Optional, *, eps: float) -> Scalar:
    """A row stays in the cache, so its gradient recomputes the statistics rather than save them."""
    return _affine(_standardized(over, x, eps)[0], weight, bias)


@reduction(outputs=("dx", "mean", "scale"), order=row_major)
def layer_norm_backward(
    over: Over, x: Scalar, weight: _Optional, g: Scalar, *, eps: float
) -> tuple[Scalar, ...]:
    unit, mean, scale = _standardized(over, x, eps)
    g = _affine(g, weight, None)
    return s.fma(unit, -over.mean(g * unit), g - over.mean(g)) * scale, *map(
        s.widened, (mean, scale)
    )


@reduction(outputs=("dweight", "dbias"))
def layer_norm_affine_backward(
    over: Over, x: Scalar, mean: _Optional, scale: Scalar, g: Scalar
) -> tuple[Scalar, Scalar]:
    unit = x * scale if mean is None else scaled_deviation(x, mean, scale)
    return s.widened(over.sum(g * unit)), s.widened(over.sum(g))


@layer_norm.gradient("x", "weight", "bias")
def _(
    grad: Tensor,
    x: Tensor,
    weight: Tensor | None,
    bias_spec: Spec | None,
    wanted: tuple[bool, ...],
    eps: float,
    dims: tuple[int, ...],
) -> tuple[Tensor | None, ...]:
    if not any(wanted[:2]):
        return None, None, grad
    dx, mean, scale = layer_norm_backward(x, weight, grad, eps=eps, dims=dims)
    if weight is None or not wanted[1]:
        return dx, None, grad
    shared = _shared_dims(x, weight, bias_spec)
    return dx, *layer_norm_affine_backward(x, mean, scale, grad, dims=shared)


def _rms_scale(over: Over, x: Scalar, eps: float) -> Scalar:
    wide = x.to(retape.float64)
    return _scale(over.mean(wide * wide), None, eps).to(x.dtype)


@reduction(order=row_major)
def rms_norm(over: Over, x: Scalar, weight: _Optional, *, eps: float) -> Scalar:
    return _affine(x * _rms_scale(over, x, eps), weight, None)


@reduction(outputs=("dx", "scale"), order=row_major)
def rms_norm_backward(
    over: Over, x: Scalar, weight: _Optional, g: Scalar, *, eps: float
) -> tuple[Scalar, Scalar]:
    scale = _rms_scale(over, x, eps)
    unit, g = x * scale, _affine(g, weight, None)
    return s.fma(unit, -over.mean(g * unit), g) * scale, s.widened(scale)


@rms_norm.gradient("x", "weight")
def _(
    grad: Tensor,
    x: Tensor,
    weight: Tensor | None,
    wanted: tuple[bool, ...],
    eps: float,
    dims: tuple[int, ...],
) -> tuple[Tensor, Tensor | None]:
    dx, scale = rms_norm_backward(x, weight, grad, eps=eps, dims=dims)
    if weight is None or not wanted[1]:
        return dx, None
    return dx, layer_norm_affine_backward(x, None, scale, grad, dims=_shared_dims(x, weight))[0]
