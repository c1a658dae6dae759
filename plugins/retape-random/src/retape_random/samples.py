"""Inputs for the conformance kit, which seeds each call and compares devices and layouts.

PyTorch draws other numbers, so these calls are functions, for which the kit has no reference.
"""

from __future__ import annotations

import numpy as np

import retape
from retape import Tensor
from retape.plugin import Sample, Values

_ANY = Values(3, 5, 7)
_SINGLE, _DOUBLE = (Values(3, 5, 7, dtype=kind) for kind in ("float32", "float64"))
_PROBABILITIES = Values(3, 20, low=0, high=1)


def uniform(x: Tensor) -> Tensor:
    return x.clone().uniform_(-1, 3)


def randn_like(x: Tensor) -> Tensor:
    return retape.randn_like(x)


def normal(mean: Tensor, std: Tensor) -> Tensor:
    return retape.normal(mean, std)


def randint(x: Tensor) -> Tensor:
    return retape.randint_like(x, -5, 2**40, dtype=retape.int64)


def randperm(x: Tensor) -> Tensor:
    return retape.randperm(x.numel(), device=x.device)


def bernoulli(p: Tensor) -> Tensor:
    return retape.bernoulli(p)


def exponential(x: Tensor) -> Tensor:
    return x.clone().exponential_(3)


def multinomial(weights: Tensor, replacement: bool) -> Tensor:
    return retape.multinomial(weights.abs(), 4, replacement)


def dropout(x: Tensor, inplace: bool = False) -> Tensor:
    return retape.nn.functional.dropout(x.clone() if inplace else x, 0.3, inplace=inplace)


_NUMBERS = np.linspace(0.5, 2, 7, dtype="float32")

SAMPLES = [
    *(Sample(function, _SINGLE) for function in (uniform, randn_like, randint)),
    *(Sample(function, _DOUBLE).full_only() for function in (uniform, randn_like, randperm)),
    Sample(normal, _SINGLE, _NUMBERS).full_only(),
    Sample(bernoulli, _PROBABILITIES).full_only(),
    Sample(exponential, _SINGLE).full_only(),
    *(Sample(multinomial, Values(3, 9, dtype="float32"), b).full_only() for b in (False, True)),
    Sample("multinomial", _PROBABILITIES, 21).raises(RuntimeError, "cannot draw 21 of 20"),
    Sample(dropout, _ANY),
    Sample(dropout, _ANY, inplace=True).full_only(),
    Sample("F.dropout", _ANY, 1).full_only(),
    Sample("F.dropout", _ANY, training=False),
    Sample("F.dropout", _ANY, 1.5).raises(ValueError, "between 0 and 1, but got 1.5"),
    Sample("bernoulli", _ANY).raises(RuntimeError, r"a probability is outside \[0, 1\]"),
    Sample("normal", 0, _ANY).raises(RuntimeError, "a standard deviation is negative"),
    Sample("normal", 0, 1).raises(TypeError, "normal: pass two numbers and a size"),
    Sample("Tensor.normal_", _ANY, 0, -1).raises(RuntimeError, "std must be at least 0, not -1"),
    Sample("Tensor.uniform_", _ANY, 1, 0).raises(RuntimeError, "with from <= to"),
    Sample("rand", 3, dtype=int).raises(NotImplementedError, "rand: cannot draw int64 values"),
    Sample("rand", -3).raises(RuntimeError, "negative size"),
    Sample("rand", 3, generator=7).raises(TypeError, "generator must be a retape.Generator"),
    Sample("randint", 3, 3, (2,)).raises(RuntimeError, "low=3 must be less than high=3"),
    Sample("randint", 3, 5).raises(TypeError, r"randint: pass \(high, size\)"),
    Sample("randint", 3, (2,), dtype=bool).raises(RuntimeError, "out of bounds for bool"),
    Sample("manual_seed", 2**64).raises(ValueError, "does not fit in 64 bits"),
]
