"""What PyTorch accepts across whole families of functions, written once for all plugins."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import CodeType
from typing import Any, TypeVar, cast

from retape._api import overrides
from retape._api.diagnosis import explain
from retape._core.origins import warn
from retape._core.tensor import Tensor

_F = TypeVar("_F", bound=Callable[..., Any])
_NUMPY_NAMES = {"axis": "dim", "keepdims": "keepdim"}


def as_method(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Also takes NumPy's names for `dim` and `keepdim`, and explains its failures."""
    parameters = _parameters(function)
    is_operator = name.startswith("_") and name != "__init__"
    if is_operator or len(parameters) == 1:  # these check what they take, and must be quick
        return function
    name, aliases = name.replace("__init__", "Tensor"), _aliases(parameters)

    @functools.wraps(function)
    def method(*args: Any, **kwargs: Any) -> Any:
        if kwargs and aliases:
            _rename(name, kwargs, aliases)
        try:
            return function(*args, **kwargs)
        except Exception as error:
            if found := overrides.overriders((*args, *kwargs.values())):
                return overrides.dispatch(method, found, args, kwargs)
            explain(error, name, function, args, kwargs)
            raise

    return method


def as_function(module: str, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """As `as_method`, and also takes `out`."""
    parameters = _parameters(function)
    aliases = _aliases(parameters)
    is_factory = "device" in parameters and "requires_grad" in parameters
    if "reduction" in parameters:
        function = taking_old_reductions(function)

    @functools.wraps(function)
    def public(*args: Any, **kwargs: Any) -> Any:
        if overrides.has_subclasses and (found := overrides.overriders((*args, *kwargs.values()))):
            return overrides.dispatch(public, found, args, kwargs)
        out = kwargs.pop("out", None) if kwargs else None
        if kwargs and aliases:
            _rename(name, kwargs, aliases)
        if is_factory and isinstance(out, Tensor):
            kwargs = _placed_like(out, args, kwargs)
        try:
            result = function(*args, **kwargs)
        except Exception as error:
            if found := overrides.overriders((*args, *kwargs.values())):
                given = kwargs if out is None else kwargs | {"out": out}
                return overrides.dispatch(public, found, args, given)
            explain(error, name, function, args, kwargs)
            raise
        return result if out is None else _written(name, result, out)

    public.__module__ = module  # where pickle finds it
    public.__name__ = public.__qualname__ = name
    return public


def _parameters(function: Callable[..., Any]) -> tuple[str, ...]:
    """As `inspect.signature` would list them, which is too slow for import time."""
    code: CodeType = inspect.unwrap(function).__code__
    starred = bool(code.co_flags & inspect.CO_VARARGS)
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + starred]


def _aliases(parameters: tuple[str, ...]) -> dict[str, str]:
    return _NUMPY_NAMES if "dim" in parameters and "axis" not in parameters else {}


def _rename(name: str, kwargs: dict[str, Any], aliases: dict[str, str]) -> None:
    for alias in kwargs.keys() & aliases:
        if aliases[alias] in kwargs:
            raise TypeError(f"{name}: got both {alias} and {aliases[alias]}; pass one")
        kwargs[aliases[alias]] = kwargs.pop(alias)


def taking_old_reductions(function: _F) -> _F:
    """A loss also takes the keywords `size_average` and `reduce`, in place of `reduction`."""

    @functools.wraps(function)
    def translating(*args: Any, size_average: Any = None, reduce: Any = None, **kwargs: Any) -> Any:
        if size_average is not None or reduce is not None:
            combined = "mean" if size_average is None or size_average else "sum"
            kwargs["reduction"] = combined if reduce is None or reduce else "none"
            warn(f"size_average and reduce are outdated; use reduction={kwargs['reduction']!r}")
        return function(*args, **kwargs)

    return cast(_F, translating)


def _placed_like(out: Tensor, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """A tensor made from numbers alone is made in the dtype and on the device of its `out`."""
    if any(isinstance(value, Tensor) for value in (*args, *kwargs.values())):
        return kwargs
    return {"dtype": out.dtype, "device": out.device} | kwargs


def _written(name: str, result: Any, out: Any) -> Any:
    """`out`, after the result has been copied there. An empty one takes the result's shape."""
    if isinstance(result, tuple) and isinstance(out, tuple | list) and len(out) == len(result):
        parts = [_written(name, *pair) for pair in zip(result, out)]
        return type(result)(parts) if type(result) is tuple else type(result)(*parts)
    if not isinstance(result, Tensor) or not isinstance(out, Tensor):
        raise TypeError(f"{name}: out must have a Tensor for each result, got {type(out).__name__}")
    if result.requires_grad:
        raise RuntimeError(f"{name}: out= cannot be differentiated; use the returned tensor")
    fits = out.shape == result.shape or not out.numel()
    if not fits or out.device != result.device or result.dtype._kind > out.dtype._kind:
        raise RuntimeError(
            f"{name}: the result, {result._spec}, does not fit in out, {out._spec}; "
            "use the returned tensor"
        )
    if out.shape != result.shape:
        out.data = out.new_empty(result.shape)
    return out.copy_(result)
