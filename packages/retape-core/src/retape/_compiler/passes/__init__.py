"""Passes: functions from a graph to one that gives the same results sooner."""

from collections.abc import Callable

from retape._compiler.ir import Graph
from retape._compiler.passes.algebra import simplify
from retape._compiler.passes.chunking import run_in_chunks
from retape._compiler.passes.cse import eliminate_common_subexpressions
from retape._compiler.passes.dce import eliminate_dead_code
from retape._compiler.passes.fusion import fuse
from retape._compiler.passes.inlining import inline_cheap_ops
from retape._compiler.passes.layouts import choose_layouts
from retape._compiler.passes.proportions import share_proportional_products
from retape._compiler.passes.rematerialization import rematerialize

SIMPLIFYING: tuple[Callable[[Graph], Graph], ...] = (
    eliminate_dead_code,
    simplify,
    share_proportional_products,
    eliminate_common_subexpressions,
    eliminate_dead_code,
)
PASSES = (
    *SIMPLIFYING,
    choose_layouts,
    inline_cheap_ops,
    eliminate_dead_code,
    run_in_chunks,
    fuse,
    rematerialize,
)


def optimize(graph: Graph, *, chunks: bool = True) -> Graph:
    for improve in PASSES:
        if chunks or improve is not run_in_chunks:
            graph = improve(graph)
    return graph
