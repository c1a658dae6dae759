"""An op's gradient rules, whose parameters name what has to be saved for them."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

if TYPE_CHECKING:
    from retape._core.op import Attributes, Op
    from retape._runtime.spec import Spec

_Parameters = tuple[tuple["Source", Any], ...]
_RuleCall = tuple[Callable[..., Any], Callable[[list[Any]], Sequence[Any]], Any]
"""A rule, what picks its arguments, and the position or positions of its results."""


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

    Each of `parameters` is a source and an index, slice or name within it. The gradients
    count as computed from the `tied` inputs too.
    """

    function: Callable[..., Any]
    positions: tuple[int, ...]
    joint: bool
    parameters: _Parameters
    tied: tuple[int, ...] = ()

    def reads(self, source: Source, count: int) -> tuple[int, ...]:
        """Which of the `count` inputs or outputs it takes."""
        return _positions([range(count)[at] for s, at in self.parameters if s is source])


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class BackwardSpec:
    """The rules for one choice of inputs that need gradients, and what those rules read.

    The nodes that share one with `input_specs` differ only in their attributes, tensors and edges.
    """

    rules: tuple[Rule, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    tied: bool
    calls: Callable[..., tuple[_Parameters, list[_RuleCall]]]  # `_calls` for these rules, cached
    input_specs: tuple[Spec | None, ...] = ()

    @staticmethod
    def of(rules: Sequence[Rule], needed: Sequence[bool], outputs: int) -> BackwardSpec:
        chosen = tuple(rule for rule in rules if any(needed[p] for p in rule.positions))

        def read(source: Source, count: int) -> tuple[int, ...]:
            return tuple({at for rule in chosen for at in rule.reads(source, count)})

        tied = any(needed[at] for rule in chosen for at in rule.tied)
        calls = functools.lru_cache(maxsize=64)(functools.partial(_calls, chosen))
        return BackwardSpec(
            chosen, read(Source.INPUT, len(needed)), read(Source.OUTPUT, outputs), tied, calls
        )


def _calls(rules: Sequence[Rule], *wanted: bool) -> tuple[_Parameters, list[_RuleCall]]:
    """The distinct parameters of the rules for the wanted inputs, and how to call each of those."""
    parameters: list[tuple[Source, Any]] = []
    calls: list[_RuleCall] = []
    for rule in rules:
        if True in (mask := tuple(wanted[at] for at in rule.positions)):
            own = [(s, mask if s is Source.WANTED else at) for s, at in rule.parameters]
            parameters += [x for x in own if x not in parameters]
            places = [*map(parameters.index, own)]
            results = rule.positions if rule.joint else rule.positions[0]
            calls.append((rule.function, _getter(places), results))
    return tuple(parameters), calls


def _getter(places: Sequence[int]) -> Callable[[list[Any]], Sequence[Any]]:
    """An `itemgetter` that gives a sequence of however few."""
    if len(places) > 1:
        return operator.itemgetter(*places)
    return operator.itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


class VjpRules:
    """The rules that an op has been given. They name its inputs, whose number may vary."""

    filled: ClassVar[Callable[[Spec, int], Any]]  # set by `primitives`, since it is made of ops

    def __init__(self, op: Op) -> None:
        self._op = op
        self._rules: list[tuple[Sequence[str], Callable[..., Any], _Parameters, Sequence[str]]] = []
        self._uncovered: dict[int, list[int]] = {}  # by the number of inputs

    def add(
        self,
        inputs: Sequence[str],
        rule: Callable[..., Any],
        *,
        zeros: bool,
        depends_on: Sequence[str],
    ) -> None:
        op = self._op
        if unknown := {*inputs, *depends_on} - set(op._inputs):
            raise TypeError(f"{op.name} has no input {unknown}; it has {list(op._inputs)}")
        parameters = tuple(map(self._source, inspect.signature(rule).parameters))
        if zeros:
            rule, parameters = self._given_zeros(rule, parameters)
        self._rules.append((inputs, rule, parameters, depends_on))
        self._uncovered.clear()

    def for_inputs(self, count: int) -> list[Rule]:
        rules = []
        for names, function, parameters, depends_on in self._rules:
            places = [range(count)[self._op._inputs[name]] for name in names]
            joint = len(places) > 1 or isinstance(places[0], range)
            tied = _positions([range(count)[self._op._inputs[name]] for name in depends_on])
            rules.append(Rule(function, _positions(places), joint, parameters, tied))
        return rules

    def lacking(self, needed: Sequence[object]) -> tuple[int, ...]:
        """The positions of the inputs that need a gradient, and have no rule."""
        if (uncovered := self._uncovered.get(count := len(needed))) is None:
            covered = {position for rule in self.for_inputs(count) for position in rule.positions}
            uncovered = self._uncovered[count] = sorted(set(range(count)) - covered)
        return tuple(filter(needed.__getitem__, uncovered))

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

        def completed(specs: Sequence[Spec | None], attributes: Attributes, *values: Any) -> Any:
            given = list(values)
            for index, (source, output) in enumerate(parameters):
                if source is Source.GRAD and given[index] is None:
                    given[index] = VjpRules.filled(self._op._infer(specs, attributes)[output], 0)
            return rule(*given)

        return completed, ((Source.INPUT_SPEC, slice(None)), (Source.ATTRIBUTES, None), *parameters)


def _positions(places: Sequence[int | range]) -> tuple[int, ...]:
    return tuple(i for place in places for i in (place if isinstance(place, range) else (place,)))
