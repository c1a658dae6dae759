"""The logarithm of the gamma function, and its derivatives of every order.

Both are computed in float64, since their terms cancel near their zeros.
"""

from __future__ import annotations

import math
from typing import TypeVar

import retape
from retape.plugin import Scalar, elementwise
from retape.plugin import scalar as s
from retape_elementwise.series import by_precision, cos_pi, polynomial, sin_pi

_Real = TypeVar("_Real", float, Scalar)

_EULER = 0.5772156649015329
_BERNOULLI = dict(
    zip(range(2, 17, 2), (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510))
)
_LARGE = 10  # from here on, asymptotic series in those numbers reach full precision


def _power(x: _Real, exponent: int) -> _Real:
    if exponent == 1:
        return x
    half = _power(x * x, exponent // 2)
    return half * x if exponent % 2 else half


def _zeta(order: int, x: _Real) -> _Real:
    """The sum of `(x + k) ** -order` over all k from 0, by Euler and Maclaurin's formula.

    For order 1 the caller must add `-log(x + _LARGE)`, in place of the integral that diverges.
    """
    step = 1 / (x + _LARGE)
    tail = step * 0
    for k, bernoulli in reversed(_BERNOULLI.items()):
        tail = tail * (step * step) + bernoulli * math.comb(order + k - 2, k - 1) / k
    total = (tail * step + 0.5) * _power(step, order)
    if order > 1:
        total = total + _power(step, order - 1) / (order - 1)
    for k in reversed(range(_LARGE)):
        total = total + _power(1 / (x + k), order)
    return total


def _lgamma_of_small(x: Scalar, terms: int) -> Scalar:
    """Taylor's series about 2, and the recurrence from there."""
    whole = s.rint(x)
    t = x - whole
    series = [1 - _EULER, *((-1) ** k * _zeta(k, 2.0) / k for k in range(2, terms))]
    factor = s.where(whole == 0, x * (x + 1), s.where(whole == 1, x, 1))
    for k in range(2, _LARGE):
        factor = s.where(whole > k, factor * (t + k), factor)
    near_two, steps = polynomial(t, series) * t, s.log(factor)
    return s.where(whole < 2, near_two - steps, near_two + steps)


def _lgamma_of_large(x: Scalar) -> Scalar:
    """Stirling's series."""
    correction = polynomial(1 / (x * x), (b / (k * (k - 1)) for k, b in _BERNOULLI.items())) / x
    return (x - 0.5) * (s.log(x) - 1) + (correction + (math.log(math.tau) - 1) / 2)


@elementwise()
def lgamma(x: Scalar) -> Scalar:
    size = abs(x).to(retape.float64)
    small = _lgamma_of_small(size, by_precision(x, 14, 28))
    direct = s.where(size < _LARGE, small, _lgamma_of_large(size))
    reflected = -s.log(abs(sin_pi(size)) / math.pi) - (s.log(size) + direct)
    return s.where(size == math.inf, size, s.where(x < 0, reflected, direct)).to(x.dtype)


def _cotangent_derivative(x: Scalar, order: int) -> Scalar:
    """Of `pi * cot(pi * x)`. Each is a polynomial in the cotangent, as cot' = -1 - cot ** 2."""
    coefficients = [0.0, math.pi]
    for _ in range(order):
        slopes = [-math.pi * k * c for k, c in enumerate(coefficients)][1:]
        coefficients = [a + b for a, b in zip([*slopes, 0, 0], [0, 0, *slopes])]
    return polynomial(cos_pi(x) / sin_pi(x), coefficients)


def _polygamma(x: Scalar, order: int) -> Scalar:
    wide, sign = x.to(retape.float64), (-1) ** order
    positive = s.where(x < 0, 1 - wide, wide)
    direct = _zeta(order + 1, positive) * (-sign * float(math.factorial(order)))
    direct = direct if order else direct + s.log(positive + _LARGE)
    reflected = direct * sign - _cotangent_derivative(wide, order)
    at_pole = -sign * math.inf if order else math.nan
    return s.where(x < 0, s.where(s.rint(x) == x, at_pole, reflected), direct).to(x.dtype)


@elementwise()
def digamma(x: Scalar) -> Scalar:
    return _polygamma(x, 0)


@elementwise()
def polygamma(x: Scalar, *, order: int) -> Scalar:
    """A derivative of `digamma`."""
    return _polygamma(x, order)


lgamma.gradients(x=lambda grad, x: grad * digamma(x))
digamma.gradients(x=lambda grad, x: grad * polygamma(x, order=1))
polygamma.gradients(x=lambda grad, x, order: grad * polygamma(x, order=order + 1))
