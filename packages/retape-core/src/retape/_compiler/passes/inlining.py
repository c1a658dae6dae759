"""Computes a trivial value again wherever it is used, which is cheaper than storing it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from retape._codegen import loops
from retape._codegen.scalar import topological
from retape._compiler.ir import Builder, Call, Graph, Value
from retape._core.fusable import is_elementwise
from retape._core.op import Attributes, Op
from retape._runtime import layout
from retape._runtime.spec import Spec

_TRIVIAL = {"input", "literal", "number", "add", "sub", "mul", "neg"}


def inline_cheap_ops(graph: Graph) -> Graph:
    """Leaves the first computation behind, as dead code if only repeats are used."""
    return _Repeating().rebuild(graph)


class _Repeating(Builder):
    def __init__(self) -> None:
        super().__init__()
        self._trivial: set[Value] = set()

    def emit(
        self, op: Op, inputs: Sequence[Any], attributes: Attributes, specs: Sequence[Spec] = ()
    ) -> tuple[Value, ...]:
        if not is_elementwise(op):
            return super().emit(op, inputs, attributes, specs)
        shape = layout.broadcast_shapes(op.name, [x.spec.shape for x in inputs if x])
        repeats = {
            x: self._repeat(x) for x in inputs if x in self._trivial and x.spec.shape == shape
        }
        outputs = super().emit(op, [repeats.get(x, x) for x in inputs], attributes, specs)
        if not repeats and _is_trivial(self.calls[-1]):
            self._trivial.update(outputs)
        return outputs

    def _repeat(self, value: Value) -> Value:
        call = value.call
        assert call is not None
        return super().emit(call.op, call.inputs, call.attributes, [value.spec])[0]


def _is_trivial(call: Call) -> bool:
    """Whether it is a little arithmetic on numbers and at most one full-sized operand."""
    size = call.outputs[0].spec.nbytes
    large = [x for x in set(call._operands) if 8 * x.spec.nbytes > size and x.number is None]
    if len(call.outputs) > 1 or len(large) > 1:
        return False
    scalars = [x and loops.element(x.spec, 0, ()) for x in call.inputs]
    nodes = topological(call.op._evaluate(loops.over((), ()), scalars, call.attributes))
    computes = any(node._op != "input" for node in nodes)
    return computes and len(nodes) <= 6 and all(node._op in _TRIVIAL for node in nodes)
