"""A whole backward pass as one call, whose key is the tape's structure.

The saved tensors are the call's operands. Gradient rules run only when a key is new, on a copy of
the tape, and what they leave is a graph.
"""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Collection, Hashable, Sequence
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


def _signature(node: Node) -> object:
    """All that a node is, but its tensors and where its edges lead."""
    traits = node.output_count, *map(bool, node.edges)
    if isinstance(node, DeferredPass):
        return traits, node.expanded, node.arguments and len(node.arguments.seeds)
    if type(node) is Node:
        node.signature = traits, node.op, *node.input_specs, exact(node.attributes)
    return node.signature or traits


class Tape:
    """A pass over `nodes`, described without any tensor's identity.

    A step may describe one node for each of many passes, so this works on whole lists.
    """

    def __init__(
        self, seeds: Sequence[Seed], nodes: Sequence[Node], goals: Collection[Any], retains: bool
    ) -> None:
        self.seeds, self.nodes, self.retains = seeds, nodes, retains
        passes = [x.arguments for x in nodes if type(x) is DeferredPass and x.arguments]
        all_seeds = [seed for arguments in passes for seed in arguments.seeds] + [*seeds]
        given = [x.gradient for x in all_seeds if isinstance(x.gradient, Tensor)]
        edges = [edge for node in nodes for edge in node.edges]
        edges += [goal for arguments in passes for goal in arguments.goals]
        edges += [x.edge for x in seeds] + [x._edge for x in given]
        links, saved = self._number_owners(edges), self._gather_operands()
        self.operands += given
        self.goals = sorted([(self._positions[x], i) for x, i in goals if x in self._positions])
        signatures = [node.signature or _signature(node) for node in nodes]
        starts = retains, state.grad_enabled, *map(Seed.signature, all_seeds)
        self.key = starts, links, saved, *signatures, *self.goals

    def _number_owners(self, edges: Sequence[Edge | None]) -> Hashable:
        """Set `owners` to the nodes and whatever else the edges lead to, and describe the edges."""
        ends = [edge[0] for edge in edges if edge]
        ids = [*map(id, ends)]
        owners: dict[int, Any] = dict(zip(map(id, self.nodes), self.nodes))
        owners.update(zip(ids, ends))
        self.owners = [*owners.values()]
        self._positions = dict(zip(owners, range(len(owners))))
        return *map(self._positions.__getitem__, ids), *[edge[1] for edge in edges if edge]

    def _gather_operands(self) -> Hashable:
        """Set `operands` to the saved tensors that are neither freed nor overwritten: say which."""
        tables = [x.inputs for x in self.nodes] + [x.outputs for x in self.nodes]
        saved = [item for table in tables if table for item in table.values() if item]
        current = [alias._storage.version == version for alias, version in saved]
        self.operands = [alias for alias, _ in itertools.compress(saved, current)]
        return bytes(current), *map(len, tables)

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

        nodes = twins[: len(self.nodes)]
        for twin in nodes:
            twin.edges, twin.inputs = list(map(moved, twin.edges)), resaved(twin.inputs)
        for twin in nodes:
            twin.outputs = resaved(twin.outputs)
        for twin in nodes:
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
        self.leaves_history = any(has_history for _, _, has_history in self._results)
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
        if self.leaves_history:
            saved = {x: x.saved for x in tape.nodes}
            node = DeferredPass(PassArguments(tape.seeds, goals, saved, tape.operands))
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
        pending, seen, found = list(edges), set[Node](), set[_Link]()
        for owner, index in pending:
            if id(owner) in positions:
                found.add((positions[id(owner)], index))
            elif isinstance(owner, Node) and owner not in seen:
                seen.add(owner)
                pending += filter(None, owner.edges)
        return sorted(found)

    return {at: exits(x) for at, x in passes.items() if all(edge[0] in spoilt for edge in x)}
