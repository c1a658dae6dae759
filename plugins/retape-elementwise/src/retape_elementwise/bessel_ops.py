"""Bessel functions. Each op covers all orders, so that it is closed under differentiation."""

from __future__ import annotations

import itertools
import math
import operator

from retape import Tensor
from retape.plugin import Scalar, elementwise
from retape.plugin import scalar as s
from retape_elementwise.series import by_precision, cos_pi, polynomial, sin_pi


@elementwise()
def bessel_i(x: Scalar, *, order: int, scaled: bool) -> Scalar:
    """The modified Bessel function of the first kind; if `scaled`, times `exp(-abs(x))`."""
    size, large = abs(x), by_precision(x, 10, 20)
    rising = (1 / (math.factorial(k) * math.factorial(k + order)) for k in range(2 * large - 2))
    near = math.prod([size * 0.5] * order, start=polynomial(x * x * 0.25, rising))
    ratios = (((2 * k - 1) ** 2 - 4 * order**2) / (8 * k) for k in range(1, large + 5))
    asymptotic = polynomial(1 / size, itertools.accumulate(ratios, operator.mul, initial=1.0))
    far = asymptotic / (s.sqrt(size) * math.sqrt(math.tau))
    if scaled:
        near = near * s.exp(-size)
    else:
        root = s.exp(size * 0.5)  # exp(size) overflows before the result does
        far = far * root * root
    value = s.where(size < large, near, far)
    return s.copysign(value, x) if order % 2 else value


@bessel_i.gradient("x")
def _(grad: Tensor, x: Tensor, out: Tensor, order: int, scaled: bool) -> Tensor:
    slope: Tensor = bessel_i(x, order=order + 1, scaled=scaled)
    if order:
        slope = (slope + bessel_i(x, order=order - 1, scaled=scaled)) * 0.5
    return grad * (slope - x.sign() * out if scaled else slope)


@elementwise()
def sinc(x: Scalar, *, order: int) -> Scalar:
    """A derivative of `sin(pi * x) / (pi * x)`. Near 0 the quotient rule would cancel."""
    angle, waves = x * math.pi, (sin_pi(x), cos_pi(x))
    far = waves[0] / angle
    if not order:
        return s.where(abs(x) < 1e-9, 1, far)
    for n in range(1, order + 1):
        far = (waves[n % 2] * (-1) ** (n // 2) - far * n) / angle
    powers = range(order % 2, by_precision(x, 10, 18) + 3 * order, 2)
    taylor = ((-1) ** ((k + order) // 2) / (math.factorial(k) * (k + order + 1)) for k in powers)
    near = polynomial(angle * angle, taylor) * (angle if order % 2 else 1)
    return s.where(abs(angle) < (order + 1) / 2, near, far) * math.pi**order


sinc.gradients(x=lambda grad, x, order: grad * sinc(x, order=order + 1))
