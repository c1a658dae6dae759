"""Reductions, softmax and sorting."""

from importlib import import_module
from types import ModuleType

from retape.plugin import Autocast, Sample, hookimpl

_MODULES = ("ops", "products", "ordering", "functions", "choices")


@hookimpl
def retape_modules() -> list[ModuleType]:
    return [import_module(f"{__name__}.{name}") for name in _MODULES]


@hookimpl
def retape_kernels(device_type: str) -> None:
    if device_type in ("cpu", "cuda"):
        import_module(f"{__name__}.{device_type}")


@hookimpl
def retape_autocast(device_type: str) -> Autocast:
    if device_type == "cpu":
        return Autocast(float32="prod trace")
    sums = "sum cumsum prod cumprod norm vector_norm softmax log_softmax logsumexp"
    return Autocast(float32=sums)


@hookimpl
def retape_samples() -> list[Sample]:
    from retape_reductions.samples import SAMPLES

    return SAMPLES
