"""The inner tape of a trace, which outlives the call that it was recorded in."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from retape._core.tape import Node
from retape._core.tensor import Edge, Tensor
from retape._devices.spec import Spec
from retape._graph.recording import no_memory
from retape.autograd._engine import history, key


class End(NamedTuple):
    """An edge of the inner tape, and the spec of the tensor that it belongs to."""

    edge: Edge
    spec: Spec


def saved_by(node: Node) -> Iterator[Tensor]:
    return (x.alias for x in (*node.inputs.values(), *node.outputs.values()) if x is not None)


class _StandIn(Tensor):
    """A leaf that is nothing but a place for gradients to arrive at."""

    def __init__(self) -> None:
        pass


class Parting:
    """Parts an inner tape from real memory, from its leaves, and from the `outer` edges."""

    def __init__(self, outer: Iterable[End]) -> None:
        self._outer = {key(end.edge) for end in outer}
        self._stand_ins: dict[object, Edge] = {}

    def __call__(self, ends: dict[int, End]) -> dict[int, End]:
        """The same ends, on a tape that keeps no tensor of the call alive."""
        for node in history([end.edge for end in ends.values()], self._outer)[0]:
            node.edges = list(map(self._inner, node.edges))
            for alias in saved_by(node):
                alias._storage = no_memory(alias._storage.version)  # the real version will move on
                alias._edge = self._inner(alias._edge)
        return {at: End(self._inner(edge), spec) for at, (edge, spec) in ends.items()}

    def _inner(self, edge: Any) -> Any:
        if edge is None or isinstance(edge[0], _StandIn):
            return edge
        if isinstance(edge[0], Node) and key(edge) not in self._outer:
            return edge
        return self._stand_ins.setdefault(key(edge), (_StandIn(), 0))
