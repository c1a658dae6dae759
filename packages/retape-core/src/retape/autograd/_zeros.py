"""Gradients that are known to be zero. They take no memory and no kernel, but have a history.

So a derivative of one is zero again, and not that of an input which was never used.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, TypeVar

from retape._core import primitives
from retape._core.state import state
from retape._core.tape import Node
from retape._core.tensor import Edge, Tensor
from retape._runtime.spec import Spec


class Zero(NamedTuple):
    """A gradient of zeros, which counts as computed from `edge`."""

    edge: Edge | None = None

    def like(self, spec: Spec) -> Tensor:
        """A read-only tensor that takes no memory."""
        return tied(primitives.filled(spec, 0), [self.edge])


ZERO = Zero()
_Gradient = TypeVar("_Gradient", Tensor, Zero)


class Tie(Node):
    """A node that hands its gradient to its first edge, and zero to the others.

    It stands for adding zero times their product, so each of those zeros depends on all of them.
    """

    def __init__(self, edges: Sequence[Edge | None]) -> None:
        self._begin(edges, [None] * len(edges))
        self.output_count = 1

    def backward(self, grads: Sequence[Tensor | None], wanted: Sequence[bool]) -> list[Any]:
        (grad,), zero = grads, ZERO
        if state.grad_enabled and grad is not None:
            zero = tied(zero, [grad._gradient_edge(), *self.edges[1:]])
        return [grad, *[zero] * (len(wanted) - 1)]

    def ties(self, zeros: Collection[int]) -> dict[int, list[Edge]]:
        others = list(filter(None, self.edges[1:]))
        return dict.fromkeys(range(1, len(self.edges)), others)

    @property
    def title(self) -> str:
        return "tie"


def tied(grad: _Gradient, edges: Sequence[Edge | None]) -> _Gradient:
    """The same tensor or `Zero`, which also depends on `edges`, with a derivative of zero."""
    others: list[Edge] = list(filter(None, edges))
    if not others:
        return grad
    if isinstance(grad, Zero):
        if grad.edge is None and len(others) == 1:
            return Zero(others[0])
        return Zero((Tie([None, grad.edge, *others]), 0))
    twin = grad.detach()
    twin._set_edge((Tie([grad._gradient_edge(), *others]), 0))
    return twin
