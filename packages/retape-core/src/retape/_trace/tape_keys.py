"""Keys for backward passes, which tell a tape's structure and no tensor's identity.

A step may make many passes over the same nodes. Each node is described only to the first, since
the path through the tree then stands for what the earlier keys said.
"""

from __future__ import annotations

import operator
from collections.abc import Collection, Hashable, Sequence
from typing import TYPE_CHECKING, Any

from retape._core.keys import exact_items
from retape._core.state import state
from retape._core.tape import Node, Saved
from retape._core.tensor import Edge, Tensor
from retape._trace.deferred_pass import DeferredPass, PassArguments, Seed
from retape._transforms.batched import Levels

if TYPE_CHECKING:
    from retape._trace.backward import BackwardPass

_saved_of, _hooks_of = operator.attrgetter("saved"), operator.attrgetter("_hooks")


class NumberedTape:
    """The nodes and leaves that a trace's passes have reached, and the latest of those passes.

    The fields that are declared here are that pass's alone. Those of `__init__` grow with each.
    """

    seeds: Sequence[Seed]
    signs: Hashable  # what the key says of the seeds
    roots: list[Any]  # the edges of the seeds, and of their gradients
    goals: Collection[Edge] | None
    since: float
    retains: bool
    levels: Levels
    operands: list[Any]  # the seeds and the saved tensors that no earlier pass has reached
    structure: tuple[Hashable, ...]  # the part of the key that has no sizes
    key: Hashable

    def __init__(self) -> None:
        self.owners: list[Any] = []  # nodes and leaves, by number
        self.numbers: dict[Any, int] = {}
        self.nodes: list[Node] = []
        self.saved: list[dict[int, Saved]] = []  # these two have an entry for each of `nodes`
        self.signatures: list[Hashable] = []
        self.earlier: list[tuple[DeferredPass, PassArguments | None]] = []
        self.passes: list[tuple[BackwardPass, list[Any]]] = []  # so far, each with its `operands`
        self._reads: list[Saved] = []  # all that is saved and not overwritten

    def is_unchanged(self) -> bool:
        """Whether every node is sure to be as it was described."""
        for node, arguments in self.earlier:
            if node.arguments is not arguments or node.expanded:
                return False
        for x in self._reads:
            if x.version != x._storage.version:
                return False
        return all(map(operator.is_, map(_saved_of, self.nodes), self.saved))

    def describe(
        self,
        seeds: Sequence[Seed],
        goals: Collection[Edge] | None,
        since: float,
        retains: bool,
        levels: Levels,
    ) -> bool:
        """Give a pass its key, unless it meets Python or a collective that has to run each time.

        Nodes with a sequence number below `since` are taken for leaves.
        """
        self.seeds, self.goals, self.since = seeds, goals, since
        self.retains, self.levels, self.operands = retains, levels, []
        self._take_seeds()
        # Numbers mean what they did to the last pass, and a trace may have begun several tapes.
        previous = self.passes[-1][0] if self.passes else None
        batches = tuple([level.batch_size for level in levels]) if levels else None
        key: list[Any] = [previous, retains, state.grad_enabled, batches, goals is None]
        nodes, reads = len(self.nodes), len(self._reads)
        if not self._walk(self.roots.copy(), key) or any(map(_hooks_of, self.owners)):
            return False
        self.operands += self._reads[reads:]
        ends = []
        for owner, index in goals or ():
            ends.append((self.numbers.get(owner, -1), index))
        ends.sort()
        self.structure = *key, *ends
        self.key = self.structure, self.signs, *self.signatures[nodes:]
        return True

    def _take_seeds(self) -> None:
        self.roots = []
        signs: list[Hashable] = []
        for edge, spec, x in self.seeds:
            self.roots.append(edge)
            if isinstance(x, Tensor):
                self.operands.append(x)
                self.roots.append(x._edge)
                signs.append(x._edge is None)
            else:
                signs.append((spec, repr(x)))
        self.signs = tuple(signs)

    def _walk(self, edges: list[Any], key: list[Any]) -> bool:
        """Number all that is new behind these edges, and add each edge on the way to `key`.

        A node's own edges join the list, so the walk is breadth-first.
        """
        numbers, owners = self.numbers, self.owners
        for owner, index in filter(None, edges):
            if owner in numbers:
                key += numbers[owner], index
                continue
            numbers[owner] = len(owners)
            owners.append(owner)
            if not isinstance(owner, Node) or owner.sequence < self.since:
                key += "leaf", index
                continue
            edges += owner.edges
            if type(owner) is Node and owner.op._has_pure_rules:
                signature: Hashable = owner.backward_spec
                if owner.attributes:
                    signature = signature, *exact_items(owner.attributes)
            elif type(owner) is Node or owner.custom:
                return False
            else:
                signature = self._take_other(owner, edges)
            self.nodes.append(owner)
            self.saved.append(owner.saved)
            self.signatures.append(signature)
            key += "node", index
            for x in owner.saved.values():
                if x.version == x._storage.version:
                    self._reads.append(x)
                    key.append("saved")
                else:
                    key.append("overwritten")
        return True

    def _take_other(self, node: Node, edges: list[Any]) -> Hashable:
        """The signature of a node of no op. A deferred pass also brings its goals and its seeds."""
        if type(node) is not DeferredPass:
            return node.output_count, *map(bool, node.edges)
        self.earlier.append((node, arguments := node.arguments))
        if arguments is None:
            return (
                "expanded" if node.expanded else "spent",
                node.output_count,
                *map(bool, node.edges),
            )
        edges += arguments.goals
        for _, _, x in arguments.seeds:
            if isinstance(x, Tensor):
                self.operands.append(x)
        return "deferred", node.output_count, arguments.signs
