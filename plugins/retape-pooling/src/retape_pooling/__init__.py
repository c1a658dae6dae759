"""Max, average and adaptive pooling, and interpolation."""

from importlib import import_module
from types import ModuleType

from retape.plugin import Autocast, Sample, hookimpl


@hookimpl
def retape_modules() -> list[ModuleType]:
    names = "ops", "batching", "functions", "resampling"
    return [import_module(f"{__name__}.{name}") for name in names]


@hookimpl
def retape_kernels(device_type: str) -> None:
    if device_type in ("cpu", "cuda"):
        import_module(f"{__name__}.{device_type}")


@hookimpl
def retape_autocast(device_type: str) -> Autocast:
    on_cpu = "avg_pool3d adaptive_avg_pool3d"
    if device_type == "cpu":
        return Autocast(float32=on_cpu, widest="interpolate")
    return Autocast(float32="interpolate")


@hookimpl
def retape_samples() -> list[Sample]:
    from retape_pooling.samples import SAMPLES

    return SAMPLES
