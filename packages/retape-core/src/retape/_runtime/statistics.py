"""Sums for a mean and a variance, taken by the kernel that makes the values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from retape._codegen.scalar import Over, Scalar
from retape._runtime import dtypes, layout
from retape._runtime.buffer import Buffer

if TYPE_CHECKING:
    from retape._runtime.plan import Plan


@dataclass(frozen=True)
class Statistics:
    """An epilogue's wish for the moments of each row of its results. A planner may ignore it.

    `rows` has no memory: at each result, its offset is the number of that result's row.
    """

    rows: Buffer
    _row_shape: layout.Shape
    _parts: list[Buffer] = field(default_factory=list)

    @staticmethod
    def _along(dims: Sequence[int], results: Buffer) -> Statistics:
        shape = tuple(1 if dim in dims else size for dim, size in enumerate(results.shape))
        rows = Buffer(results._slot, shape, layout.dense_strides(shape), results.dtype)
        return Statistics(rows.expand(results.shape), shape)

    def _viewed(self, view: Callable[[Buffer], Buffer]) -> Statistics | None:
        """A view of only some results cannot give whole rows' sums."""
        rows = view(self.rows)
        return replace(self, rows=rows) if rows.numel == self.rows.numel else None

    def room(self, plan: Plan, pieces: int) -> Buffer:
        """Row-major float64 memory of shape (4, *rows, pieces), which one launch must fill.

        For each piece of a row: its length, a pivot near its values, the sum of the deviations
        from that, and the sum of their squares.
        """
        self._parts.append(plan.scratch((4, *self._row_shape, pieces), dtypes.float64))
        return self._parts[-1]

    def _totals(self, plan: Plan, results: Buffer) -> list[Buffer]:
        """What `Over.deviations` would sum, if the planner has taken the pieces' sums."""

        def combine(over: Over, first: Scalar, *piece: Scalar) -> tuple[Scalar, Scalar]:
            length, pivot, total, squares = piece
            shift = pivot - first.to(dtypes.float64)
            moved = total + length * shift
            return over.sum(moved), over.sum(squares + shift * (total + moved))

        if not self._parts:
            return []
        (parts,), shape = self._parts, (*self._row_shape, 1)
        first = results.strided(shape, (*results.strides, 0))
        pieces = [parts.narrow(0, at, 1).reshape(parts.shape[1:]) for at in range(4)]
        totals = [plan.scratch(shape, dtypes.float64) for _ in range(2)]
        plan.reduce(combine, [first, *pieces], totals, dims=[len(shape) - 1])
        return [total.reshape(self._row_shape) for total in totals]
