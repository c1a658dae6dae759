"""Part of a CPU graph as one op, which runs all of it on each chunk of the batch's rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from retape._compiler.arena import Arena
from retape._compiler.ir import Graph
from retape._compiler.lowering import Lowering
from retape._runtime.buffer import Buffer
from retape._runtime.locks import import_lazily
from retape._runtime.plan import Plan

Axis = int | None
"""Where a value holds the batch's rows; None if nowhere, and SUMMED if it is a sum over them."""

SUMMED = -1
_PAGE, _STAGGER = 4096, 384  # bytes


class _Staggered(Arena):
    """Values that lay whole pages apart would all compete for the same sets of the cache."""

    def take(self, nbytes: int) -> int:
        return super().take(nbytes + (0 if nbytes % _PAGE else _STAGGER))


@dataclass(frozen=True, eq=False)
class Chunked:
    """`graphs` are for a chunk of `size` rows and, if that is shorter, for the last one.

    `axes` belong to the inputs and then to the outputs. A summed output has a first axis more, on
    which each chunk leaves its part.
    """

    graphs: Sequence[Graph]
    axes: Sequence[Axis]
    size: int
    count: int
    name = "chunks"
    _is_product = _is_rowwise = None

    def _add_to(self, plan: Plan, inputs: Any, outputs: Any, attributes: object) -> None:
        self._plan(plan, *inputs, *outputs)

    def _planner_for(self, device_type: str) -> Callable[..., None]:
        return self._plan

    def _plan(self, plan: Plan, *buffers: Buffer) -> None:
        chunks = import_lazily("retape._runtime.cpu.chunks")  # it loads Numba

        places, parts = list(zip(buffers, map(self._step, buffers, self.axes))), []
        for graph in self.graphs:
            lowering, inputs = Lowering(graph, chunks.serial(plan)), dict(zip(graph.inputs, places))
            lowering.plan.arena = _Staggered()
            for _ in lowering.steps():
                pass
            operands = [*map(inputs.__getitem__, lowering.sources), *places[len(inputs) :]]
            parts.append((lowering.plan.finished(), operands))
        chunks.launch(plan, parts[0], parts[-1], self.count)

    def _step(self, buffer: Buffer, axis: Axis) -> int:
        """The elements from one chunk's part of an operand to the next one's."""
        if axis is None:
            return 0
        return buffer.strides[0] if axis == SUMMED else buffer.strides[axis] * self.size
