"""Polynomials of scalars, whose coefficients are worked out on first use and compiled in."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable

import retape
from retape.plugin import Scalar
from retape.plugin import scalar as s

_NODES = 96


def by_precision(x: Scalar, single: int, double: int) -> int:
    return double if x.dtype is retape.float64 else single


def polynomial(x: Scalar, coefficients: Iterable[float]) -> Scalar:
    """Horner's rule. The constant term comes first."""
    *lower, total = (s.literal(float(c), x.dtype) for c in coefficients)
    for coefficient in reversed(lower):
        total = s.fma(total, x, coefficient)
    return total


def _cosine(quarter_turns: int) -> float:
    """Of `quarter_turns / _NODES` right angles, reduced exactly."""
    folded = abs((quarter_turns + 2 * _NODES) % (4 * _NODES) - 2 * _NODES)
    return math.sin((_NODES - folded) * math.pi / (2 * _NODES))


@functools.cache
def _chebyshev_coefficients(function: Callable[[float], float]) -> list[float]:
    values = {odd: function(_cosine(odd)) for odd in range(1, 2 * _NODES, 2)}
    return [
        math.fsum(value * _cosine(k * odd) for odd, value in values.items()) * 2 / _NODES
        for k in range(_NODES)
    ]


def chebyshev(t: Scalar, function: Callable[[float], float], terms: int) -> Scalar:
    """The Chebyshev series of a smooth function on [-1, 1], by Clenshaw's recurrence."""
    constant, *others = _chebyshev_coefficients(function)[:terms]
    latest = earlier = Scalar.of(0, t.dtype)
    for coefficient in reversed(others):
        latest, earlier = s.fma(t * 2, latest, s.literal(coefficient, t.dtype) - earlier), latest
    return s.fma(t, latest, -earlier) + s.literal(constant / 2, t.dtype)


def sin_pi(x: Scalar) -> Scalar:
    """`sin(pi * x)`, which is exactly zero at whole numbers."""
    whole = s.rint(x)
    wave = s.sin((x - whole) * math.pi)
    return s.where(s.rint(whole * 0.5) * 2 == whole, wave, -wave)


def cos_pi(x: Scalar) -> Scalar:
    """`cos(pi * x)`, which is exactly zero halfway between whole numbers."""
    return sin_pi(0.5 - abs(x - s.rint(x * 0.5) * 2))
