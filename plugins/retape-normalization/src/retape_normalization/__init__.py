"""Normalisations, and the losses and attention, which normalise logits."""

from importlib import import_module
from types import ModuleType

from retape.plugin import Sample, hookimpl


@hookimpl
def retape_modules() -> list[ModuleType]:
    names = ("ops", "functions", "loss_ops", "losses", "attention")
    return [import_module(f"{__name__}.{name}") for name in names]


@hookimpl
def retape_samples() -> list[Sample]:
    from retape_normalization.samples import SAMPLES

    return SAMPLES
