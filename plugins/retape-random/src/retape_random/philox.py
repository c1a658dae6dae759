"""Philox-4x32-10 (Salmon, Moraes, Dror and Shaw, 2011) as a scalar function.

It turns a key and a counter into 128 random bits, so any thread of any device can make any
element by itself. Scalars have no unsigned type, so a word is 32 bits in the low half of an int64.
"""

from __future__ import annotations

import retape
from retape.plugin import Scalar
from retape.plugin import scalar as s

Words = tuple[Scalar, Scalar, Scalar, Scalar]

_ROUNDS = 10
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)


def fixed(value: int) -> Scalar:
    return s.literal(value, retape.int64)


def low(x: Scalar) -> Scalar:
    return x & fixed(0xFFFFFFFF)


def high(x: Scalar) -> Scalar:
    return low(x >> fixed(32))


def philox(seed: Scalar, offset: Scalar, position: Scalar) -> Words:
    """Four words, with `seed` as the key and `position` and `offset` as the counter."""
    keys = [low(seed), high(seed)]
    a, b, c, d = low(position), high(position), low(offset), high(offset)
    for _ in range(_ROUNDS):
        first, second = a * fixed(_MULTIPLIERS[0]), c * fixed(_MULTIPLIERS[1])
        a, b, c, d = high(second) ^ b ^ keys[0], low(second), high(first) ^ d ^ keys[1], low(first)
        keys = [low(key + fixed(step)) for key, step in zip(keys, _KEY_STEPS)]
    return a, b, c, d
