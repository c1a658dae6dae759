"""Has a value made in the memory order that a copy or its destination wants, to save the copy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from retape._core import primitives
from retape._core.op import Attributes, Op, View
from retape._devices import layout
from retape._devices.buffer import Buffer
from retape._devices.spec import Spec
from retape._graph.ir import Builder, Graph, Value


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


def unviewed(value: Value, place: Buffer) -> tuple[Value, Buffer] | None:
    """The computed value that `value` shows all of, and where it must be for that to be `place`."""
    while (call := value.call) is not None and isinstance(call.op, View):
        value = call.inputs[0]
        if call.op is primitives.permute:
            place = place.permute(
                sorted(range(place.ndim), key=call.attributes["order"].__getitem__)
            )
        elif call.op is primitives.reshape and (
            layout.reshaped_strides(place.shape, place.strides, value.spec.shape) is not None
        ):
            place = place.reshape(value.spec.shape)
        else:
            return None
    return (value, place) if call is not None and place.is_dense(place.order) else None


def same_layout(a: Spec | Buffer, b: Spec | Buffer) -> bool:
    return a.shape == b.shape and all(
        n == 1 or s == t for n, s, t in zip(a.shape, a.strides, b.strides)
    )


def _only_moves(op: Op, inputs: Sequence[Any], attributes: Attributes) -> bool:
    return op is primitives.copy and attributes["dtype"] is inputs[0].spec.dtype


class _SkippingCopies(Builder):
    def emit(
        self, op: Op, inputs: Sequence[Any], attributes: Attributes, specs: Sequence[Spec] = ()
    ) -> tuple[Value, ...]:
        if _only_moves(op, inputs, attributes) and same_layout(inputs[0].spec, specs[0]):
            return (inputs[0],)
        return super().emit(op, inputs, attributes, specs)
