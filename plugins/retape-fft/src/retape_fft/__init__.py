"""Fourier transforms, which SciPy computes on the CPU and cuFFT on a GPU."""

from importlib import import_module
from types import ModuleType

from retape.plugin import Autocast, Sample, hookimpl, namespace

namespace("fft", "Discrete Fourier transforms.")


@hookimpl
def retape_modules() -> list[ModuleType]:
    names = "ops", "functions", "frequencies", "short_time"
    return [import_module(f"{__name__}.{name}") for name in names]


@hookimpl
def retape_kernels(device_type: str) -> None:
    if device_type in ("cpu", "cuda"):
        import_module(f"{__name__}.{device_type}")


@hookimpl
def retape_autocast(device_type: str) -> Autocast:
    return Autocast(float32="*")


@hookimpl
def retape_samples() -> list[Sample]:
    from retape_fft.samples import SAMPLES

    return SAMPLES
