"""Puts calls in the place of each pass, and makes only the columns of a gradient that are used."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

from retape._compiler.ir import Builder, Call, Graph, Value, ancestry
from retape._core import primitives
from retape._trace.forward.collapsing import collapse_sums
from retape._trace.forward.rules import TANGENT, Differentiator
from retape._trace.forward.tangents import Direction, Tangents
from retape._trace.forward.tapes import Pass, TapeGraph
from retape._trace.recorder import UntraceableError

_Columns = Callable[[int], Value]
"""A gradient by a batch of points, as a function that makes one of its columns."""


def propagate_forward(graph: Graph, most_calls: int) -> Graph:
    """`graph`, with each `TapeGraph` in it expanded, and tangents for its passes by points."""
    return collapse_sums(_Expander({}, most_calls).expand(graph))


class _Expander(Differentiator):
    def __init__(self, pullbacks: Any, most_calls: int, leaves: Sequence[Value] = ()) -> None:
        super().__init__(pullbacks)
        self._most_calls, self._tangents = most_calls, Tangents(self, leaves)
        self._made: dict[Any, Any] = {}
        self._columns: dict[Value, _Columns] = {}

    def expand(self, graph: Graph) -> Graph:
        for call in graph.calls:
            self.origin, self.backward = call.origin, call.backward
            if call.op is primitives.narrow and self._takes_columns(call):
                _, start, length, step = primitives.Window(**call.attributes)
                window = range(start, start + length * step, step)
                self._made[call.outputs[0]] = self._joined(call.inputs[0], window)
            elif isinstance(call.op, Pass | TapeGraph):
                inputs = [*map(self._whole, call.inputs)]
                expand = self._expand_pass if isinstance(call.op, Pass) else self._expand_tape
                for output, gradient in zip(call.outputs, expand(call.op, inputs)):
                    (self._columns if callable(gradient) else self._made)[output] = gradient
            else:
                for x in call._operands:
                    self._whole(x)
                self.backward = call.backward
                self.copy_call(call, self._made)
        for x in graph.needed:
            self._whole(x)
        return self.rebuild(dataclasses.replace(graph, calls=()), self._made)

    def _takes_columns(self, call: Call) -> bool:
        is_columns = call.attributes["dim"] == 1 and call.attributes["length"]
        return bool(is_columns and call.inputs[0] in self._columns)

    def _whole(self, x: Value) -> Value:
        if x in self._columns and x not in self._made:
            self._made[x] = self._joined(x, range(x.spec.numel // x.spec.shape[0]))
        return self._made.get(x, x)  # type: ignore[no-any-return]

    def _joined(self, gradient: Value, window: range) -> Value:
        columns = [*map(self._columns[gradient], window)]
        if len(self.calls) > self._most_calls:
            raise UntraceableError("it would take too many tangents")
        self.backward = TANGENT
        if len(columns) == 1:  # a value of its own, as the user may write to it through `.data`
            shape = {"shape": tuple(columns[0].spec.shape)}
            return Builder.emit(self, primitives.reshape, columns, shape)[0]
        joined = self.filled(gradient.spec.like((gradient.spec.shape[0], len(columns))), 0.0)
        for at, x in enumerate(columns):
            place = primitives.Window(1, at, 1, 1)._asdict()
            joined = self.call(primitives.slice_scatter, joined, x, **place)
        return joined

    # Inside a tape

    def _expand_pass(self, op: Any, inputs: Sequence[Value], number: int = TANGENT) -> list[Any]:
        """Each goal's gradient, or its `_Columns`. `number` is for `Call.backward`."""
        self.backward, seeds, goals = number, dict[Value, Value](), inputs[2 * op.roots :]
        for root, seed in zip(inputs[: op.roots], inputs[op.roots :]):
            seeds[root] = self.plus(seeds.get(root), seed)
        if op.by_points:
            return [functools.cache(functools.partial(self._column, seeds, x)) for x in goals]
        found = self.pull_back(seeds, goals)
        return [gradient or self.filled(x.spec, 0.0) for gradient, x in zip(found, goals)]

    def _column(self, seeds: dict[Value, Value], points: Value, column: int) -> Value:
        self.backward = TANGENT
        return self._tangents.column(seeds, Direction(points, column))

    # Outside

    def _expand_tape(self, op: Any, operands: Sequence[Value]) -> list[Any]:
        """Expand a tape by itself, where each edge has its own value, and copy what is needed."""
        leaves, (*calls, last), saved = op.graph.inputs, op.graph.calls, dict[Value, Value]()
        for (x, _), operand in zip(op.graph.outputs, operands):
            if saved.setdefault(x, operand) is not operand:
                raise UntraceableError("a tensor was saved with two values")
        inner = _Expander(self.pullbacks, self._most_calls, leaves)
        for x, operand in saved.items():
            if operand.number is not None and not x.call and x not in leaves:
                inner._made[x] = operand  # so that sums can be collapsed with their factors
        graph = inner.expand(Graph(leaves, calls, [(x, x.spec) for x in (*saved, *last.inputs)]))
        number = TANGENT
        if not last.op.by_points:
            graph, number = collapse_sums(graph), max([0, *(x.backward for x in self.calls)]) + 1
        values = [x for x, _ in graph.outputs]
        gradients = inner._expand_pass(last.op, values[len(saved) :], number)
        copied = functools.partial(self._copied, dict(zip(values, saved.values())))
        return [copied(gradient) for gradient in gradients]

    def _copied(self, made: dict[Value, Value], gradient: Any) -> Any:
        """A tape's gradient or `_Columns`, given what some of the tape's values are `made` into."""
        if callable(gradient):
            return lambda column: self._copied(made, gradient(column))
        calls, sources = ancestry([gradient], made)
        if any(x not in made and x.constant is None for x in sources):
            raise UntraceableError("a rule needs a tensor that was not saved")
        for call in calls:
            self.backward = call.backward or TANGENT
            self.copy_call(call, made)
        return made.get(gradient, gradient)
