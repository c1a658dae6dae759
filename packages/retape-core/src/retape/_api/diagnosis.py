"""Explains a call that has failed, from its function's annotations.

Nothing here runs until there is an exception, so functions need no checks of their own for
arguments of the wrong type, and valid calls pay for none.
"""

from __future__ import annotations

import functools
import inspect
import re
import reprlib
import traceback
import types
import typing
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from retape._core.origins import is_library, is_retape, package_of
from retape._core.tensor import Tensor
from retape._runtime.device import device
from retape._runtime.dtypes import dtype

_F = TypeVar("_F", bound=Callable[..., Any])
_NOUNS = {
    type(None): "None",
    bool: "a bool",
    int: "an integer",
    float: "a number",
    str: "a string",
    dtype: "a dtype such as retape.float32",
}


def explained(function: _F) -> _F:
    """Apply `explain` to a function's failures. A constructor's are in the name of its class."""

    @functools.wraps(function)
    def explaining(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            named = type(args[0]) if function.__name__ == "__init__" else function
            explain(error, named.__name__, function, args, kwargs)
            raise

    return cast(_F, explaining)


def explain(
    error: Exception,
    name: str,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
) -> None:
    """Raise a better error than an obscure one, if an argument is to blame; or give it `name`."""
    author = re.match(r"(\w+): |", str(error))[1]  # type: ignore[index]
    if author == name or (author and type(error) is not TypeError):
        return
    frames = traceback.walk_tb(error.__traceback__)
    modules = [frame.f_globals.get("__name__", "") for frame, _ in frames]
    own = package_of(function.__module__)
    if not all(is_library(module) or package_of(module) == own for module in modules):
        return  # it comes from a hook or a closure of the user's
    try:
        given = list(_annotated(function, args, kwargs))
    except (NameError, TypeError):  # the annotations are unusable, or Python has said it all
        return
    for parameter, value, hint in given:
        if not _fits(value, hint):
            remedy = "; convert it with retape.tensor()" * (hint is Tensor)
            raise TypeError(
                f"{name}: expected {_noun(hint)}, got {_described(value)} for {parameter}{remedy}"
            ) from error
    for parameter, value, _ in given:
        if isinstance(error, OverflowError) and _is_huge(value):
            raise OverflowError(
                f"{name}: {parameter}={reprlib.repr(value)} is too large; use a smaller value"
            ) from error
    plain = type(error) in (RuntimeError, TypeError, ValueError)
    if plain and not author and is_retape(modules[-1]):
        error.args = (f"{name}: {error}",)  # shared checks do not know who is calling


def _annotated(
    function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> Iterator[tuple[str, Any, Any]]:
    """Each argument, between its parameter's name and its annotation."""
    signature = inspect.signature(function)
    hints, bound = typing.get_type_hints(function), signature.bind(*args, **kwargs)
    for name, value in bound.arguments.items():
        parameter, hint = signature.parameters[name], hints.get(name, Any)
        if parameter.kind is parameter.VAR_KEYWORD:
            yield from ((key, item, hint) for key, item in value.items())
        elif parameter.kind is parameter.VAR_POSITIONAL:
            yield from ((name, item, hint) for item in value)
        else:
            yield name, value, hint


def _fits(value: Any, hint: Any) -> bool:
    """Lenient where functions are: a single element is a number, and an integer is a shape."""
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return any(_fits(value, part) for part in parts)
    if origin in (Sequence, tuple):
        if isinstance(value, list | tuple | range):
            return all(_fits(item, parts[0]) for item in value)
        return origin is Sequence and parts[0] is int and _fits(value, int)
    if origin is Iterable:
        return isinstance(value, Iterable)
    if hint in (bool, int, float):
        if isinstance(value, Tensor):
            return value.numel() == 1 and not (hint is int and value.is_floating_point())
        whole = isinstance(value, int | np.integer | np.bool_)
        return whole or (hint is float and isinstance(value, float | np.floating))
    if hint is dtype and any(value is kind for kind in (bool, int, float)):
        return True
    kind = origin or hint
    return kind is Any or not isinstance(kind, type) or isinstance(value, kind)


def _noun(hint: Any) -> str:
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        implied = {bool, int} if float in parts else {str, int} if device in parts else set()
        return " or ".join(dict.fromkeys(_noun(part) for part in parts if part not in implied))
    if origin in (Sequence, tuple):
        return f"a sequence with {_noun(parts[0])} in each place"
    word = (origin or hint).__name__
    return _NOUNS.get(hint) or f"{'an' if word[0] in 'AEIOU' else 'a'} {word}"


def _described(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"a {value.dtype.name} Tensor of shape {list(value.shape)}"
    kind = type(value).__name__
    shown = isinstance(value, int | float | str | list | tuple)
    return f"{kind} {reprlib.repr(value)}" if shown else "None" if value is None else kind


def _is_huge(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_is_huge, value))
    return isinstance(value, int | float) and abs(value) >= 2**31
