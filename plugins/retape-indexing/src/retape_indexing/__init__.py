"""Indexing, gathering and joining."""

from importlib import import_module
from types import ModuleType

from retape.plugin import Autocast, Sample, hookimpl

_MODULES = (
    *("ops", "functions", "subscripts", "arranging", "padding", "embeddings", "messages"),
    *("stacking", "grids", "searching", "segments", "calculus", "sampling", "batching", "masking"),
)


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
        return Autocast(float32="grid_sample", widest="index_copy")
    return Autocast(widest="grid_sample index_put scatter_add")


@hookimpl
def retape_samples() -> list[Sample]:
    from retape_indexing.samples import SAMPLES
    from retape_indexing.science_samples import SCIENCE_SAMPLES

    return [*SAMPLES, *SCIENCE_SAMPLES]
