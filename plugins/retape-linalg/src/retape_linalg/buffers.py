"""Views of a plan's buffers as batches of matrices."""

from __future__ import annotations

import math

from retape.plugin import Buffer, Plan


def count(a: Buffer) -> int:
    """How many matrices there are."""
    return math.prod(a.shape[:-2])


def transpose(a: Buffer) -> Buffer:
    return a.permute([*range(a.ndim - 2), a.ndim - 1, a.ndim - 2])


def diagonal(a: Buffer) -> Buffer:
    return a.strided((*a.shape[:-2], min(a.shape[-2:])), (*a.strides[:-2], sum(a.strides[-2:])))


def scratch_for(plan: Plan, a: Buffer, *shape: int) -> Buffer:
    """Scratch memory of this shape for each matrix."""
    return plan.scratch((*a.shape[:-2], *shape), a.dtype)


def copy_of(plan: Plan, a: Buffer) -> Buffer:
    """A row-major copy that a kernel may overwrite."""
    plan.copy(a, copy := plan.scratch(a.shape, a.dtype))
    return copy
