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
_saved_version = operator.attrgetter("version")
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

    def is_unchanged(self) -> bool:
        """Whether every node is still as it was described."""
        for node, arguments in self.earlier:
            if node.arguments is not arguments:
                return False
        same = all(map(operator.is_, map(_saved_of, self.nodes), self.saved))
        return same and [*map(_version_of, self._current)] == [*map(_saved_version, self._current)]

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
        known, roots, signs = len(self.nodes), [], []
        for edge, spec, x in seeds:
            roots.append(edge)
            if isinstance(x, Tensor):
                self.operands.append(x)
                roots.append(x._edge)
                signs.append(x._edge is None)
            else:
                signs.append((spec, repr(x)))
        self.roots, self.signs = roots, tuple(signs)

        key = [self.passes[-1][2] if self.passes else None, retains, state.grad_enabled]
        for level in levels:
            key.append(level.batch_size)
        key.append(None)
        if not self._walk(roots.copy(), key) or any(map(_hooks_of, self.owners)):
            return False
        ends = []
        for owner, index in goals or ():
            ends.append((self.numbers.get(owner, -1), index))
        ends.sort()
        self.structure = *key, *ends
        self.key = self.structure, self.signs, *self.signatures[known:]
        return True

    def _walk(self, edges: list[Any], key: list[Any]) -> bool:
        """Number all that is new behind these edges, and add each edge on the way to `key`.

        An edge is the index of an output and then its owner: a number, None for a new leaf, or for
        a new node a word for each saved tensor.
        """
        numbers, owners = self.numbers, self.owners
        for owner, index in filter(None, edges):
            if owner in numbers:
                key += index, numbers[owner]
                continue
            numbers[owner] = len(owners)
            owners.append(owner)
            if not isinstance(owner, Node) or owner.sequence < self.since:
                key += index, None
                continue
            edges += owner.edges
            if type(owner) is Node and owner.op._has_pure_rules:
                signature: Hashable = owner.backward_spec
                if owner.attributes:
                    signature = signature, *exact_items(owner.attributes)
            elif type(owner) is Node or owner.custom:
                return False
            else:
                signature = self._signature(owner, edges)
            self.nodes.append(owner)
            self.saved.append(saved := owner.saved)
            self.signatures.append(signature)
            key += index, "node" if saved else "bare node"
            for x in saved.values():
                if x.version == x._storage.version:
                    self.operands.append(x)
                    self._current.append(x)
                else:
                    key += "overwritten", len(self.operands)
        return True

    def _signature(self, node: Node, edges: list[Any]) -> Hashable:
        """All that a node of no op is, but its tensors and where its edges lead."""
        if type(node) is not DeferredPass:
            return node.output_count, *map(bool, node.edges)
        self.earlier.append((node, arguments := node.arguments))
        if arguments is None:
            return node.output_count, node.expanded, *map(bool, node.edges)
        edges += arguments.goals
        for _, _, x in arguments.seeds:
            if isinstance(x, Tensor):
                self.operands.append(x)
        return node.output_count, arguments.signs
