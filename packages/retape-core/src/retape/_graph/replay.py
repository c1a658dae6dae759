"""One traced variant of a function: its guards, its graph, and its effects on Python state."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from retape._core import writes
from retape._core.hooks import retain
from retape._core.tensor import Tensor
from retape._graph import nests
from retape._graph.callbacks import Callbacks
from retape._graph.exits import Exits
from retape._graph.guards import Guards, picker
from retape._graph.slots import Slot
from retape._graph.stages import Stage
from retape._graph.tracing import Number


class Template(NamedTuple):
    """A nest of results: each leaf is an exit's number and None, or None and a constant."""

    structure: nests.Structure
    leaves: Sequence[tuple[int | None, Any]]

    @staticmethod
    def of(nest: Any, exits: Exits) -> Template:
        structure = nests.flatten(nest, leaves := list[Any]())
        found = [(exits.number(x), None) if isinstance(x, Tensor) else (None, x) for x in leaves]
        return Template(structure, found)

    def filled(self, made: Sequence[Tensor]) -> Any:
        leaves = [constant if number is None else made[number] for number, constant in self.leaves]
        return nests.unflatten(self.structure, iter(leaves))


@dataclasses.dataclass
class Effects:
    """What a call changes, by the numbers of tensors."""

    versions: list[int] = dataclasses.field(default_factory=list)  # moved by writes
    flags: dict[int, bool] = dataclasses.field(default_factory=dict)  # of requires_grad
    data: dict[int, int] = dataclasses.field(default_factory=dict)
    stores: list[tuple[Slot, Template]] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class Variant:
    """The stage takes the tensors at positions `used`, and the edges of those at `terminals`."""

    guards: Guards
    numbers: Sequence[Number]
    stage: Stage
    used: Sequence[int]
    terminals: Sequence[int]
    exits: Exits
    callbacks: Callbacks
    effects: Effects
    result: Template

    def __post_init__(self) -> None:
        written, read = self.effects.versions, set(self.guards.grads)
        self._inputs, self._written = picker(self.used), picker(written)
        self._rewritten = [at for at in written if at in self.exits.histories]
        self._outdated = [at for at in self.exits.grads if at < self.exits.given and at not in read]

    def __call__(self, tensors: list[Any]) -> Any:
        numbers = [number.tensor(number.compute()) for number in self.numbers]
        return self.result.filled(self.run(tensors, numbers))

    def run(
        self, tensors: list[Any], numbers: list[Tensor], kept: dict[int, Tensor] | None = None
    ) -> list[Any]:
        """A tensor for each exit's number. Those that are `kept` stay the same objects."""
        effects, exits = self.effects, self.exits
        for at in self._rewritten:
            if tensors[at]._viewing:  # no guard has seen its base
                writes.check_writable("compile", tensors[at], recorded=True)
        inputs = [*self._inputs(tensors), *numbers]
        edges = [tensors[at]._edge or (tensors[at], 0) for at in self.terminals]
        for x in self._written(tensors):  # first: Ctrl-C is raised after the memory has changed
            x._storage.version += 1
        for at in self._outdated:  # a .grad that is replaced unread makes room for the new one
            tensors[at]._grad = None
        outputs = self.stage.program(inputs)
        made = exits.aliases(tensors, outputs)
        _become(kept, made)
        for number in exits.leaves:
            edges.append((made[number].requires_grad_(), 0))
        twin = functools.partial(self.callbacks.twin, made)
        edges = self.stage.join_tape(inputs, outputs, edges, twin)
        for at, number in effects.data.items():
            tensors[at].data = made[number]
        for at, flag in effects.flags.items():
            tensors[at].requires_grad_(flag)
        for number, end in exits.histories.items():
            writes.set_history(made[number], edges[self.stage.position(end.edge)])
        exits.add_views(made)
        for number, end in exits.views.items():
            made[number]._set_edge(edges[self.stage.position(end.edge)])
        _become(kept, made)
        for edge, hooks in self.callbacks.hooks:
            hooks.stand_at(edges[self.stage.position(edge)])
        for number, hooks in exits.hooks.items():
            made[number]._hooks = None  # a tensor that is kept has those of the trace
            hooks.stand_at((made[number], 0))
        for number in exits.retaining:
            retain(made[number])
        for number, grad in exits.grads.items():
            made[number]._grad = None if grad is None else made[grad]
        for slot, template in effects.stores:
            slot.write(template.filled(made))
        return made


def _become(kept: dict[int, Tensor] | None, made: list[Any]) -> None:
    for number, tensor in (kept or {}).items():
        if made[number] is not None and made[number] is not tensor:
            blank = dict.fromkeys(("_edge", "_viewing", "_grad")) | {"_requires_grad": False}
            vars(tensor).update(blank | vars(made[number]))
            made[number] = tensor
