"""What a deferred `create_graph` pass puts on the tape: one node, in place of thousands."""

from __future__ import annotations

import contextlib
import functools
import itertools
import operator
import weakref
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from retape._core import primitives
from retape._core.state import GradMode
from retape._core.tape import Node, Saved, already_freed, next_sequence
from retape._core.tensor import Edge, Tensor, owner_of
from retape._runtime.dtypes import Number
from retape._runtime.spec import Spec
from retape.autograd._engine import oldest, toposort, walk
from retape.autograd._zeros import Zero


class Seed(NamedTuple):
    """Where a pass starts, and its gradient there: a private tensor, or a number for all."""

    edge: Edge
    spec: Spec
    gradient: Tensor | Number

    def tensor(self, call: Callable[..., Any] = operator.call) -> Any:
        known = isinstance(self.gradient, Tensor)
        return self.gradient if known else call(primitives.filled, self.spec, self.gradient)


class PassArguments(NamedTuple):
    """How to make a pass again. Its nodes may be released before then, so it has what they held."""

    seeds: Sequence[Seed]
    goals: Sequence[Edge]
    signs: Hashable = ()  # what a key says of the seeds
    nodes: Sequence[Node] = ()
    saved: Sequence[dict[int, Saved]] = ()
    earlier: Sequence[tuple[DeferredPass, PassArguments | None]] = ()

    @property
    def reads(self) -> Iterator[Saved]:
        """Seeds are private, so only these can be written to."""
        return itertools.chain.from_iterable(map(dict.values, self.saved))


unexpanded: dict[int, weakref.ref[DeferredPass]] = {}  # by id


class DeferredPass(Node):
    """Stands for the nodes that a pass would have put on the tape, with an output for each goal.

    Its edges lead to all that those could depend on. Once it is expanded they exist, and each
    output just hands its gradient on to them.
    """

    expanded, failure = False, ""

    def __init__(self, arguments: PassArguments, edges: Sequence[Edge | None]) -> None:
        self._begin(edges, [None] * len(edges))
        self.arguments: PassArguments | None = arguments
        self.output_count = len(arguments.goals)
        unexpanded[id(self)] = weakref.ref(self, functools.partial(unexpanded.pop, id(self)))

    @property
    def title(self) -> str:
        return "grad"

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
            goals = set(arguments.goals)
            found = walk(seeds, nodes, goals, release=None, call=call, hooks=False)
        edges = [edge_of(found[goal]) for goal in arguments.goals]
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
        with _restored(arguments):
            for earlier, _ in arguments.earlier:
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
    memory = set(map(owner_of, targets))
    nodes = [node for held in list(unexpanded.values()) if (node := held()) is not None]
    reads = {x: map(owner_of, x.arguments.reads) for x in nodes if x.arguments}
    readers = [x for x in reads if not memory.isdisjoint(reads[x])]
    if readers:
        expand(sorted(readers, key=lambda node: node.sequence))


@contextlib.contextmanager
def _restored(arguments: PassArguments) -> Iterator[None]:
    def install(saved: Sequence[Any], earlier: Sequence[Any]) -> None:
        for node, contents in zip(arguments.nodes, saved):
            node.saved = contents
        for deferred, given in earlier:
            deferred.arguments = None if deferred.expanded else given

    present = [x.saved for x in arguments.nodes], [(x, x.arguments) for x, _ in arguments.earlier]
    try:
        install(arguments.saved, arguments.earlier)
        yield
    finally:
        install(*present)
