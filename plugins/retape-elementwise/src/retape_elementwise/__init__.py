"""Arithmetic, comparisons and activations."""

from importlib import import_module
from types import ModuleType

from retape.plugin import Sample, hookimpl


@hookimpl
def retape_modules() -> list[ModuleType]:
    names = "ops", "functions", "operators", "activation_ops", "activations"
    return [import_module(f"{__name__}.{name}") for name in names]


@hookimpl
def retape_samples() -> list[Sample]:
    from retape_elementwise.activation_samples import ACTIVATION_SAMPLES
    from retape_elementwise.samples import SAMPLES

    return [*SAMPLES, *ACTIVATION_SAMPLES]
