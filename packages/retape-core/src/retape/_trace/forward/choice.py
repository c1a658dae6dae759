"""Chooses between a step's backward passes as they were written, and forward propagation."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from retape._compiler import graph_cache
from retape._compiler.costs import cost
from retape._compiler.ir import Graph
from retape._runtime import debug
from retape._trace.forward.expansion import propagate_forward
from retape._trace.forward.tapes import TapeGraph
from retape._trace.recorder import UntraceableError

_MOST_GROWTH = 8  # in calls, many of which are never used
_WORTH_IT = 0.95  # of the cost


def choose_mode(
    graph: Graph, tapes: Sequence[TapeGraph | None], with_tapes: Callable[[], Graph]
) -> Graph:
    """`graph`, or a cheaper one. `with_tapes` gives it with each of its `tapes` as one call."""
    passes = [tape.passes for tape in tapes if tape]
    if not graph.calls or passes == [1, 1] or sum(passes) < 2:  # one pass is the best there is
        return graph

    @functools.cache
    def forward() -> Graph | None:
        try:
            return propagate_forward(with_tapes(), _MOST_GROWTH * len(graph.calls))
        except (UntraceableError, RuntimeError) as reason:  # such as a rule with no derivative
            debug.log(debug.COMPILES, f"derivatives cannot be carried forward, since {reason}")
            return None

    def is_cheaper() -> bool:
        if (other := forward()) is None:
            return False
        share = cost(other) / max(cost(graph), 1)
        debug.log(debug.COMPILES, f"carrying derivatives forward costs {share:.2f} times as much")
        return share < _WORTH_IT

    is_chosen = graph_cache.decided("the mode of differentiation", graph, is_cheaper)
    return (is_chosen and forward()) or graph
