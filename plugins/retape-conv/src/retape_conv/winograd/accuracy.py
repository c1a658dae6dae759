"""Tells which of a tile's results can be trusted, on vectors of channels.

Each result carries rounding error from the whole tile, not only from its own window. To bound that
error, a tile has one more point: the square of its largest value. The products turn those into the
sum over channels of the largest terms' squares, whose root is the scale of the tile's results.
"""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from retape.plugin.cpu import Simd
from retape_conv.winograd.matrices import Matrix

# Below these shares of the scale, a result is suspect. Rounding alone can reach the first. Chance
# does not put a whole vector of channels under the second, but a large pixel nearby does.
_NOISE, _DWARFED = 2**-17, 2**-6
# With these no product of two squares underflows. One that overflows makes its tile suspect.
_SMALLEST, _GAIN = 2**-47, 2**16


def squared_peak(simd: Simd, window: Sequence[Any]) -> Any:
    """The last point of a window, which is zero only if all its values are."""
    builder, peak = simd.builder, _peak(simd, window)
    raised = simd.multiply(_peak(simd, [peak, simd.number(_SMALLEST)]), simd.number(_GAIN))
    empty = builder.fcmp_ordered("==", peak, simd.number(0))
    return builder.select(empty, peak, simd.multiply(raised, raised))


class Scale:
    """How large a tile's terms are, from the `sums` that `matrix` transforms and the last."""

    def __init__(self, simd: Simd, matrix: Matrix, sums: Sequence[Any], squares: Any) -> None:
        root = simd.multiply(simd.intrinsic("sqrt", squares), simd.number(_GAIN**-2))
        # Terms of one sign add up to more than the root of their squares.
        reach, by_weight = np.abs(matrix).max(1), defaultdict(list)
        for weight, total in zip(np.outer(reach, reach).flat, sums):
            by_weight[np.float32(weight)].append(total)
        peaks = [
            simd.multiply(_peak(simd, x), simd.number(float(weight)))
            for weight, x in by_weight.items()
        ]
        scale = widest = _peak(simd, [root, *peaks])
        for bit in range(simd.lanes.bit_length() - 1):
            swapped = simd.shuffle(widest, widest, [i ^ 1 << bit for i in range(simd.lanes)])
            widest = _peak(simd, [widest, swapped])
        self._simd = simd
        self._noise = simd.multiply(scale, simd.number(_NOISE))
        self._dwarfed = simd.multiply(widest, simd.number(_DWARFED))

    def trusted(self, results: Any) -> Any:
        """`results`, with NaN for each one that is suspect."""
        simd, builder = self._simd, self._simd.builder
        size, bits = simd.intrinsic("fabs", results), ir.IntType(simd.lanes)
        large = builder.bitcast(builder.fcmp_ordered(">=", size, self._dwarfed), bits)
        any_large = builder.icmp_unsigned("!=", large, bits(0))
        limit = builder.select(any_large, self._noise, simd.number(math.inf))
        # A difference, so that an infinite result is suspect too.
        clear = builder.fcmp_ordered(">=", simd.subtract(size, limit), simd.number(0))
        return builder.select(clear, results, simd.number(math.nan))


def _peak(simd: Simd, vectors: Sequence[Any]) -> Any:
    """The largest magnitude, or NaN. Bits order magnitudes too, and compare faster."""
    builder, words = simd.builder, simd.type(ir.IntType(32))

    def larger(x: Any, y: Any) -> Any:
        return builder.select(builder.icmp_signed(">", x, y), x, y)

    sizes = (builder.bitcast(simd.intrinsic("fabs", x), words) for x in vectors)
    return builder.bitcast(functools.reduce(larger, sizes), vectors[0].type)
