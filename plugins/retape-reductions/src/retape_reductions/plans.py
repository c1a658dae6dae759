"""The plans of the ordering ops, on top of the four kernels that each device supplies.

Values become integer keys of the same order, so one sorting kernel serves every dtype, NaN and
both directions.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import retape
from retape.plugin import Buffer, Op, Over, Plan, Scalar, fault_code
from retape.plugin import scalar as s
from retape_reductions import ordering
from retape_reductions.ops import first_position

BAD_INDEX = fault_code(
    IndexError, "sort: index {value} is out of bounds for size {limit}; leave indices unchanged"
)


def _key(x: Scalar, descending: bool) -> Scalar:
    """An integer that sorts as `x` does, where NaN is largest and both zeros are equal."""
    kind = _key_dtype(x.dtype)
    if x.dtype.is_floating_point:
        bits, largest = x.view(kind), 2 ** (8 * kind.itemsize - 1) - 1
        key = s.where(s.isnan(x), largest, s.where(bits < 0, -(bits & largest), bits))
    else:
        key = x.to(kind)
    return ~key if descending else key


def _key_dtype(dtype: retape.dtype) -> retape.dtype:
    return retape.int64 if dtype.itemsize == 8 else retape.int32


def _as_rows(dim: int, *buffers: Buffer) -> list[Buffer]:
    order = [*(d for d in range(buffers[0].ndim) if d != dim), dim]
    return [buffer.permute(order) for buffer in buffers]


@contextlib.contextmanager
def _written_densely(plan: Plan, out: Buffer) -> Iterator[Buffer]:
    if out.is_dense():
        yield out
    else:
        yield (scratch := plan.scratch(out.shape, out.dtype))
        plan.copy(scratch, out)


@dataclass(frozen=True)
class Planners:
    """The kernels of one device. They get dense buffers, and work along the last dimension.

    - `rank(plan, keys, count)` gives buffers of keys and their positions, like `keys`, whose rows
      start with the `count` smallest in order. It may overwrite `keys`.
    - `count_repeats(plan, keys, out)` numbers each run of equal, sorted keys from 1.
    - `exchange(plan, whole, indices, chosen, gathering)` copies `whole[indices]` to `chosen`, or
      the other way.
    - `scan(plan, x, out, reverse)` sums along the middle of three dimensions instead.
    """

    rank: Callable[[Plan, Buffer, int], tuple[Buffer, Buffer]]
    count_repeats: Callable[[Plan, Buffer, Buffer], None]
    exchange: Callable[[Plan, Buffer, Buffer, Buffer, bool], None]
    scan: Callable[[Plan, Buffer, Buffer, bool], None]

    def declare(self, device_type: str) -> None:
        planners: dict[Op, Callable[..., None]] = {
            ordering.sort: self._sort,
            ordering.topk: self._sort,
            ordering.sort_backward: self._scatter,
            ordering.sort_double_backward: self._gather,
            ordering.median: self._median,
            ordering.shared_median: self._shared_median,
            ordering.mode: self._mode,
            ordering.cumsum: self._cumsum,
        }
        for op, planner in planners.items():
            op.planner(device_type)(planner)

    def _ranked(
        self, plan: Plan, rows: Buffer, count: int, descending: bool = False
    ) -> tuple[Buffer, Buffer]:
        keys = plan.scratch(rows.shape, _key_dtype(rows.dtype))
        plan.map(lambda x: _key(x, descending), [rows], [keys])
        return self.rank(plan, keys, count)

    def _gather(self, plan: Plan, x: Buffer, indices: Buffer, out: Buffer, *, dim: int) -> None:
        x, indices, out = _as_rows(dim, x, indices, out)
        with _written_densely(plan, out) as chosen:
            self.exchange(plan, plan.dense(x), plan.dense(indices), chosen, True)

    def _scatter(
        self, plan: Plan, g: Buffer, indices: Buffer, out: Buffer, *, dim: int, size: int
    ) -> None:
        g, indices, out = _as_rows(dim, g, indices, out)
        with _written_densely(plan, out) as whole:
            if g.shape[-1] < size:
                plan.fill(whole, 0)
            if g.numel:
                self.exchange(plan, whole, plan.dense(indices), plan.dense(g), False)

    def _sort(self, plan: Plan, *buffers: Buffer, dim: int, descending: bool, **_: int) -> None:
        x, values, indices = _as_rows(dim, *buffers)
        x, last, count = plan.dense(x), x.ndim - 1, indices.shape[-1]
        positions = self._ranked(plan, x, count, descending)[1].narrow(last, 0, count)
        plan.copy(positions, indices)
        self._gather(plan, x, positions, values, dim=last)

    def _median(self, plan: Plan, *buffers: Buffer, dim: int) -> None:
        def nan_or(over: Over, x: Scalar, middle: Scalar) -> Scalar:
            nan = first_position(over, s.isnan(x))
            return s.where(nan < over.size, nan, middle)

        x, values, indices = _as_rows(dim, *buffers)
        x, last, place = plan.dense(x), x.ndim - 1, (x.shape[-1] - 1) // 2
        middle = self._ranked(plan, x, place + 1)[1].narrow(last, place, 1)
        plan.reduce(nan_or, [x, middle], [indices], dims=[last])
        self._gather(plan, x, indices, values, dim=last)

    def _shared_median(self, plan: Plan, x: Buffer, out: Buffer) -> None:
        if x.numel:
            self._median(plan, x, out, plan.scratch(out.shape, retape.int64), dim=x.ndim - 1)
        else:
            plan.map(lambda: Scalar.of(math.nan, retape.float32).to(out.dtype), [], [out])

    def _mode(self, plan: Plan, *buffers: Buffer, dim: int) -> None:
        def end_of_longest_run(over: Over, repeat: Scalar, position: Scalar) -> Scalar:
            end = first_position(over, repeat == over.max(repeat))
            return over.sum(s.where(over.position == end, position, 0))

        x, values, indices = _as_rows(dim, *buffers)
        x, last, repeats = plan.dense(x), x.ndim - 1, plan.scratch(x.shape, retape.int64)
        keys, positions = self._ranked(plan, x, x.shape[-1])
        self.count_repeats(plan, keys, repeats)
        plan.reduce(end_of_longest_run, [repeats, positions], [indices], dims=[last])
        self._gather(plan, x, indices, values, dim=last)

    def _cumsum(self, plan: Plan, x: Buffer, out: Buffer, *, dim: int, reverse: bool) -> None:
        order, at = out.order, out.order.index(dim)
        sizes = out.permute(order).shape
        shape = math.prod(sizes[:at]), sizes[at], math.prod(sizes[at + 1 :])
        x, out = (b.permute(order).reshape(shape) for b in (plan.dense(x, order=order), out))
        self.scan(plan, x, out, reverse)
