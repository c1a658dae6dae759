"""Takes a chunk's sums apart, so that each term can be added in as soon as it is made."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from retape._compiler.ir import Builder, Call, Graph, Value
from retape._compiler.placing import unviewed
from retape._core import primitives
from retape._core.op import View
from retape._runtime.buffer import Buffer

_Views = tuple[tuple[Any, tuple[Any, ...]], ...]  # ops and their attributes, innermost first


def by_terms(graph: Graph, summed: Sequence[bool]) -> tuple[Graph, list[int]]:
    """A graph with an output for each term of the `summed` ones, and the output that each is for.

    Each term has memory of its own, which is an output and which nothing else reads.
    """
    terms, routes = Counter[tuple[int, Value, Buffer]](), dict[object, _Views]()
    for owner, (value, _) in enumerate(graph.outputs):
        for root, views in _terms(value) if summed[owner] else [(value, ())]:
            seen = Buffer._of(0, root.spec)
            for op, attributes in views:
                seen = op._buffer(seen, dict(attributes))
            terms[owner, root, seen] += 1
            routes[root, seen] = views
    uses, outputs = Counter(root for _, root, _ in terms), []
    followers = defaultdict[Call | None, Builder](Builder)
    for (owner, root, seen), count in terms.items():
        builder, spec, value = followers[root.call], graph.outputs[owner][1], root
        for _ in range(count - 1):
            value = builder.call(primitives.add, value, root)
        shared = value is root and uses[root] > 1
        for op, attributes in routes[root, seen]:
            value = builder.call(op, value, **dict(attributes))
        if summed[owner] and (shared or not unviewed(value, Buffer._of(0, spec))):
            value = builder.call(primitives.copy, value, dtype=spec.dtype, order=None)
        outputs.append((value, spec))
    calls = [x for call in graph.calls for x in (call, *followers[call].calls)]
    return Builder().rebuild(Graph(graph.inputs, calls, outputs)), [owner for owner, *_ in terms]


def count_terms(calls: Iterable[Call], sums: Sequence[Value]) -> int:
    """How many `by_terms` would meet, which can be exponentially more than there are calls."""
    counts: dict[Value, int] = {}
    for call in calls:
        if call.op is primitives.add or isinstance(call.op, View):
            counts[call.outputs[0]] = sum(counts.get(x, 1) for x in call.inputs)
    return sum(counts.get(x, 1) for x in sums)


def _terms(value: Value) -> Iterator[tuple[Value, _Views]]:
    pending: list[tuple[Value, _Views]] = [(value, ())]
    while pending:
        value, views = pending.pop()
        if call := value.made_by(primitives.add):
            grown = ((primitives.expand, (("shape", tuple(value.spec.shape)),)), *views)
            pending += [
                (x, views if x.spec.shape == value.spec.shape else grown) for x in call.inputs
            ]
        elif (call := value.call) and isinstance(call.op, View):
            pending.append((call.inputs[0], ((call.op, tuple(call.attributes.items())), *views)))
        else:
            yield value, views
