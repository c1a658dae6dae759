"""What the functions of this plugin do alike with their arguments and results."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import retape
from retape import Tensor
from retape.plugin import Op, check_tensors, dimension, dimensions, export, reshaped

Axes = int | Sequence[int] | None
Dims = tuple[int, ...]
_F = TypeVar("_F", bound=Callable[..., Any])


def public(*places: str) -> Callable[[_F], _F]:
    """Export a function, with a check that its first argument is a tensor."""

    def declare(function: _F) -> _F:
        name = function.__name__

        @functools.wraps(function)
        def checked(input: Tensor, *args: Any, **kwargs: Any) -> Any:
            if type(input) is not Tensor:
                check_tensors(name, input)
            return function(input, *args, **kwargs)

        return cast("_F", export(*places or ("retape", "Tensor"))(checked))

    return declare


def some_dims(name: str, x: Tensor, dim: Axes) -> Dims:
    """The dimensions to reduce, in order. None and an empty sequence mean all of them."""
    listed = () if dim is None else dimensions(name, dim, x.ndim)
    return tuple(sorted(listed) if listed and x.ndim else range(x.ndim))


def one_dim(name: str, x: Tensor, dim: int | None) -> Dims:
    """As `some_dims`, for a function that takes a single dimension."""
    return some_dims(name, x, dim if dim is None else dimension(name, dim, x.ndim))


def check_inhabited(name: str, x: Tensor, dim: Axes, dims: Dims) -> None:
    """Refuse to choose from nothing."""
    if 0 in x.shape and (empty := [d for d in dims if x.shape[d] == 0]):
        error = RuntimeError if dim is None and not name.startswith("arg") else IndexError
        raise error(
            f"{name}: dimension {empty[0]} of shape {list(x.shape)} has no element to choose; "
            "reduce only along dimensions of non-zero size"
        )


def total_dtype(x: Tensor, dtype: retape.dtype | None) -> retape.dtype:
    """Sums and products of integers and bools are int64, unless `dtype` says otherwise."""
    if dtype is None:
        return x.dtype if x.dtype.is_floating_point or x.dtype.is_complex else retape.int64
    return dtype if isinstance(dtype, retape.dtype) else retape.empty((), dtype=dtype).dtype


def dropped(result: Tensor, dims: Dims, keepdim: bool) -> Tensor:
    """A fresh result without the reduced dimensions, unless `keepdim`."""
    if not isinstance(keepdim, bool):
        raise TypeError(f"keepdim must be a bool, not {keepdim!r}; list dimensions in one tuple")
    if keepdim or not dims:
        return result
    return reshaped(result, [size for dim, size in enumerate(result.shape) if dim not in dims])


def reduce(op: Op, x: Tensor, dims: Dims, keepdim: bool, **attributes: Any) -> Tensor:
    return dropped(op(x, dims=dims, **attributes), dims, keepdim)
