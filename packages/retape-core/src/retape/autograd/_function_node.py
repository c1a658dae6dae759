"""The node that a call of a `Function` leaves on the tape."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from retape._codegen.scalar import as_tuple
from retape._core import primitives, writes
from retape._core.state import GradMode
from retape._core.tape import Node, save
from retape._core.tensor import Edge, Tensor
from retape._runtime.spec import Spec
from retape._transforms.active import active
from retape.autograd._engine import materialize_grad
from retape.autograd._zeros import ZERO, Zero

if TYPE_CHECKING:
    from retape.autograd.function import Function, FunctionCtx

_Tensors = Sequence[Tensor | None]
_NO_TENSOR = object()


def method_of(function: type[Function], name: str) -> Any:
    if not hasattr(function, name):
        raise NotImplementedError(f"{function.__name__} has no {name}; define that static method")
    return getattr(function, name)


def _view_of(x: Tensor) -> Tensor:
    """A view with no history, which the tape does not let anyone write through."""
    with GradMode(False):
        return primitives.whole_view(x)


def unrecorded(x: Tensor) -> Tensor:
    return _view_of(x) if x.requires_grad else x


def record(node: FunctionNode, inputs: Sequence[Any], outputs: list[Any]) -> None:
    """Make `node` the history of `outputs`, replacing those that have a history of their own."""
    ctx, name = node.ctx, node.title
    given, dirty, constant = (set(map(id, x)) for x in (inputs, ctx._dirty, ctx._constant))
    if dirty and not dirty <= given.intersection(map(id, outputs)):
        raise RuntimeError(f"{name}: mark_dirty takes only inputs that forward also returns")
    for x in ctx._dirty:
        writes.check_writable(name, x, recorded=True)
        x._storage.version += 1
    node.expect([x._spec if isinstance(x, Tensor) else None for x in outputs])
    produced: dict[int, int] = {}
    for index, x in enumerate(outputs):
        if not isinstance(x, Tensor):
            continue
        if not x.dtype._differentiable or id(x) in constant:
            outputs[index] = unrecorded(x)
        elif id(x) in dirty and id(x) not in produced:
            writes.set_history(x, (node, index))
            produced[id(x)] = index
        else:
            foreign = x.requires_grad and id(x) not in produced
            if foreign or id(x) in given or not x._storage.writable:
                outputs[index] = x = _view_of(x)
            x._set_edge((node, index))
            produced[id(x)] = index
    node.save(ctx._to_save, ctx._for_forward, produced)
    ctx._to_save = ctx._for_forward = ctx._dirty = ctx._constant = ()


class FunctionNode(Node):
    """`sources` has the history of each saved tensor: an edge, or the index of an output.

    Those at `shown` are for `backward`, and the rest for `jvp`.
    """

    custom = True

    def __init__(
        self,
        function: type[Function],
        ctx: FunctionCtx,
        edges: Sequence[Edge | None],
        input_specs: list[Spec | None],
    ) -> None:
        self._begin(edges, input_specs)
        self.function, self.ctx = function, ctx
        ctx._node = weakref.ref(self)

    @property
    def title(self) -> str:
        return self.function.__name__

    def name(self) -> str:
        return f"{self.title}Backward"

    def expect(self, output_specs: Sequence[Spec | None]) -> None:
        self.output_specs, self.output_count = output_specs, len(output_specs)

    def save(self, for_backward: _Tensors, for_jvp: _Tensors, outputs: Mapping[int, int]) -> None:
        """`outputs` has the index of each of this node's outputs, by its id."""
        tensors, self.shown = [*for_backward, *for_jvp], range(len(for_backward))
        self.saved = {at: save(x) for at, x in enumerate(tensors) if x is not None}
        self.sources: list[Any] = [
            _NO_TENSOR if x is None else outputs.get(id(x), x._gradient_edge()) for x in tensors
        ]

    def release(self) -> None:
        super().release()
        self.sources = [None] * len(self.sources)

    def saved_tensors(self) -> tuple[Tensor | None, ...]:
        return tuple(map(self._saved_tensor, self.shown))

    def _saved_tensor(self, at: int) -> Tensor | None:
        if (source := self.sources[at]) is _NO_TENSOR:
            return None
        edge = (self, source) if isinstance(source, int) else source
        return with_edge(self._current(at).tensor(), edge)

    def backward(self, grads: Sequence[Tensor | Zero | None], wanted: Sequence[bool]) -> list[Any]:
        if active().transposing:
            return _Transpose(self, grads).results()
        results = self.invoke("backward", self._materialized(grads, self.output_specs))
        count = len(self.edges)
        if len(results) < count or any(x is not None for x in results[count:]):
            raise RuntimeError(
                f"{self.title}: backward returned an incorrect number of gradients (expected "
                f"{count}, got {len(results)}); return one, or None, for each input of forward"
            )
        for index, grad in enumerate(results[:count]):
            if grad is not None:
                self._check_gradient(index, grad)
        return results[:count]

    def jvp(self, tangents: _Tensors) -> list[Any]:
        """The outputs' tangents, from the inputs'."""
        for_backward, self.shown = self.shown, range(self.shown.stop, len(self.sources))
        try:
            results = self.invoke("jvp", self._materialized(tangents, self.input_specs))
        finally:
            self.shown = for_backward
        if len(results) != self.output_count:
            raise RuntimeError(
                f"{self.title}: jvp returned {len(results)} tangents; return one, or None, for "
                f"each of the {self.output_count} outputs of forward"
            )
        return results

    def invoke(self, method: str, given: _Tensors) -> list[Any]:
        return list(as_tuple(method_of(self.function, method)(self.ctx, *given)))

    def _materialized(self, given: Sequence[Any], specs: Sequence[Spec | None]) -> _Tensors:
        return [
            materialize_grad(ZERO if x is None else x, spec)
            if spec and (x is not None or self.ctx._materialize_grads)
            else None
            for x, spec in zip(given, specs)
        ]

    def _check_gradient(self, index: int, grad: Any) -> None:
        spec, start = self.input_specs[index], f"{self.title}: backward returned"
        if spec is None:
            raise RuntimeError(f"{start} a gradient for input {index}, not a tensor; return None")
        if self.edges[index] is None:
            return
        if not isinstance(grad, Tensor):
            raise RuntimeError(f"{start} a {type(grad).__name__} at {index}; return Tensor or None")
        sizes = zip(reversed(spec.shape), reversed(grad.shape))
        sums_to_input = grad.ndim >= spec.ndim and all(n in (1, m) for n, m in sizes)
        if not sums_to_input or grad.device is not spec.device:
            raise RuntimeError(
                f"{start} an invalid gradient at index {index}: got {grad._spec} for an input of "
                f"{spec}; return one of the input's shape and device"
            )


class _Transpose(Node):
    """Stands for a Function's `backward` where only its transpose, the `jvp`, is going to run."""

    custom = True

    def __init__(self, source: FunctionNode, grads: Sequence[Tensor | Zero | None]) -> None:
        tensors = [x if isinstance(x, Tensor) else None for x in grads]
        edges = [None if x is None else x._gradient_edge() for x in tensors]
        self._begin(edges, [None if x is None else x._spec for x in tensors])
        self.source, self.output_count = source, len(source.edges)

    @property
    def title(self) -> str:
        return self.source.title

    def results(self) -> list[Any]:
        """Zeros, as no tangent depends on their values."""
        return [
            with_edge(primitives.filled(spec, 0), (self, at)) if spec and edge else None
            for at, (spec, edge) in enumerate(zip(self.source.input_specs, self.source.edges))
        ]

    def backward(self, grads: Sequence[Tensor | None], wanted: Sequence[bool]) -> list[Any]:
        return [None] * len(wanted) if active().transposing else self.source.jvp(grads)


def with_edge(tensor: Tensor, edge: Edge | None) -> Tensor:
    """The tensor's memory with this history. For a leaf's own memory, that is the leaf."""
    if edge is not None and isinstance(edge[0], Tensor) and edge[0]._storage is tensor._storage:
        return edge[0]
    twin = tensor.detach()
    twin._set_edge(edge)
    return twin
