"""A function's derivative at one point, as a linear map in either direction.

Forward mode has no rules of its own: a pullback is linear, and its pullback is the pushforward.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from retape._core.state import GradMode, state
from retape._core.tape import Node, next_sequence
from retape._core.tensor import Edge, Tensor
from retape._transforms.active import active, changed
from retape._transforms.batched import broadcast, levels_of
from retape.autograd._engine import toposort
from retape.autograd._gradients import grad
from retape.autograd._zeros import Tie

LinearMap = Callable[[Sequence[Tensor]], list[Any]]


def _with_edge(x: Tensor, edge: Edge | None) -> Tensor:
    twin = x.detach()
    twin._set_edge(edge)
    return twin


def _variable(x: Tensor, history: Edge | None = None) -> Tensor:
    """An alias to differentiate by, which is no leaf, so that it collects no `.grad`."""
    return _with_edge(x, (Tie([history]), 0))


def _edges(tensors: Sequence[Any]) -> list[Edge]:
    return [edge for x in tensors if isinstance(x, Tensor) and (edge := x._gradient_edge())]


class Linearization:
    """The part of the tape that starts at its `inputs`.

    What it hands out has a history only if it also depends on something else that requires grad.
    """

    def __init__(self) -> None:
        self.inputs: list[Tensor] = []
        self._since, self._recording = next_sequence(), state.grad_enabled

    def track(self, x: Tensor) -> Tensor:
        """A stand-in for `x` to compute with. Under `vmap` each example has its own gradient."""
        x = broadcast(x, active().levels)
        self.inputs.append(_variable(x, x._gradient_edge() if state.grad_enabled else None))
        return _with_edge(x, self.inputs[-1]._gradient_edge())

    def following_tangents(self) -> AbstractContextManager[None]:
        """A `with` block in which no call that depends on the inputs may leave the tape."""
        return changed(has_tangent=(*active().has_tangent, self.reaches))

    def reaches(self, y: Tensor) -> bool:
        """Whether `y` depends on the inputs."""
        nodes, _ = toposort(_edges([y]), since=self._since)
        return not {node for node, _ in _edges(self.inputs)}.isdisjoint(nodes)

    def _needs_history(self, values: Sequence[Any]) -> list[bool]:
        if not (self._recording and state.grad_enabled):
            return [False] * len(values)
        own: set[Node | Tensor] = set()
        for node in toposort(_edges(values), since=self._since)[0]:
            for edge in node.edges:
                if edge and edge[0] not in own:
                    break
            else:
                own.add(node)
        return [any(owner not in own for owner, _ in _edges([x])) for x in values]

    def release(self, values: Sequence[Any]) -> list[Any]:
        """The function's results as its caller should see them."""
        return [
            x if needed or not isinstance(x, Tensor) else x.detach()
            for x, needed in zip(values, self._needs_history(values))
        ]

    def _map(self, roots: Sequence[Any], goals: Sequence[Any], *, once: bool = False) -> LinearMap:
        """From a seed for each root to a gradient for each goal. Either may lack a history."""
        live = [at for at, y in enumerate(roots) if y is not None and y.requires_grad]
        wanted = [x for x in goals if x is not None]
        depends = any(self._needs_history(roots))

        def apply(seeds: Sequence[Tensor]) -> list[Any]:
            if not (live and wanted):
                return [None] * len(goals)
            chosen = [seeds[at] for at in live]
            recording = state.grad_enabled and (depends or bool(_edges(chosen)))
            ys, retain = [roots[at] for at in live], recording or not once
            found = iter(grad(ys, wanted, chosen, retain, recording, allow_unused=True))
            return [None if x is None else next(found) for x in goals]

        return apply

    def pullback(self, outputs: Sequence[Tensor], *, once: bool = False) -> LinearMap:
        """From the outputs' cotangents to the inputs', with None for zeros."""
        return self._map(outputs, self.inputs, once=once)

    def pushforward(self, outputs: Sequence[Tensor]) -> LinearMap:
        """From the inputs' tangents to the outputs', with None for zeros."""
        levels = levels_of(*self.inputs)
        weights = [
            _variable(broadcast(y.new_zeros(y.shape), levels)) if y.requires_grad else None
            for y in outputs
        ]
        pairs = [(y, weight) for y, weight in zip(outputs, weights) if weight is not None]
        pulled: Sequence[Any] = [None] * len(self.inputs)
        if pairs:
            ys, seeds = zip(*pairs)
            with changed(transposing=True), GradMode(True):
                pulled = grad(ys, self.inputs, seeds, create_graph=True, allow_unused=True)
        return self._map(pulled, weights)
