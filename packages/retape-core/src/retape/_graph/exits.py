"""How the tensors that leave a trace are made again from a replay's inputs and outputs."""

from __future__ import annotations

from typing import Any, NamedTuple

from retape._core.hooks import Hooks
from retape._core.state import GradMode
from retape._core.tape import Node
from retape._core.tensor import Path, Tensor, wrap
from retape._devices.memory import Shared, Storage
from retape._devices.spec import ALIGNMENT, Spec
from retape._graph.ir import Value
from retape._graph.recording import Place
from retape._graph.roster import Roster
from retape._graph.tapes import End, Parting
from retape.autograd._engine import history, key


class _Alias(NamedTuple):
    """A new tensor on the memory of the tensor or output at `position`.

    `geometry` has its specs off and on a vector boundary and its offset in bytes, if it is a view.
    Those that came from one `.data` have a version of their own, whose number is `version`.
    """

    position: int
    geometry: tuple[Spec, Spec, int] | None
    kind: type[Tensor]
    version: int | None

    @property
    def is_plain(self) -> bool:
        return not self.geometry and self.kind is Tensor and self.version is None


def _geometry(spec: Spec, path: Path) -> tuple[Spec, Spec, int]:
    offset = 0
    for step in path.steps():
        unaligned, spec, shift = step.op._geometry(spec, step.attributes)
        offset += shift
    return unaligned, spec, offset


class _View(NamedTuple):
    """A view of another exit that autograd knows of."""

    base: int
    path: Path
    recorded: bool


class Exits:
    """Numbers tensors. The first `given` numbers are the roster's, and then come new ones."""

    def __init__(self, roster: Roster) -> None:
        self._numbers, self.given = dict(roster.positions), len(roster.tensors)
        self._memories = {cell: at for at, cell in roster.cells().items()}
        self._storages = roster.storages()
        self._versions: dict[Shared, int] = {}
        self._recipes: list[_Alias | _View] = []
        self._sources: list[int] = []  # for each recipe, the memory that it starts from
        self._aliases: list[tuple[int, _Alias]] = []  # these two by number
        self._views: list[tuple[int, _View]] = []
        self.outputs: list[tuple[Value, Spec]] = []
        self.leaves: dict[int, End] = {}  # by number: new leaves that require grad
        self.histories: dict[int, End] = {}  # by number: tensors with a new history
        self.views: dict[int, End] = {}  # by number: views that keep their own history
        self.grads: dict[int, int | None] = {}
        self.hooks: dict[int, Hooks] = {}  # by number: those of new leaves
        self.retaining: list[int] = []
        self._chains: dict[int, list[Node]] = {}  # from the base of each view to the view

    def number(self, tensor: Tensor) -> int:
        """`tensor` is to stay alive for as long as numbers are being given out."""
        if id(tensor) not in self._numbers:
            viewing, edge = tensor._viewing, tensor._gradient_edge()
            if viewing is not None and viewing.base._storage is tensor._storage:
                number = self._add(_View(self.number(viewing.base), viewing.path, viewing.recorded))
                if edge is not None:
                    self.views[number] = End(edge, tensor._spec)
                    if viewing.recorded and (below := viewing.base._gradient_edge()):
                        self._chains[number] = history([edge], {key(below)})[0]
            else:
                number = self.alias(tensor)
                if edge is not None:
                    ends = self.leaves if tensor._edge is None else self.histories
                    ends[number] = End(edge, tensor._spec)
            self._numbers[id(tensor)] = number
            if tensor._hooks:
                self.hooks[number] = tensor._hooks[0]
            if tensor._retains_grad:
                self.retaining.append(number)
            if tensor._grad is not None:
                self.grads[number] = self.number(tensor._grad)
        return self._numbers[id(tensor)]

    def alias(self, tensor: Tensor) -> int:
        """The number of a tensor with the same memory, and no history."""
        place: Place = tensor._address  # type: ignore[assignment]
        if place.cell not in self._memories:
            self._memories[place.cell] = self.given + len(self.outputs)
            self.outputs.append((place.cell.value, place.cell.spec))
        geometry = place.path and _geometry(place.cell.spec, place.path)
        storage, version = tensor._storage, None
        if isinstance(storage, Shared) and storage not in self._storages:
            version = self._versions.setdefault(storage, len(self._versions))
        return self._add(_Alias(self._memories[place.cell], geometry, type(tensor), version))

    def _add(self, recipe: _Alias | _View) -> int:
        self._recipes.append(recipe)
        return self.given + len(self._recipes) - 1

    def part_tape(self, parting: Parting) -> None:
        self.leaves, self.histories = parting(self.leaves), parting(self.histories)
        self.views = parting(self.views)

    def drop_plain_views(self) -> None:
        """Following its path again gives a view its history, unless more hangs on the inner one."""
        others = [end.edge for at, end in self.views.items() if at not in self._chains]
        used = set(history([*others, *(end.edge for end in self.histories.values())])[0])
        passed = {node for chain in self._chains.values() for node in chain[:-1]}
        ends = {end.edge[0] for end in self.views.values()}
        for number, chain in self._chains.items():
            if not any(x._hooks or x in used or (x in passed and x in ends) for x in chain):
                del self.views[number]

    def finish(self) -> None:
        """No more numbers are given out. An output's first plain alias is the output itself."""
        self._numbers, self._memories, self._chains = {}, {}, {}
        self._storages, self._versions = set(), {}
        taken = set(range(self.given))
        for number, recipe in enumerate(self._recipes, self.given):
            if isinstance(recipe, _View):
                self._views.append((number, recipe))
            elif not recipe.is_plain or recipe.position in taken:
                self._aliases.append((number, recipe))
            else:
                taken.add(recipe.position)
            self._sources.append(recipe.position if isinstance(recipe, _Alias) else -1)

    def aliases(self, tensors: list[Any], outputs: list[Tensor]) -> list[Any]:
        """A tensor for each number, except for views, which wait for their bases' histories."""
        memories = [*tensors, *outputs, None]
        made = tensors + [memories[at] for at in self._sources]
        shared: dict[int, Storage] = {}
        for number, (_, geometry, kind, version) in self._aliases:
            memory = made[number]
            spec, address = memory._spec, memory._address
            if geometry:
                unaligned, aligned, offset = geometry
                address += offset
                spec = unaligned if address % ALIGNMENT else aligned
            storage = memory._storage
            if version is not None:
                storage = shared.setdefault(version, Shared.of(storage))
            tensor = wrap(spec, storage, address)
            if kind is not Tensor:
                tensor.__class__ = kind
            made[number] = tensor
        return made

    def add_views(self, made: list[Any]) -> None:
        for number, view in self._views:
            with GradMode(view.recorded):
                made[number] = view.path.follow(made[view.base])
