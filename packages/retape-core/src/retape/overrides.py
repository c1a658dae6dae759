"""For functions of your own that should heed `__torch_function__` as retape's do."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from retape._api import overrides as _overrides

__all__ = [
    "handle_torch_function",
    "has_torch_function",
    "has_torch_function_unary",
    "has_torch_function_variadic",
    "is_tensor_like",
]


def has_torch_function(relevant_args: Iterable[Any]) -> bool:
    """Whether one of these overrides functions."""
    return bool(_overrides.overriders(relevant_args))


def has_torch_function_variadic(*relevant_args: Any) -> bool:
    """`has_torch_function` of the arguments."""
    return has_torch_function(relevant_args)


has_torch_function_unary = has_torch_function_variadic


def handle_torch_function(
    public_api: Callable[..., Any], relevant_args: Iterable[Any], *args: Any, **kwargs: Any
) -> Any:
    """Hand the call `public_api(*args, **kwargs)` to those of `relevant_args` that override."""
    return _overrides.dispatch(public_api, _overrides.overriders(relevant_args), args, kwargs)


def is_tensor_like(inp: object) -> bool:
    """Whether it is a tensor, or its class has `__torch_function__`."""
    return hasattr(type(inp), "__torch_function__")
