"""Short rows and their thin margins, which share cache lines, written in one pass."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numba.core import cgutils, types
from numba.extending import intrinsic

from retape.plugin import Buffer, Plan, Pointer, ceil_div, coalesce, cpu
from retape_indexing.words import as_words

_GRAIN = 65536  # elements
_NUMPY_MODES: dict[str, Any] = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@intrinsic
def _copy(typing: Any, source: Any, target: Any, count: Any) -> Any:
    """Numba's own loop would leave most of a short row to scalar code."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        cgutils.raw_memcpy(builder, args[1], args[0], args[2], source.dtype.bitwidth // 8)
        return context.get_dummy_value()

    return types.void(source, target, types.int64), emit


@cpu.kernel
def pad_rows(
    start: int,
    stop: int,
    x: Pointer,
    out: Pointer,
    axes: Pointer,
    rank: int,
    widths: tuple[int, int, int],
    shown: Pointer,
    value: Pointer,
    constant: int,
) -> None:
    """Copy rows between their margins, which show these elements of the row or of `value`.

    Each of the `rank` rows of `axes`, innermost first, is a size and the two buffers' strides.
    """
    (before, length, after), (run, first) = widths, divmod(start, axes[0])
    while start < stop:
        rest, source, target = run, x + first * axes[1], out + first * axes[2]
        for level in range(1, rank):
            axis = axes + 3 * level
            rest, at = divmod(rest, axis[0])
            source, target = source + at * axis[1], target + at * axis[2]
        count = min(axes[0] - first, stop - start)
        for _ in range(count):
            origin = value if constant else source
            for n in range(before):
                target[n] = origin[shown[n]]
            _copy(source, target + before, length)
            for n in range(before, before + after):
                target[length + n] = origin[shown[n]]
            source, target = source + axes[1], target + axes[2]
        start, run, first = start + count, run + 1, 0


def plan_rows(
    plan: Plan, x: Buffer, out: Buffer, dim: int, before: int, filling: Buffer | str
) -> None:
    """`out` is `x` with margins along `dim`. In both, the rows from `dim` inwards are dense."""
    run, size, constant = out.strides[dim], x.shape[dim], isinstance(filling, Buffer)
    after = out.shape[dim] - size - before
    if isinstance(filling, str):
        row = np.arange(size * run).reshape(size, run)
        row = np.pad(row, [(before, after), (0, 0)], _NUMPY_MODES[filling])
        shown, value = np.delete(row, slice(before, before + size), 0), x
    else:
        shown, value = np.zeros((before + after, run), np.int64), filling
    outer = [d for d in out.order if out.strides[d] > run]
    shape, *strides = (
        tuple(along[d] for d in outer) for along in (x.shape, x.strides, out.strides)
    )
    sizes, merged = coalesce(shape, strides)
    plan.launch(
        pad_rows,
        as_words(x),
        as_words(out),
        plan.table(np.array([sizes, *merged], np.int64).T[::-1]),
        len(sizes),
        (before * run, size * run, after * run),
        plan.table(shown),
        as_words(value),
        constant,
        count=math.prod(sizes),
        grain=ceil_div(_GRAIN, out.shape[dim] * run),
    )
