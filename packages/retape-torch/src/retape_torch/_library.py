"""`torch.library`'s operators written in Python, as `Function`s under `torch.ops`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from retape.autograd import Function
from retape_torch._absent import Package


def _load_library(path: str) -> None:
    raise OSError(f"retape cannot load {path}, whose operators are compiled for PyTorch")


ops = SimpleNamespace(aten=Package("torch.ops.aten"), load_library=_load_library)


class _Operator:
    """A function whose gradient is the one that is registered for it, and not its body's."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self._name, self._function, self.default = name, function, self
        self._backward: Callable[..., Any] = self._refuse
        self._setup: Callable[..., Any] | None = None
        functools.update_wrapper(self, function)

    def _refuse(self, *arguments: Any) -> None:
        raise RuntimeError(f"{self._name} has no gradient; give it one with register_autograd")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        bound = inspect.signature(self._function).bind(*args, **kwargs)
        bound.apply_defaults()
        return _Call.apply(self, bound.kwargs, *bound.args)

    def register_autograd(self, backward: Any, /, *, setup_context: Any = None) -> None:
        self._backward, self._setup = backward, setup_context

    def register_fake(self, function: Any, /) -> Any:
        """Shapes are only ever found by running the operator."""
        return function


class _Call(Function):
    @staticmethod
    def forward(ctx: Any, operator: _Operator, options: dict[str, Any], *inputs: Any) -> Any:
        ctx.operator, output = operator, operator._function(*inputs, **options)
        ctx.needs_input_grad = ctx.needs_input_grad[2:]
        if operator._setup:
            named = {"keyword_only_inputs": options} if options else {}
            operator._setup(ctx=ctx, inputs=inputs, output=output, **named)
        return output

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        found = ctx.operator._backward(ctx, *grads)
        return None, None, *(found if isinstance(found, tuple) else (found,))


def custom_op(name: str, fn: Any = None, /, **traits: Any) -> Any:
    """Make `fn` the operator "namespace::name". It may be a decorator."""
    if fn is None:
        return functools.partial(custom_op, name)
    home, _, own = name.partition("::")
    setattr(vars(ops).setdefault(home, SimpleNamespace()), own, operator := _Operator(name, fn))
    return operator


def _found(op: Any) -> Any:
    return functools.reduce(getattr, op.split("::"), ops) if isinstance(op, str) else op


def register_fake(op: Any, func: Any = None, /, **options: Any) -> Any:
    return _found(op).register_fake if func is None else func


def register_autograd(op: Any, backward: Any, /, *, setup_context: Any = None) -> None:
    _found(op).register_autograd(backward, setup_context=setup_context)
