"""Collectives between processes, over MPI and NCCL."""

from importlib import import_module
from types import ModuleType

from retape.plugin import Sample, hookimpl


@hookimpl
def retape_modules() -> list[ModuleType]:
    import_module(f"{__name__}.launch").adopt_environment()
    names = "ops", "plans", "groups", "functions", "differentiable", "objects", "sync_batch_norm"
    return [import_module(f"{__name__}.{name}") for name in names]


@hookimpl
def retape_samples() -> list[Sample]:
    from retape_collectives.samples import SAMPLES

    return SAMPLES
