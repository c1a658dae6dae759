"""Distributions, as scalar functions of random bits, and the ops that use what they draw."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import retape
from retape import Tensor
from retape.plugin import (
    Batch,
    Over,
    Scalar,
    elementwise,
    reduction,
    shifted,
    shifted_order,
    takes_half,
)
from retape.plugin import scalar as s
from retape_random.philox import Words, fixed, high, low, philox

Distribution = Callable[[Words, retape.dtype], Scalar]


@reduction(order=lambda *specs, order, **attributes: order)
def draw(
    over: Over,
    like: Scalar,
    seed: Scalar,
    offset: Scalar,
    *,
    distribution: Distribution,
    order: tuple[int, ...],
) -> Scalar:
    """Numbers with the shape and dtype of `like`. Each depends on its index, not on its address."""
    return distribution(philox(seed, offset, over.position), like.dtype).to(like.dtype)


@draw.batching
def _(batch: Batch, *inputs: Tensor, distribution: Distribution, order: Any, dims: Any) -> Any:
    """The count runs on from one example to the next."""
    whole = 0, *shifted(tuple(dims))
    return draw(*inputs, distribution=distribution, order=shifted_order(order), dims=whole)


def _unit(first: Scalar, second: Scalar, dtype: retape.dtype) -> Scalar:
    """Uniform in [0, 1), with as many bits as float64 or else float32 can hold."""
    if dtype is retape.float64:
        return ((first << fixed(21)) | (second >> fixed(11))).to(dtype) * 2.0**-53
    return (first >> fixed(8)).to(retape.int32).to(retape.float32) * 2.0**-24


@dataclass(frozen=True)
class Uniform:
    start: float
    stop: float

    def __call__(self, words: Words, dtype: retape.dtype) -> Scalar:
        unit = _unit(words[0], words[1], dtype)
        value = (unit * (self.stop - self.start) + self.start).to(dtype).to(unit.dtype)
        return s.where(value < self.stop, value, self.start)  # rounding can reach the open end


def _exponential(words: Words, dtype: retape.dtype) -> Scalar:
    """Finer steps near zero, before the logarithm, make the tail long."""
    coarse = _unit(words[0], words[1], dtype)
    if dtype is retape.float64:
        return -s.log(coarse + 2.0**-54)
    return -s.log(coarse + (_unit(words[1], words[1], dtype) * 2.0**-24 + 2.0**-49))


@dataclass(frozen=True)
class Exponential:
    rate: float

    def __call__(self, words: Words, dtype: retape.dtype) -> Scalar:
        least = 2.0**-54 if dtype is retape.float64 else 2.0**-25  # never zero, as in PyTorch
        return s.maximum(_exponential(words, dtype), least) / self.rate


@dataclass(frozen=True)
class Normal:
    mean: float
    std: float

    def __call__(self, words: Words, dtype: retape.dtype) -> Scalar:
        """Box and Muller's method. The tails pass 8 deviations."""
        radius, turn = s.sqrt(_exponential(words, dtype) * 2), _unit(words[2], words[3], dtype)
        return radius * s.cos(turn * math.tau) * self.std + self.mean


@dataclass(frozen=True)
class Bernoulli:
    probability: float

    def __call__(self, words: Words, dtype: retape.dtype) -> Scalar:
        return ((words[0] << fixed(30)) | (words[1] >> 2)) < round(self.probability * 2**62)


@dataclass(frozen=True)
class Integers:
    start: int
    count: int

    def __call__(self, words: Words, dtype: retape.dtype) -> Scalar:
        """`count` times a 128-bit fraction, by long multiplication: no division, and no bias."""
        upper, lower = (low(Scalar.of(half, retape.int64)) for half in divmod(self.count, 2**32))
        carry = fixed(0)
        for word in words:
            carry = word * upper + high(carry) + high(word * lower + low(carry))
        return carry + self.start


def _requiring(ok: Scalar, value: Scalar, message: str) -> Scalar:
    passed = s.checked(ok.to(retape.int32), ok, error=RuntimeError, message=message)
    return s.where(passed, value, 0)


@elementwise()
def bernoulli(probability: Scalar, unit: Scalar) -> Scalar:
    message = "bernoulli: a probability is outside [0, 1]; clamp it, or apply sigmoid"
    outcome = (unit < probability.to(unit.dtype)).to(probability.dtype)
    return _requiring((probability >= 0) & (probability <= 1), outcome, message)


@elementwise()
def normal(mean: Scalar, std: Scalar, noise: Scalar) -> Scalar:
    message = "normal: a standard deviation is negative or NaN; every one must be at least 0"
    return _requiring(std >= 0, mean + std * noise, message)


@reduction()
def checked_weights(over: Over, weight: Scalar) -> Scalar:
    message = "multinomial: weights must be finite, none negative, and not all zero in a row"
    return _requiring((weight >= 0) & (weight < math.inf) & (over.max(weight) > 0), weight, message)


@elementwise()
def dropout(x: Scalar, kept: Scalar, *, scale: float) -> Scalar:
    return x * (kept.to(x.dtype) * scale)


# As in PyTorch, a draw counts as constant in its distribution's parameters.
draw.gradients(like=lambda: None)
bernoulli.gradients(probability=lambda: None, unit=lambda: None)
normal.gradients(mean=lambda: None, std=lambda: None, noise=lambda: None)
dropout.gradients(x=lambda grad, kept, scale: dropout(grad, kept, scale=scale))
takes_half(draw)
