"""Modules that hold other modules or parameters."""

from __future__ import annotations

import itertools
import operator
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import Any, Generic, Self, TypeVar, overload

from retape._api.diagnosis import explained
from retape._core.tensor import Tensor
from retape.nn._module import Module
from retape.nn.parameter import Parameter

_T = TypeVar("_T")


def _as_parameter(item: Any) -> Any:
    return Parameter(item) if isinstance(item, Tensor) and not isinstance(item, Parameter) else item


def _summary(items: Iterable[tuple[object, Tensor | None]]) -> str:
    return "\n".join(
        f"({key}): Parameter containing: [{x.dtype} of size {'x'.join(map(str, x.shape))}]"
        for key, x in items
        if x is not None
    )


class _List(Module, Generic[_T]):
    """A list whose items are members, named by their positions."""

    def _items(self) -> dict[str, Any]:
        return self._modules

    def _store(self, name: str, item: Any) -> None:
        self.add_module(name, item)

    def _renumber(self, items: list[_T]) -> None:
        self._items().clear()
        self.extend(items)

    def _name_at(self, index: int) -> str:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"{type(self).__name__}: index {index} is not in {len(self)} items")
        return list(self._items())[index]

    def _slice(self, part: slice) -> Self:
        return type(self)().extend(list(self)[part])

    def __len__(self) -> int:
        return len(self._items())

    def __iter__(self) -> Iterator[_T]:
        return iter(self._items().values())

    @overload
    def __getitem__(self, index: int) -> _T: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> Any:
        return (
            self._slice(index) if isinstance(index, slice) else self._items()[self._name_at(index)]
        )

    def __setitem__(self, index: int, item: _T) -> None:
        self._store(self._name_at(index), item)

    def __delitem__(self, index: int | slice) -> None:
        items = list(self)
        del items[index]
        self._renumber(items)

    def append(self, item: _T) -> Self:
        # A slice of a Sequential keeps its names, so the next position's may be taken.
        names = map(str, itertools.count(len(self)))
        self._store(next(name for name in names if name not in self._items()), item)
        return self

    def extend(self, items: Iterable[_T]) -> Self:
        for item in list(items):
            self.append(item)
        return self

    def insert(self, index: int, item: _T) -> Self:
        *items, last = self.append(item)
        items.insert(index, last)
        self._renumber(items)
        return self

    def pop(self, index: int = -1) -> _T:
        item = self[index]
        del self[index]
        return item

    def __iadd__(self, items: Iterable[_T]) -> Self:
        return self.extend(items)

    def __add__(self, items: Iterable[_T]) -> Self:
        return type(self)().extend([*self, *items])


class Sequential(_List[Module]):
    """Calls its modules in order, each on the result of the last. A dict gives them names."""

    @explained
    def __init__(self, *modules: Module | Mapping[str, Module]) -> None:
        super().__init__()
        if len(modules) == 1 and isinstance(modules[0], dict):
            for name, module in modules[0].items():
                self.add_module(name, module)
        else:
            self.extend(modules)  # type: ignore[arg-type]

    def _slice(self, part: slice) -> Self:
        return type(self)(OrderedDict(list(self._modules.items())[part]))

    def __iter__(self) -> Iterator[Module]:
        return iter(self._modules.values())

    def forward(self, input: Any) -> Any:
        for module in self:
            if module is None:
                raise TypeError("Sequential: cannot call None; use nn.Identity() to do nothing")
            input = module(input)
        return input


class ModuleList(_List[Module]):
    """A list of modules."""

    @explained
    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(() if modules is None else modules)

    def _child_lines(self) -> Iterator[str]:
        """Runs of modules that print alike are shown once."""
        first = 0
        for text, run in itertools.groupby(map(repr, self)):
            count = len(list(run))
            span = f"{first}-{first + count - 1}): {count} x" if count > 1 else f"{first}):"
            yield f"({span} {text}"
            first += count


class ParameterList(_List[Tensor]):
    """A list of parameters. A plain tensor becomes one."""

    @explained
    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        super().__init__()
        self.extend(() if values is None else values)

    def _items(self) -> dict[str, Any]:
        return self._parameters

    def _store(self, name: str, item: Any) -> None:
        self.register_parameter(name, _as_parameter(item))

    def extra_repr(self) -> str:
        return _summary(enumerate(self))


def _named(owner: Module, members: Any) -> Any:
    """A mapping as it is, and anything else as a list of pairs."""
    if isinstance(members, Mapping):
        return members
    pairs = [] if members is None else list(members) if isinstance(members, Iterable) else [members]
    for pair in pairs:
        if not isinstance(pair, list | tuple) or len(pair) != 2:
            raise TypeError(
                f"{type(owner).__name__}: expected a mapping or (name, value) pairs, got {pair!r}"
            )
    return pairs


class ModuleDict(Module, MutableMapping[str, Module]):
    """A dict of modules."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    @explained
    def __init__(
        self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] | None = None
    ) -> None:
        super().__init__()
        self.update(_named(self, modules))

    def __getitem__(self, key: str) -> Module:
        return self._modules[key]  # type: ignore[no-any-return]

    def __setitem__(self, key: str, module: Module) -> None:
        self.add_module(key, module)

    def __delitem__(self, key: str) -> None:
        del self._modules[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._modules)

    def __len__(self) -> int:
        return len(self._modules)


class ParameterDict(Module, MutableMapping[str, Any]):
    """A dict of parameters. A plain tensor becomes one."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    @explained
    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        self.update(_named(self, parameters))

    def update(self, parameters: Any) -> None:  # type: ignore[override]
        """Add pairs or a mapping. As in PyTorch, a plain dict's keys are taken in sorted order."""
        if isinstance(parameters, Mapping) and not isinstance(parameters, OrderedDict | Module):
            parameters = sorted(parameters.items())
        super().update(parameters)

    def popitem(self) -> tuple[str, Any]:
        """Remove and return the last pair."""
        return self._parameters.popitem()

    def copy(self) -> Self:
        """Another dict of the same parameters."""
        return type(self)(self)

    def __getitem__(self, key: str) -> Any:
        return self._parameters[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self.register_parameter(key, _as_parameter(value))

    def __delitem__(self, key: str) -> None:
        del self._parameters[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._parameters)

    def __len__(self) -> int:
        return len(self._parameters)

    def extra_repr(self) -> str:
        return _summary(self.items())
