"""The mean and the spread of a row, for scalar functions.

Elements are measured from the row's first, so a constant row has exactly no spread. They are
measured in float64, where no square of a float32 overflows or underflows.
"""

from __future__ import annotations

from typing import NamedTuple

import retape
from retape.plugin import Over, Scalar
from retape.plugin import scalar as s


class Moments(NamedTuple):
    """A row's `mean`, the `residue` that rounding took from it, and its sum of squared deviations.

    `squares` is float64, and the others have the row's dtype.
    """

    mean: Scalar
    residue: Scalar
    squares: Scalar


def moments(over: Over, x: Scalar) -> Moments:
    pivot = over.first(x).to(retape.float64)
    if x.dtype is retape.float64:
        offset = over.mean(gap := x - pivot)
        squares = over.sum((gap - offset) * (gap - offset))
    else:  # in one sweep: the pivot is in the row, so at most log2(size) bits cancel
        total, squares = over.deviations(x)
        offset = total / over.size
        squares = squares - total * offset
    mean = (pivot + offset).to(x.dtype)
    residue = pivot - mean.to(retape.float64) + offset
    return Moments(mean, s.detach(residue.to(x.dtype)), squares)


def scaled_deviation(x: Scalar, mean: Scalar, scale: Scalar, shift: Scalar | None = None) -> Scalar:
    """`(x - mean) * scale + shift`. The difference of two halves cannot overflow."""
    half = s.fma(x, 0.5, mean * -0.5)
    return half * (scale * 2) if shift is None else s.fma(half, scale * 2, shift)
