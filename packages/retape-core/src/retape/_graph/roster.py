"""The tensors that a traced call takes from outside, by position."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from retape._core.host import Constant
from retape._core.tensor import Tensor
from retape._devices.memory import Storage
from retape._graph.guards import Guards, Overlaps
from retape._graph.recording import Cell
from retape._graph.tapes import End
from retape._graph.tracing import Touched, Trace, refuse
from retape.autograd._engine import key


class Roster:
    """`tensors` are in the order in which guards gather them. `positions` is by a tensor's id."""

    def __init__(self, trace: Trace, arguments: Sequence[Any]) -> None:
        self._trace = trace
        listed: list[tuple[Any, str]] = [(x, f"argument {at}") for at, x in enumerate(arguments)]
        listed += [(slot.value, slot.label) for slot in trace.python.slots]
        listed = [(x, label) for x, label in listed if isinstance(x, Tensor)]
        readers = [touched for touched in trace.touched.values() if touched.grad_read]
        reachable = {*(id(x) for x, _ in listed), *(id(x.fields["_grad"]) for x in readers)}
        self._pinned = trace.python.pinned + [
            touched.tensor
            for at, touched in trace.touched.items()
            if at not in reachable and not isinstance(touched.fields["_storage"], Constant)
        ]
        self.tensors: list[Any] = []
        self.positions: dict[int, int] = {}
        self._labels: list[str] = []
        for tensor, label in (*listed, *((x, "a captured tensor") for x in self._pinned)):
            self._add(tensor, label)
        self._grads: list[int] = []
        for touched in readers:
            self._grads.append(at := self.positions[id(touched.tensor)])
            self._add(touched.fields["_grad"], f"the .grad of {self._labels[at]}")

    def _add(self, tensor: Tensor | None, label: str) -> None:
        self.positions.setdefault(id(tensor), len(self.tensors))
        self.tensors.append(tensor)
        self._labels.append(label)

    def touched(self) -> dict[int, Touched]:
        known = self.positions
        return {known[at]: x for at, x in self._trace.touched.items() if at in known}

    def cells(self) -> dict[int, Cell]:
        """The memory of each tensor whose values the trace used."""
        used = {at: place.cell for at, (_, place) in self._trace.outside.items()}
        found = {self.positions[at]: cell for at, cell in used.items() if cell.input}
        return dict(sorted(found.items()))

    def storages(self) -> set[Storage]:
        """Those that the tensors had when the call began."""
        return {x.fields["_storage"] for x in self._trace.touched.values()}

    def terminals(self) -> dict[int, End]:
        """The edges that the tensors had when the call began."""
        return {
            at: End(x.edge, x.fields["_spec"])
            for at, x in self.touched().items()
            if x.fields["_spec"].dtype.is_floating_point
        }

    def guards(self, name: str, new_histories: Collection[int]) -> Guards:
        """For the tensors as they are now, which is to be as the call found them."""
        trace, tensors, labels, cells = self._trace, self.tensors, self._labels, self.cells()
        overlaps = Overlaps(tensors, list(cells), {at for at in cells if cells[at].written})
        for a, b, _ in overlaps.expected:
            recorded = a in new_histories or b in new_histories
            if recorded or tensors[a]._storage.owner is not tensors[b]._storage.owner:
                refuse(
                    f"calls {name}, which writes to {labels[a]} or {labels[b]}, and they share "
                    "memory in a way that a graph cannot follow",
                    "clone() one of them",
                )
        edges = {at: end.edge for at, end in self.terminals().items()}
        unrelated = (
            [at for at, edge in edges.items() if id(edge[0]) in trace.crossed],
            [at for at, edge in edges.items() if key(edge) in trace.goals],
        )
        goals = [at for at, touched in self.touched().items() if touched.differentiated]
        return Guards(
            trace.python, self._pinned, self._grads, tensors, labels, overlaps, unrelated, goals
        )
