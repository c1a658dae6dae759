"""A backward pass over a tape whose sizes change, as if they were their bounds."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from retape._core.keys import exact_items
from retape._core.tape import Node
from retape._core.tensor import Tensor
from retape._runtime.spec import Spec
from retape._trace.backward import Tape
from retape._trace.deferred_pass import DeferredPass, Seed
from retape._trace.padding.sizes import Sizes
from retape._trace.recorder import Recorder
from retape._trace.tape_keys import NumberedTape


def padded_key(tape: NumberedTape, sizes: Sizes) -> Hashable:
    """It has every node again, as a size may have come to be padded since the last pass."""
    known, pairs = sizes.signatures, zip(tape.nodes, tape.signatures)
    signatures = [known.get(exact) or _signature(node, exact, sizes) for node, exact in pairs]
    return *tape.structure, sizes.padded_specs(tape.signs), *signatures


def _signature(node: Node, exact: Hashable, sizes: Sizes) -> Hashable:
    if type(node) is Node:
        rules = node.op._backward_spec(tuple([edge is not None for edge in node.edges]))
        attributes = exact_items(sizes.padded_attributes(node.attributes))
        found = rules, *[spec and sizes.padded(spec) for spec in node.input_specs], *attributes
    else:
        found = sizes.padded_specs(exact)
    return sizes.signatures.setdefault(exact, found)


class PaddedTape(Tape):
    """A tape whose copies have the bounds."""

    def __init__(self, tape: Tape, sizes: Sizes) -> None:
        vars(self).update(vars(tape))
        self._sizes = sizes

    def _input(self, recorder: Recorder, spec: Spec) -> Tensor:
        return recorder.input(self._sizes.padded(spec))

    def copy(self, recorder: Recorder) -> tuple[list[Any], list[Seed]]:
        (twins, seeds), sizes = super().copy(recorder), self._sizes

        def padded(seeds: Any) -> list[Seed]:
            return [seed._replace(spec=sizes.padded(seed.spec)) for seed in seeds]

        for twin in twins[: len(self.nodes)]:
            twin.input_specs = [spec and sizes.padded(spec) for spec in twin.input_specs]
            if type(twin) is Node:
                twin.attributes = sizes.padded_attributes(twin.attributes)
            elif isinstance(twin, DeferredPass) and twin.arguments:
                twin.arguments = twin.arguments._replace(seeds=padded(twin.arguments.seeds))
        return twins, padded(seeds)
