"""Estimates what a graph will cost once the passes have simplified it."""

from __future__ import annotations

import functools

from retape._codegen import loops
from retape._codegen.scalar import topological
from retape._compiler import passes
from retape._compiler.ir import Call, Graph
from retape._compiler.passes.rows import is_product, is_rowwise
from retape._core.fusable import is_elementwise
from retape._core.op import View

# In multiply-adds of a large product, for each element.
_PER_STEP, _PER_RESULT, _PER_PRODUCT = 1, 2, 12
_LEAVES = "input", "literal", "number", "same"


def cost(graph: Graph) -> int:
    """It is in multiply-adds, and is meant to compare graphs that do the same."""
    simplified = functools.reduce(lambda x, improve: improve(x), passes.SIMPLIFYING, graph)
    return sum(map(_cost_of_call, simplified.calls))


def _cost_of_call(call: Call) -> int:
    if isinstance(call.op, View):
        return 0
    size = call.outputs[0].spec.numel
    if is_product(call) or is_rowwise(call):
        terms: int = call.inputs[0].spec.shape[-1]
        return size * (terms + _PER_PRODUCT)
    if not is_elementwise(call.op):
        return _PER_RESULT * sum(x.spec.numel for x in (*call._operands, *call.outputs))
    scalars = [x and loops.element(x.spec, 0, ()) for x in call.inputs]
    nodes = topological(call.op._evaluate(loops.over((), ()), scalars, call.attributes))
    return size * (_PER_RESULT + _PER_STEP * sum(node._op not in _LEAVES for node in nodes))
