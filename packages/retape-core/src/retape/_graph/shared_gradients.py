"""Lets repeated backward passes over one tape record their common steps once.

`grad(u, x)` and `grad(u, t)` walk the same nodes from the same seed. Graph passes would merge the
two computations, but not the two histories, and each later derivative would walk both.
"""

from __future__ import annotations

import bisect
from collections.abc import Callable, Collection, Sequence
from typing import Any

from retape._core import primitives
from retape._core.effects import Effect
from retape._core.op import exact
from retape._core.state import state
from retape._core.tape import Node, next_sequence
from retape._core.tensor import Edge, Tensor
from retape._graph.recording import Recorder
from retape._graph.tapes import saved_by
from retape.autograd._engine import walk


class SharedGradients:
    """No shared tensor is ever in a user's hands.

    So a pass is shared only if its seeds are constant, and it meets no hook, Function or effect.
    """

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._known: dict[Any, tuple[Any, Any]] = {}
        self._saved: set[int] = set()  # the ids of the owners of the memory that known steps read
        self._spans: list[int] = []  # of sequence numbers: where shared nodes begin and end

    def walk(
        self,
        seeds: Sequence[tuple[Edge, Tensor]],
        nodes: Sequence[Node],
        goals: Collection[Any],
        *,
        retain_graph: bool,
    ) -> dict[Any, Any]:
        numbers = [self._number(seed) for _, seed in seeds]
        if (
            not (state.grad_enabled and retain_graph)
            or None in numbers
            or _meets_user(seeds, nodes)
        ):
            return walk(seeds, nodes, goals, release=None if retain_graph else self._release)
        constants = [
            (edge, self._once(primitives.filled, seed._spec.like(), number))
            for (edge, seed), number in zip(seeds, numbers)
        ]
        self._saved.update(id(x._storage.owner) for node in nodes for x in saved_by(node))
        start = next_sequence()
        found = walk(constants, nodes, goals, release=None, call=self._once)
        self._spans += start, next_sequence()
        return {at: self._own(x) if isinstance(x, Tensor) else x for at, x in found.items()}

    def note_write(self, target: Tensor) -> None:
        """A step is recorded anew once its saved tensors may have changed, as through `.data`."""
        if id(target._storage.owner) in self._saved:
            self.forget()

    def forget(self) -> None:
        self._known.clear()
        self._saved.clear()

    def _number(self, seed: Tensor) -> Any:
        """The number that fills the seed, if it is known."""
        value = self._recorder.read(seed)
        while call := value.made_by(primitives.copy) or value.made_by(primitives.expand):
            value = call.inputs[0]
        return value.number if value.spec.dtype is seed.dtype and not seed.requires_grad else None

    def _once(self, function: Callable[..., Any], *arguments: Any) -> Any:
        key = function, _identity(arguments)
        if key not in self._known:
            self._known[key] = function(*arguments), arguments  # which keeps their ids unique
        return self._known[key][0]

    def _own(self, shared: Tensor) -> Tensor:
        """The same values, with memory and a node to itself."""
        if not shared._storage.writable:
            return shared
        twin = self._recorder.tensor(self._recorder.read(shared), shared._spec)
        twin._set_edge(shared._gradient_edge())
        return primitives.reshaped(twin, twin.shape)

    def _release(self, node: Node) -> None:
        """Eager mode would have had another copy of a shared node, so that one is never freed."""
        if bisect.bisect(self._spans, node.sequence) % 2 == 0:
            node.release()


def _meets_user(seeds: Sequence[tuple[Edge, Tensor]], nodes: Sequence[Node]) -> bool:
    edges = [*(edge for edge, _ in seeds), *(edge for node in nodes for edge in node.edges if edge)]
    seen = any(node.custom or isinstance(getattr(node, "op", None), Effect) for node in nodes)
    return seen or any(owner._hooks for owner, _ in edges)


def _identity(argument: Any) -> Any:
    if isinstance(argument, list | tuple):
        return tuple(map(_identity, argument))
    return id(argument) if isinstance(argument, Tensor) else exact(argument)
