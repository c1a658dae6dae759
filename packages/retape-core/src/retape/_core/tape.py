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

next_sequence = itertools.count().__next__


class Saved:
    """A tensor's memory at one version. It is not the tensor, so that the tape makes no cycles."""

    __slots__ = ("_offset", "_spec", "_storage", "version")
    _spec: Spec
    _storage: Storage
    _offset: int

    def __init__(self, x: Tensor | Saved) -> None:
        self._spec, self._storage, self._offset = x._spec, x._storage, x._offset
        self.version = x._storage.version

    def tensor(self, edge: Edge | None = None) -> Tensor:
        twin = wrap(self._spec, self._storage, self._offset)
        if edge:
            twin._edge, twin._requires_grad = edge, True
        return twin


_RELEASED: Any = {}


def already_freed(title: str) -> str:
    return (
        f"{title}: trying to backward through the graph a second time, but its saved tensors were "
        "freed by the first; pass retain_graph=True to the first call"
    )


def _for_rule(saved: Saved, edge: Edge | None) -> Tensor:
    """A gradient needs the conjugate of a derivative, which is the derivative at the conjugate."""
    x = saved.tensor(edge)
    return Node.conjugate(x) if x._spec.dtype.is_complex else x


def _origin() -> str:
    line, forward = user_line(), state.differentiating
    return f"{line}, in the gradient of {forward}" if forward else line


@functools.lru_cache(maxsize=4096)
def backward_spec_of(op: Op, *key: Any) -> BackwardSpec:
    """`key` has each input's spec, followed by whether it needs a gradient."""
    return dataclasses.replace(op._backward_spec(key[1::2]), input_specs=key[::2])


class Node:
    """One recorded call of an op. `saved` has input `i` under `i`, and output `i` under `~i`."""

    __slots__ = (
        "__weakref__", "_hooks", "attributes", "backward_spec", "edges", "input_specs", "op",
        "origin", "output_count", "saved", "sequence", "signature", "tied",
    )  # fmt: skip
    custom = False  # whether `backward` is the user's code
    conjugate: ClassVar[Callable[[Tensor], Tensor]]  # set by `complexes`, since it is an op

    def __init__(
        self, op: Op, inputs: Inputs, attributes: Attributes, edges: Sequence[Edge | None]
    ) -> None:
        key: list[Any] = [op]
        for x, edge in zip(inputs, edges):
            key += None if x is None else x._spec, edge is not None
        spec = self.backward_spec = backward_spec_of(*key)
        self._begin(edges, spec.input_specs)
        self.op, self.attributes, self.tied = op, attributes, spec.tied
        for position in spec.inputs:
            if (x := inputs[position]) is not None:
                self.saved[position] = Saved(x)

    def _begin(self, edges: Sequence[Edge | None], input_specs: Sequence[Spec | None]) -> None:
        self.edges, self.input_specs = edges, input_specs
        self.saved: dict[int, Saved] = {}
        self.sequence: float = next_sequence()  # inputs are always older than their consumers
        self.tied = False  # whether it has `ties` even when no gradient is zero
        self.signature: object = None  # what a tracer has made of all but its edges and tensors
        self._hooks: dict[int, Hooks] | None = None
        self.origin = _origin() if anomaly.enabled else ""

    def attach(self, outputs: Sequence[Tensor]) -> None:
        """Make this node the history of `outputs`."""
        self.output_count = len(outputs)
        for index, output in enumerate(outputs):
            if output._spec.dtype._differentiable:
                output._edge, output._requires_grad = (self, index), True
        for index in self.backward_spec.outputs:
            self.saved[~index] = Saved(outputs[index])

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
        saved = ((at, self.saved[~at]._spec) for at in indices if ~at in self.saved)
        return [(self, at) for at, spec in saved if spec.dtype._differentiable]

    def _argument(self, source: Source, at: Any, grads: Sequence[Any], wanted: Any) -> Any:
        if source is Source.GRAD:
            return grads[at]
        if source is Source.ATTRIBUTE:
            return self.attributes[at] if at in self.attributes else self.op._defaults[at]
        if source is Source.INPUT_SPEC:
            return self.input_specs[at]
        if source is Source.INPUT:
            if isinstance(at, slice):
                return list(map(self._input, range(len(self.edges))[at]))
            return self._input(at)
        if source is Source.OUTPUT:
            output = self._current(~at)
            return _for_rule(output, (self, at) if output._spec.dtype._differentiable else None)
        return wanted if source is Source.WANTED else self.attributes

    def _input(self, at: int) -> Tensor | None:
        return _for_rule(self._current(at), self.edges[at]) if self.input_specs[at] else None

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
