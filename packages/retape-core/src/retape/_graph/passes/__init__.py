"""Passes: functions from a graph to one that gives the same results sooner."""

from collections.abc import Callable

from retape._graph.ir import Graph
from retape._graph.passes.algebra import simplify
from retape._graph.passes.chunking import run_in_chunks
from retape._graph.passes.cleaning import drop_dead_code, share_subexpressions
from retape._graph.passes.fusion import fuse
from retape._graph.passes.layouts import choose_layouts
from retape._graph.passes.proportions import share_proportional_products
from retape._graph.passes.recomputing import recompute_large_values
from retape._graph.passes.repeating import repeat_trivial_calls

PASSES: tuple[Callable[[Graph], Graph], ...] = (
    drop_dead_code,
    simplify,
    share_proportional_products,
    share_subexpressions,
    drop_dead_code,
    choose_layouts,
    repeat_trivial_calls,
    drop_dead_code,
    run_in_chunks,
    fuse,
    recompute_large_values,
)


def optimize(graph: Graph) -> Graph:
    for improve in PASSES:
        graph = improve(graph)
    return graph
