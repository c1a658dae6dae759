"""Elementary functions whose textbook formulas overflow or cancel, and ops on a float's parts."""

from __future__ import annotations

import math

import retape
from retape import Tensor
from retape.plugin import Scalar, elementwise, takes_half
from retape.plugin import scalar as s
from retape_elementwise import ops
from retape_elementwise.series import by_precision

_LOG_TWO = math.log(2)
_HUGE = 2**28  # 1 is lost beside its square


@elementwise()
def hypot(x: Scalar, y: Scalar) -> Scalar:
    """Scaled by a power of two, which keeps the squares in range and rounds nothing."""
    larger, bound = s.maximum(abs(x), abs(y)), 2.0 ** by_precision(x, 45, 450)
    scale = s.where(larger < 1 / bound, bound**2, Scalar.of(1, x.dtype))
    scale = s.where(larger > bound, bound**-2, scale)
    a, b = x * scale, y * scale
    infinite = (abs(x) == math.inf) | (abs(y) == math.inf)
    return s.where(infinite, math.inf, s.sqrt(s.fma(a, a, b * b)) / scale)


hypot.gradients(x=lambda grad, x, out: grad * (x / out), y=lambda grad, y, out: grad * (y / out))


@elementwise()
def one_minus_square(x: Scalar) -> Scalar:
    return s.fma(-x, x, 1)


@elementwise()
def asinh(x: Scalar) -> Scalar:
    size, square = abs(x), x * x
    moderate = s.log1p(size + square / (1 + s.sqrt(1 + square)))
    return s.copysign(s.where(size > _HUGE, s.log(size) + _LOG_TWO, moderate), x)


@elementwise()
def acosh(x: Scalar) -> Scalar:
    moderate = s.log1p(x - 1 + s.sqrt(x - 1) * s.sqrt(x + 1))
    return s.where(x > _HUGE, s.log(x) + _LOG_TWO, moderate)


@elementwise()
def atanh(x: Scalar) -> Scalar:
    return s.copysign(s.log1p(2 * abs(x) / (1 - abs(x))) * 0.5, x)


asinh.gradients(x=lambda grad, x: grad * (x * x + 1).rsqrt())
acosh.gradients(x=lambda grad, x: grad * (-one_minus_square(x)).rsqrt())
atanh.gradients(x=lambda grad, x: grad / one_minus_square(x))

# Exponentials and logarithms


@elementwise()
def exp2(x: Scalar) -> Scalar:
    return s.pow(2, x)


exp2.gradients(x=lambda grad, out: grad * (out * _LOG_TWO))


def _lead(x: Scalar, y: Scalar) -> Scalar:
    return s.where((x == y) & (abs(x) == math.inf), 0, x - y)


@elementwise()
def logaddexp(x: Scalar, y: Scalar) -> Scalar:
    return s.maximum(x, y) + s.log1p(s.exp(-abs(_lead(x, y))))


@elementwise()
def logaddexp_share(x: Scalar, y: Scalar) -> Scalar:
    """The share of `exp(x)` in the sum. Equal infinities have half each."""
    return 1 / (1 + s.exp(-_lead(x, y)))


logaddexp.gradients(
    x=lambda grad, x, y: grad * logaddexp_share(x, y),
    y=lambda grad, x, y: grad * logaddexp_share(y, x),
)


@logaddexp_share.gradient("x", "y")
def _(grad: Tensor, x: Tensor, y: Tensor, out: Tensor) -> tuple[Tensor, Tensor]:
    slope = grad * out * logaddexp_share(y, x)
    return slope, -slope


@elementwise()
def logit(x: Scalar) -> Scalar:
    return s.where(x < 0.25, s.log(x / (1 - x)), s.log1p((x * 2 - 1) / (1 - x)))


logit.gradients(x=lambda grad, x: grad / (x * (1 - x)).where((x >= 0) & (x <= 1), math.nan))


@elementwise()
def xlogy(x: Scalar, y: Scalar) -> Scalar:
    return s.where((x == 0) & ~s.isnan(y), 0, x * s.log(y))


@elementwise()
def xlog1py(x: Scalar, y: Scalar) -> Scalar:
    return s.where((x == 0) & ~s.isnan(y), 0, x * s.log1p(y))


xlogy.gradients(
    x=lambda grad, x, y: xlogy(grad, y.masked_fill((x == 0) & (y <= 0), 1)),
    y=lambda grad, x, y: grad * x / y,
)
xlog1py.gradients(
    x=lambda grad, x, y: xlog1py(grad, y.masked_fill((x == 0) & (y <= -1), 0)),
    y=lambda grad, x, y: grad * x / (y + 1),
)

# Signs, fractions and neighbours


@elementwise()
def copysign(x: Scalar, y: Scalar) -> Scalar:
    return s.copysign(x, y)


@elementwise()
def copysign_backward(g: Scalar, x: Scalar, out: Scalar) -> Scalar:
    return s.where(x == 0, 0, s.where((x < 0) == (out < 0), g, -g))


copysign.gradients(x=lambda grad, x, out: copysign_backward(grad, x, out), y=lambda: None)


@elementwise()
def fmod(x: Scalar, y: Scalar) -> Scalar:
    return ops.truncated_remainder(x, y)


@elementwise()
def frac(x: Scalar) -> Scalar:
    return x - s.trunc(x)


frac.gradients(x=lambda grad: grad)


@elementwise()
def nextafter(x: Scalar, y: Scalar) -> Scalar:
    """Floats of one sign are ordered as their bits are."""
    if not x.dtype.is_floating_point:
        raise NotImplementedError(f"nextafter: needs floats, got {x.dtype.name}; use .float()")
    bits = abs(x).view({2: retape.int16, 4: retape.int32, 8: retape.int64}[x.dtype.itemsize])
    outwards = (x == 0) | ((y > x) == (x > 0))
    size = s.where(outwards, bits + 1, bits - 1).view(x.dtype)
    stepped = s.where(x == y, y, s.copysign(size, s.where(x == 0, y, x)))
    return s.where(s.isnan(x) | s.isnan(y), math.nan, stepped)


takes_half(nextafter)
nextafter.gradients(x=lambda grad, x, y: grad.masked_fill(x == y, 0), y=lambda: None)
