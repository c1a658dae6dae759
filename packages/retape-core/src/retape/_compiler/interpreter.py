"""Runs a graph call by call, as eager mode would, with no passes."""

from __future__ import annotations

from typing import Any

from retape._compiler.ir import Graph
from retape._core import primitives
from retape._core.tensor import Tensor


def interpret(graph: Graph, inputs: list[Tensor]) -> list[Tensor]:
    """The outputs of a graph that writes to no input.

    It empties `inputs`, so that those too are freed after their last use.
    """
    known: dict[Any, Any] = dict(zip(graph.inputs, inputs))
    inputs.clear()
    last_use = {x: call for call in graph.calls for x in call._operands}
    for value, _ in graph.outputs:
        last_use.pop(value, None)
    for call in graph.calls:
        operands = [x and known.get(x, x.constant) for x in call.inputs]
        known.update(zip(call.outputs, call.op._run(operands, call.attributes)))
        for x in call._operands:
            if last_use.get(x) is call:
                known.pop(x, None)
    unclaimed = {x for x in known if x.call and x._root is x}
    outputs = []
    for x, spec in graph.outputs:  # each needs memory of its own
        if x in unclaimed and known[x]._spec is spec:
            unclaimed.remove(x)
            outputs.append(known[x])
        else:
            layout = {"dtype": spec.dtype, "order": spec.order}
            outputs += primitives.copy._run([known.get(x, x.constant)], layout)
    return outputs
