"""How the tensors that leave a trace are made again from a replay's inputs and outputs."""

from __future__ import annotations

from typing import Any, NamedTuple

from retape._core.state import GradMode
from retape._core.tensor import Path, Tensor
from retape._devices.spec import Spec
from retape._graph.ir import Value
from retape._graph.recording import Place
from retape._graph.roster import Roster
from retape._graph.tapes import End, Parting


class _Alias(NamedTuple):
    """A new tensor on the memory of the tensor or output at `position`, seen through `path`."""

    position: int
    path: Path | None
    kind: type[Tensor]


class _View(NamedTuple):
    """A view of another exit that autograd knows of."""

    base: int
    path: Path
    recorded: bool


class Exits:
    """Numbers tensors. The first numbers are the roster's, and then come new ones."""

    def __init__(self, roster: Roster) -> None:
        self._numbers, self._count = dict(roster.positions), len(roster.tensors)
        self._memories = {cell: at for at, cell in roster.cells().items()}
        self._recipes: list[_Alias | _View] = []
        self.outputs: list[tuple[Value, Spec]] = []
        self.leaves: dict[int, End] = {}  # by number: new leaves that require grad
        self.histories: dict[int, End] = {}  # by number: tensors with a new history
        self.grads: dict[int, int | None] = {}

    def number(self, tensor: Tensor) -> int:
        """`tensor` is to stay alive for as long as numbers are being given out."""
        if id(tensor) not in self._numbers:
            viewing, edge = tensor._viewing, tensor._gradient_edge()
            if viewing is not None and viewing.base._storage is tensor._storage:
                number = self._add(_View(self.number(viewing.base), viewing.path, viewing.recorded))
            else:
                number = self.alias(tensor)
                if edge is not None:
                    ends = self.leaves if tensor._edge is None else self.histories
                    ends[number] = End(edge, tensor._spec)
            self._numbers[id(tensor)] = number
            if tensor._grad is not None:
                self.grads[number] = self.number(tensor._grad)
        return self._numbers[id(tensor)]

    def alias(self, tensor: Tensor) -> int:
        """The number of a tensor with the same memory, and no history."""
        place: Place = tensor._address  # type: ignore[assignment]
        if place.cell not in self._memories:
            self._memories[place.cell] = self._count + len(self.outputs)
            self.outputs.append((place.cell.value, place.cell.spec))
        return self._add(_Alias(self._memories[place.cell], place.path, type(tensor)))

    def _add(self, recipe: _Alias | _View) -> int:
        self._recipes.append(recipe)
        return self._count + len(self._recipes) - 1

    def part_tape(self, parting: Parting) -> None:
        self.leaves, self.histories = parting(self.leaves), parting(self.histories)

    def finish(self) -> None:
        self._numbers, self._memories = {}, {}

    def aliases(self, tensors: list[Any], outputs: list[Tensor]) -> list[Any]:
        """A tensor for each number, except for views, which wait for their bases' histories."""
        memories, made = tensors + outputs, list(tensors)
        for recipe in self._recipes:
            tensor = None
            if type(recipe) is _Alias:
                tensor = memories[recipe.position].detach()
                for step in recipe.path.steps() if recipe.path else ():
                    tensor = step.op._alias(tensor, step.attributes)
                if recipe.kind is not Tensor:
                    tensor.__class__ = recipe.kind
            made.append(tensor)
        return made

    def add_views(self, made: list[Any]) -> None:
        for number, recipe in enumerate(self._recipes, self._count):
            if type(recipe) is _View:
                with GradMode(recipe.recorded):
                    made[number] = recipe.path.follow(made[recipe.base])
