"""Carries a sum of derivatives, such as a Laplacian, through a network as one tangent.

The highest derivatives pass through the same linear maps, and `A(x) + A(y)` is `A(x + y)`.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from retape._codegen import loops
from retape._codegen.scalar import Scalar
from retape._compiler.ir import Call, Graph, Value, ancestry
from retape._compiler.passes.algebra import number
from retape._compiler.passes.dce import eliminate_dead_code
from retape._compiler.passes.proportions import scale
from retape._core import primitives
from retape._core.fusable import is_elementwise
from retape._core.keys import exact
from retape._trace.forward.rules import TANGENT, Differentiator, is_linear, number_in
from retape._trace.forward.tangents import directions

_Terms = tuple[tuple[float, Value], ...]


def collapse_sums(graph: Graph) -> Graph:
    """`graph`, with the user's sums of tangents made from the fewest products."""
    graph = eliminate_dead_code(graph)
    builder = _Collapsing(graph.calls)
    inner = {x for call in graph.calls if builder.sums.get(call.outputs[0]) for x in call.inputs}
    for call in graph.calls:
        builder.origin, builder.backward, result = call.origin, call.backward, call.outputs[0]
        terms = None if call.backward or result in inner else builder.sums.get(result)
        if terms and any(len(group) > 1 for group in builder.grouped(terms)):
            builder.backward = TANGENT
            builder.made[result] = builder.expanded(builder.total(terms), result.spec.shape)
        else:
            builder.copy_call(call, builder.made)
    return eliminate_dead_code(builder.rebuild(dataclasses.replace(graph, calls=()), builder.made))


def _terms_of(call: Call) -> _Terms:
    """The call's result as a sum of its inputs times numbers, if it is one."""
    if call.op is primitives.reshape and call.inputs[0].spec.shape == call.outputs[0].spec.shape:
        return ((1.0, call.inputs[0]),)
    if not is_elementwise(call.op) or len(call.outputs) > 1:
        return ()
    scalars = [x and Scalar("input", x.spec.dtype, detail=x) for x in call.inputs]
    (result,) = call.op._evaluate(loops.over((), ()), scalars, call.attributes)
    if not result._args or any(arg._op != "input" for arg in result._args):
        return ()
    x, y = result._args[0]._detail, result._args[-1]._detail
    match result._op:
        case "add" | "sub":
            return (1.0, x), (1.0 if result._op == "add" else -1.0, y)
        case "neg":
            return ((-1.0, x),)
        case "mul" | "div" if _is_factor(y):
            return ((number_in(y) if result._op == "mul" else 1 / number_in(y), x),)
        case "mul" if _is_factor(x):
            return ((number_in(x), y),)
    return ()


def _is_factor(x: Value) -> bool:
    """Whether it is a number of so modest a size that it can be moved about in float32."""
    value = number_in(x)
    return isinstance(value, float) and value != 0 and abs(math.log10(abs(value))) < 9


class _Collapsing(Differentiator):
    """Terms are values of the old graph, and totals are values of the new one."""

    def __init__(self, calls: Sequence[Call]) -> None:
        super().__init__({})
        self.made: dict[Any, Any] = {}
        self._tangents, multiplied = set[Value](), list[Value]()
        for call in calls:
            operands = [x for x in call.inputs if x in self._tangents]
            if operands or call.op is directions:
                self._tangents.update(call.outputs)
            if call.backward == TANGENT and len(operands) > 1 and call.op is not primitives.add:
                multiplied += operands
        # A higher derivative needs each of these by itself, so to sum them too would add work.
        self._free = self._tangents - {x for call in ancestry(multiplied)[0] for x in call.outputs}
        self.sums = {x: _terms_of(x.call) for x in self._free if x.call and x.call.backward <= 0}
        self._totals: dict[_Terms, Value] = {}

    def grouped(self, terms: _Terms) -> list[list[tuple[float, Value]]]:
        """The terms of these terms, gathered by the linear map that made them."""
        groups: dict[object, list[tuple[float, Value]]] = defaultdict(list)
        pending, opened = list(reversed(terms)), set[Value]()
        while pending:
            factor, x = pending.pop()
            if self.sums.get(x) and x not in opened:
                opened.add(x)
                pending += [(factor * own, term) for own, term in reversed(self.sums[x])]
            else:
                groups[self._linear_map(x) or object()].append((factor, x))
        return list(groups.values())

    def _linear_map(self, x: Value) -> object:
        call = x.call
        if call is None or x not in self._free:
            return None
        positions = [at for at, operand in enumerate(call.inputs) if operand in self._tangents]
        if len(positions) != 1 or not is_linear(call, positions[0]):
            return None
        others = [y.spec.shape if y in self._tangents else y for y in call.inputs]
        return call.op, exact(call.attributes), *others

    def total(self, terms: _Terms) -> Value:
        if terms not in self._totals:
            parts = [self._total_of_group(group) for group in self.grouped(terms)]
            self._totals[terms] = functools.reduce(self.plus, parts)
        return self._totals[terms]

    def _total_of_group(self, group: Sequence[tuple[float, Value]]) -> Value:
        (first, x), call = group[0], group[0][1].call
        total: Value = self.made.get(x, x)
        if call and len(group) > 1:
            at = next(at for at, y in enumerate(call.inputs) if y in self._tangents)
            terms = tuple((factor / first, y.call.inputs[at]) for factor, y in group if y.call)
            inputs = [self.made.get(y, y) for y in call.inputs]
            inputs[at] = self.expanded(self.total(terms), call.inputs[at].spec.shape)
            (total,) = self.emit(call.op, inputs, call.attributes)
        return total if first == 1 else self.call(scale, total, number(first, total.spec))
