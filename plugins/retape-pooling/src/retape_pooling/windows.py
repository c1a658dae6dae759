"""Where the windows lie along one axis. Pooling takes one of these for each dimension."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Positions = NDArray[np.int64]
Divisor = int | Literal["padded", "inside"]
"""What an average divides by: a number, or how many cells a window has, with or without padding."""


class Ranges(NamedTuple):
    """A `range(start, stop, step)` for each of some positions."""

    start: Positions
    stop: Positions
    step: int


class Sliding(NamedTuple):
    """`outputs` windows of one shape over `inputs` cells."""

    inputs: int
    outputs: int
    kernel: int
    stride: int
    padding: int = 0
    dilation: int = 1

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def cells(self, windows: Positions, *, clip: bool = True) -> Ranges:
        """The cells of each window. Without `clip`, also those outside the input."""
        start = windows * self.stride - self.padding
        stop = start + self.span
        if clip:
            start = np.where(start < 0, start % self.dilation, start)
            stop = np.minimum(stop, self.inputs)
        return Ranges(start, stop, self.dilation)

    def windows(self, cells: Positions, *, clip: bool = True) -> Ranges:
        """The windows that hold each cell. Without `clip`, also those outside the output."""
        padded = cells + self.padding
        start, stop = (padded - self.span) // self.stride + 1, padded // self.stride + 1
        if clip:
            start, stop = np.maximum(start, 0), np.minimum(stop, self.outputs)
        # A dilated window skips the cell unless window * stride = padded, modulo the dilation.
        common = math.gcd(self.stride, self.dilation)
        step = self.dilation // common
        solution = padded // common * pow(self.stride // common, -1, step)
        start += (solution - start) % step
        return Ranges(start, np.where(padded % common, start, stop), step)


class Adaptive(NamedTuple):
    """`outputs` windows that share `inputs` cells as evenly as they can."""

    inputs: int
    outputs: int

    def cells(self, windows: Positions) -> Ranges:
        return _scaled(windows, self.inputs, self.outputs)

    def windows(self, cells: Positions) -> Ranges:
        return _scaled(cells, self.outputs, self.inputs)


Axis = Sliding | Adaptive
Axes = tuple[Axis, ...]


def _scaled(positions: Positions, numerator: int, denominator: int) -> Ranges:
    start, stop = positions * numerator, (positions + 1) * numerator
    return Ranges(start // denominator, -(-stop // denominator), 1)


def divisors(axes: Axes, divisor: Divisor) -> list[Positions]:
    """A factor for each window of each axis; a window's divisor is the product of its factors."""
    if isinstance(divisor, int):
        return [np.full(axis.outputs, 1 if dim else divisor) for dim, axis in enumerate(axes)]
    return [_cell_counts(axis, padded=divisor == "padded") for axis in axes]


def _cell_counts(axis: Axis, *, padded: bool) -> Positions:
    if padded and isinstance(axis, Sliding):
        axis = axis._replace(inputs=axis.inputs + 2 * axis.padding, padding=0)
    start, stop, _ = axis.cells(np.arange(axis.outputs))
    return stop - start
