"""Stand-ins for the names of absent plugins, which say what to install.

With every plugin present there are none, so looking up a name costs nothing extra.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import ModuleType
from typing import NoReturn

from retape._core.tensor import Tensor


class AbsentPluginError(AttributeError):
    """An AttributeError, so that `hasattr` says False."""


class AbsentMethod:
    def __init__(self, message: str) -> None:
        self.message = message

    def __get__(self, tensor: object, owner: type) -> Callable[..., NoReturn]:
        raise AbsentPluginError(self.message)


class _AbsentOperator(AbsentMethod):
    """Refuses when called, since Python would replace an AttributeError by its own message."""

    def __get__(self, tensor: object, owner: type) -> Callable[..., NoReturn]:
        return self._refuse

    def _refuse(self, *operands: object) -> NoReturn:
        raise TypeError(self.message)


def explain_methods(remedies: Mapping[str, str]) -> None:
    for name, remedy in remedies.items():
        kind = _AbsentOperator if name.startswith("__") else AbsentMethod
        setattr(Tensor, name, kind(f"Tensor.{name} {remedy}"))


def explain_functions(module: ModuleType, remedies: Mapping[str, str]) -> None:
    def __getattr__(name: str) -> NoReturn:
        if name in remedies:
            raise AbsentPluginError(f"{module.__name__}.{name} {remedies[name]}")
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

    vars(module)["__getattr__"] = __getattr__
