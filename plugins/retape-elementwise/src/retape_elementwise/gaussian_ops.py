"""Tails of the Gaussian and their inverses, with a small relative error however far out."""

from __future__ import annotations

import math

from retape.plugin import Scalar, elementwise
from retape.plugin import scalar as s
from retape_elementwise.series import by_precision, chebyshev

_ROOT_PI, _ROOT_TWO, _ROOT_TAU = math.sqrt(math.pi), math.sqrt(2), math.sqrt(math.tau)
_MIDDLE = 4  # the argument of erfcx that lies in the middle of its series' interval
_DEEPEST = 28  # no float64 is as small as exp(-28 ** 2)
_KNEE = 3  # the depth about which the inverse turns from its centre to its tail


def _exact_erfcx(x: float) -> float:
    if x < 1:
        return math.exp(x * x) * math.erfc(x)
    fraction = x
    for k in range(400, 0, -1):  # Laplace's continued fraction
        fraction = x + k / 2 / fraction
    return 1 / (fraction * _ROOT_PI)


def _flattened_erfcx(t: float) -> float:
    x = _MIDDLE * (1 + t) / (1 - t)
    return (x + 0.5) * _exact_erfcx(x)


def _erfcx(size: Scalar) -> Scalar:
    """`exp(size ** 2) * erfc(size)`, from 0 to infinity."""
    t = 1 - 2 * _MIDDLE / (size + _MIDDLE)
    return chebyshev(t, _flattened_erfcx, by_precision(size, 12, 26)) / (size + 0.5)


def _exp_of_square(x: Scalar, factor: float) -> Scalar:
    """`exp(factor * x ** 2)`, without the error of rounding the square."""
    square = x * x
    lost = s.where(square < 2000, s.fma(x, x, -square), 0)
    return s.exp(square * factor) * (1 + lost * factor)


def _from_tail(x: Scalar, tail: Scalar) -> Scalar:
    """`erfc(x)`, given `erfc(abs(x))`."""
    return s.where(abs(x) < 0.5, 1 - s.erf(x), s.where(x < 0, 2 - tail, tail))


def _both_tails(x: Scalar) -> Scalar:
    """The probability that a standard normal number is further from 0 than `x`."""
    return _exp_of_square(x, -0.5) * _erfcx(abs(x) / _ROOT_TWO)


@elementwise()
def erfc(x: Scalar) -> Scalar:
    return _from_tail(x, _exp_of_square(x, -1) * _erfcx(abs(x)))


@elementwise()
def erfcx(x: Scalar) -> Scalar:
    scaled = s.where(x == 0, 1, _erfcx(abs(x)))
    return s.where(x < 0, 2 * _exp_of_square(x, 1) - scaled, scaled)


@elementwise()
def ndtr(x: Scalar) -> Scalar:
    return _from_tail(-x / _ROOT_TWO, _both_tails(x)) * 0.5


@elementwise()
def log_ndtr(x: Scalar) -> Scalar:
    left = s.log(_erfcx(abs(x) / _ROOT_TWO) * 0.5) - x * 0.5 * x
    return s.where(x < 0, left, s.log1p(_both_tails(x) * -0.5))


@elementwise()
def log_ndtr_slope(x: Scalar) -> Scalar:
    """The density over `ndtr`, which is about `-x` where both underflow."""
    left = 2 / _ROOT_TAU / _erfcx(abs(x) / _ROOT_TWO)
    return s.where(x < 0, left, _exp_of_square(x, -0.5) / (1 - _both_tails(x) * 0.5) / _ROOT_TAU)


erfc.gradients(x=lambda grad, x: grad * ((-x * x).exp() * (-2 / _ROOT_PI)))
erfcx.gradients(x=lambda grad, x, out: grad * (x * out * 2 - 2 / _ROOT_PI))
ndtr.gradients(x=lambda grad, x: grad * ((x * x * -0.5).exp() / _ROOT_TAU))
log_ndtr.gradients(x=lambda grad, x: grad * log_ndtr_slope(x))
log_ndtr_slope.gradients(x=lambda grad, x, out: -grad * out * (x + out))

# Inverses. With depth = sqrt(-log(1 - y ** 2)), erfinv(y) / depth stays between 0.88 and 1.


def _flattened_erfinv(t: float) -> float:
    share = (t + 1) / 2 * _DEEPEST / (_DEEPEST + _KNEE)
    x = depth = _KNEE * share / (1 - share)
    y = math.sqrt(-math.expm1(-depth * depth))
    for _ in range(8):  # Newton's method, on erf or on the logarithm of erfc
        if depth < 1:
            x -= (math.erf(x) - y) * math.exp(x * x) * _ROOT_PI / 2
        else:
            scaled = _exact_erfcx(x)
            x += (math.log(scaled * (1 + y)) + (depth - x) * (depth + x)) * scaled * _ROOT_PI / 2
    return x / depth


def _erfinv(y: Scalar, tail: Scalar) -> Scalar:
    """`tail` is `1 - abs(y)`, which the caller may know more exactly."""
    size = abs(y)
    depth = s.sqrt(-s.where(size < 0.5, s.log1p(-y * y), s.log(tail * (1 + size))))
    depth = s.where(size < 1e-9, size, depth)  # whose square may underflow
    t = depth / (depth + _KNEE) * (2 * (_DEEPEST + _KNEE) / _DEEPEST) - 1
    ratio = chebyshev(t, _flattened_erfinv, by_precision(y, 24, 64))
    return s.copysign(s.where(tail == 0, math.inf, depth * ratio), y)


@elementwise()
def erfinv(x: Scalar) -> Scalar:
    return _erfinv(x, 1 - abs(x))


@elementwise()
def ndtri(x: Scalar) -> Scalar:
    return _erfinv(x * 2 - 1, s.minimum(x, 1 - x) * 2) * _ROOT_TWO


erfinv.gradients(x=lambda grad, out: grad * ((out * out).exp() * (_ROOT_PI / 2)))
ndtri.gradients(x=lambda grad, out: grad * ((out * out * 0.5).exp() * _ROOT_TAU))
