"""Derivatives by a batch of points, carried forward in one direction for all rows at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from retape._compiler.chunked import SUMMED
from retape._compiler.ir import Call, Value, ancestry
from retape._compiler.passes.algebra import number
from retape._compiler.passes.proportions import scale
from retape._compiler.passes.rows import is_product, is_rowwise, split_of
from retape._core import primitives
from retape._core.op import op
from retape._runtime.buffer import Buffer
from retape._runtime.plan import Plan
from retape._runtime.spec import Spec
from retape._trace.forward.rules import Differentiator, number_in
from retape._trace.recorder import UntraceableError


@op()
def directions(like: Spec, *, size: int) -> Spec:
    """The identity matrix. Every tangent comes from one of its rows."""
    return like.like((size, size))


@directions.planner()
def _(plan: Plan, like: Buffer, out: Buffer, *, size: int) -> None:
    plan.fill(out, 0)
    plan.fill(out.strided((size,), (size + 1,)), 1)


@directions.rewrite
def _(graph: Any, like: Value, *, size: int) -> Any:
    return graph.call(primitives.expand, like, shape=(1, 1)) if size == 1 else None


class Direction(NamedTuple):
    """One column of a batch of points."""

    points: Value
    column: int


class Tangents:
    """The tangents of a graph's values, which are made when they are first needed.

    Derivatives by the `leaves` commute, so each mixed one is made in one order only.
    """

    def __init__(self, builder: Differentiator, leaves: Sequence[Value]) -> None:
        self._builder, self._leaves = builder, {x: at for at, x in enumerate(leaves)}
        self._tables: dict[Direction, dict[Value, Value | None]] = {}
        self._sources: dict[Value, tuple[Value, Direction]] = {}  # what a value is the tangent of
        self._axes: dict[Value, int] = {}  # where a tangent has its rows, or SUMMED if they mix
        self._scanned = 0

    def column(self, seeds: dict[Value, Value], direction: Direction) -> Value:
        """One column of the gradient that `seeds` give the points.

        Where rows have been mixed, as in `u.sum()`, the seeds first go back to before that.
        """
        builder, totals, total = self._builder, dict(seeds), None
        for root in seeds:
            self._tangent(root, direction)
        table = self._tables[direction]
        moving = {x for x, tangent in table.items() if tangent}
        for call in reversed(ancestry(seeds, {direction.points})[0]):
            if any(x in totals and self._mixes_rows(table.get(x)) for x in call.outputs):
                if is_product(call) or is_rowwise(call):
                    raise UntraceableError(f"rows are mixed in or before {call.op.name}")
                builder.pull_into(totals, call, moving)
                totals = {x: seed for x, seed in totals.items() if x.call is not call}
        shape = (direction.points.spec.shape[0], 1)[: direction.points.spec.ndim]
        for value, seed in totals.items():
            if tangent := table.get(value):
                total = builder.plus(total, self._row_sums(tangent, seed, shape, direction.points))
        return total or builder.filled(direction.points.spec.like(shape), 0.0)

    def _row_sums(self, tangent: Value, seed: Value, shape: Any, like: Value) -> Value:
        call, axis = self._builder.call, self._axis(tangent)
        x: Value = tangent
        if (factor := number_in(seed)) != 1:
            x = call(scale, x, seed if factor is None else number(factor, x.spec))
        if dims := tuple(at for at, size in enumerate(x.spec.shape) if at != axis and size != 1):
            x = call(primitives.unbroadcast, x, dims=dims)
        if x.spec.dtype is not like.spec.dtype:
            x = call(primitives.copy, x, dtype=like.spec.dtype, order=None)
        return x if x.spec.shape == shape else call(primitives.reshape, x, shape=shape)

    def _tangent(self, value: Value, direction: Direction) -> Value | None:
        if direction not in self._tables:
            self._tables[direction] = {direction.points: self._unit(direction)}
        table = self._tables[direction]
        for call in ancestry([value], table)[0]:
            if not all(x in table for x in call.outputs):
                tangents = self._commuted(call, direction) or self._pushed(call, table)
                for x, tangent in zip(call.outputs, tangents):
                    if table.setdefault(x, tangent) and tangent:
                        self._sources.setdefault(tangent, (x, direction))
        return table.get(value)

    def _pushed(self, call: Call, table: dict[Value, Value | None]) -> list[Value | None]:
        totals: list[Value | None] = [None] * len(call.outputs)
        for position, x in enumerate(call.inputs):
            if tangent := table.get(x):
                totals = [
                    *map(self._builder.plus, totals, self._builder.push(call, position, tangent))
                ]
        return totals

    def _commuted(self, call: Call, direction: Direction) -> list[Value | None]:
        """The tangent of a tangent, if it is rather made by taking the two in the other order."""
        source, earlier = self._sources.get(call.outputs[0], (None, direction))
        places = [(self._leaves.get(x.points, -1), x.column) for x in (direction, earlier)]
        if not (source and len(call.outputs) == 1 and (0, 0) <= places[0] < places[1]):
            return []
        first = self._tangent(source, direction)
        return [first and self._tangent(first, earlier)]

    def _unit(self, direction: Direction) -> Value:
        call, spec = self._builder.call, direction.points.spec
        matrix = call(directions, number(1.0, spec), size=spec.numel // spec.shape[0])
        row = call(primitives.narrow, matrix, dim=0, start=direction.column, length=1, step=1)
        row = call(primitives.reshape, row, shape=(1,)) if spec.ndim == 1 else row
        unit = self._builder.expanded(row, spec.shape)
        self._axes[unit] = 0
        return unit

    def _mixes_rows(self, tangent: Value | None) -> bool:
        return tangent is not None and self._axis(tangent) == SUMMED

    def _axis(self, tangent: Value) -> int:
        for call in self._builder.calls[self._scanned :]:
            axes = [self._axes.get(x) for x in call.inputs]
            if known := [(x, axis) for x, axis in zip(call.inputs, axes) if axis is not None]:
                x, axis = known[0]
                split = None if SUMMED in axes else split_of(call, axes, x.spec.shape[axis])
                self._axes.update(dict.fromkeys(call.outputs, split.outputs if split else SUMMED))
        self._scanned = len(self._builder.calls)
        return self._axes.get(tangent, SUMMED)
