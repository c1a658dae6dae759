"""Activations whose derivatives come from their scalar functions.

A branch that is not taken gets a harmless argument, or its overflow would turn a zero gradient
into NaN.
"""

from __future__ import annotations

import math

from retape.plugin import Scalar, elementwise
from retape.plugin import scalar as s


def _decay(x: Scalar) -> Scalar:
    """`exp(-|x|)`. Choosing a side at zero, which `abs` would not, keeps derivatives right."""
    return s.exp(s.where(x < 0, x, -x))


def _softplus(x: Scalar) -> Scalar:
    return s.where(x < 0, 0, x) + s.log1p(_decay(x))


@elementwise()
def elu(x: Scalar, *, alpha: float) -> Scalar:
    below = s.where(x < 0, s.expm1(s.where(x < 0, x, 0)), x)  # no curvature at 0, as in PyTorch
    return s.where(x > 0, x, alpha * below)


@elementwise()
def gelu(x: Scalar) -> Scalar:
    return 0.5 * x * (1 + s.erf(x * math.sqrt(0.5)))


@elementwise()
def tanh_gelu(x: Scalar) -> Scalar:
    near = s.where(abs(x) > 10, s.copysign(10, x), x)  # tanh is flat there, and x**3 may overflow
    return 0.5 * x * (1 + s.tanh(math.sqrt(2 / math.pi) * near * s.fma(0.044715 * near, near, 1)))


@elementwise()
def silu(x: Scalar) -> Scalar:
    decay = _decay(x)
    return x * (s.where(x < 0, decay, 1) / (1 + decay))


@elementwise()
def softplus(x: Scalar, *, beta: float, threshold: float) -> Scalar:
    return s.where(x * beta > threshold, x, _softplus(x * beta) / beta)


@elementwise()
def logsigmoid(x: Scalar) -> Scalar:
    return s.where(x < 0, x, 0) - s.log1p(_decay(x))


@elementwise()
def hardtanh(x: Scalar, *, low: float, high: float) -> Scalar:
    return s.where(x < low, low, s.where(x > high, high, x))


@elementwise()
def hardtanh_backward(g: Scalar, y: Scalar, *, low: float, high: float) -> Scalar:
    return s.where((y <= low) | (y >= high), 0, g)


hardtanh.gradients(x=lambda grad, out, low, high: hardtanh_backward(grad, out, low=low, high=high))
hardtanh_backward.gradients(
    g=lambda grad, y, low, high: hardtanh_backward(grad, y, low=low, high=high), y=lambda: None
)
