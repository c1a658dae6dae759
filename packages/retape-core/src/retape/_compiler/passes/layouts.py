"""Has a value made in the memory order that a copy or its destination wants, to save the copy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from retape._compiler.ir import Builder, Graph, Value
from retape._compiler.placing import same_layout, unviewed
from retape._core import primitives
from retape._core.op import Attributes, Op
from retape._runtime.buffer import Buffer
from retape._runtime.spec import Spec


def choose_layouts(graph: Graph) -> Graph:
    chosen: dict[Value, Spec] = {}

    def want(value: Value, spec: Spec) -> None:
        if found := unviewed(value, Buffer._of(0, spec)):
            root, place = found
            chosen.setdefault(root, root.spec.like(order=place.order))

    for value, spec in graph.results:
        want(value, spec)
    for call in reversed(graph.calls):
        if _only_moves(call.op, call.inputs, call.attributes):
            want(call.inputs[0], chosen.get(call.outputs[0], call.outputs[0].spec))
    return _SkippingCopies().rebuild(graph, spec_of=lambda value: chosen.get(value, value.spec))


def _only_moves(op: Op, inputs: Sequence[Any], attributes: Attributes) -> bool:
    return op is primitives.copy and attributes["dtype"] is inputs[0].spec.dtype


class _SkippingCopies(Builder):
    def emit(
        self, op: Op, inputs: Sequence[Any], attributes: Attributes, specs: Sequence[Spec] = ()
    ) -> tuple[Value, ...]:
        if _only_moves(op, inputs, attributes) and same_layout(inputs[0].spec, specs[0]):
            return (inputs[0],)
        return super().emit(op, inputs, attributes, specs)
