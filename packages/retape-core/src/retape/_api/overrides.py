"""Lets a class take over the functions that it is passed to, by `__torch_function__`.

Until a program defines such a subclass of Tensor, methods do not look for one, and functions only
when they have failed.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import threading
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from retape._core import primitives
from retape._core.tensor import Tensor

_LEFT_ALONE = "__init__", "__copy__", "__deepcopy__", "__reduce_ex__", "__hash__", "as_subclass"
_ONLY_LOOK = "dim", "ndimension", "numel", "nelement", "size", "stride", "__len__", "element_size"

has_subclasses = False
_thread = threading.local()


def disabled_function(func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    """As a class's `__torch_function__`, this has its instances treated as plain tensors."""
    with subclasses_disabled():
        return func(*args, **kwargs or {})


@contextlib.contextmanager
def subclasses_disabled() -> Iterator[None]:
    """A `with` block in which instances of subclasses count as plain tensors."""
    before = getattr(_thread, "disabled", False)
    try:
        _thread.disabled = True
        yield
    finally:
        _thread.disabled = before


def overriders(arguments: Iterable[Any]) -> list[Any]:
    """One argument of each class that overrides, with subclasses before their bases."""
    found: list[Any] = []
    for argument in arguments:
        for x in argument if type(argument) in (list, tuple) else (argument,):
            kind = type(x)
            hook = getattr(kind, "__torch_function__", disabled_function)
            if kind is Tensor or hook is disabled_function or kind in map(type, found):
                continue
            if not (isinstance(x, Tensor) and getattr(_thread, "disabled", False)):
                bases = (at for at, other in enumerate(found) if isinstance(x, type(other)))
                found.insert(next(bases, len(found)), x)
    return found


def dispatch(function: Any, found: list[Any], args: Any, kwargs: dict[str, Any]) -> Any:
    kinds = tuple(map(type, found))
    for x in found:
        if (result := x.__torch_function__(function, kinds, args, kwargs)) is not NotImplemented:
            return result
    if function.__name__.startswith("__"):  # Python then tries the reflected operator
        return NotImplemented
    raise TypeError(
        f"{function.__name__}: no implementation found in the __torch_function__ of "
        f"{[kind.__name__ for kind in kinds]}; pass plain tensors"
    )


class _Method:
    """A method that looks for overriders. It equals the function that it has replaced."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self._function = function

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if found := overriders((*args, *kwargs.values())):
            return dispatch(self, found, args, kwargs)
        return self._function(*args, **kwargs)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self._function

    def __hash__(self) -> int:
        return hash(self._function)


def _on_subclass(cls: Any, /, **options: Any) -> None:
    global has_subclasses
    super(Tensor, cls).__init_subclass__(**options)
    if has_subclasses or cls.__torch_function__ is disabled_function:
        return
    has_subclasses = True
    for name, function in list(vars(Tensor).items()):
        is_public = name.startswith("__") or not name.startswith("_")
        if inspect.isfunction(function) and is_public and name not in _LEFT_ALONE + _ONLY_LOOK:
            setattr(Tensor, name, _Method(function))


def _keeping_class(cls: Any, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    """Call the function as for plain tensors, and give its results the subclass."""
    if not all(issubclass(cls, kind) for kind in types):
        return NotImplemented
    given = set(map(id, (*args, *(kwargs or {}).values())))

    def converted(x: Any) -> Any:
        if isinstance(x, tuple | list) and any(isinstance(item, Tensor) for item in x):
            return getattr(x, "_make", type(x))(map(converted, x))
        if not isinstance(x, Tensor) or isinstance(x, cls):
            return x
        if id(x) in given:
            return as_subclass(x, cls)
        x.__class__ = cls if type(x) is Tensor else type(x)
        return x

    return converted(disabled_function(func, types, args, kwargs))


def as_subclass(self: Tensor, cls: type[Tensor]) -> Any:
    """A view of the whole tensor, as an instance of `cls`."""
    if not (isinstance(cls, type) and issubclass(cls, Tensor)):
        raise TypeError(f"as_subclass: expected a subclass of Tensor, got {cls!r}")
    view = primitives.whole_view(self)
    view.__class__ = cls
    return view


def _make_subclass(cls: type[Tensor], data: Tensor, require_grad: bool = False) -> Tensor:
    with subclasses_disabled():
        leaf = data.detach().requires_grad_(require_grad)
    leaf.__class__ = cls
    return leaf


Tensor.__init_subclass__ = classmethod(_on_subclass)  # type: ignore[assignment]
Tensor.__torch_function__ = classmethod(_keeping_class)  # type: ignore[attr-defined]
Tensor._make_subclass = staticmethod(_make_subclass)  # type: ignore[attr-defined]
