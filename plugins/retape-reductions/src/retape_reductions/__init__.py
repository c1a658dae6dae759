"""Reductions, softmax and sorting."""

from importlib import import_module
from types import ModuleType

from retape.plugin import hookimpl

_MODULES = ("ops", "products", "functions", "choices")


@hookimpl
def retape_modules() -> list[ModuleType]:
    return [import_module(f"{__name__}.{name}") for name in _MODULES]
