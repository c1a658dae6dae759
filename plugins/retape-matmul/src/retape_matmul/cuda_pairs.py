"""Half-precision operands as 32-bit words, each of which holds two neighbours along K.

Tensor cores want such words exactly where they want TF32's elements, so one kernel serves both.
"""

from __future__ import annotations

import dataclasses

import retape
from retape.plugin import Buffer, Plan
from retape_matmul.contraction import Contraction


def in_pairs(plan: Plan, problem: Contraction) -> Contraction | None:
    """The last axis of K, halved. None if that would mean spelling out a convolution's patches."""
    (_, m, k), n = problem.a_axes, problem.b_axes[2]
    trivial_first = sorted(range(len(k.shape)), key=lambda axis: k.shape[axis] > 1)
    problem = problem.reordered([*range(len(m.shape))], [*range(len(n.shape))], trivial_first)
    flipped = problem.transposed()
    if not all(_has_pairs(x) or _distinct(x).numel <= x.extent for x in (problem.a, flipped.a)):
        return None
    b = dataclasses.replace(flipped, a=_words(plan, flipped.a)).transposed().b
    return dataclasses.replace(problem, a=_words(plan, problem.a), b=b)


def _has_pairs(x: Buffer) -> bool:
    others = (stride for size, stride in zip(x.shape[:-1], x.strides) if size > 1)
    return x.aligned and x.strides[-1] == 1 and not any(n % 2 for n in (x.shape[-1], *others))


def _distinct(x: Buffer) -> Buffer:
    """Without the repeats along any axis but the last."""
    sizes = (size if stride else 1 for size, stride in zip(x.shape[:-1], x.strides))
    return x.strided((*sizes, x.shape[-1]), x.strides)


def _words(plan: Plan, x: Buffer) -> Buffer:
    *outer, length = x.shape
    if not _has_pairs(x):
        source, last = _distinct(x), x.ndim - 1
        packed = plan.scratch((*source.shape[:-1], length + length % 2), x.dtype)
        plan.copy(source, packed.narrow(last, 0, length))
        plan.fill(packed.narrow(last, length, length % 2), 0)
        x = packed.expand((*outer, packed.shape[-1]))
    strides = (*(stride // 2 for stride in x.strides[:-1]), 1)
    return x.retyped(retape.float32).strided((*outer, x.shape[-1] // 2), strides)
