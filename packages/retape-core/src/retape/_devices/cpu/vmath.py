"""Branch-free float32 exp, log, tanh, sin and cos, good to about 2 ulp, which run on vectors."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from retape._devices.dtypes import float32, float64, int32
from retape._devices.scalar import Scalar, copysign, where

TRIGONOMETRY_LIMIT = 1e6  # beyond it, sin and cos need the C library's argument reduction

_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in the low bits
_ROUNDER_BITS = 0x4B400000
_LN2_HIGH = round(math.log(2) * 512) / 512
_LN2_LOW = math.log(2) - _LN2_HIGH


def _fitted(
    x: Scalar, function: Callable[[Any], Any], low: float, high: float, degree: int
) -> Scalar:
    """A least-squares polynomial for `function` on Chebyshev nodes."""
    nodes = (low + high) / 2 + (high - low) / 2 * np.cos((np.arange(64) + 0.5) * np.pi / 64)
    leading, *others = np.polyfit(nodes, function(nodes), degree).tolist()
    total = Scalar.of(leading, x.dtype)
    for coefficient in others:
        total = total * x + coefficient
    return total


def _power_of_two(exponent: Scalar) -> Scalar:
    return ((exponent + 127) << 23).view(float32)


def _reduced_exp(x: Scalar) -> tuple[Scalar, Scalar]:
    """A small `rest` and an integer `n`, such that exp(x) = (1 + rest) * 2**n."""
    shifted = x * (1 / math.log(2)) + _ROUNDER
    n = shifted - _ROUNDER
    r = x - n * _LN2_HIGH - n * _LN2_LOW
    tail = _fitted(r, lambda t: (np.expm1(t) - t) / t**2, -0.35, 0.35, 4)
    return tail * r * r + r, shifted.view(int32) - _ROUNDER_BITS


def exp(x: Scalar) -> Scalar:
    rest, n = _reduced_exp(where(x > 89, 89, where(x < -104, -104, x)))
    half = n >> 1  # two factors, so that overflow and subnormals come out right
    return (rest + 1) * _power_of_two(half) * _power_of_two(n - half)


def tanh(x: Scalar) -> Scalar:
    size = where(abs(x) > 10, 10, abs(x))
    rest, n = _reduced_exp(size + size)
    expm1 = rest * _power_of_two(n) + (_power_of_two(n) - 1)
    return copysign(expm1 / (expm1 + 2), x)


def log(x: Scalar) -> Scalar:
    tiny = x < 2.0**-126
    bits = where(tiny, x * 2.0**24, x).view(int32)
    power = (bits - 0x3F3504F3) >> 23  # leaves a mantissa between sqrt(1/2) and sqrt(2)
    r = (bits - (power << 23)).view(float32) - 1
    n = where(tiny, power - 24, power).to(float32)
    tail = _fitted(r, lambda t: (np.log1p(t) - t) / t**2, -0.293, 0.415, 8)
    finite = tail * r * r + n * _LN2_LOW + r + n * _LN2_HIGH
    not_positive = where(x == 0, -math.inf, Scalar.of(math.nan, float32))
    return where(x > 0, where(x < math.inf, finite, x), not_positive)


def _sine(x: Scalar, half_turns: float) -> Scalar:
    """sin(x + half_turns * pi)"""
    shifted = (x * (1 / math.pi) + half_turns) + _ROUNDER
    n = (shifted - _ROUNDER).to(float64) - half_turns
    r = (x.to(float64) - n * math.pi - n * math.sin(math.pi)).to(float32)
    tail = _fitted(r * r, lambda s: (np.sin(s**0.5) / s**0.5 - 1) / s, 0, 2.9, 4)
    return (((tail * (r * r) + 1) * r).view(int32) ^ (shifted.view(int32) << 31)).view(float32)


def sin(x: Scalar) -> Scalar:
    return _sine(x, 0)


def cos(x: Scalar) -> Scalar:
    return _sine(x, 0.5)


FUNCTIONS = {function.__name__: function for function in (exp, tanh, log, sin, cos)}
