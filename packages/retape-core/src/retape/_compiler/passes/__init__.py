"""Passes: functions from a graph to one that gives the same results sooner."""

from collections.abc import Callable

from retape._compiler.ir import Graph
from retape._compiler.passes.algebra import simplify
from retape._compiler.passes.chunking import run_in_chunks
from retape._compiler.passes.cleaning import drop_dead_code, share_subexpressions
from retape._compiler.passes.fusion import fuse
from retape._compiler.passes.inlining import repeat_trivial_calls
from retape._compiler.passes.layouts import choose_layouts
from retape._compiler.passes.proportions import share_proportional_products
from retape._compiler.passes.rematerialization import recompute_large_values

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
