"""Graphs of ops on immutable values. Writes in place survive only as a graph's last act."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import Any

from retape._core import primitives
from retape._core.complexes import as_complex, holds_pairs
from retape._core.effects import Effect
from retape._core.op import Attributes, Op, View
from retape._core.tensor import Tensor
from retape._runtime import layout
from retape._runtime.dtypes import Number
from retape._runtime.spec import Spec

_ages = itertools.count()


@dataclasses.dataclass(eq=False, slots=True)
class Value:
    """A tensor in a graph: the result of `call`, a `constant`, or else an input.

    A constant that stands for a Python number also has that `number`.
    """

    spec: Spec
    call: Call | None = None
    constant: Tensor | None = None
    number: Number | None = None

    def made_by(self, op: Op) -> Call | None:
        """The call that makes this value, if it is a call of `op`."""
        return self.call if self.call is not None and self.call.op is op else None

    @property
    def _root(self) -> Value:
        """The value whose memory this one shows."""
        value = self
        while value.call is not None and isinstance(value.call.op, View):
            value = value.call.inputs[0]
        return value


@dataclasses.dataclass(eq=False, slots=True)
class Call:
    """One op applied to values. `origin` is the user's line that caused it.

    `backward` numbers the backward pass that made the call, and is 0 outside any. It is negative
    for a pass that is made again, by one that differentiates through it.
    """

    op: Any
    inputs: tuple[Any, ...]  # each a Value, or None for an optional input
    attributes: Attributes
    origin: str
    outputs: tuple[Value, ...] = ()
    backward: int = 0
    _age: int = dataclasses.field(default_factory=_ages.__next__)

    @property
    def _operands(self) -> Iterator[Value]:
        return filter(None, self.inputs)


@dataclasses.dataclass(frozen=True)
class Graph:
    """Calls in an order that can be run.

    Each output is fresh memory with the given spec. Each write is an input and its final value.
    Inputs in `overlapping` share memory with another, so they are written only at the very end.
    """

    inputs: Sequence[Value]
    calls: Sequence[Call]
    outputs: Sequence[tuple[Value, Spec]]
    writes: Sequence[tuple[Value, Value]] = ()
    overlapping: frozenset[Value] = frozenset()

    @property
    def results(self) -> list[tuple[Value, Spec]]:
        """The outputs and the written values, each with the spec of where it ends up."""
        return [*self.outputs, *((value, target.spec) for target, value in self.writes)]

    @property
    def needed(self) -> list[Value]:
        """What a run must compute: the results, and the outputs of effects."""
        return [*(value for value, _ in self.results), *effects_among(self.calls)]


def holds(test: Callable[..., bool] | None, inputs: Sequence[Any], attributes: Attributes) -> bool:
    """Whether an op has declared this test, and a call with these values passes it."""
    return bool(test and test(*(x and x.spec for x in inputs), **attributes))


def effects_among(calls: Iterable[Call]) -> list[Value]:
    return [value for call in calls if isinstance(call.op, Effect) for value in call.outputs]


def _starts_its_memory(value: Value) -> bool:
    while (call := value.call) is not None and isinstance(call.op, View):
        value = call.inputs[0]
        if call.op._geometry(value.spec, call.attributes)[2]:
            return False
    return True


def _own_spec(value: Value) -> Spec:
    return value.spec


class Builder:
    """Appends calls. Subclasses override `emit` to put something better in a call's place."""

    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.origin, self.backward = "", 0

    def call(self, op: Op, *inputs: Value | None, **attributes: Any) -> Value | Any:
        """The op's output, or a tuple if it has several."""
        outputs = self.emit(op, inputs, attributes)
        return outputs[0] if len(outputs) == 1 else outputs

    def emit(
        self, op: Op, inputs: Sequence[Any], attributes: Attributes, specs: Sequence[Spec] = ()
    ) -> tuple[Value, ...]:
        """A view's strides follow from its input's; other outputs keep `specs`, if given."""
        if op is primitives.select:
            window = primitives.Window(attributes["dim"], attributes["index"], 1, 1)
            shape = op._shape_rule(inputs[0].spec, **attributes)[0]
            single = self.call(primitives.narrow, inputs[0], **window._asdict())
            return self.emit(primitives.reshape, [single], {"shape": shape})
        if isinstance(op, View):
            inputs = [self._viewable(op, inputs[0], attributes)]
            specs = [op._geometry(inputs[0].spec, attributes)[1]]
        call = Call(op, tuple(inputs), attributes, self.origin, backward=self.backward)
        specs = specs or op._infer([x and x.spec for x in inputs], attributes)
        call.outputs = tuple([Value(spec, call) for spec in specs])
        self.calls.append(call)
        return call.outputs

    def _viewable(self, op: Op, x: Value, attributes: Attributes) -> Value:
        shape, strides = x.spec.shape, x.spec.strides
        if op is primitives.reshape:
            fits = layout.reshaped_strides(shape, strides, attributes["shape"]) is not None
        else:
            fits = op is not as_complex or (holds_pairs(x.spec) and _starts_its_memory(x))
        if fits:
            return x
        return Builder.emit(self, primitives.copy, [x], {"dtype": x.spec.dtype, "order": None})[0]

    def copy_call(
        self, call: Call, made: dict[Any, Any], spec_of: Callable[[Value], Spec] = _own_spec
    ) -> None:
        """Emit a call on the values that its inputs are `made` into, and add its outputs there."""
        inputs = [made.get(x, x) for x in call.inputs]
        outputs = self.emit(call.op, inputs, call.attributes, [*map(spec_of, call.outputs)])
        for old, new in zip(call.outputs, outputs):
            made.setdefault(old, new)

    def rebuild(
        self,
        graph: Graph,
        replaced: dict[Value, Value] | None = None,
        spec_of: Callable[[Value], Spec] = _own_spec,
    ) -> Graph:
        """`graph`, with each of its calls emitted here and some values `replaced`."""
        made: dict[Any, Any] = dict(replaced or {})
        for call in graph.calls:
            self.origin, self.backward = call.origin, call.backward
            self.copy_call(call, made, spec_of)
        return Graph(
            [made.get(x, x) for x in graph.inputs],
            self.calls,
            [(made.get(value, value), spec) for value, spec in graph.outputs],
            [(made.get(target, target), made.get(value, value)) for target, value in graph.writes],
            frozenset(made.get(x, x) for x in graph.overlapping),
        )


def ancestry(
    values: Iterable[Value], known: Container[Value] = ()
) -> tuple[list[Call], set[Value]]:
    """The calls that make `values` from `known` ones, oldest first, and what they start from."""
    calls: set[Call] = set()
    sources: set[Value] = set()
    pending = list(values)
    while pending:
        value = pending.pop()
        if value.call is None or value in known:
            sources.add(value)
        elif value.call not in calls:
            calls.add(value.call)
            pending += value.call._operands
    return sorted(calls, key=lambda call: call._age), sources
