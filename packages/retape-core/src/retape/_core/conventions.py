"""What PyTorch accepts across whole families of functions, written once for all plugins."""

from __future__ import annotations

import functools
import inspect
import warnings
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from retape._core.tensor import Tensor

_F = TypeVar("_F", bound=Callable[..., Any])
_PLAIN_DATA = (int, float, str, list, tuple, np.ndarray, np.generic, type(None))
_NUMPY_NAMES = {"axis": "dim", "keepdims": "keepdim"}


def as_method(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    code = inspect.unwrap(function).__code__
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    if "dim" in parameters and "axis" not in parameters:
        return _taking_numpy_names(name, function)
    return taking_old_reductions(function) if "reduction" in parameters else function


def as_function(module: str, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Also takes `out`, and gives a clear error for plain data in a tensor's place."""
    function = as_method(name, function)

    @functools.wraps(function)
    def public(*args: Any, out: Any = None, **kwargs: Any) -> Any:
        try:
            result = function(*args, **kwargs)
        except AttributeError as error:
            given = error.name and any(x is error.obj for x in (*args, *kwargs.values()))
            if not given or not isinstance(error.obj, _PLAIN_DATA):
                raise
            raise TypeError(
                f"{name}: expected a Tensor, got {type(error.obj).__name__}; "
                "convert it with retape.tensor()"
            ) from error
        return result if out is None else _written(name, result, out)

    public.__module__ = module  # where pickle finds it
    public.__name__ = public.__qualname__ = name
    return public


def _taking_numpy_names(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def renaming(*args: Any, **kwargs: Any) -> Any:
        for alias in kwargs and kwargs.keys() & _NUMPY_NAMES:
            if _NUMPY_NAMES[alias] in kwargs:
                raise TypeError(f"{name}: got both {alias} and {_NUMPY_NAMES[alias]}; pass one")
            kwargs[_NUMPY_NAMES[alias]] = kwargs.pop(alias)
        return function(*args, **kwargs)

    return renaming


def taking_old_reductions(function: _F) -> _F:
    """A loss also takes the keywords `size_average` and `reduce`, in place of `reduction`."""

    @functools.wraps(function)
    def translating(*args: Any, size_average: Any = None, reduce: Any = None, **kwargs: Any) -> Any:
        if size_average is not None or reduce is not None:
            combined = "mean" if size_average is None or size_average else "sum"
            kwargs["reduction"] = combined if reduce is None or reduce else "none"
            warnings.warn(
                f"size_average and reduce are outdated; use reduction={kwargs['reduction']!r}",
                stacklevel=2,
            )
        return function(*args, **kwargs)

    return cast(_F, translating)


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
