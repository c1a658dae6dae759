"""Walks the tape backwards."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any

from retape._core import primitives
from retape._core.state import state
from retape._core.tape import Node
from retape._core.tensor import Edge, Tensor
from retape._runtime.spec import Spec
from retape._transforms.active import active
from retape.autograd._anomaly import backward_of
from retape.autograd._sums import Sums
from retape.autograd._zeros import ZERO, Zero, tied

_Key = tuple[int, int]
_Call = Callable[..., Any]
_sequence = operator.attrgetter("sequence")
release_all = operator.methodcaller("release")


def key(edge: Edge) -> _Key:
    return id(edge[0]), edge[1]


def toposort(
    roots: Sequence[Edge], stops: Collection[_Key] = (), *, since: float = 0
) -> tuple[list[Node], list[Edge]]:
    """The nodes behind `roots` and before `stops`, oldest first, and the edges to leaves.

    Nodes with a sequence number below `since` are left out.
    """
    nodes: set[Node] = set()
    leaves: dict[int, Edge] = {}
    pending: list[Edge | None] = list(roots)
    while pending:
        if (edge := pending.pop()) is None or (stops and key(edge) in stops):
            continue
        target = edge[0]
        if not isinstance(target, Node):
            leaves[id(target)] = edge
        elif target not in nodes and target.sequence >= since:
            nodes.add(target)
            pending += target.edges
    return sorted(nodes, key=_sequence), list(leaves.values())


def oldest(goals: Sequence[Edge]) -> float:
    """A sequence number below which no node leads to a goal."""
    return min(owner.sequence if isinstance(owner, Node) else 0 for owner, _ in goals)


def propagate(
    seeds: Sequence[tuple[Edge, Tensor]],
    nodes: Sequence[Node],
    goals: Collection[_Key],
    *,
    retain_graph: bool,
) -> dict[_Key, Tensor | Zero]:
    """The gradient at each goal that the seeds reach."""
    found = state.tracer.differentiate(seeds, nodes, goals, retain_graph=retain_graph)
    if found is None:
        found = walk(seeds, nodes, goals, release=None if retain_graph else release_all)
    return found


def walk(
    seeds: Sequence[tuple[Edge, Tensor | Zero | None]],
    nodes: Sequence[Node],
    goals: Collection[_Key],
    *,
    release: Callable[[Node], None] | None,
    stops: Collection[_Key] = (),
    call: _Call = operator.call,
    hooks: bool = True,
) -> dict[_Key, Tensor | Zero]:
    """`propagate`, which goes no further than `stops`, and computes each step through `call`."""
    wanted: dict[Node, list[bool]] = {}
    for node in nodes:
        mask = [
            edge is not None
            and ((at := key(edge)) in goals or (edge[0] in wanted and at not in stops))
            for edge in node.edges
        ]
        if True in mask:
            wanted[node] = mask

    sums, recording = Sums(call), state.grad_enabled
    grads = sums.totals
    hooks = hooks and not active().transposing  # they are for gradients, not for tangents
    reached: dict[_Key, Edge] = {}  # the goals whose hooks have yet to run
    # None, as a seed or from the user's backward, is no gradient at all, rather than a zero one.
    # It changes nothing on its way, but the user's backwards behind it still run, as in PyTorch.
    idle: set[_Key] = set()

    def accumulate(edge: Edge, grad: Any) -> None:
        sums.add(at := key(edge), grad)
        if at in goals:
            reached[at] = edge

    for edge, seed in seeds:
        if seed is None:
            idle.add(key(edge))
        else:
            accumulate(edge, seed)
    for node, mask in reversed(wanted.items()):
        places = [(id(node), index) for index in range(node.output_count)]
        if stops:
            places = [(0, 0) if at in stops else at for at in places]
        arrived = list(map(grads.__contains__, places))
        runs = True in arrived
        if idle and any(passing := [at in idle for at in places]):
            onwards = itertools.compress(node.edges, node.reaching(passing, mask))
            idle.update(map(key, filter(None, onwards)))
            runs = runs or node.custom
        if not runs:
            continue
        mask = node.reaching(arrived, mask)
        if sums.waiting:
            sums.settle(places)
        if node._hooks and hooks:
            for index, at in enumerate(places):
                if arrived[index]:
                    grads[at] = _hooked((node, index), grads[at])
                    reached.pop(at, None)
        arriving = [grads.get(at) if at in goals else grads.pop(at, None) for at in places]
        zeros: dict[int, Zero] = {}  # by output. Only the user's backward computes with them
        if Zero in map(type, arriving) and not node.custom:
            zeros = {at: grad for at, grad in enumerate(arriving) if isinstance(grad, Zero)}
            arriving = [None if at in zeros else grad for at, grad in enumerate(arriving)]
        if True in mask and (node.custom or len(zeros) < sum(arrived)):
            leaving = call(backward_of(node), arriving, mask)
        else:
            leaving = [None] * len(mask)
        del arriving
        if recording and (zeros or node.tied):
            leaving = _with_ties(node, zeros, mask, leaving, call)
        if release:
            release(node)
        for onward, spec, want, grad in zip(node.edges, node.input_specs, mask, leaving):
            if want and onward:
                if grad is None and node.custom:
                    idle.add(key(onward))
                elif spec and isinstance(grad, Tensor) and grad._spec is not spec:
                    accumulate(onward, call(_conform, grad, spec))
                else:
                    accumulate(onward, ZERO if grad is None else grad)
    sums.settle(reached)
    for at, edge in reached.items() if hooks else ():
        grads[at] = _hooked(edge, grads[at])
    return {at: grads[at] for at in goals if at in grads}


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
    if retainer is not None and retainer._edge and key(retainer._edge) == key(edge):
        new, total = materialize_grad(grad, spec), retainer.grad
        if total is None:
            retainer.grad = primitives.copy(new, dtype=new.dtype, order=spec.order)
        else:
            retainer.grad = primitives.add(total, new)
    return grad


def _conform(grad: Tensor, spec: Spec) -> Tensor:
    return primitives.cast(primitives.sum_to_shape(grad, spec.shape), spec.dtype)
