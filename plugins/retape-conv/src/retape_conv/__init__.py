"""Convolution in one to three dimensions, as contractions."""

from importlib import import_module
from types import ModuleType

from retape.plugin import Autocast, Sample, hookimpl


@hookimpl
def retape_modules() -> list[ModuleType]:
    names = "ops", "batching", "plans", "functions"
    return [import_module(f"{__name__}.{name}") for name in names]


@hookimpl
def retape_autocast(device_type: str) -> Autocast:
    return Autocast(half="*")


@hookimpl
def retape_samples() -> list[Sample]:
    from retape_conv.samples import SAMPLES

    return SAMPLES
