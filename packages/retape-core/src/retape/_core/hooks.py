"""The user's functions that see a gradient on its way, and the tensors that keep theirs."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from retape._core.tensor import Edge, Tensor
    from retape._runtime.spec import Spec


class RemovableHandle:
    """Takes a hook off again, on `remove()` or at the end of a `with` block."""

    def __init__(self, hooks: dict[RemovableHandle, Any], hook: Callable[..., Any]) -> None:
        self._hooks = hooks
        hooks[self] = hook

    def remove(self) -> None:
        self._hooks.pop(self, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def add_hook(
    hooks: dict[RemovableHandle, Any], hook: Callable[..., Any], prepend: bool = False
) -> RemovableHandle:
    """Put `hook` after the others, or before them."""
    earlier, handle = list(hooks), RemovableHandle(hooks, hook)
    for other in earlier if prepend else ():
        hooks[other] = hooks.pop(other)
    return handle


def changed_arguments(name: str, returned: object) -> tuple[Any, Any]:
    """The `(args, kwargs)` that a hook before the method `name` has returned."""
    if not isinstance(returned, tuple) or len(returned) != 2:
        raise RuntimeError(
            f"{name}: a pre-hook returned {returned!r}; return None or a pair (args, kwargs)"
        )
    return returned


class Hooks:
    """What waits for the gradient at one edge, which is like `spec`."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.functions: dict[RemovableHandle, Callable[..., Any]] = {}
        self.retainer: Callable[[], Tensor | None] = lambda: None

    @staticmethod
    def at(edge: Edge, spec: Spec) -> Hooks:
        owner, index = edge
        if owner._hooks is None:
            owner._hooks = {}
        hooks = owner._hooks.setdefault(index, Hooks(spec))
        hooks.spec = spec
        return hooks

    @staticmethod
    def of(tensor: Tensor) -> Hooks:
        """Those of a tensor that requires grad."""
        return Hooks.at(tensor._edge or (tensor, 0), tensor._spec)

    def add(self, hook: Callable[..., Any]) -> RemovableHandle:
        return RemovableHandle(self.functions, hook)

    def run(self, grad: Tensor) -> Tensor:
        for hook in list(self.functions.values()):
            if (changed := hook(grad)) is not None:
                _check_replacement(hook, grad, changed)
                grad = changed
        return grad


def _check_replacement(hook: Any, grad: Tensor, changed: Any) -> None:
    name = f"the hook {getattr(hook, '__name__', type(hook).__name__)!r}"
    if not hasattr(changed, "_spec"):
        raise TypeError(f"{name} returned a {type(changed).__name__}; return a Tensor or None")
    if changed._spec.like() is not grad._spec.like():
        raise RuntimeError(
            f"{name} has changed a gradient of {grad._spec} to {changed._spec}; "
            "keep its shape, dtype and device"
        )


def retain(tensor: Tensor) -> None:
    """Have a tensor keep the gradient of its present history."""
    Hooks.of(tensor).retainer = weakref.ref(tensor)
    tensor._retains_grad = True
