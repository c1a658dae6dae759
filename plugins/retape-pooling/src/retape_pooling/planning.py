"""What the plans of both devices share.

Kernels see dense memory as [plane, depth, height, width, channel]: a row-major tensor has one
channel and a plane for each of its own, and a channels-last one has a plane for each image.

Forward and backward are both sweeps, in which each element of a target folds a box of a source:
a window its cells, or a cell its windows. Nothing is scattered, so results are deterministic.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from retape.plugin import Buffer, Plan
from retape_pooling import ops
from retape_pooling.windows import Axes, Axis, Divisor, Positions, Ranges, Sliding, divisors


class Sweep(NamedTuple):
    """Three axes, swept from cells to windows or, if `backward`, from windows to cells."""

    axes: Axes
    backward: bool
    planes: int
    channels: int

    @property
    def source(self) -> tuple[int, ...]:
        return tuple(axis.outputs if self.backward else axis.inputs for axis in self.axes)

    @property
    def target(self) -> tuple[int, ...]:
        return tuple(axis.inputs if self.backward else axis.outputs for axis in self.axes)

    @property
    def rows(self) -> int:
        """The target's rows, each of `width * channels` elements."""
        return self.planes * self.target[0] * self.target[1]

    def boxes(self) -> list[Ranges]:
        """Along each axis, the part of the source that each position of the target folds."""
        return [
            (axis.windows if self.backward else axis.cells)(np.arange(size))
            for axis, size in zip(self.axes, self.target)
        ]


Launch = Callable[..., None]
"""`launch(plan, sweep, *operands)`, for one kernel of one device."""


def _in_3d(axes: Axes) -> Axes:
    single: Axis = Sliding(inputs=1, outputs=1, kernel=1, stride=1)
    return (single,) * (3 - len(axes)) + axes


@contextmanager
def _arranged(
    plan: Plan, axes: Axes, sources: Sequence[Buffer], targets: Sequence[Buffer], *, backward: bool
) -> Iterator[tuple[Sweep, list[Buffer]]]:
    """The sweep, and all the buffers in the one layout that it has."""
    source, target = sources[0], targets[0]
    leading, order = target.shape[: -len(axes)], (0, *range(2, target.ndim), 1)
    channels_last = (
        len(leading) == 2
        and target.is_dense(order)
        and (source.is_dense(order) or not target.is_dense())
    )
    planes, channels = leading if channels_last else (math.prod(leading), 1)
    layout = order if channels_last else None
    written = [
        out if out.is_dense(layout) else plan.scratch(out.shape, out.dtype, order=layout)
        for out in targets
    ]
    read = [plan.dense(buffer, order=layout) for buffer in sources]
    yield Sweep(_in_3d(axes), backward, planes, channels), read + written
    for buffer, out in zip(written, targets):
        if buffer is not out:
            plan.copy(buffer, out)


def _tables(plan: Plan, values: Sequence[Positions], dtype: Any) -> tuple[Buffer, ...]:
    return tuple(plan.table(along.astype(dtype)) for along in values)


def declare(
    device_type: str, *, maximum: Launch, scatter: Launch, gather: Launch, average: Launch
) -> None:
    """Declare a device's planners, from the launchers of its four kernels.

    - `maximum(x, out, indices, firsts)`: `firsts`, summed over the axes, is a box's first cell;
    - `scatter(pooled, indices, out)` and `gather(x, indices, out)`: its backward and double grad;
    - `average(source, out, factors)`: divides each sum by the product of `factors` over the axes.
    """

    @ops.max_pool.planner(device_type)
    def _(plan: Plan, x: Buffer, out: Buffer, indices: Buffer, *, axes: Axes, **_: Any) -> None:
        with _arranged(plan, axes, [x], [out, indices], backward=False) as (sweep, buffers):
            boxes = sweep.boxes()
            firsts = [box.start * math.prod(sweep.source[d + 1 :]) for d, box in enumerate(boxes)]
            maximum(plan, sweep, *buffers, _tables(plan, firsts, np.int32))
        for dim, box in enumerate(boxes[-len(axes) :], x.ndim - len(axes)):
            for window in np.flatnonzero(box.start >= box.stop):  # dilation skips every cell
                plan.fill(indices.narrow(dim, int(window), 1), -1)

    @ops.max_pool_backward.planner(device_type)
    def _(plan: Plan, grad: Buffer, indices: Buffer, out: Buffer, *, axes: Axes, **_: Any) -> None:
        with _arranged(plan, axes, [grad, indices], [out], backward=True) as (sweep, buffers):
            scatter(plan, sweep, *buffers)

    @ops.max_pool_double_grad.planner(device_type)
    def _(plan: Plan, x: Buffer, indices: Buffer, out: Buffer, *, axes: Axes) -> None:
        with _arranged(plan, axes, [x, indices], [out], backward=False) as (sweep, buffers):
            gather(plan, sweep, *buffers)

    @ops.avg_pool.planner(device_type)
    def _(plan: Plan, x: Buffer, out: Buffer, *, axes: Axes, divisor: Divisor) -> None:
        with _arranged(plan, axes, [x], [out], backward=False) as (sweep, buffers):
            factors = divisors(sweep.axes, divisor)
            average(plan, sweep, *buffers, _tables(plan, factors, x.dtype.name))

    @ops.avg_pool_backward.planner(device_type)
    def _(plan: Plan, grad: Buffer, out: Buffer, *, axes: Axes, divisor: Divisor, **_: Any) -> None:
        grad, common = _with_one_divisor(plan, grad, divisors(axes, divisor), out)
        with _arranged(plan, axes, [grad], [out], backward=True) as (sweep, buffers):
            factors = [np.full(size, value) for size, value in zip(sweep.target, (common, 1, 1))]
            average(plan, sweep, *buffers, _tables(plan, factors, out.dtype.name))


def _with_one_divisor(
    plan: Plan, grad: Buffer, factors: Sequence[Positions], out: Buffer
) -> tuple[Buffer, int]:
    """`grad` and the divisor that all its windows share; if they differ, it is divided first."""
    if all(len(np.unique(along)) == 1 for along in factors):
        return grad, math.prod(int(along[0]) for along in factors)
    divided = plan.scratch(grad.shape, grad.dtype, order=out.order)
    tables = _tables(plan, np.ix_(*factors), grad.dtype.name)
    plan.map(lambda x, *parts: x / math.prod(parts), [grad, *tables], [divided])
    return divided, 1
