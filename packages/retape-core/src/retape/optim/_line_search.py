"""A step length that meets the strong Wolfe conditions (Nocedal and Wright, section 3.5).

The constants and safeguards are those that give PyTorch's step lengths.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from retape._core.tensor import Tensor

DECREASE = 1e-4  # the share of the fall that the first slope promises, which a step must achieve
FLATNESS = 0.9  # the share of the first slope that may remain
MARGIN = 0.1  # the share of a bracket, at each end, where a trial hardly narrows it
RESOLUTION = 1e-9  # the least change of a parameter that is worth a trial


class Point(NamedTuple):
    """A step length, and what is found there."""

    length: float
    loss: float
    slope: float
    gradient: Tensor


def strong_wolfe(
    probe: Callable[[float], Point], origin: Point, length: float, reach: float, retries: int
) -> Point:
    """A point that meets the conditions, or the best of `length` and `retries` further trials.

    `reach` is how far a step of length 1 moves the parameter that moves most.
    """

    def is_low(point: Point) -> bool:  # a NaN is not, so the search backs away from it
        return point.loss <= origin.loss + DECREASE * point.length * origin.slope

    def is_flat(point: Point) -> bool:
        return abs(point.slope) <= -FLATNESS * origin.slope

    # Lengthen the step until a minimum lies between the last two points (algorithm 3.5).
    last, point = origin, probe(length)
    for used in range(retries):
        if not is_low(point) or (used > 1 and point.loss >= last.loss):
            break
        if is_flat(point):
            return point
        if point.slope >= 0:
            break
        shortest = point.length + 0.01 * (point.length - last.length)
        last, point = point, probe(_cubic_minimum(last, point, shortest, 10 * point.length))
    else:
        return point if point.loss < origin.loss else origin

    # Narrow that bracket (algorithm 3.6).
    best, other = (point, last) if point.loss < last.loss else (last, point)
    was_near_end = False
    for _ in range(retries - used):
        left, right = sorted((best.length, other.length))
        if (right - left) * reach < RESOLUTION:
            break
        length, margin = _cubic_minimum(best, other, left, right), MARGIN * (right - left)
        inner = min(max(length, left + margin), right - margin)
        # A trial may be near an end, but not on it, and not twice running.
        was_near_end = inner != length and left < length < right and not was_near_end
        point = probe(length if was_near_end else inner)
        if not is_low(point) or point.loss >= best.loss:
            best, other = (point, best) if point.loss < best.loss else (best, point)
        elif is_flat(point):
            return point
        else:
            is_past_minimum = point.slope * (other.length - best.length) >= 0
            best, other = point, best if is_past_minimum else other
    return best


def _cubic_minimum(a: Point, b: Point, left: float, right: float) -> float:
    """Where the cubic through two points is least (equation 3.59), or else the bounds' middle."""
    width = b.length - a.length
    try:
        bend = a.slope + b.slope - 3 * (b.loss - a.loss) / width
        root = math.copysign(math.sqrt(bend * bend - a.slope * b.slope), width)
        length = b.length - width * (b.slope + root - bend) / (b.slope - a.slope + 2 * root)
    except (ValueError, ZeroDivisionError):  # the cubic has no minimum
        length = math.nan
    return (left + right) / 2 if math.isnan(length) else min(max(length, left), right)
