"""Branch-free elementary functions, which run on vectors and are good to 4 ulp or better."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from retape._codegen.scalar import Scalar, copysign, fma, rint, sqrt, where
from retape._runtime.dtypes import dtype, float32, float64, int32, int64

TRIGONOMETRY_LIMIT = 1e6  # beyond it, sin, cos and tan need the C library's argument reduction

_LN2_HIGH, _LN2_LOW = 355 / 512, -2.1219444005469057e-4
_PI_PARTS = 3.1415926534682512, 1.2154201012607932e-10, 4.044532497591901e-21  # 33 bits each


class _Format(NamedTuple):
    word: dtype
    fraction: int  # bits
    bias: int

    @property
    def rounder(self) -> float:
        """Adding it leaves the nearest integer in the low bits."""
        return float(3 << (self.fraction - 1))

    def bits(self, value: float) -> int:
        return int(np.array(value, f"f{self.word.itemsize}").view(self.word.name))


_FORMATS = {float32: _Format(int32, 23, 127), float64: _Format(int64, 52, 1023)}


def _polynomial(x: Scalar, coefficients: Iterable[float]) -> Scalar:
    """Horner's rule on pairs of terms, which halves the chain of dependent instructions."""
    constant, *rest = coefficients
    pairs = [fma(b, x, a) for a, b in zip(rest[::2], rest[1::2])] + rest[len(rest) // 2 * 2 :]
    total = Scalar.of(pairs.pop(), x.dtype)
    for pair in reversed(pairs):
        total = fma(total, x * x, pair)
    return fma(total, x, constant)


def _fitted(
    x: Scalar, function: Callable[[Any], Any], low: float, high: float, degree: int
) -> Scalar:
    """A least-squares polynomial on Chebyshev nodes. float64 takes Taylor series instead."""
    nodes = (low + high) / 2 + (high - low) / 2 * np.cos((np.arange(64) + 0.5) * np.pi / 64)
    return _polynomial(x, np.polyfit(nodes, function(nodes), degree)[::-1].tolist())


def _at_most(x: Scalar, limit: float) -> Scalar:
    return where(x > limit, limit, x)


# Exponentials


def _power_of_two(exponent: Scalar, kind: dtype) -> Scalar:
    return ((exponent + _FORMATS[kind].bias) << _FORMATS[kind].fraction).view(kind)


def _reduced_exp(x: Scalar) -> tuple[Scalar, Scalar]:
    """A small `rest` and an integer `n`, such that exp(x) = (1 + rest) * 2**n."""
    form = _FORMATS[x.dtype]
    shifted = fma(x, 1 / math.log(2), form.rounder)
    n = shifted - form.rounder
    r = fma(n, -_LN2_LOW, fma(n, -_LN2_HIGH, x))
    if x.dtype is float32:
        tail = _fitted(r, lambda t: (np.expm1(t) - t) / t**2, -0.35, 0.35, 4)
    else:
        tail = _polynomial(r, (1 / math.factorial(k) for k in range(2, 14)))
    return fma(tail * r, r, r), shifted.view(form.word) - form.bits(form.rounder)


def _factored_exp(x: Scalar) -> tuple[Scalar, Scalar, Scalar]:
    """`rest`, and 2**n as two factors, so that overflow and subnormals come out right."""
    limit = 104 if x.dtype is float32 else 746
    rest, n = _reduced_exp(_at_most(where(x < -limit, -limit, x), limit))
    # Masked scores give an exact zero, since Intel's processors underflow to one in microcode.
    second = where(x < -limit, 0, _power_of_two(n - (n >> 1), x.dtype))
    return rest, _power_of_two(n >> 1, x.dtype), second


def _exponentials(x: Scalar) -> tuple[Scalar, Scalar]:
    """Half of exp(x), and expm1(x) for as long as the 1 counts."""
    rest, first, second = _factored_exp(x)
    scale = first * second
    return (rest + 1) * (first * 0.5) * second, fma(rest, scale, scale - 1)


def exp(x: Scalar) -> Scalar:
    rest, first, second = _factored_exp(x)
    return (rest + 1) * first * second


def expm1(x: Scalar) -> Scalar:
    half, small = _exponentials(x)
    return copysign(where(x > 40, half + half, small), x)


def sinh(x: Scalar) -> Scalar:
    half, small = _exponentials(abs(x))
    return copysign(where(abs(x) > 20, half, 0.5 * (small + small / (small + 1))), x)


def cosh(x: Scalar) -> Scalar:
    half, _ = _exponentials(abs(x))
    return half + 0.25 / half


def tanh(x: Scalar) -> Scalar:
    rest, n = _reduced_exp(2 * _at_most(abs(x), 20))
    scale = _power_of_two(n, x.dtype)
    small = fma(rest, scale, scale - 1)
    return copysign(small / (small + 2), x)


def erf(x: Scalar) -> Scalar:
    size, exact = _at_most(abs(x), 4), np.vectorize(math.erf)
    near = fma(_fitted(x * x, lambda s: exact(s**0.5) / s**0.5 - 1, 0, 1, 6), size, size)
    far = _fitted(size - 1, lambda t: np.log(np.vectorize(math.erfc)(t + 1)), 0, 3, 9)
    rest, n = _reduced_exp(far)
    return copysign(where(size < 1, near, fma(-(rest + 1), _power_of_two(n, x.dtype), 1)), x)


# Logarithms


def log(x: Scalar) -> Scalar:
    word, fraction, bias = form = _FORMATS[x.dtype]
    tiny = x < 2.0 ** (1 - bias)
    bits = where(tiny, x * 2.0**fraction, x).view(word)
    power = (bits - form.bits(0.5**0.5)) >> fraction  # leaves a mantissa within sqrt(2) of 1
    r = (bits - (power << fraction)).view(x.dtype) - 1
    n = where(tiny, power - fraction, power).to(int32).to(x.dtype)
    if x.dtype is float32:
        tail = _fitted(r, lambda t: (np.log1p(t) - t) / t**2, -0.293, 0.415, 8)
        bend = fma(tail * r, r, n * _LN2_LOW)
    else:  # log1p(r) = 2 atanh(s)
        s = r / (r + 2)
        tail = _polynomial(s * s, (2 / k for k in range(3, 23, 2)))
        bend = fma(s, fma(s * s, tail, -r), n * _LN2_LOW)
    finite = fma(n, _LN2_HIGH, bend + r)
    not_positive = where(x == 0, -math.inf, Scalar.of(math.nan, x.dtype))
    return where(x > 0, where(x < math.inf, finite, x), not_positive)


def log1p(x: Scalar) -> Scalar:
    rounded = x + 1
    lost = where((rounded > 0) & (rounded < math.inf), (x - (rounded - 1)) / rounded, 0)
    return copysign(log(rounded) + lost, x)


def pow(x: Scalar, y: Scalar) -> Scalar:
    """Through float64, whose spare digits absorb the logarithm's error."""
    size = exp(y.to(float64) * log(abs(x).to(float64))).to(x.dtype)
    size = where((y == 0) | (x == 1) | ((x == -1) & (y == y)), 1, size)
    whole, even = rint(y) == y, rint(y * 0.5) * 2 == y
    unreal = ~whole & (x < 0) & (x > -math.inf)
    return where(unreal, math.nan, where(whole & ~even, copysign(size, x), size))


# Trigonometry


def _sine(x: Scalar, half_turns: float) -> Scalar:
    """sin(x + half_turns * pi)"""
    form = _FORMATS[x.dtype]
    shifted = fma(x, 1 / math.pi, half_turns) + form.rounder
    n = (shifted - form.rounder).to(float64) - half_turns
    if x.dtype is float32:
        r = fma(n, -math.sin(math.pi), fma(n, -math.pi, x.to(float64))).to(float32)
        tail = _fitted(r * r, lambda s: (np.sin(s**0.5) / s**0.5 - 1) / s, 0, 2.9, 4)
    else:
        r = fma(n, -_PI_PARTS[2], fma(n, -_PI_PARTS[1], fma(n, -_PI_PARTS[0], x)))
        tail = _polynomial(r * r, ((-1) ** k / math.factorial(2 * k + 1) for k in range(1, 11)))
    sign = shifted.view(form.word) << (8 * x.dtype.itemsize - 1)
    return ((fma(tail, r * r, 1) * r).view(form.word) ^ sign).view(x.dtype)


def sin(x: Scalar) -> Scalar:
    return _sine(x, 0)


def cos(x: Scalar) -> Scalar:
    return _sine(x, 0.5)


def tan(x: Scalar) -> Scalar:
    return sin(x) / cos(x)


def atan(x: Scalar) -> Scalar:
    size = abs(x)
    steep, flat = size > 2**0.5 + 1, size < 2**0.5 - 1
    r = where(steep, -1, where(flat, size, size - 1)) / where(steep, size, where(flat, 1, size + 1))
    terms = range(1, 9 if x.dtype is float32 else 21)
    angle = fma(_polynomial(r * r, ((-1) ** k / (2 * k + 1) for k in terms)) * (r * r), r, r)
    return copysign(where(steep, angle + math.pi / 2, where(flat, angle, angle + math.pi / 4)), x)


def atan2(y: Scalar, x: Scalar) -> Scalar:
    angle = atan(where(abs(y) == abs(x), (y != 0).to(x.dtype), abs(y / x)))
    return copysign(where(copysign(1, x) < 0, math.pi - angle, angle), y)


def asin(x: Scalar) -> Scalar:
    return atan(x / sqrt((1 - x) * (1 + x)))


def acos(x: Scalar) -> Scalar:
    return 2 * atan(sqrt((1 - x) / (1 + x)))


_FOR_BOTH = exp, expm1, sinh, cosh, tanh, log, log1p, sin, cos, tan, atan, atan2, asin, acos
FUNCTIONS: dict[dtype, dict[str, Callable[..., Scalar]]] = {
    float32: {function.__name__: function for function in (*_FOR_BOTH, erf, pow)},
    float64: {function.__name__: function for function in _FOR_BOTH},
}
