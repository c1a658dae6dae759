"""Computes again, directly, the results that the transforms left as NaN."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import retape
from retape.plugin import Buffer, Plan, Pointer, cpu

_RUN = 256  # results that are searched at once
_COST_OF_ONE = 256  # by itself, in results of the contraction


def plan_repair(
    plan: Plan, image: Buffer, taps: Buffer, padding: Sequence[int], results: Buffer
) -> Buffer:
    """`results[n, o]` should be the sum over c of `image[n, c]` correlated with `taps[c, o]`.

    `results` has no gaps. Gives a word that is set if so many are NaN that it is quicker to
    compute them all.
    """
    too_many, tasks = plan.scratch((1,), retape.int64), plan.workers
    plan.fill(too_many, 0)
    plan.launch(
        _recompute,
        (image, image.strides, image.shape[2:], tuple(padding)),
        (taps, taps.strides, taps.shape),
        (results, tuple(max(step, 1) for step in results.strides), results.shape),
        (results.numel, tasks, results.numel // (tasks * _COST_OF_ONE), too_many),
        count=tasks,
    )
    return too_many


@cpu.kernel
def _recompute(start: int, stop: int, image: Any, taps: Any, results: Any, shares: Any) -> None:
    """A task is an equal share of the results' memory."""
    (out, steps, sizes), (count, tasks, most, too_many) = results, shares
    for task in range(start, stop):
        first, last = task * count // tasks, (task + 1) * count // tasks
        allowed = most
        for run in range(first, last, _RUN):
            end = min(run + _RUN, last)
            found = _count_nans(out + run, end - run)
            allowed -= found
            if allowed < 0:
                too_many[0] = 1
                return
            for at in range(run, end if found else run):
                if out[at] != out[at]:
                    n, o = at // steps[0] % sizes[0], at // steps[1] % sizes[1]
                    row, column = at // steps[2] % sizes[2], at // steps[3] % sizes[3]
                    out[at] = _correlation(image, taps, n, o, row, column)


@cpu.inline
def _count_nans(values: Pointer, count: int) -> Any:
    found = np.int32(0)
    for i in range(count):
        found = np.int32(found + (values[i] != values[i]))
    return found


@cpu.inline
def _correlation(image: Any, taps: Any, n: int, o: int, row: int, column: int) -> float:
    (x, x_steps, (height, width), (top, left)), (w, w_steps, sizes) = image, taps
    total = 0.0
    for c in range(sizes[0]):
        plane, weights = (
            x + (n * x_steps[0] + c * x_steps[1]),
            w + (c * w_steps[0] + o * w_steps[1]),
        )
        for u in range(sizes[2]):
            for v in range(sizes[3]):
                i, j = row + u - top, column + v - left
                inside = 0 <= i < height and 0 <= j < width
                pixel = plane[i * x_steps[2] + j * x_steps[3]] if inside else 0.0
                total += pixel * weights[u * w_steps[2] + v * w_steps[3]]
    return total
