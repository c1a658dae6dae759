"""Gradients, and products of a Jacobian with a vector."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from retape._core import primitives
from retape._core.state import GradMode, state
from retape._core.tensor import Tensor
from retape.func._evaluation import Argnums, Evaluation

_Function = Callable[..., Any]


def _gradient(name: str, call: Evaluation) -> Any:
    y = call.outputs.of(call.outputs.tensors)
    if not isinstance(y, Tensor) or y.ndim:
        found = f"shape {list(y.shape)}" if isinstance(y, Tensor) else f"a {type(y).__name__}"
        raise RuntimeError(
            f"{name}: the function must return a scalar Tensor, not {found}; sum it, or use "
            "has_aux=True, vjp or jacrev"
        )
    found_by_input = call.linear.pullback([y], once=True)([primitives.filled(y._spec, 1)])
    return call.inputs.of(call.inputs.filled(found_by_input))


def grad(func: _Function, argnums: Argnums = 0, has_aux: bool = False) -> _Function:
    """A function that gives the gradient of the scalar `func` by the arguments in `argnums`.

    With `has_aux`, `func` returns `(output, aux)`, and the new function `(gradient, aux)`.
    """

    @functools.wraps(func, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        call = Evaluation("grad", func, args, kwargs, argnums, has_aux=has_aux)
        aux, found = call.aux(), _gradient("grad", call)
        return (found, *aux) if has_aux else found

    return gradient


def grad_and_value(func: _Function, argnums: Argnums = 0, has_aux: bool = False) -> _Function:
    """As `grad`, but the new function gives the gradient and then all that `func` returns."""

    @functools.wraps(func, updated=())
    def both(*args: Any, **kwargs: Any) -> Any:
        call = Evaluation("grad_and_value", func, args, kwargs, argnums, has_aux=has_aux)
        returned = (call.value(), *call.aux()) if has_aux else call.value()
        return _gradient("grad_and_value", call), returned

    return both


def _at(name: str, func: _Function, primals: Any, **options: bool) -> Evaluation:
    if not isinstance(primals, tuple) or not primals:
        raise RuntimeError(f"{name}: the primals must be a tuple of at least one, as in (x,)")
    return Evaluation(name, func, primals, {}, tuple(range(len(primals))), **options)


def vjp(func: _Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`func(*primals)`, and a function from its cotangents to a tuple of the primals'."""
    call = _at("vjp", func, primals, has_aux=has_aux)
    pull = call.linear.pullback(call.outputs.tensors)

    def pullback(
        cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None
    ) -> Any:
        with GradMode(state.grad_enabled if create_graph is None else create_graph):
            found = pull(call.outputs.matching("cotangents", cotangents))
        return call.inputs.of(call.inputs.filled(found))

    return call.value(), pullback, *call.aux()


def jvp(
    func: _Function, primals: Any, tangents: Any, *, strict: bool = False, has_aux: bool = False
) -> tuple[Any, ...]:
    """`func(*primals)`, and its derivative along `tangents`.

    With `strict`, an output that does not depend on the primals is an error, and not zero.
    """
    call = _at("jvp", func, primals, has_aux=has_aux, forward=True)
    directions = call.inputs.matching("tangents", tangents)
    found = call.linear.pushforward(call.outputs.tensors)(directions)
    if strict and not all(map(call.linear.reaches, call.outputs.tensors)):
        raise RuntimeError("jvp: an output is independent of the primals; pass strict=False")
    return call.value(), call.outputs.of(call.outputs.filled(found)), *call.aux()


def linearize(func: _Function, *primals: Any) -> tuple[Any, _Function]:
    """`func(*primals)`, and a function from tangents to its derivative along them."""
    call = _at("linearize", func, primals, has_aux=False, forward=True)
    push = call.linear.pushforward(call.outputs.tensors)

    def pushforward(*tangents: Any) -> Any:
        found = push(call.inputs.matching("tangents", tangents))
        return call.outputs.of(call.outputs.filled(found))

    return call.value(), pushforward
