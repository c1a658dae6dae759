"""Keys for backward passes, which tell a tape's structure and no tensor's identity.

A step may make many passes over the same nodes. Each node is described only to the first, since
the path through the tree then stands for what the earlier keys said.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Collection, Hashable, Sequence
from typing import Any

from retape._core.keys import exact_items
from retape._core.state import state
from retape._core.tape import Node, Saved
from retape._core.tensor import Edge, Tensor
from retape._trace.deferred_pass import DeferredPass, PassArguments, Seed
from retape._trace.tree import Step
from retape._transforms.batched import Levels

_saved_of, _hooks_of, _version_of = map(
    operator.attrgetter, ("saved", "_hooks", "_storage.version")
)
_flat = itertools.chain.from_iterable


class NumberedTape:
    """The nodes and leaves that a trace's passes have reached, and the latest of those passes.

    `owners` has both by number. `operands` has the tensors that no earlier pass has reached: seeds,
    and what nodes have saved, unless that is overwritten.
    """

    seeds: Sequence[Seed]
    roots: list[Any]  # the edges of the seeds, and then of their gradients
    goals: Collection[Edge] | None
    since: float
    retains: bool
    levels: Levels
    operands: list[Any]
    structure: tuple[Hashable, ...]
    signs: Hashable
    key: Hashable

    def __init__(self, steps: list[Step]) -> None:
        self.steps = steps  # the trace's
        self.numbers: dict[Any, int] = {}
        self.owners: list[Any] = []
        self.nodes: list[Node] = []
        self.saved: list[dict[int, Saved]] = []  # these two have an entry for each of `nodes`
        self.signatures: list[Hashable] = []
        self.earlier: list[tuple[DeferredPass, PassArguments | None]] = []
        # For each pass: its operands, how they were described, and the step before it.
        self.passes: list[tuple[Sequence[Any], Sequence[Hashable], Step]] = []
        self._current: list[Saved] = []
        self._versions = 0

    def is_unchanged(self) -> bool:
        """Whether every node is still as it was described."""
        for node, arguments in self.earlier:
            if node.arguments is not arguments:
                return False
        same = all(map(operator.is_, map(_saved_of, self.nodes), self.saved))
        return same and sum(map(_version_of, self._current)) == self._versions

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
        self.roots = []
        for edge, _, _ in seeds:
            self.roots.append(edge)
        self.signs, known = self._add_seeds(seeds, self.roots), len(self.nodes)
        if (links := self._walk(self.roots.copy())) is None or any(map(_hooks_of, self.owners)):
            return False

        saved = [*_flat(map(dict.values, self.saved[known:]))]
        flags = bytes([x.version == x._storage.version for x in saved])
        current = [*itertools.compress(saved, flags)]
        self.operands += current
        if retains:
            self._current += current
            self._versions += sum(map(_version_of, current))

        head: list[Any] = [self.passes[-1][2] if self.passes else None, retains, state.grad_enabled]
        for level in levels:
            head.append(level.batch_size)
        ends = []  # the goals
        for owner, index in goals or ():
            ends.append((self.numbers.get(owner, -1), index))
        self.structure = *head, flags, *sorted(ends), None, *links
        self.key = *self.structure, self.signs, *self.signatures[known:]
        return True

    def _add_seeds(self, seeds: Sequence[Seed], edges: list[Any]) -> Hashable:
        """Those that are tensors become operands, whose edges join `edges`. Give what tells all."""
        signs: list[Hashable] = []
        for _, spec, x in seeds:
            if isinstance(x, Tensor):
                self.operands.append(x)
                edges.append(x._edge)
                signs.append(x._edge is None)
            else:
                signs.append((spec, repr(x)))
        return tuple(signs)

    def _walk(self, edges: list[Any]) -> list[Hashable] | None:
        """Number all that is new behind these edges, and give two items for each edge on the way.

        The first is a known owner's number, None for a new leaf, or `~n` for a new node that has
        saved `n` tensors. The second is the index of the output.
        """
        links: list[Hashable] = []
        numbers, owners = self.numbers, self.owners
        for owner, index in filter(None, edges):
            if owner in numbers:
                links += numbers[owner], index
                continue
            numbers[owner] = len(owners)
            owners.append(owner)
            if not isinstance(owner, Node) or owner.sequence < self.since:
                links += None, index
                continue
            edges += owner.edges
            if type(owner) is Node and owner.op._has_pure_rules:
                signature: Hashable = owner.backward_spec
                if owner.attributes:
                    signature = signature, *exact_items(owner.attributes)
            elif type(owner) is Node or owner.custom:
                return None
            else:
                signature = self._signature(owner, edges)
            self.nodes.append(owner)
            self.saved.append(owner.saved)
            self.signatures.append(signature)
            links += ~len(owner.saved), index
        return links

    def _signature(self, node: Node, edges: list[Any]) -> Hashable:
        """All that a node of no op is, but its tensors and where its edges lead."""
        traits = node.output_count, *map(bool, node.edges)
        if not isinstance(node, DeferredPass):
            return traits
        self.earlier.append((node, arguments := node.arguments))
        if arguments is None:
            return traits, node.expanded
        edges += arguments.goals
        return traits, node.expanded, self._add_seeds(arguments.seeds, [])
