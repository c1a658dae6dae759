"""Functions whose gradient the user writes."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from retape._codegen.scalar import as_tuple
from retape._core.state import GradMode, state
from retape._core.tensor import Tensor
from retape._transforms.active import changed
from retape._transforms.batched import Levels, broadcast, levels_of
from retape.autograd._batched_function import BatchedFunctionNode, call_vmap_rule, record_batch
from retape.autograd._function_node import FunctionNode, method_of, record, unrecorded

__all__ = ["Function", "FunctionCtx", "once_differentiable"]


class FunctionCtx:
    """Carries whatever `forward` leaves on it to `backward`."""

    __slots__ = ("__dict__", "_constant", "_dirty", "_for_forward", "_node", "_to_save")
    _materialize_grads = True
    needs_input_grad: tuple[bool, ...]

    def __init__(self) -> None:
        self._to_save: Sequence[Tensor | None] = ()
        self._for_forward: Sequence[Tensor | None] = ()
        self._dirty: Sequence[Tensor] = ()
        self._constant: Sequence[Tensor] = ()
        self._node: Callable[[], FunctionNode | None] = lambda: None

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors until the backward pass, which checks that nothing has written to them."""
        self._to_save = _checked("save_for_backward", tensors)

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        """Keep the tensors that `jvp` finds in `saved_tensors`."""
        self._for_forward = _checked("save_for_forward", tensors)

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


def _checked(name: str, tensors: Sequence[Tensor | None]) -> Sequence[Tensor | None]:
    for index, x in enumerate(tensors):
        if not isinstance(x, Tensor | None):
            raise TypeError(
                f"{name}: argument {index} is a {type(x).__name__}, not a tensor; keep it in an "
                "attribute of ctx"
            )
    return tensors


class Function:
    """Subclasses define the static methods `forward` and `backward`, and are called by `apply`.

    `forward` takes a `ctx` first, unless `setup_context(ctx, inputs, output)` is defined. `vjp` is
    another name for `backward`. Forward mode needs `jvp(ctx, *tangents)`. Under `vmap` they all run
    on batched tensors, unless `vmap(info, in_dims, *args)` gives the outputs and their dimensions.
    """

    forward: Callable[..., Any]
    backward: Callable[..., Any]
    setup_context: Callable[..., Any]
    jvp: Callable[..., Any]
    vmap: Callable[..., Any]
    generate_vmap_rule = False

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
        forward, separate = method_of(cls, "forward"), hasattr(cls, "setup_context")
        if separate or kwargs:
            bound = inspect.signature(forward).bind(*(() if separate else (None,)), *args, **kwargs)
            if separate:
                bound.apply_defaults()
            args, kwargs = bound.args[0 if separate else 1 :], bound.kwargs
        if state.transform is None:
            return _call(cls, args, kwargs)
        if not state.grad_enabled:
            state.transform.refuse_tangents(cls.__name__, args)
        if (levels := levels_of(*args)) and hasattr(cls, "vmap"):
            return _like(*call_vmap_rule(cls, levels[-1], args, kwargs))
        varying = [isinstance(x, Tensor) and x.requires_grad for x in args]
        args = tuple(broadcast(x, levels) if varies else x for x, varies in zip(args, varying))
        with changed(has_tangent=()):  # `jvp` gives the tangents
            return _call(cls, args, kwargs, levels)


def _call(
    function: type[Function], args: Sequence[Any], kwargs: Any, levels: Levels | None = None
) -> Any:
    """Under a transform, `levels` are those of the arguments."""
    edges = [x._gradient_edge() if isinstance(x, Tensor) else None for x in args]
    specs = [x._spec if isinstance(x, Tensor) else None for x in args]
    ctx = FunctionCtx()
    ctx.needs_input_grad = tuple(edge is not None for edge in edges)
    with GradMode(False):
        if hasattr(function, "setup_context"):
            function.setup_context(ctx, args, result := function.forward(*args, **kwargs))
        else:
            result = function.forward(ctx, *args, **kwargs)
    outputs = list(as_tuple(result))
    if not (state.grad_enabled and any(edges)):
        outputs = [unrecorded(x) if isinstance(x, Tensor) else x for x in outputs]
    elif levels is not None and levels_of(*args, *outputs):
        record_batch(BatchedFunctionNode(function, ctx, edges, specs, levels), args, outputs)
    else:
        record(FunctionNode(function, ctx, edges, specs), args, outputs)
    return _like(result, outputs)


def _like(result: Any, outputs: Sequence[Any]) -> Any:
    if not isinstance(result, tuple):
        return outputs[0]
    return getattr(type(result), "_make", tuple)(outputs)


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
        barrier, outputs = FunctionNode(_Barrier, FunctionCtx(), edges, specs), list(results)
        vars(barrier.ctx).update(name=node.title)
        record(barrier, grads, outputs)
        return tuple(outputs)

    return backward


class _Barrier(Function):
    @staticmethod
    def backward(ctx: Any, *grads: Any) -> NoReturn:
        raise RuntimeError(
            f"{ctx.name}: trying to differentiate twice a function that was marked with "
            "@once_differentiable; write its backward with differentiable ops"
        )
