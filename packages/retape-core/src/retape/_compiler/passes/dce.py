"""Dead code elimination: removes work that is never used."""

import dataclasses

from retape._compiler.ir import Graph, ancestry


def eliminate_dead_code(graph: Graph) -> Graph:
    live = set(ancestry(graph.needed)[0])
    return dataclasses.replace(graph, calls=[call for call in graph.calls if call in live])
