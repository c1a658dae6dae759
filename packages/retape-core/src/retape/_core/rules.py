"""An op's gradient rules, whose parameters name what has to be saved for them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from retape._core.op import Attributes, Op
    from retape._devices.spec import Spec

_Parameters = tuple[tuple["Source", Any], ...]


class Source(Enum):
    """Where a rule's argument comes from."""

    GRAD = auto()
    INPUT = auto()
    OUTPUT = auto()
    INPUT_SPEC = auto()
    ATTRIBUTE = auto()
    ATTRIBUTES = auto()
    WANTED = auto()


class Rule(NamedTuple):
    """`function` gives the gradients of the inputs at `positions`, as a tuple if `joint`.

    Each of `parameters` is a source and an index, slice or name within it.
    """

    function: Callable[..., Any]
    positions: tuple[int, ...]
    joint: bool
    parameters: _Parameters


class Recipe(NamedTuple):
    """The rules for one choice of inputs that need gradients, and what those rules read."""

    rules: tuple[Rule, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]

    @staticmethod
    def of(rules: Sequence[Rule], needed: Sequence[bool], outputs: int) -> Recipe:
        chosen = tuple(rule for rule in rules if any(needed[p] for p in rule.positions))

        def read(source: Source, count: int) -> tuple[int, ...]:
            places = [
                range(count)[at] for rule in chosen for s, at in rule.parameters if s is source
            ]
            return tuple(set(_positions(places)))

        return Recipe(chosen, read(Source.INPUT, len(needed)), read(Source.OUTPUT, outputs))


class Declared:
    """The rules that an op has been given. They name its inputs, whose number may vary."""

    def __init__(self, op: Op) -> None:
        self._op = op
        self._rules: list[tuple[Sequence[str], Callable[..., Any], _Parameters]] = []

    def add(self, inputs: Sequence[str], rule: Callable[..., Any], *, zeros: bool) -> None:
        op = self._op
        if unknown := set(inputs) - set(op._inputs):
            raise TypeError(f"{op.name} has no input {unknown}; it has {list(op._inputs)}")
        parameters = tuple(map(self._source, inspect.signature(rule).parameters))
        if zeros:
            rule, parameters = self._given_zeros(rule, parameters)
        self._rules.append((inputs, rule, parameters))

    def for_inputs(self, count: int) -> list[Rule]:
        rules = []
        for names, function, parameters in self._rules:
            places = [range(count)[self._op._inputs[name]] for name in names]
            joint = len(places) > 1 or isinstance(places[0], range)
            rules.append(Rule(function, _positions(places), joint, parameters))
        return rules

    def lacking(self, needed: Sequence[object]) -> tuple[int, ...]:
        """The positions of the inputs that need a gradient, and have no rule."""
        covered = {position for rule in self.for_inputs(len(needed)) for position in rule.positions}
        return tuple(i for i, need in enumerate(needed) if need and i not in covered)

    def _source(self, name: str) -> tuple[Source, Any]:
        op = self._op
        sources: list[tuple[Source, dict[str, Any]]] = [
            (Source.GRAD, {"grad": 0} | {f"grad_{n}": i for i, n in enumerate(op._outputs)}),
            (Source.INPUT, op._inputs),
            (Source.INPUT_SPEC, {f"{n}_spec": at for n, at in op._inputs.items()}),
            (Source.OUTPUT, {n: i for i, n in enumerate(op._outputs)}),
            (Source.ATTRIBUTE, {n: n for n in op._defaults}),
            (Source.WANTED, {"wanted": None}),
        ]
        found = [(source, names[name]) for source, names in sources if name in names]
        if len(found) != 1:
            known = sorted(n for _, names in sources for n in names)
            raise TypeError(f"{op.name}: a rule's parameter {name!r} must name one of {known}")
        return found[0]

    def _given_zeros(
        self, rule: Callable[..., Any], parameters: _Parameters
    ) -> tuple[Callable[..., Any], _Parameters]:
        """A rule, and its parameters, that hands `rule` zeros for the gradients that are None."""
        from retape._core.primitives import filled  # whose module is made of ops

        def completed(specs: Sequence[Spec | None], attributes: Attributes, *values: Any) -> Any:
            given = list(values)
            for index, (source, output) in enumerate(parameters):
                if source is Source.GRAD and given[index] is None:
                    given[index] = filled(self._op._infer(specs, attributes)[output], 0)
            return rule(*given)

        return completed, ((Source.INPUT_SPEC, slice(None)), (Source.ATTRIBUTES, None), *parameters)


def _positions(places: Sequence[int | range]) -> tuple[int, ...]:
    return tuple(i for place in places for i in (place if isinstance(place, range) else (place,)))
