"""Walks the tape backwards. Edges are kept in sets and dicts, as `==` would compare tensors."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any

from retape._core import primitives
from retape._core.state import anomaly, autocasting, state
from retape._core.tape import Node
from retape._core.tensor import Edge, Tensor
from retape._runtime.spec import Spec
from retape._transforms.active import active
from retape.autograd._anomaly import backward_of
from retape.autograd._sums import Sums
from retape.autograd._zeros import ZERO, Zero, tied

_Call = Callable[..., Any]
_sequence = operator.attrgetter("sequence")
release_all = operator.methodcaller("release")


def toposort(roots: Sequence[Edge], *, since: float = 0) -> tuple[list[Node], list[Edge]]:
    """The nodes behind `roots`, oldest first, and every edge to a leaf.

    Nodes with a sequence number below `since` are left out.
    """
    nodes: set[Node] = set()
    leaves: list[Edge] = []
    pending: list[Edge | None] = [*roots]
    for edge in filter(None, pending):
        if not isinstance(target := edge[0], Node):
            leaves.append(edge)
        elif target not in nodes and target.sequence >= since:
            nodes.add(target)
            pending += target.edges
    return sorted(nodes, key=_sequence), leaves


def oldest(goals: Collection[Edge] | None) -> float:
    """A sequence number below which no node leads to a goal."""
    least = math.inf if goals else 0
    for owner, _ in goals or ():
        if not isinstance(owner, Node):
            return 0
        least = min(least, owner.sequence)
    return least


def reached(
    seeds: Sequence[tuple[Edge, object]], goals: Collection[Edge] | None
) -> tuple[list[Node], Collection[Edge]]:
    """The nodes that a pass may have to run, and its goals."""
    nodes, leaves = toposort([edge for edge, _ in seeds], since=oldest(goals))
    return nodes, dict.fromkeys(leaves) if goals is None else goals


def propagate(
    seeds: Sequence[tuple[Edge, Tensor]], goals: Collection[Edge] | None, *, retain_graph: bool
) -> dict[Edge, Tensor | Zero]:
    """The gradient at each goal that the seeds reach. With None, every leaf is a goal."""
    if (found := state.tracer.differentiate(seeds, goals, retain_graph)) is None:
        found = walk(seeds, *reached(seeds, goals), release=None if retain_graph else release_all)
    return found


def walk(
    seeds: Sequence[tuple[Edge, Tensor | Zero | None]],
    nodes: Sequence[Node],
    goals: Collection[Edge],
    *,
    release: Callable[[Node], None] | None,
    call: _Call = operator.call,
    hooks: bool = True,
) -> dict[Edge, Tensor | Zero]:
    """`propagate`, which computes each step through `call`."""
    if state.autocast:  # a gradient is computed in the dtypes that its op was
        with autocasting(None):
            return walk(seeds, nodes, goals, release=release, call=call, hooks=hooks)
    wanted: dict[Node, list[bool]] = {}
    for node in nodes:
        mask = [edge is not None and (edge in goals or edge[0] in wanted) for edge in node.edges]
        if True in mask:
            wanted[node] = mask
    # Hooks are for gradients, not for tangents.
    return _Walk(goals, call, hooks and not active().transposing).run(seeds, wanted, release)


class _Walk:
    """One pass's gradients so far.

    None, as a seed or from the user's backward, is no gradient at all, rather than a zero one. It
    changes nothing on its way, but the user's backwards behind it still run, as in PyTorch.
    """

    def __init__(self, goals: Collection[Edge], call: _Call, hooks: bool) -> None:
        self._goals, self._call, self._hooks, self._sums = goals, call, hooks, Sums(call)
        self._idle: set[Edge] = set()  # where a None has arrived
        self._hooked: set[Edge] = set()

    def run(
        self, seeds: Any, wanted: dict[Node, list[bool]], release: Callable[[Node], None] | None
    ) -> dict[Edge, Tensor | Zero]:
        goals, call, sums, idle = self._goals, self._call, self._sums, self._idle
        grads, add = sums.totals, sums.add
        for edge, seed in seeds:
            idle.add(edge) if seed is None else add(edge, seed)
        for node, mask in reversed(wanted.items()):
            at = node, 0
            is_plain = type(node) is Node and node.output_count == 1 and at not in goals
            is_special = idle or sums.waiting or node._hooks or node.tied or anomaly.enabled
            if is_plain and not is_special and type(grads.get(at)) is Tensor:
                leaving = call(node.backward, [grads.pop(at)], mask)
            elif passed := self._through(node, mask):
                mask, leaving = passed
            else:
                continue
            if release:
                release(node)
            for onward, spec, want, grad in zip(node.edges, node.input_specs, mask, leaving):
                if want and onward:
                    if grad is None:
                        idle.add(onward) if node.custom else add(onward, ZERO)
                    elif isinstance(grad, Tensor) and grad._spec is not spec and spec:
                        add(onward, call(_conform, grad, spec))
                    else:
                        add(onward, grad)
        reached = [at for at in grads if at in goals and at not in self._hooked]
        sums.settle(reached)
        for goal in reached if self._hooks else ():
            grads[goal] = _hooked(goal, grads[goal])
        return {at: grads[at] for at in goals if at in grads}

    def _through(self, node: Node, mask: list[bool]) -> tuple[list[bool], Sequence[Any]] | None:
        """Which inputs of any kind of node get a gradient, and those; or None if it has none."""
        grads, goals = self._sums.totals, self._goals
        places = [(node, index) for index in range(node.output_count)]
        arrived = list(map(grads.__contains__, places))
        runs = True in arrived
        if self._idle and any(passing := [at in self._idle for at in places]):
            onwards = itertools.compress(node.edges, node.reaching(passing, mask))
            self._idle.update(filter(None, onwards))
            runs = runs or node.custom
        if not runs:
            return None
        mask = node.reaching(arrived, mask)
        self._sums.settle(places)
        for at in itertools.compress(places, arrived) if node._hooks and self._hooks else ():
            grads[at] = _hooked(at, grads[at])
            self._hooked.add(at)
        arriving = [grads.get(at) if at in goals else grads.pop(at, None) for at in places]
        zeros: dict[int, Zero] = {}  # by output. Only the user's backward computes with them
        if Zero in map(type, arriving) and not node.custom:
            zeros = {at: grad for at, grad in enumerate(arriving) if isinstance(grad, Zero)}
            arriving = [None if at in zeros else grad for at, grad in enumerate(arriving)]
        leaving: Sequence[Any] = [None] * len(mask)
        if True in mask and (node.custom or len(zeros) < sum(arrived)):
            leaving = self._call(backward_of(node), arriving, mask)
        if state.grad_enabled and (zeros or node.tied):
            leaving = _with_ties(node, zeros, mask, leaving, self._call)
        return mask, leaving


def _with_ties(
    node: Node, zeros: dict[int, Zero], mask: list[bool], leaving: Sequence[Any], call: _Call
) -> Sequence[Any]:
    """The gradients, with the history that computing with zeros would have given them."""
    ties = node.ties(zeros.keys())
    edges: list[list[Edge | None]] = [[*ties.get(at, ())] for at in range(len(mask))]
    for index, zero in zeros.items():
        reaches = node.reaching([at == index for at in range(node.output_count)], mask)
        for behind in itertools.compress(edges, reaches):
            behind.append(zero.edge)
    return [
        call(tied, ZERO if grad is None else grad, behind) if want else None
        for grad, behind, want in zip(leaving, edges, mask)
    ]


def materialize_grad(grad: Tensor | Zero, spec: Spec) -> Tensor:
    """A gradient as the user's code expects one: a tensor, in memory that can be written."""
    if isinstance(grad, Zero):
        grad = grad.like(spec)
    if grad._storage.writable:
        return grad
    return primitives.copy(grad, dtype=grad.dtype, order=spec.order)


def _hooked(edge: Edge, grad: Tensor | Zero) -> Tensor | Zero:
    """What the edge's hooks make of its whole gradient."""
    owner, index = edge
    if not owner._hooks or (hooks := owner._hooks.get(index)) is None:
        return grad
    spec = owner._spec if isinstance(owner, Tensor) else hooks.spec
    if hooks.functions:
        grad = hooks.run(materialize_grad(grad, spec))
    retainer = hooks.retainer()
    if retainer is not None and retainer._edge in {edge}:
        new, total = materialize_grad(grad, spec), retainer.grad
        if total is None:
            retainer.grad = primitives.copy(new, dtype=new.dtype, order=spec.order)
        else:
            retainer.grad = primitives.add(total, new)
    return grad


def _conform(grad: Tensor, spec: Spec) -> Tensor:
    return primitives.cast(primitives.sum_to_shape(grad, spec.shape), spec.dtype)
