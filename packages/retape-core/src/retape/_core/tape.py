"""The nodes of the tape, which remember what their op's gradient rules need."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from retape._core.origins import user_line
from retape._core.rules import BackwardSpec, Source
from retape._core.state import anomaly, state
from retape._core.tensor import Edge, Tensor, wrap

if TYPE_CHECKING:
    from retape._core.hooks import Hooks
    from retape._core.op import Attributes, Inputs, Op
    from retape._runtime.memory import Storage
    from retape._runtime.spec import Spec

_GRAD, _INPUT, _OUTPUT = Source.GRAD, Source.INPUT, Source.OUTPUT  # members are slow to look up
_INPUT_SPEC, _ATTRIBUTE = Source.INPUT_SPEC, Source.ATTRIBUTE
next_sequence = itertools.count().__next__


class Saved:
    """A tensor's memory at one version. It is not the tensor, so that the tape makes no cycles."""

    __slots__ = ("_offset", "_spec", "_storage", "version")
    _spec: Spec
    _storage: Storage
    _offset: int
    version: int

    def tensor(self, edge: Edge | None = None) -> Tensor:
        twin = wrap(self._spec, self._storage, self._offset)
        if edge:
            twin._edge, twin._requires_grad = edge, True
        return twin


def save(x: Tensor) -> Saved:
    saved = Saved()  # a class's own `__init__` is slower to call
    saved._spec, saved._offset = x._spec, x._offset
    saved._storage = storage = x._storage
    saved.version = storage.version
    return saved


_RELEASED: Any = {}


def already_freed(title: str) -> str:
    return (
        f"{title}: trying to backward through the graph a second time, but its saved tensors were "
        "freed by the first; pass retain_graph=True to the first call"
    )


def _origin() -> str:
    line, forward = user_line(), state.differentiating
    return f"{line}, in the gradient of {forward}" if forward else line


@functools.lru_cache(maxsize=4096)
def backward_spec_of(op: Op, *key: Any) -> BackwardSpec:
    """`key` has each input's spec, and then whether each needs a gradient."""
    count = len(key) // 2
    return dataclasses.replace(op._backward_spec(key[count:]), input_specs=key[:count])


class Node:
    """One recorded call of an op. `saved` has input `i` under `i`, and output `i` under `~i`."""

    op: Op
    attributes: Attributes
    backward_spec: BackwardSpec
    edges: Sequence[Edge | None]
    input_specs: Sequence[Spec | None]
    saved: dict[int, Saved]
    sequence: float  # inputs are always older than their consumers
    custom = False  # whether `backward` is the user's code
    tied = False  # whether it has `ties` even when no gradient is zero
    origin = ""
    _hooks: dict[int, Hooks] | None = None
    conjugate: ClassVar[Callable[[Tensor], Tensor]]  # set by `complexes`, since it is an op

    def _begin(self, edges: Sequence[Edge | None], input_specs: Sequence[Spec | None]) -> None:
        """Start a node that is no op's."""
        self.edges, self.input_specs = edges, input_specs
        self.saved, self.sequence = {}, next_sequence()
        if anomaly.enabled:
            self.origin = _origin()

    def attach(self, outputs: Sequence[Tensor]) -> None:
        """Make this node the history of `outputs`."""
        self.output_count = 0
        for output in outputs:
            if output._spec.dtype._differentiable:
                output._edge, output._requires_grad = (self, self.output_count), True
            self.output_count += 1
        for index in self.backward_spec.outputs:
            self.saved[~index] = save(outputs[index])

    def release(self) -> None:
        self.saved = _RELEASED

    @property
    def released(self) -> bool:
        return self.saved is _RELEASED

    def reaching(self, arrived: Sequence[bool], wanted: list[bool]) -> list[bool]:
        """Which of the wanted inputs the outputs depend on that a gradient has `arrived` at."""
        return wanted

    def backward(self, grads: Sequence[Tensor | None], wanted: Sequence[bool]) -> list[Any]:
        """The gradient of each wanted input; None stands for zero, both ways."""
        results = [None] * len(wanted)
        parameters, calls = self.backward_spec.calls(*wanted)
        values = []  # each is made once, however many rules take it
        for source, at in parameters:
            values.append(grads[at] if source is _GRAD else self._argument(source, at))
        for function, arguments_of, at in calls:
            if type(at) is int:
                results[at] = function(*arguments_of(values))
            else:
                for position, grad in zip(at, function(*arguments_of(values)), strict=True):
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
        saved = ((at, self.saved[~at]._spec) for at in indices if ~at in self.saved)
        return [(self, at) for at, spec in saved if spec.dtype._differentiable]

    def _argument(self, source: Source, at: Any) -> Any:
        if source is _INPUT:
            if type(at) is slice:
                return [self._argument(source, one) for one in range(len(self.edges))[at]]
            if self.input_specs[at] is None:
                return None
            saved, edge = self._current(at), self.edges[at]
        elif source is _INPUT_SPEC:
            return self.input_specs[at]
        elif source is _ATTRIBUTE:
            return self.attributes[at] if at in self.attributes else self.op._defaults[at]
        elif source is _OUTPUT:
            saved = self._current(~at)
            edge = (self, at) if saved._spec.dtype._differentiable else None
        else:
            return at if source is Source.WANTED else self.attributes
        # A gradient needs the conjugate of a derivative, which is the derivative at the conjugate.
        x = saved.tensor(edge)
        return Node.conjugate(x) if x._spec.dtype.is_complex else x

    def _current(self, at: int) -> Saved:
        if (saved := self.saved.get(at)) is None:
            raise RuntimeError(already_freed(self.title))
        if (version := saved._storage.version) != saved.version:
            raise RuntimeError(
                f"{self.title}: a tensor needed for its gradient ({saved._spec}) has been modified "
                f"by an inplace operation: it is at version {version}, not {saved.version}; use "
                "the out-of-place form of that operation, or clone the tensor first"
            )
        return saved

    @property
    def title(self) -> str:
        return self.op.name

    def name(self) -> str:
        return f"{self.title.title().replace('_', '')}Backward0"

    def __repr__(self) -> str:
        return f"<{self.name()}>"


def node_of(op: Op, inputs: Inputs, attributes: Attributes, edges: Sequence[Edge | None]) -> Node:
    """The node for a call, which has yet to be attached to its outputs."""
    key: list[Any] = [op]
    for x in inputs:
        key.append(None if x is None else x._spec)
    for edge in edges:
        key.append(edge is not None)
    node = Node()
    spec = node.backward_spec = backward_spec_of(*key)
    node.op, node.attributes, node.tied = op, attributes, spec.tied
    node.edges, node.input_specs = edges, spec.input_specs
    node.saved, node.sequence = {}, next_sequence()
    if anomaly.enabled:
        node.origin = _origin()
    for position in spec.inputs:
        if (x := inputs[position]) is not None:
            node.saved[position] = save(x)
    return node
