"""Seeded random numbers."""

from importlib import import_module
from types import ModuleType

from retape.plugin import Sample, hookimpl


@hookimpl
def retape_modules() -> list[ModuleType]:
    names = ("ops", "generators", "functions", "categories", "quasirandom")
    return [import_module(f"{__name__}.{name}") for name in names]


@hookimpl
def retape_samples() -> list[Sample]:
    from retape_random.samples import SAMPLES

    return SAMPLES
