"""Turns one call of a function into a `Variant`, and then completes that call."""

from __future__ import annotations

import gc
from collections.abc import Callable, Sequence
from typing import Any

from retape._core.host import Constant
from retape._core.tensor import Tensor
from retape._devices.layout import Size
from retape._graph import guards, nests
from retape._graph.exits import Exits
from retape._graph.guards import Guards, Overlaps
from retape._graph.ir import Graph
from retape._graph.recording import is_traced, listening
from retape._graph.replay import Effects, Template, Variant
from retape._graph.slots import PLAIN, same
from retape._graph.stages import Recording, Stage
from retape._graph.tapes import End, Parting
from retape._graph.tracing import Trace, refuse
from retape.autograd._engine import key


class Capture:
    """After `variant`, either `complete` the call or `abandon` it.

    `unsettled` names what the trace changed in a way that a replay could not repeat.
    """

    def __init__(self, name: str, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
        self._trace, self._name, self._call = Trace(), name, (function, args, kwargs)
        self._arguments = nests.leaves((args, kwargs))
        self.unsettled: list[str] = []

    def variant(self, labels: Sequence[str]) -> Variant:
        """Trace and compile. `labels` name the tensors among the arguments."""
        trace, exits, effects = self._trace, Exits(), Effects()
        result = self._run_and_number(labels, exits, effects)
        parting = Parting(self._terminals().values())
        exits.part_tape(parting)  # from here on, only the user's objects keep traced tensors alive
        self._leaked = self._find_leaked(exits)
        exits.part_tape(parting)
        terminals = parting(self._terminals()) if exits.histories else {}
        exits.finish()
        trace.restore_tensors()
        if any(number.compute() != number.first for number in trace.numbers):
            self.unsettled.append("an optimizer's options")

        places = {
            self._positions[at]: place
            for at, (_, place) in trace.outside.items()
            if place.cell.input
        }
        cells = {at: place.cell for at, place in sorted(places.items())}
        effects.written = [at for at, cell in cells.items() if cell.written]
        overlapping = self._guard_tensors(list(cells), effects.written, exits)
        inputs: dict[int, Any] = {at: cell.input for at, cell in cells.items()}
        graph = Graph(
            [*inputs.values(), *(number.value for number in trace.numbers)],
            list(trace.builder.calls),
            exits.outputs,
            [(inputs[at], cells[at].value) for at in effects.written],
            frozenset(inputs[at] for at in overlapping),
        )
        ends = [*terminals.values(), *exits.leaves.values()]
        stage = Stage(Recording(self._name, trace), graph, ends, list(exits.histories.values()))
        stage.link()
        numbers, used = trace.numbers, list(cells)
        return Variant(self._guards, numbers, stage, used, list(terminals), exits, effects, result)

    def complete(self, variant: Variant) -> Any:
        numbers = [number.tensor(number.first) for number in variant.numbers]
        made = variant.run(self._tensors, numbers, self._leaked)
        self._trace.forget_tensors()
        return variant.result.filled(made)

    def abandon(self) -> None:
        self._trace.roll_back()

    def _run_and_number(self, labels: Sequence[str], exits: Exits, effects: Effects) -> Template:
        """On return, nothing that a replay will provide refers to a traced tensor any longer."""
        trace, (function, args, kwargs) = self._trace, self._call
        for thing in (function, *self._arguments):
            trace.watch(thing, type(getattr(thing, "__self__", thing)).__name__)
        for x in (*self._arguments, *(slot.value for slot in trace.python.slots)):
            if isinstance(x, Tensor):
                x._gradient_edge()  # brings a view's history up to date, outside the trace
        result = trace.run(function, args, kwargs)
        if not same(tuple(nests.leaves((args, kwargs))), tuple(self._arguments)):
            self.unsettled.append("a container among the arguments")
        changes, unrepeatable = trace.python.changes()
        self.unsettled += unrepeatable + self._opaque_results(result)
        self._find_tensors(labels, [result, [now for _, now in changes]])
        exits.begin(self._positions, len(self._tensors), trace.outside)
        with listening(trace, None):
            template = Template.of(result, exits)
            effects.stores = [(slot, Template.of(now, exits)) for slot, now in changes]
            self._note_changes_to_tensors(exits, effects)
        for slot, _ in changes:
            slot.write(slot.value)
        return template

    def _opaque_results(self, result: Any) -> list[str]:
        """Objects that each call makes anew, and that a replay cannot."""
        return [
            f"the {type(x).__name__} that it returns"
            for x in nests.leaves(result)
            if not isinstance(x, (Tensor, Size, *PLAIN)) and not self._trace.python.knows(x)
        ]

    def _find_tensors(self, labels: Sequence[str], leaving: Any) -> None:
        """List the call's tensors in the order in which its guards will gather them."""
        trace, watch = self._trace, self._trace.python
        holders = [*(ref() for ref in trace.made), *(x.tensor for x in trace.touched.values())]
        kept_grads = [x._grad for x in holders if x is not None and trace.sets_grad(x)]
        for x in (*nests.leaves(leaving), *kept_grads):
            if isinstance(x, Tensor):
                trace.touch(x)
        tensors: list[Any] = [x for x in self._arguments if isinstance(x, Tensor)]
        tensors += [slot.value for slot in watch.slots if isinstance(slot.value, Tensor)]
        readers = [touched for touched in trace.touched.values() if touched.grad_read]
        reachable = {*map(id, tensors), *(id(touched.fields["_grad"]) for touched in readers)}
        pinned = watch.pinned + [
            touched.tensor
            for at, touched in trace.touched.items()
            if at not in reachable and not isinstance(touched.fields["_storage"], Constant)
        ]
        tensors += pinned
        self._guards = Guards(watch.slots, watch.containers, pinned)
        self._guards.labels[:0] = labels
        self._positions = {id(x): at for at, x in reversed(list(enumerate(tensors)))}
        for touched in readers:
            self._guards.read_grad(self._positions[id(touched.tensor)])
            self._positions.setdefault(id(touched.fields["_grad"]), len(tensors))
            tensors.append(touched.fields["_grad"])
        self._tensors = tensors

    def _note_changes_to_tensors(self, exits: Exits, effects: Effects) -> None:
        changed = [
            (self._positions[i], x) for i, x in self._trace.touched.items() if i in self._positions
        ]
        for at, touched in changed:
            tensor, before = touched.tensor, touched.fields
            if is_traced(tensor):
                effects.data[at] = exits.alias(tensor)
            if tensor._edge is not None and tensor._edge is not before["_edge"]:
                exits.histories[at] = End(tensor._edge, tensor._spec)
            elif tensor._requires_grad != before["_requires_grad"]:
                effects.flags[at] = tensor._requires_grad
            if touched.grad_set:
                exits.grads[at] = None if tensor._grad is None else exits.number(tensor._grad)
        for _, touched in changed:
            touched.tensor._grad = None

    def _terminals(self) -> dict[int, End]:
        """The edges that the call's tensors had when it began."""
        return {
            self._positions[at]: End(x.fields["_edge"] or (x.tensor, 0), x.fields["_spec"])
            for at, x in self._trace.touched.items()
            if at in self._positions and x.fields["_spec"].dtype.is_floating_point
        }

    def _find_leaked(self, exits: Exits) -> dict[int, Tensor]:
        """Traced tensors that were put where no slot is. They get real values, this once."""

        def survivors() -> list[Tensor]:
            alive = [x for ref in self._trace.made if (x := ref()) is not None and is_traced(x)]
            return [x for x in alive if id(x) not in self._positions]

        if survivors():
            gc.collect()
        with listening(self._trace, None):
            leaked = {exits.number(x): x for x in survivors()}
        if leaked and not self.unsettled:
            call = next(iter(leaked.values()))._address.value.call  # type: ignore[attr-defined]
            self.unsettled.append(f"whatever keeps the tensor made at {call and call.origin}")
        return leaked

    def _guard_tensors(self, used: list[int], written: list[int], exits: Exits) -> set[int]:
        """Finish the guards. Gives the positions of tensors that overlap a written one."""
        tensors, trace, checks = self._tensors, self._trace, self._guards
        checks.signatures = list(map(guards.signature, tensors))
        checks.identities = guards.identities(tensors)
        finder = Overlaps(tensors, used, set(written))
        checks.overlaps = finder, (pairs := finder(tensors))
        for a, b, _ in pairs:
            if tensors[a]._storage is not tensors[b]._storage or exits.histories.keys() & {a, b}:
                refuse(
                    f"writes to {checks.labels[a]} or {checks.labels[b]}, which share memory in a "
                    "way that a graph cannot follow",
                    "clone() one of them",
                    self._name,
                )
        edges = {at: end.edge for at, end in self._terminals().items()}
        checks.unrelated = (
            [at for at, edge in edges.items() if id(edge[0]) in trace.crossed],
            [at for at, edge in edges.items() if key(edge) in trace.goals],
        )
        return {at for pair in pairs for at in pair[:2]}
