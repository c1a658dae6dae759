"""Functions whose gradient the user writes."""

from __future__ import annotations

import functools
import inspect
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from retape._core import primitives, writes
from retape._core.state import GradMode, state
from retape._core.tape import Node, Saved
from retape._core.tensor import Edge, Tensor
from retape._devices.scalar import as_tuple
from retape._devices.spec import Spec
from retape.autograd._engine import presentable

__all__ = ["Function", "FunctionCtx", "once_differentiable"]


class FunctionCtx:
    """Carries whatever `forward` leaves on it to `backward`."""

    __slots__ = ("__dict__", "_constant", "_dirty", "_node", "_to_save")
    _materialize_grads = True
    needs_input_grad: tuple[bool, ...]

    def __init__(self) -> None:
        self._to_save: Sequence[Tensor | None] = ()
        self._dirty: Sequence[Tensor] = ()
        self._constant: Sequence[Tensor] = ()
        self._node: Callable[[], _FunctionNode | None] = lambda: None

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors until the backward pass, which checks that nothing has written to them."""
        for index, x in enumerate(tensors):
            if not isinstance(x, Tensor | None):
                raise TypeError(
                    f"save_for_backward: argument {index} is a {type(x).__name__}, not a tensor; "
                    "keep it in an attribute of ctx"
                )
        self._to_save = tensors

    def mark_dirty(self, *args: Tensor) -> None:
        """Declare inputs that `forward` wrote to, and returns."""
        self._dirty = args

    def mark_non_differentiable(self, *args: Tensor) -> None:
        """Declare outputs that have no gradient."""
        self._constant = args

    def set_materialize_grads(self, value: bool) -> None:
        """Choose between zeros and None for the gradient of an output that was not used."""
        self._materialize_grads = value

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        """What was given to `save_for_backward`."""
        node = self._node()
        return () if node is None else node.saved_tensors()


class Function:
    """Subclasses define the static methods `forward` and `backward`, and are called by `apply`.

    `forward` takes a `ctx` first, unless `setup_context(ctx, inputs, output)` is defined. `vjp` is
    another name for `backward`.
    """

    forward: Callable[..., Any]
    backward: Callable[..., Any]
    setup_context: Callable[..., Any]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "vjp" in vars(cls):
            if "backward" in vars(cls):
                raise RuntimeError(f"{cls.__name__} has both backward and vjp; define only one")
            cls.backward = vars(cls)["vjp"]

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError(f"{type(self).__name__}: call the class's apply, not an instance")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Run `forward` off the tape, and record `backward` as its gradient."""
        forward, separate = _method(cls, "forward"), hasattr(cls, "setup_context")
        if separate or kwargs:
            bound = inspect.signature(forward).bind(*(() if separate else (None,)), *args, **kwargs)
            if separate:
                bound.apply_defaults()
            args, kwargs = bound.args[0 if separate else 1 :], bound.kwargs
        edges = [x._gradient_edge() if isinstance(x, Tensor) else None for x in args]
        specs = [x._spec if isinstance(x, Tensor) else None for x in args]
        ctx = FunctionCtx()
        ctx.needs_input_grad = tuple(edge is not None for edge in edges)
        with GradMode(False):
            result = forward(*args, **kwargs) if separate else forward(ctx, *args, **kwargs)
            if separate:
                cls.setup_context(ctx, args, result)
        outputs = list(as_tuple(result))
        if state.grad_enabled and any(edges):
            _record(_FunctionNode(cls, ctx, edges, specs), args, outputs)
        else:
            outputs = [_unrecorded(x) if isinstance(x, Tensor) else x for x in outputs]
        if not isinstance(result, tuple):
            return outputs[0]
        return getattr(type(result), "_make", tuple)(outputs)


def _method(function: type[Function], name: str) -> Any:
    if not hasattr(function, name):
        raise NotImplementedError(f"{function.__name__} has no {name}; define that static method")
    return getattr(function, name)


def _view_of(x: Tensor) -> Tensor:
    """A view with no history, which the tape does not let anyone write through."""
    with GradMode(False):
        return primitives.whole_view(x)


def _unrecorded(x: Tensor) -> Tensor:
    return _view_of(x) if x.requires_grad else x


def _is_among(x: object, things: Sequence[object]) -> bool:
    return any(x is thing for thing in things)


def _record(node: _FunctionNode, inputs: Sequence[Any], outputs: list[Any]) -> None:
    """Make `node` the history of `outputs`, replacing those that have a history of their own."""
    ctx, name = node.ctx, node.title
    if not all(_is_among(x, inputs) and _is_among(x, outputs) for x in ctx._dirty):
        raise RuntimeError(f"{name}: mark_dirty takes only inputs that forward also returns")
    for x in ctx._dirty:
        writes.check_writable(name, x, recorded=True)
        x._storage.version += 1
    node.expect([x._spec if isinstance(x, Tensor) else None for x in outputs])
    produced: dict[int, int] = {}
    for index, x in enumerate(outputs):
        if not isinstance(x, Tensor):
            continue
        if state.observer is not None:
            state.observer.touch(x)
        if not x.is_floating_point() or _is_among(x, ctx._constant):
            outputs[index] = _unrecorded(x)
        elif _is_among(x, ctx._dirty) and id(x) not in produced:
            writes.set_history(x, (node, index))
            produced[id(x)] = index
        else:
            foreign = x.requires_grad and id(x) not in produced
            if foreign or _is_among(x, inputs) or not x._storage.writable:
                outputs[index] = x = _view_of(x)
            x._set_edge((node, index))
            produced[id(x)] = index
    node.save(ctx._to_save, produced)
    ctx._to_save = ctx._dirty = ctx._constant = ()
    if state.observer is not None:
        state.observer.add_function(node)


class _FunctionNode(Node):
    """`inputs` holds all saved tensors, and `produced` says which output each one is, if any."""

    __slots__ = ("ctx", "function", "output_specs", "produced")
    custom = True

    def __init__(
        self,
        function: type[Function],
        ctx: FunctionCtx,
        edges: Sequence[Edge | None],
        input_specs: list[Spec | None],
    ) -> None:
        self._begin(edges)
        self.function, self.ctx, self.input_specs = function, ctx, input_specs
        self.inputs, self.outputs = {}, {}
        ctx._node = weakref.ref(self)

    @property
    def title(self) -> str:
        return self.function.__name__

    def name(self) -> str:
        return f"{self.title}Backward"

    def expect(self, output_specs: Sequence[Spec | None]) -> None:
        self.output_specs, self.output_count = output_specs, len(output_specs)

    def save(self, tensors: Sequence[Tensor | None], outputs: Mapping[int, int]) -> None:
        """`outputs` has the index of each of this node's outputs, by its id."""
        self.produced = [outputs.get(id(x)) for x in tensors]
        for at, x in enumerate(tensors):
            edge = None if x is None or id(x) in outputs else x._gradient_edge()
            self.inputs[at] = None if x is None else Saved.of(x, edge)

    def saved_tensors(self) -> tuple[Tensor | None, ...]:
        return tuple(map(self._saved_tensor, range(len(self.produced))))

    def _saved_tensor(self, at: int) -> Tensor | None:
        if (saved := self._unpack(self.inputs, at)) is None:
            return None
        index = self.produced[at]
        return _with_edge(saved, saved._edge if index is None else (self, index))

    def backward(self, grads: Sequence[Tensor | None], wanted: Sequence[bool]) -> list[Any]:
        materialize = self.ctx._materialize_grads
        given = [
            presentable(grad, spec) if spec and (grad is not None or materialize) else None
            for grad, spec in zip(grads, self.output_specs)
        ]
        results = list(as_tuple(_method(self.function, "backward")(self.ctx, *given)))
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


def _with_edge(tensor: Tensor, edge: Edge | None) -> Tensor:
    """The tensor's memory with this history. For a leaf's own memory, that is the leaf."""
    if edge is not None and isinstance(edge[0], Tensor) and edge[0]._storage is tensor._storage:
        return edge[0]
    twin = tensor.detach()
    twin._set_edge(edge)
    return twin


def once_differentiable(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a `backward` that the tape cannot follow, so that differentiating it raises."""

    @functools.wraps(fn)
    def backward(ctx: FunctionCtx, *grads: Any) -> Any:
        with GradMode(False):
            results = as_tuple(fn(ctx, *grads))
        node = ctx._node()
        if not state.grad_enabled or node is None:
            return results
        # The results depend on the function's inputs and on `grads`, in ways that are unknown.
        edges = [*node.edges, *(None if x is None else x._gradient_edge() for x in grads)]
        specs = [*node.input_specs, *(None if x is None else x._spec for x in grads)]
        barrier, outputs = _FunctionNode(_Barrier, FunctionCtx(), edges, specs), list(results)
        vars(barrier.ctx).update(name=node.title)
        _record(barrier, grads, outputs)
        return tuple(outputs)

    return backward


class _Barrier(Function):
    @staticmethod
    def backward(ctx: Any, *grads: Any) -> NoReturn:
        raise RuntimeError(
            f"{ctx.name}: trying to differentiate twice a function that was marked with "
            "@once_differentiable; write its backward with differentiable ops"
        )
