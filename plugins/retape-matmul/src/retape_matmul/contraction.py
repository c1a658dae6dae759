"""The one computation behind every matrix product and convolution:

    result[batch, m, n] = sum over k of a[batch, m, k] * b[batch, k, n]

M counts the result's rows, N its columns, and K the terms of each sum. Each of the four indices
stands for any number of strided axes. So transposes, broadcast batches and filter taps exist only
as strides, which the kernels turn into offsets.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from retape.plugin import Buffer, Epilogue, Over, Plan, Scalar
from retape.plugin import scalar as s

_Shape = tuple[int, ...]


class Axes(NamedTuple):
    """A group of axes of one buffer, walked in row-major order."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def run(self) -> int:
        """The length of the aligned stretches that are contiguous in memory."""
        length = 1
        for size, stride in zip(reversed(self.shape), reversed(self.strides)):
            if size != 1 and stride != length:
                break
            length *= size
        return length

    @property
    def step(self) -> int:
        """The distance in memory between the first two elements."""
        return next((abs(s) for n, s in zip(self.shape[::-1], self.strides[::-1]) if n != 1), 0)

    def offsets(self) -> NDArray[np.int64]:
        steps = [np.arange(size) * stride for size, stride in zip(*self) if size != 1]
        return functools.reduce(np.add.outer, steps).ravel() if steps else np.zeros(1, np.int64)


@dataclass(frozen=True)
class Contraction:
    """A product of `a`, with axes (batch, M, K), and `b`, with (batch, K, N).

    The epilogue's buffers have (batch, M, N). `batch_rank` and `row_rank` count the axes of the
    batch and of M; the other two counts follow.
    """

    a: Buffer
    b: Buffer
    epilogue: Epilogue
    batch_rank: int
    row_rank: int

    @property
    def out(self) -> Buffer:
        return self.epilogue.outputs[0]

    @property
    def a_axes(self) -> tuple[Axes, Axes, Axes]:
        return _split(self.a.shape, self.a.strides, self.batch_rank, self.row_rank)

    @property
    def b_axes(self) -> tuple[Axes, Axes, Axes]:
        return _split(self.b.shape, self.b.strides, self.batch_rank, len(self.a_axes[2].shape))

    @property
    def out_axes(self) -> tuple[Axes, Axes, Axes]:
        return self.axes_of_result(self.out)

    def axes_of_result(self, result: Buffer) -> tuple[Axes, Axes, Axes]:
        return _split(result.shape, result.strides, self.batch_rank, self.row_rank)

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        """The number of batches, M, N and K."""
        batch, m, n = self.out_axes
        return batch.size, m.size, n.size, self.a_axes[2].size

    def widened(self, plan: Plan) -> Contraction:
        """The same results, from copies in float32 of operands that have half precision."""
        return replace(self, a=plan.widened(self.a), b=plan.widened(self.b))

    def transposed(self) -> Contraction:
        """The same results, with the roles of M and N exchanged."""
        k_rank = len(self.a_axes[2].shape)
        return Contraction(
            _swap(self.b, self.batch_rank, k_rank),
            _swap(self.a, self.batch_rank, self.row_rank),
            self.epilogue.viewed(lambda buffer: _swap(buffer, self.batch_rank, self.row_rank)),
            self.batch_rank,
            len(self.out_axes[2].shape),
        )

    def in_memory_order(self) -> Contraction:
        """The same results, with M in `a`'s memory order, and N and K in `b`'s."""

        def sorted_axes(axes: Axes) -> list[int]:
            return sorted(range(len(axes.shape)), key=lambda axis: -abs(axes.strides[axis]))

        m, k, n = map(sorted_axes, (self.a_axes[1], *self.b_axes[1:]))
        return self.reordered(m, n, k) if max(map(len, (m, n, k))) > 1 else self

    def reordered(self, m: list[int], n: list[int], k: list[int]) -> Contraction:
        """The same results, with the axes of each group in another order."""

        def arranged(buffer: Buffer, first: list[int], second: list[int]) -> Buffer:
            start, middle = self.batch_rank, self.batch_rank + len(first)
            moved = [start + axis for axis in first] + [middle + axis for axis in second]
            return buffer.permute([*range(start), *moved])

        return Contraction(
            arranged(self.a, m, k),
            arranged(self.b, k, n),
            self.epilogue.viewed(lambda buffer: arranged(buffer, m, n)),
            self.batch_rank,
            self.row_rank,
        )


@functools.lru_cache(maxsize=64)
def _split(shape: _Shape, strides: _Shape, first: int, second: int) -> tuple[Axes, Axes, Axes]:
    a, b, c = slice(first), slice(first, first + second), slice(first + second, None)
    return Axes(shape[a], strides[a]), Axes(shape[b], strides[b]), Axes(shape[c], strides[c])


def _swap(buffer: Buffer, first: int, second: int) -> Buffer:
    middle = first + second
    return buffer.permute([*range(first), *range(middle, buffer.ndim), *range(first, middle)])


def plan_as_reduction(plan: Plan, problem: Contraction) -> None:
    """In a single row or column or a tiny matrix, too little is reused to be worth tiles."""
    (batch, m, k), (b_batch, b_k, n) = problem.a_axes, problem.b_axes
    shape = batch.shape + m.shape + n.shape + k.shape
    no_m, no_n, no_k = ((0,) * len(axes.shape) for axes in (m, n, k))
    a = problem.a.strided(shape, batch.strides + m.strides + no_n + k.strides)
    b = problem.b.strided(shape, b_batch.strides + no_m + n.strides + b_k.strides)
    summed = (*problem.out.shape, *(1 for _ in no_k))
    epilogue = problem.epilogue.viewed(lambda x: x.strided(summed, x.strides + no_k))

    def products(over: Over, x: Scalar, y: Scalar, *operands: Scalar) -> Any:
        term = s.widened(x) * s.widened(y)
        return epilogue.function(term if over.size == 1 else over.sum(term), *operands)

    dims = range(problem.out.ndim, len(shape))
    plan.reduce(products, [a, b, *epilogue.operands], epilogue.outputs, dims=dims)


def sum_parts(plan: Plan, parts: Buffer, epilogue: Epilogue) -> None:
    """Finish a split-K contraction: `parts` has more axes, in front."""

    def total(over: Over, part: Scalar, *operands: Scalar) -> Any:
        return epilogue.function(part if over.size == 1 else over.sum(part), *operands)

    dims = range(parts.ndim - epilogue.outputs[0].ndim)
    plan.reduce(total, [parts, *epilogue.operands], epilogue.outputs, dims=dims)
