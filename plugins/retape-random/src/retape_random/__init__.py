"""Seeded random numbers."""

from importlib import import_module
from types import ModuleType

from retape.plugin import hookimpl


@hookimpl
def retape_modules() -> list[ModuleType]:
    return [import_module(f"{__name__}.{name}") for name in ("ops", "generators", "functions")]
