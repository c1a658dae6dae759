"""The nodes of the tape, which remember what their op's gradient rules need."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from retape._core.origins import user_line
from retape._core.rules import Source
from retape._core.state import anomaly, state
from retape._core.tensor import Edge, Tensor, wrap

if TYPE_CHECKING:
    from retape._core.hooks import Hooks
    from retape._core.op import Attributes, Inputs, Op

next_sequence = itertools.count().__next__


class Saved(NamedTuple):
    """An alias of a tensor, never the tensor itself, so that the tape makes no cycles."""

    alias: Tensor
    version: int

    @staticmethod
    def of(tensor: Tensor, edge: Edge | None) -> Saved:
        twin = wrap(tensor._spec, tensor._storage, tensor._offset)
        if edge:
            twin._set_edge(edge)
        return Saved(twin, tensor._storage.version)

    @property
    def is_current(self) -> bool:
        return self.alias._storage.version == self.version


_RELEASED: Any = {}


def already_freed(title: str) -> str:
    return (
        f"{title}: trying to backward through the graph a second time, but its saved tensors were "
        "freed by the first; pass retain_graph=True to the first call"
    )


def _origin() -> str:
    line, forward = user_line(), state.differentiating
    return f"{line}, in the gradient of {forward}" if forward else line


class Node:
    """One recorded call of an op."""

    __slots__ = (
        "__weakref__",
        "_hooks",
        "attributes",
        "backward_spec",
        "edges",
        "input_specs",
        "inputs",
        "op",
        "origin",
        "output_count",
        "outputs",
        "sequence",
        "signature",
        "tied",
    )  # fmt: skip
    custom = False  # whether `backward` is the user's code

    def __init__(
        self, op: Op, inputs: Inputs, attributes: Attributes, edges: Sequence[Edge | None]
    ) -> None:
        self._begin(edges)
        self.op, self.attributes = op, attributes
        self.backward_spec = op._backward_spec(tuple(map(bool, edges)))
        self.tied = self.backward_spec.tied
        self.input_specs = [None if x is None else x._spec for x in inputs]
        self.inputs: dict[int, Saved | None] = {}
        self.outputs: dict[int, Saved] = {}
        for position in self.backward_spec.inputs:
            self.save_input(position, inputs[position])

    def _begin(self, edges: Sequence[Edge | None]) -> None:
        self.edges = edges
        self.sequence: float = next_sequence()  # inputs are always older than their consumers
        self.tied = False  # whether it has `ties` even when no gradient is zero
        self.signature: object = None  # what a tracer has made of all but its edges and tensors
        self._hooks: dict[int, Hooks] | None = None
        self.origin = _origin() if anomaly.enabled else ""

    def save_input(self, position: int, tensor: Tensor | None) -> None:
        self.inputs[position] = None if tensor is None else Saved.of(tensor, self.edges[position])

    def attach(self, outputs: Sequence[Tensor]) -> None:
        """Make this node the history of `outputs`."""
        self.output_count = len(outputs)
        for index, output in enumerate(outputs):
            if output._spec.dtype.is_floating_point:
                output._set_edge((self, index))
        for index in self.backward_spec.outputs:
            self.outputs[index] = Saved.of(outputs[index], None)

    @property
    def saved(self) -> Any:
        """All that `release` drops."""
        return self.inputs, self.outputs

    @saved.setter
    def saved(self, contents: Any) -> None:
        self.inputs, self.outputs = contents

    def release(self) -> None:
        self.inputs = self.outputs = _RELEASED
        self.signature = None

    @property
    def released(self) -> bool:
        return self.inputs is _RELEASED

    def reaching(self, arrived: Sequence[bool], wanted: list[bool]) -> list[bool]:
        """Which of the wanted inputs the outputs depend on that a gradient has `arrived` at."""
        return wanted

    def backward(self, grads: Sequence[Tensor | None], wanted: Sequence[bool]) -> list[Any]:
        """The gradient of each wanted input; None stands for zero, both ways."""
        results = [None] * len(wanted)
        for function, positions, joint, parameters, _ in self.backward_spec.rules:
            mask = tuple(map(wanted.__getitem__, positions))
            if True in mask:
                found = function(*[self._argument(s, at, grads, mask) for s, at in parameters])
                for position, grad in zip(positions, found if joint else (found,), strict=True):
                    results[position] = grad
        return results

    def ties(self, zeros: Collection[int]) -> dict[int, list[Edge]]:
        """By input, the edges that its gradient depends on with a derivative of zero.

        `zeros` lists the outputs that got a gradient of zero. No rule has computed with those, so
        what it would have read is among the edges.
        """
        found: dict[int, list[Edge]] = {}
        for rule in self.backward_spec.rules:
            inputs, outputs = rule.tied, []
            if zeros:
                inputs += rule.reads(Source.INPUT, len(self.edges))
                outputs = self._output_edges(rule.reads(Source.OUTPUT, self.output_count))
            if inputs or outputs:
                edges = [*filter(None, [self.edges[at] for at in inputs]), *outputs]
                found.update(dict.fromkeys(rule.positions, edges))
        return found

    def _output_edges(self, indices: Sequence[int]) -> list[Edge]:
        saved = ((at, self.outputs[at].alias) for at in indices if at in self.outputs)
        return [(self, at) for at, output in saved if output.is_floating_point()]

    def _argument(self, source: Source, at: Any, grads: Sequence[Any], wanted: Any) -> Any:
        if source is Source.GRAD:
            return grads[at]
        if source is Source.ATTRIBUTE:
            return self.attributes[at] if at in self.attributes else self.op._defaults[at]
        if source is Source.INPUT_SPEC:
            return self.input_specs[at]
        if source is Source.INPUT:
            if isinstance(at, slice):
                return [self._unpack(self.inputs, i) for i in range(len(self.edges))[at]]
            return self._unpack(self.inputs, at)
        if source is Source.OUTPUT:
            output: Tensor = self._unpack(self.outputs, at).detach()
            if output._spec.dtype.is_floating_point:
                output._set_edge((self, at))
            return output
        return wanted if source is Source.WANTED else self.attributes

    def _unpack(self, saved: dict[int, Any], index: int) -> Any:
        if index not in saved:
            raise RuntimeError(already_freed(self.title))
        if saved[index] is None:
            return None
        twin, version = saved[index]
        if twin._storage.version != version:
            raise RuntimeError(
                f"{self.title}: a tensor needed for its gradient ({twin._spec}) has been "
                f"modified by an inplace operation: it is at version {twin._storage.version}, not "
                f"{version}; use the out-of-place form of that operation, or clone the tensor first"
            )
        return twin

    @property
    def title(self) -> str:
        return self.op.name

    def name(self) -> str:
        return f"{self.title.title().replace('_', '')}Backward0"

    def __repr__(self) -> str:
        return f"<{self.name()}>"
