"""A whole backward pass as one call, whose key is the tape's structure.

The saved tensors are the call's operands. Gradient rules run only when a key is new, on a copy of
the tape, and what they leave is a graph.
"""

from __future__ import annotations

import copy
import weakref
from collections.abc import Callable, Collection, Sequence
from typing import Any

from retape._compiler.interpreter import interpret
from retape._core.op import Attributes, exact
from retape._core.state import intercepted, state
from retape._core.tape import Node, Saved
from retape._core.tensor import Edge, Tensor
from retape._trace.deferred_pass import DeferredPass, PassArguments, Seed, edge_of, expand
from retape._trace.recorder import Recorder, UntraceableError, uncollected
from retape.autograd._engine import key, toposort, walk
from retape.autograd._zeros import ZERO, Zero

_Link = tuple[int, int]  # an edge, with a position in `Tape.owners` in place of its node or leaf


def meets_user(nodes: Sequence[Node]) -> bool:
    """Whether a pass would run Python or a collective that every pass has to run."""
    return any(
        x.custom or x._hooks or (type(x) is Node and not x.op._has_pure_rules) for x in nodes
    )


class _Signature:
    """Stands for all that a node is, but its edges and tensors, so that a key is quick to hash."""


_signatures = weakref.WeakValueDictionary[object, _Signature]()


def _signature(node: Node) -> object:
    traits: object = type(node), node.output_count
    if type(node) is Node:
        attributes = node.attributes
        traits = node.op, *node.input_specs, *attributes, *map(exact, attributes.values())
    node.signature = _signatures.get(traits) or _signatures.setdefault(traits, _Signature())
    return node.signature


class Tape:
    """A pass over `nodes`, described without any tensor's identity."""

    def __init__(
        self, seeds: Sequence[Seed], nodes: Sequence[Node], goals: Collection[Any], retains: bool
    ) -> None:
        self.seeds, self.nodes, self.retains = seeds, nodes, retains
        self.owners: list[Any] = list(nodes)  # and then whatever else their edges lead to
        self.operands: list[Tensor] = []
        self._positions = positions = {id(node): at for at, node in enumerate(nodes)}
        self._key: list[Any] = [retains, state.grad_enabled]
        for node in nodes:
            self._describe(node)
        self._describe_seeds(seeds)
        self.goals = sorted([(positions[at], index) for at, index in goals if at in positions])
        self.key = *self._key, *self.goals

    def _describe(self, node: Node) -> None:
        self._key.append(node.signature or _signature(node))
        if type(node) is DeferredPass and node.arguments is not None:
            self._describe_seeds(node.arguments.seeds)
            self._describe_edges(node.arguments.goals)
            return
        self._describe_edges(node.edges)
        usable = 1  # and then a bit for each saved tensor
        for saved in node.inputs, node.outputs:
            for item in saved.values():
                usable *= 2
                if item is not None and item[0]._storage.version == item[1]:
                    self.operands.append(item[0])
                    usable += 1
        self._key.append(usable if type(node) is Node else getattr(node, "expanded", None))

    def _describe_edges(self, edges: Sequence[Edge | None]) -> None:
        positions, links = self._positions, list[int | None]()
        for edge in edges:
            if edge is None:
                links.append(None)
                continue
            if (position := positions.get(id(edge[0]))) is None:
                position = positions[id(edge[0])] = len(self.owners)
                self.owners.append(edge[0])
            links += position, edge[1]
        self._key.append(tuple(links))

    def _describe_seeds(self, seeds: Sequence[Seed]) -> None:
        for edge, spec, gradient in seeds:
            if isinstance(gradient, Tensor):
                self.operands.append(gradient)
                self._describe_edges((edge, gradient._edge))
            else:
                self._key += spec, repr(gradient)
                self._describe_edges((edge,))

    def copy(self, recorder: Recorder) -> tuple[list[Any], list[Seed]]:
        """`owners` and `seeds` again, with the recorder's inputs in place of the operands."""
        twins: list[Any] = [*map(copy.copy, self.nodes)]
        twins += [object.__new__(Tensor) for _ in self.owners[len(twins) :]]

        def moved(edge: Edge | None) -> Any:
            return edge and (twins[self._positions[id(edge[0])]], edge[1])

        def traced(tensor: Tensor) -> Tensor:
            twin = recorder.input(tensor._spec)
            twin._set_edge(moved(tensor._edge))
            return twin

        def resaved(saved: dict[int, Any]) -> dict[int, Any]:
            """One that has been overwritten stays, to raise its error."""
            return {
                at: Saved(traced(item.alias), 0) if item and item.is_current else item
                for at, item in saved.items()
            }

        def reseeded(seeds: Sequence[Seed]) -> list[Seed]:
            return [
                Seed(moved(edge), spec, traced(x) if isinstance(x, Tensor) else x)
                for edge, spec, x in seeds
            ]

        for twin in twins[: len(self.nodes)]:
            twin.edges = list(map(moved, twin.edges))
            twin.inputs, twin.outputs = resaved(twin.inputs), resaved(twin.outputs)
            if isinstance(twin, DeferredPass) and (arguments := twin.arguments) is not None:
                twin.arguments = PassArguments(
                    reseeded(arguments.seeds), list(map(moved, arguments.goals)), {}
                )
        return twins, reseeded(self.seeds)


class BackwardPass:
    """What a pass over any tape with one key does. To a trace it is an op."""

    name = "backward"

    def __init__(self, tape: Tape) -> None:
        recorder, ran = Recorder(), set[Node]()
        owners, seeds = tape.copy(recorder)
        goals = {key((owners[at], index)): (at, index) for at, index in tape.goals}
        with uncollected(), intercepted(recorder):
            expand(owners, _sharing(), lambda: recorder.begin_backward_pass(again=True))
            recorder.begin_backward_pass()
            nodes, _ = toposort([seed.edge for seed in seeds])
            try:
                starts = [(seed.edge, seed.tensor()) for seed in seeds]
                found = walk(starts, nodes, goals, release=None if tape.retains else ran.add)
            except RuntimeError as error:  # the pass is then made op by op, and raises it again
                raise UntraceableError(str(error)) from error
        tensors = [x for x in found.values() if isinstance(x, Tensor)]
        self.graph = recorder.graph([(x, x._spec.like(order=x._spec.order)) for x in tensors])
        if self.graph.writes:
            raise UntraceableError("a gradient rule writes to a saved tensor")
        if state.grad_enabled and _are_entangled(tensors, found.values(), owners):
            raise UntraceableError("one of its results is in the history of something else")
        self._results = [
            (goals[at], isinstance(x, Tensor), state.grad_enabled and edge_of(x) is not None)
            for at, x in found.items()
        ]
        self._released = [at for at, node in enumerate(owners) if node in ran]
        self._spent = _spent_passes(owners, ran, tape)

    def _run(self, inputs: Any, attributes: Attributes, targets: Any = ()) -> Sequence[Tensor]:
        if isinstance(state.tracer, Recorder):
            return state.tracer.inline(self.graph, inputs)
        return interpret(self.graph, inputs)

    def finish(self, tape: Tape, outputs: Sequence[Tensor]) -> dict[Any, Tensor | Zero]:
        """Do to the tape what the pass does, and give the gradient at each goal that it reaches."""
        owners, tensors, node = tape.owners, iter(outputs), None
        goals = [(owners[at], index) for (at, index), _, _ in self._results]
        if any(has_history for _, _, has_history in self._results):
            saved, reads = (
                {x: x.saved for x in tape.nodes},
                [id(x._storage.owner) for x in tape.operands],
            )
            node = DeferredPass(PassArguments(tape.seeds, goals, saved, reads))
        found: dict[Any, Tensor | Zero] = {}
        for index, (goal, (_, is_tensor, has_history)) in enumerate(zip(goals, self._results)):
            edge = (node, index) if node and has_history else None
            if is_tensor:
                found[key(goal)] = tensor = next(tensors)
                tensor._set_edge(edge)
            else:
                found[key(goal)] = Zero(edge) if edge else ZERO
        for at in self._released:
            owners[at].release()
        for at, links in self._spent.items():
            owners[at].lead_to([(owners[to], index) for to, index in links])
        return found


def _are_entangled(tensors: Sequence[Tensor], results: Any, owners: Sequence[Any]) -> bool:
    """Whether a gradient could reach a result's edge other than through that result."""
    edges = [edge for edge in map(edge_of, tensors) if edge]
    nodes, _ = toposort([edge for edge in map(edge_of, results) if edge])
    inner = {key(edge) for node in nodes for edge in node.edges if edge}
    inner.update(key(x.edge) for x in results if isinstance(x, Zero) and x.edge)
    given, own = set(map(id, owners)), set(map(key, edges))
    return len(own) < len(edges) or any(at in inner or at[0] in given for at in own)


def _sharing() -> Callable[..., Any]:
    """Calls a function once for the same arguments.

    `grad(u, x)` and `grad(u, t)` walk the same nodes from the same seed. Graph passes would merge
    the two computations, but not the two histories, and each later derivative would walk both.
    """
    known: dict[Any, tuple[Any, Any]] = {}

    def identity(argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return tuple(map(identity, argument))
        return id(argument) if isinstance(argument, Tensor) else exact(argument)

    def once(function: Callable[..., Any], *arguments: Any) -> Any:
        if (call := (function, identity(arguments))) not in known:
            known[call] = function(*arguments), arguments  # which keeps their ids unique
        return known[call][0]

    return once


def _spent_passes(owners: Sequence[Any], ran: set[Node], tape: Tape) -> dict[int, list[_Link]]:
    """The deferred passes that cannot be differentiated again, as `ran` has released their nodes.

    Each comes with the edges by which those nodes lead back to the tape.
    """
    positions = {id(owner): at for at, owner in enumerate(owners)}
    passes = {
        at: list(filter(None, owners[at].edges))
        for at, node in enumerate(tape.nodes)
        if isinstance(node, DeferredPass) and node.arguments is not None and ran
    }
    spoilt = set[Any]()
    for node in toposort([edge for edges in passes.values() for edge in edges])[0]:
        freed = node in ran and id(node) not in positions and any(node.saved)
        if freed or any(edge and edge[0] in spoilt for edge in node.edges):
            spoilt.add(node)

    def exits(edges: list[Edge]) -> list[_Link]:
        ends = {key(edge) for node in toposort(edges)[0] for edge in node.edges if edge}
        ends = {end for end in ends.union(map(key, edges)) if end[0] in positions}
        inner, _ = toposort(edges, ends)
        reached = [*edges, *(edge for node in inner for edge in node.edges if edge)]
        return sorted(
            {(positions[at], index) for at, index in ends.intersection(map(key, reached))}
        )

    return {at: exits(x) for at, x in passes.items() if all(edge[0] in spoilt for edge in x)}
