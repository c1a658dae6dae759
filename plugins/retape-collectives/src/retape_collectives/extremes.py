"""Floats as integers in the same order, which is how they travel for a minimum or a maximum.

An engine's comparison of floats keeps one operand if it meets NaN or two zeros, so its result
depends on the order of the ranks, and can differ between them. Integers have a total order.
"""

from __future__ import annotations

import retape
from retape.plugin import Scalar, scalar

KEY_TYPES = {retape.float32: retape.int32, retape.float64: retape.int64}


def to_key(x: Scalar, *, how: str) -> Scalar:
    """-0.0 comes before 0.0, and NaN is the extreme that wins."""
    bits = x.view(KEY_TYPES[x.dtype])
    limits = retape.iinfo(bits.dtype)
    winner = scalar.literal(limits.max if how == "max" else limits.min, bits.dtype)
    return scalar.where(scalar.isnan(x), winner, _negatives_reversed(bits))


def from_key(key: Scalar, *, dtype: retape.dtype) -> Scalar:
    return _negatives_reversed(key).view(dtype)


def _negatives_reversed(bits: Scalar) -> Scalar:
    magnitude = scalar.literal(retape.iinfo(bits.dtype).max, bits.dtype)
    return scalar.where(bits < 0, bits ^ magnitude, bits)
