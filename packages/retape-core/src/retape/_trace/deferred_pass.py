"""What a deferred `create_graph` pass puts on the tape: one node, in place of thousands."""

from __future__ import annotations

import contextlib
import functools
import operator
import weakref
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from retape._core import primitives
from retape._core.state import GradMode
from retape._core.tape import Node, already_freed, next_sequence
from retape._core.tensor import Edge, Tensor
from retape._runtime.dtypes import Number
from retape._runtime.spec import Spec
from retape.autograd._engine import key, oldest, toposort, walk
from retape.autograd._zeros import Zero


class Seed(NamedTuple):
    """Where a pass starts, and its gradient there: a private tensor, or a number for all."""

    edge: Edge
    spec: Spec
    gradient: Tensor | Number

    def signature(self) -> Hashable:
        x = self.gradient
        return (x._edge is None) if isinstance(x, Tensor) else (self.spec, repr(x))

    def tensor(self, call: Callable[..., Any] = operator.call) -> Any:
        known = isinstance(self.gradient, Tensor)
        return self.gradient if known else call(primitives.filled, self.spec, self.gradient)


class PassArguments(NamedTuple):
    """How to make a pass again. `saved` has what its nodes held, as they may be released."""

    seeds: Sequence[Seed]
    goals: Sequence[Edge]
    saved: dict[Node, Any]
    reads: Sequence[Tensor] = ()


_memory_of = operator.attrgetter("_storage.owner")
unexpanded: dict[int, weakref.ref[DeferredPass]] = {}  # by id


class DeferredPass(Node):
    """Stands for the nodes that a pass would have put on the tape, with an output for each goal.

    Its edges lead to all that those could depend on. Once it is expanded they exist, and each
    output just hands its gradient on to them.
    """

    __slots__ = ("arguments", "expanded", "failure")

    def __init__(self, arguments: PassArguments) -> None:
        given = [x.gradient._edge for x in arguments.seeds if isinstance(x.gradient, Tensor)]
        self._begin([*(seed.edge for seed in arguments.seeds), *given])
        self.input_specs, self.output_count = [None] * len(self.edges), len(arguments.goals)
        self.inputs, self.outputs = {}, {}
        self.arguments: PassArguments | None = arguments
        self.expanded, self.failure = False, ""
        unexpanded[id(self)] = weakref.ref(self, functools.partial(unexpanded.pop, id(self)))

    @property
    def title(self) -> str:
        return "grad"

    @property
    def saved(self) -> Any:
        return self.arguments

    @saved.setter
    def saved(self, arguments: PassArguments | None) -> None:
        self.arguments = arguments

    def lead_to(self, edges: Sequence[Edge | None]) -> None:
        """Forget the arguments, and with it the nodes that only it kept alive."""
        self.edges, self.input_specs, self.arguments = edges, [None] * len(edges), None
        unexpanded.pop(id(self), None)

    def reaching(self, arrived: Sequence[bool], wanted: list[bool]) -> list[bool]:
        return list(map(operator.and_, arrived, wanted)) if self.expanded else wanted

    def ties(self, zeros: Collection[int]) -> dict[int, list[Edge]]:
        return {}

    def backward(self, grads: Sequence[Tensor | None], wanted: Sequence[bool]) -> list[Any]:
        if not self.expanded:
            raise RuntimeError(self.failure or already_freed(self.title))
        return list(grads)

    def _expand(self, arguments: PassArguments, call: Callable[..., Any], newest: int) -> None:
        """`newest` is a sequence number from before any expansion that shares `call`."""
        nodes, _ = toposort([seed.edge for seed in arguments.seeds], since=oldest(arguments.goals))
        with GradMode(True):
            seeds = [(seed.edge, seed.tensor(call)) for seed in arguments.seeds]
            goals = set(map(key, arguments.goals))
            found = walk(seeds, nodes, goals, release=None, call=call, hooks=False)
        edges = [edge_of(found[key(goal)]) for goal in arguments.goals]
        made, _ = toposort(list(filter(None, edges)), since=newest)
        for count, node in enumerate(made, 1):  # they belong just before this node
            node.sequence = self.sequence - 1 + count / (len(made) + 1)
        self.lead_to(edges)
        self.expanded = True


def edge_of(gradient: Tensor | Zero) -> Edge | None:
    return gradient.edge if isinstance(gradient, Zero) else gradient._gradient_edge()


def expand(
    nodes: Sequence[Node],
    call: Callable[..., Any] = operator.call,
    before_each: Callable[[], object] = lambda: None,
) -> None:
    """Expand the deferred passes among `nodes`, which come oldest first.

    One that fails raises its error only if a pass needs it, as its nodes would have.
    """
    newest = next_sequence()

    def expand_one(node: DeferredPass) -> None:
        if (arguments := node.arguments) is None or node.expanded:
            return
        with _restored(arguments.saved):
            for earlier in arguments.saved:
                if isinstance(earlier, DeferredPass):
                    expand_one(earlier)
            before_each()
            try:
                node._expand(arguments, call, newest)
            except RuntimeError as error:
                node.failure = str(error)
                unexpanded.pop(id(node), None)

    for node in nodes:
        if isinstance(node, DeferredPass):
            expand_one(node)


def expand_readers(targets: Sequence[Tensor]) -> None:
    """Expand the passes that read this memory, while it still holds what they read."""
    memory = {id(x._storage.owner) for x in targets}
    nodes = [node for held in list(unexpanded.values()) if (node := held()) is not None]
    reads = {x: map(id, map(_memory_of, x.arguments.reads)) for x in nodes if x.arguments}
    readers = [x for x in reads if not memory.isdisjoint(reads[x])]
    if readers:
        expand(sorted(readers, key=lambda node: node.sequence))


@contextlib.contextmanager
def _restored(saved: dict[Node, Any]) -> Iterator[None]:
    present = {node: node.saved for node in saved}
    try:
        for node, contents in saved.items():
            node.saved = contents
        yield
    finally:
        for node, contents in present.items():
            node.saved = None if isinstance(node, DeferredPass) and node.expanded else contents
