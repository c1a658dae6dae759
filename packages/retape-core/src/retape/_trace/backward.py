"""A whole backward pass as one call, whose key is the tape's structure (`tape_keys`).

The saved tensors are the call's operands. Gradient rules run only when a key is new, on a copy of
the tape, and what they leave is a graph.
"""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from retape._compiler.interpreter import interpret
from retape._core.keys import exact
from retape._core.op import Attributes
from retape._core.state import intercepted, state
from retape._core.tape import Node, Saved, save
from retape._core.tensor import Edge, Tensor, named_tuple, unfilled
from retape._runtime.spec import Spec
from retape._trace.deferred_pass import DeferredPass, PassArguments, Seed, edge_of, expand
from retape._trace.forward.tapes import graph_of
from retape._trace.recorder import Recorder, UntraceableError, uncollected
from retape._trace.tape_keys import NumberedTape
from retape._transforms.batched import batch, unbatch
from retape.autograd._engine import toposort, walk
from retape.autograd._zeros import ZERO, Zero

_Link = tuple[int, int]  # an edge, with a position in `Tape.owners` in place of its node or leaf
_flat = itertools.chain.from_iterable


class Tape:
    """All that the latest pass over a numbered tape reaches, whichever pass described it.

    `owners` has the nodes, oldest first, and then where else their edges lead. `operands` has the
    saved tensors that are neither freed nor overwritten, and then the seeds. Those and the results
    have a first dimension for each of `levels`. `operand_numbers` has the trace's value number for
    each of the numbered tape's operands, which are only the new ones.
    """

    def __init__(self, numbered: NumberedTape, operand_numbers: Sequence[int]) -> None:
        self.numbered, self.operand_numbers, self.seeds = numbered, operand_numbers, numbered.seeds
        self.retains, self.levels = numbered.retains, numbered.levels
        self.nodes, leaves = toposort([seed.edge for seed in self.seeds], since=numbered.since)
        self.earlier = [x for x in self.nodes if isinstance(x, DeferredPass)]
        passes = [x.arguments for x in self.earlier if x.arguments]
        edges = [*_flat(x.edges for x in self.nodes), *_flat(x.goals for x in passes)]
        ends = [owner for owner, _ in filter(None, edges + numbered.roots)]
        self.owners: list[Any] = [*dict.fromkeys((*self.nodes, *ends))]
        self._positions = positions = dict(zip(self.owners, itertools.count()))
        goals = set(leaves) if numbered.goals is None else numbered.goals
        self.goals = sorted([(positions[x], index) for x, index in goals if x in positions])

        saved = _flat(node.saved.values() for node in self.nodes)
        seeds = *_flat(x.seeds for x in passes), *self.seeds
        self.operands: list[Any] = [x for x in saved if x.version == x._storage.version]
        self.operands += [x for _, _, x in seeds if isinstance(x, Tensor)]

    def _input(self, recorder: Recorder, spec: Spec) -> Tensor:
        return recorder.input(spec)

    def copy(self, recorder: Recorder) -> tuple[list[Any], list[Seed]]:
        """`owners` and `seeds` again, with the recorder's inputs in place of the operands."""
        twins: list[Any] = [*map(copy.copy, self.nodes)]
        twins += [unfilled() for _ in self.owners[len(twins) :]]

        def moved(edge: Edge | None) -> Any:
            return edge and (twins[self._positions[edge[0]]], edge[1])

        def resaved(saved: Saved) -> Saved:
            """One that has been overwritten stays, to raise its error."""
            is_current = saved.version == saved._storage.version
            return save(self._input(recorder, saved._spec)) if is_current else saved

        def reseeded(seed: Seed) -> Seed:
            edge, spec, x = seed
            if isinstance(x, Tensor):
                x = save(self._input(recorder, x._spec)).tensor(moved(x._edge))
            return Seed(moved(edge), spec, x)

        nodes = twins[: len(self.nodes)]
        for twin in nodes:
            twin.edges = list(map(moved, twin.edges))
            twin.saved = {at: resaved(x) for at, x in twin.saved.items()}
        for twin in nodes:
            if isinstance(twin, DeferredPass) and (arguments := twin.arguments) is not None:
                seeds = list(map(reseeded, arguments.seeds))
                twin.arguments = PassArguments(seeds, list(map(moved, arguments.goals)))
        return twins, list(map(reseeded, self.seeds))


class BackwardPass:
    """What a pass over any tape with one key does. To a trace it is an op."""

    name = "backward"

    def __init__(self, tape: Tape) -> None:
        recorder, ran = Recorder(), set[Node]()
        owners, seeds = tape.copy(recorder)
        goals = {(owners[at], index): (at, index) for at, index in tape.goals}
        with uncollected(), intercepted(recorder):
            expand(owners, _sharing(), lambda: recorder.begin_backward_pass(again=True))
            recorder.begin_backward_pass()
            nodes, _ = toposort([seed.edge for seed in seeds])
            try:
                starts = [(seed.edge, batch(seed.tensor(), tape.levels)) for seed in seeds]
                found = walk(starts, nodes, goals, release=None if tape.retains else ran.add)
                for at, x in found.items():
                    found[at] = unbatch(x, tape.levels) if isinstance(x, Tensor) else x
            except RuntimeError as error:  # the pass is then made op by op, and raises it again
                raise UntraceableError(str(error)) from error
        tensors = [x for x in found.values() if isinstance(x, Tensor)]
        self.graph = recorder.graph([(x, x._spec.like(order=x._spec.order)) for x in tensors])
        if self.graph.writes:
            raise UntraceableError("a gradient rule writes to a saved tensor")
        if state.grad_enabled and _are_entangled(tensors, found.values(), owners):
            raise UntraceableError("one of its results is in the history of something else")
        places = [goals[at] for at in found]
        self._results = [(isinstance(x, Tensor), _has_history(x)) for x in found.values()]
        self.leaves_history = any(has_history for _, has_history in self._results)
        self._note_effects(
            tape, places, [x in ran for x in owners], _spent_passes(owners, ran, tape)
        )
        filled = itertools.compress(places, [is_tensor for is_tensor, _ in self._results])
        self.tape_graph = graph_of(tape, [(tape.owners[at], index) for at, index in filled])

    def _note_effects(
        self, tape: Tape, goals: list[_Link], released: list[bool], spent: dict[int, list[_Link]]
    ) -> None:
        """What `finish` does, by owners' numbers, which are the same in every trace."""
        numbered, reached = tape.numbered, set(tape.nodes)
        numbers = [numbered.numbers[x] for x in tape.owners]
        self._goals = [(numbers[at], index) for at, index in goals]
        self._released = [*itertools.compress(numbers[: len(tape.nodes)], released)]
        self._spent = [
            (numbers[at], [(numbers[to], index) for to, index in links])
            for at, links in spent.items()
        ]
        self._nodes = bytes([node in reached for node in numbered.nodes])
        self._earlier = bytes([node in reached for node, _ in numbered.earlier])
        self.operand_numbers = tape.operand_numbers
        # The next pass checks the whole tape for changes, so most of it should be of use.
        is_useful = 2 * len(reached) >= len(numbered.nodes)
        self.shares_tape = tape.retains and not numbered.since and is_useful

    def _run(self, inputs: Any, attributes: Attributes, targets: Any = ()) -> Sequence[Tensor]:
        if not isinstance(recorder := state.tracer, Recorder):
            return interpret(self.graph, inputs)
        if self.tape_graph and recorder.keeps_passes:
            return recorder.emit(self.tape_graph, inputs, {}, [x for _, x in self.graph.outputs])
        return recorder.inline(self.graph, inputs)

    def finish(self, tape: NumberedTape, outputs: Sequence[Tensor]) -> dict[Any, Tensor | Zero]:
        """Do to the tape what the pass does, and give the gradient at each goal that it reaches."""
        tape.passes.append((self, tape.operands))
        owners, goals, node = tape.owners, [], None
        for at, index in self._goals:
            goals.append((owners[at], index))
        if self.leaves_history:
            nodes = [*itertools.compress(tape.nodes, self._nodes)]
            saved = [*itertools.compress(tape.saved, self._nodes)]
            earlier = [*itertools.compress(tape.earlier, self._earlier)]
            arguments = tape.seeds, goals, tape.signs, nodes, saved, earlier
            node = DeferredPass(named_tuple(PassArguments, arguments), tape.roots)
        tensors = (
            map(batch, outputs, itertools.repeat(tape.levels)) if tape.levels else iter(outputs)
        )
        found: dict[Any, Tensor | Zero] = {}
        for index, (is_tensor, has_history) in enumerate(self._results):
            edge = (node, index) if node and has_history else None
            if is_tensor:
                found[goals[index]] = x = next(tensors)
                if edge:
                    x._set_edge(edge)
            else:
                found[goals[index]] = Zero(edge) if edge else ZERO
        for at in self._released:
            owners[at].release()
        for at, links in self._spent:
            owners[at].lead_to([(owners[to], index) for to, index in links])
        return found


def _has_history(gradient: Tensor | Zero) -> bool:
    return state.grad_enabled and edge_of(gradient) is not None


def _are_entangled(tensors: Sequence[Tensor], results: Any, owners: Sequence[Any]) -> bool:
    """Whether a gradient could reach a result's edge other than through that result."""
    edges = [edge for edge in map(edge_of, tensors) if edge]
    nodes, _ = toposort([edge for edge in map(edge_of, results) if edge])
    inner = {edge for node in nodes for edge in node.edges if edge}
    inner.update(x.edge for x in results if isinstance(x, Zero) and x.edge)
    given, own = set(owners), set(edges)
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
    positions = {owner: at for at, owner in enumerate(owners)}
    passes = {
        at: list(filter(None, owners[at].edges))
        for at, node in enumerate(tape.nodes)
        if isinstance(node, DeferredPass) and node.arguments is not None and ran
    }
    spoilt = set[Any]()
    for node in toposort([edge for edges in passes.values() for edge in edges])[0]:
        freed = node in ran and node not in positions and node.saved
        if freed or any(edge and edge[0] in spoilt for edge in node.edges):
            spoilt.add(node)

    def exits(edges: list[Edge]) -> list[_Link]:
        pending, seen, found = list(edges), set[Node](), set[_Link]()
        for owner, index in pending:
            if owner in positions:
                found.add((positions[owner], index))
            elif isinstance(owner, Node) and owner not in seen:
                seen.add(owner)
                pending += filter(None, owner.edges)
        return sorted(found)

    return {at: exits(x) for at, x in passes.items() if all(edge[0] in spoilt for edge in x)}
