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
from retape._devices.spec import Spec
from retape.autograd._anomaly import backward_of

_Key = tuple[int, int]
_sequence = operator.attrgetter("sequence")
_release = operator.methodcaller("release")


def key(edge: Edge) -> _Key:
    return id(edge[0]), edge[1]


def history(roots: Sequence[Edge], stops: Collection[_Key] = ()) -> tuple[list[Node], list[Edge]]:
    """The nodes behind `roots` and before `stops`, oldest first, and the edges to leaves."""
    nodes: set[Node] = set()
    leaves: dict[_Key, Edge] = {}
    pending: list[Edge | None] = list(roots)
    while pending:
        if (edge := pending.pop()) is None or (stops and key(edge) in stops):
            continue
        target = edge[0]
        if not isinstance(target, Node):
            leaves[key(edge)] = edge
        elif target not in nodes:
            nodes.add(target)
            pending += target.edges
    return sorted(nodes, key=_sequence), list(leaves.values())


def propagate(
    seeds: Sequence[tuple[Edge, Tensor]],
    nodes: Sequence[Node],
    goals: Collection[_Key],
    *,
    retain_graph: bool,
) -> dict[_Key, Tensor | None]:
    """The gradient at each goal that the seeds reach. None is a gradient known to be zero."""
    if state.observer is not None:
        return state.observer.differentiate(seeds, nodes, goals, retain_graph=retain_graph)
    return walk(seeds, nodes, goals, release=None if retain_graph else _release)


def walk(
    seeds: Sequence[tuple[Edge, Tensor]],
    nodes: Sequence[Node],
    goals: Collection[_Key],
    *,
    release: Callable[[Node], None] | None,
    stops: Collection[_Key] = (),
    call: Callable[..., Any] = operator.call,
) -> dict[_Key, Tensor | None]:
    """`propagate`, which goes no further than `stops`, and computes each step through `call`."""
    wanted: dict[Node, list[bool]] = {}
    for node in nodes:
        mask = [
            edge is not None
            and ((at := key(edge)) in goals or (edge[0] in wanted and at not in stops))
            for edge in node.edges
        ]
        if any(mask):
            wanted[node] = mask

    grads: dict[_Key, Tensor | None] = {}
    reached: dict[_Key, Edge] = {}  # the goals whose hooks have yet to run
    # None from the user's backward is no gradient at all, rather than a zero one. It changes
    # nothing on its way, except that the user's backwards behind it still run, as in PyTorch.
    idle: set[_Key] = set()

    def accumulate(edge: Edge, grad: Tensor | None) -> None:
        earlier = grads.get(at := key(edge))
        if earlier is None:
            grads[at] = grad
            if at in goals:
                reached[at] = edge
        elif grad is not None:
            grads[at] = call(primitives.add, earlier, grad)

    for edge, seed in seeds:
        accumulate(edge, seed)
    for node, mask in reversed(wanted.items()):
        places = [(id(node), index) for index in range(node.output_count)]
        if stops:
            places = [(0, 0) if at in stops else at for at in places]
        arrived = [at in grads for at in places]
        runs = any(arrived)
        if idle and any(passing := [at in idle for at in places]):
            onwards = itertools.compress(node.edges, node.reaching(passing, mask))
            idle.update(map(key, filter(None, onwards)))
            runs = runs or node.custom
        mask = node.reaching(arrived, mask) if runs else [False] * len(mask)
        if node._hooks:
            for index, at in enumerate(places):
                if arrived[index]:
                    grads[at] = _hooked((node, index), grads[at])
                    reached.pop(at, None)
        arriving = [grads.get(at) if at in goals else grads.pop(at, None) for at in places]
        if any(mask) and (node.custom or any(grad is not None for grad in arriving)):
            leaving = call(backward_of(node), arriving, mask)
        else:
            leaving = [None] * len(mask)
        del arriving
        if release and runs:
            release(node)
        for onward, spec, want, grad in zip(node.edges, node.input_specs, mask, leaving):
            if want and onward and spec:
                if grad is None and node.custom:
                    idle.add(key(onward))
                else:
                    accumulate(onward, None if grad is None else call(_conform, grad, spec))
    for at, edge in reached.items():
        grads[at] = _hooked(edge, grads[at])
    return {at: grads[at] for at in goals if at in grads}


def presentable(grad: Tensor | None, spec: Spec) -> Tensor:
    """A gradient as the user's code expects one: a tensor, in memory that can be written."""
    if grad is None:
        grad = primitives.filled(spec, 0)
    if grad._storage.writable:
        return grad
    return primitives.copy(grad, dtype=grad.dtype, order=spec.order)


def _hooked(edge: Edge, grad: Tensor | None) -> Tensor | None:
    """What the edge's hooks make of its whole gradient."""
    owner, index = edge
    if not owner._hooks or (hooks := owner._hooks.get(index)) is None:
        return grad
    spec = owner._spec if isinstance(owner, Tensor) else hooks.spec
    if hooks.functions:
        grad = hooks.run(presentable(grad, spec))
    retainer = hooks.retainer()
    if retainer is not None and retainer._edge and key(retainer._edge) == key(edge):
        new, total = presentable(grad, spec), retainer.grad
        if total is None:
            retainer.grad = primitives.copy(new, dtype=new.dtype, order=spec.order)
        else:
            retainer.grad = primitives.add(total, new)
    return grad


def _conform(grad: Tensor, spec: Spec) -> Tensor:
    if grad._spec is spec:
        return grad
    return primitives.cast(primitives.fit(grad, spec.shape), spec.dtype)
