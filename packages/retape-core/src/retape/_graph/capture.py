"""Turns one call of a function into a `Variant`, and then completes that call."""

from __future__ import annotations

import gc
from collections.abc import Callable
from typing import Any

from retape._core.tensor import Tensor
from retape._devices.layout import Size
from retape._graph import nests
from retape._graph.callbacks import Callbacks
from retape._graph.exits import Exits
from retape._graph.ir import Graph
from retape._graph.recording import is_traced, listening
from retape._graph.replay import Effects, Template, Variant
from retape._graph.roster import Roster
from retape._graph.slots import PLAIN, same
from retape._graph.stages import Recording, Stage
from retape._graph.tapes import End, Parting
from retape._graph.tracing import Trace


class Capture:
    """After `variant`, either `complete` the call or `abandon` it.

    `unsettled` names what the trace changed in a way that a replay could not repeat.
    """

    def __init__(self, name: str, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
        self._trace, self._name, self._call = Trace(), name, (function, args, kwargs)
        self._arguments = nests.leaves((args, kwargs))
        self._callbacks = Callbacks()
        self.unsettled: list[str] = []

    def variant(self) -> Variant:
        """Trace and compile."""
        trace = self._trace
        roster, exits, effects, result = self._run_and_number()
        parting = Parting(roster.terminals().values())
        exits.part_tape(parting)  # from here on, only the user's objects keep traced tensors alive
        self._tensors, self._leaked = roster.tensors, self._find_leaked(roster, exits)
        exits.part_tape(parting)
        exits.drop_plain_views()
        results = [*exits.histories.values(), *exits.views.values()]
        terminals = parting(roster.terminals()) if results else {}
        results += self._callbacks.cut_out(results, exits)
        exits.finish()
        cells = roster.cells()
        written = [at for at, cell in cells.items() if cell.written]
        effects.versions = [at for at in written if trace.has_new_version(roster.tensors[at])]
        trace.restore_tensors()
        if any(number.compute() != number.first for number in trace.numbers):
            self.unsettled.append("an optimizer's options")

        guards = roster.guards(self._name, exits.histories)
        inputs: dict[int, Any] = {at: cell.input for at, cell in cells.items()}
        graph = Graph(
            [*inputs.values(), *(number.value for number in trace.numbers)],
            list(trace.builder.calls),
            exits.outputs,
            [(inputs[at], cells[at].value) for at in written],
            frozenset(inputs[at] for at in guards.overlaps.positions),
        )
        ends = [*terminals.values(), *exits.leaves.values()]
        stage = Stage(Recording(self._name, trace), graph, ends, results)
        stage.link()
        numbers, used = trace.numbers, list(cells)
        return Variant(
            guards, numbers, stage, used, list(terminals), exits, self._callbacks, effects, result
        )

    def complete(self, variant: Variant) -> Any:
        numbers = [number.tensor(number.first) for number in variant.numbers]
        made = variant.run(self._tensors, numbers, self._leaked)
        self._trace.forget_tensors()
        return variant.result.filled(made)

    def abandon(self) -> None:
        self._trace.roll_back()

    def _run_and_number(self) -> tuple[Roster, Exits, Effects, Template]:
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
        changes, unrepeatable = trace.python.changes(callbacks=bool(trace.hooks or trace.functions))
        self.unsettled += unrepeatable + self._opaque_results(result)
        self._callbacks.take_over(trace)
        self._touch_what_leaves([result, [now for _, now in changes]])
        roster = Roster(trace, self._arguments)
        exits, effects = Exits(roster), Effects()
        with listening(trace, None):
            template = Template.of(result, exits)
            effects.stores = [(slot, Template.of(now, exits)) for slot, now in changes]
            _note_changes_to_tensors(roster, exits, effects)
            for leaf in trace.hooked_leaves:  # a gradient from outside is to find their hooks
                exits.number(leaf)
        trace.hooked_leaves.clear()
        for slot, _ in changes:
            slot.write(slot.value)
        return roster, exits, effects, template

    def _opaque_results(self, result: Any) -> list[str]:
        """Objects that each call makes anew, and that a replay cannot."""
        return [
            f"the {type(x).__name__} that it returns"
            for x in nests.leaves(result)
            if not isinstance(x, (Tensor, Size, *PLAIN)) and not self._trace.python.knows(x)
        ]

    def _touch_what_leaves(self, leaving: Any) -> None:
        """A tensor from outside may be returned, stored or made a `.grad` without being used."""
        trace = self._trace
        holders = [*(ref() for ref in trace.made), *(x.tensor for x in trace.touched.values())]
        kept_grads = [x._grad for x in holders if x is not None and trace.sets_grad(x)]
        for x in (*nests.leaves(leaving), *kept_grads):
            if isinstance(x, Tensor):
                trace.touch(x)

    def _find_leaked(self, roster: Roster, exits: Exits) -> dict[int, Tensor]:
        """Traced tensors that were put where no slot is. They get real values, this once."""

        def survivors() -> list[Tensor]:
            alive = [x for ref in self._trace.made if (x := ref()) is not None and is_traced(x)]
            return [x for x in alive if id(x) not in roster.positions]

        if survivors():
            gc.collect()
        with listening(self._trace, None):
            leaked = {exits.number(x): x for x in survivors()}
        if leaked and not self.unsettled:
            call = next(iter(leaked.values()))._address.value.call  # type: ignore[attr-defined]
            self.unsettled.append(f"whatever keeps the tensor made at {call and call.origin}")
        return leaked


def _note_changes_to_tensors(roster: Roster, exits: Exits, effects: Effects) -> None:
    for at, touched in roster.touched().items():
        tensor, before = touched.tensor, touched.fields
        if is_traced(tensor):
            effects.data[at] = exits.alias(tensor)
        if tensor._edge is not None and tensor._edge is not before["_edge"]:
            exits.histories[at] = End(tensor._edge, tensor._spec)
        elif tensor._requires_grad != before["_requires_grad"]:
            effects.flags[at] = tensor._requires_grad
        if touched.grad_set:
            exits.grads[at] = None if tensor._grad is None else exits.number(tensor._grad)
    for touched in roster.touched().values():
        touched.tensor._grad = None
