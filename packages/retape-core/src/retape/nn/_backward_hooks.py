"""Hooks that see the gradients of a module's outputs and of its positional inputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from retape._core.primitives import filled
from retape._core.tensor import Tensor
from retape.autograd.function import Function

_Grads = tuple[Tensor | None, ...]


class _Tap(Function):
    """The identity, whose gradients all go through one function."""

    @staticmethod
    def forward(ctx: Any, see: Callable[[_Grads], _Grads], *tensors: Tensor) -> Any:
        ctx.see = see
        ctx.set_materialize_grads(False)
        return tensors

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Any:
        return None, *ctx.see(grads)


def _tapped(values: Sequence[Any], see: Callable[[_Grads], _Grads]) -> tuple[Any, ...] | None:
    """`see` gets a gradient for each value, or None. There is no tap if none needs a gradient."""
    places = [at for at, x in enumerate(values) if isinstance(x, Tensor) and x.requires_grad]
    count = len(values)

    def see_all(grads: _Grads) -> _Grads:
        seen = see(tuple(map(dict(zip(places, grads)).get, range(count))))
        return tuple(seen[at] for at in places)

    if not places:
        return None
    tapped = dict(zip(places, _Tap.apply(see_all, *[values[at] for at in places])))
    return tuple(tapped.get(at, x) for at, x in enumerate(values))


class HookedCall:
    """One call of a module that has backward hooks."""

    def __init__(self, module: Any, args: Sequence[Any]) -> None:
        self._module, self._grad_output = module, None
        self._specs = [x._spec if isinstance(x, Tensor) else None for x in args]
        self._before, self._after = (
            [*module._backward_pre_hooks.values()],
            [*module._backward_hooks.values()],
        )
        self._has_inputs = any(isinstance(x, Tensor) and x.requires_grad for x in args)

    def inputs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        return _tapped(args, self._see_inputs) or args

    def outputs(self, result: Any) -> Any:
        tapped = _tapped(result if isinstance(result, tuple) else (result,), self._see_outputs)
        if tapped is None or not isinstance(result, tuple):
            return result if tapped is None else tapped[0]
        return getattr(type(result), "_make", type(result))(tapped)

    def _through(self, hooks: Sequence[Any], grads: _Grads, *more: Any) -> _Grads:
        for hook in hooks:
            if (changed := hook(self._module, grads, *more)) is not None:
                if len(changed) != len(grads):
                    raise RuntimeError(
                        f"{type(self._module).__name__}: a backward hook returned {len(changed)} "
                        f"gradients; return {len(grads)}, or None"
                    )
                grads = tuple(changed)
        return grads

    def _see_outputs(self, grads: _Grads) -> _Grads:
        self._grad_output = grads = self._through(self._before, grads)  # type: ignore[assignment]
        if not self._has_inputs:
            self._see_inputs((None,) * len(self._specs))
        return grads

    def _see_inputs(self, grads: _Grads) -> _Grads:
        """A pass over a derivative's history may come here without passing the outputs."""
        grad_output, self._grad_output = self._grad_output, None
        if grad_output is None:
            return grads
        if self._has_inputs:  # as in PyTorch, each tensor then has a gradient
            grads = tuple(
                filled(spec, 0).clone() if spec and x is None else x
                for x, spec in zip(grads, self._specs)
            )
        return self._through(self._after, grads, grad_output)
