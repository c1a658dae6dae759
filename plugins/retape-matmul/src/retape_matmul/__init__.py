"""Matrix products, and the contraction that convolution is built on too."""

from importlib import import_module
from types import ModuleType

from retape.plugin import Autocast, Sample, hookimpl


@hookimpl
def retape_modules() -> list[ModuleType]:
    names = "ops", "batching", "functions", "einsum"
    return [import_module(f"{__name__}.{name}") for name in names]


@hookimpl
def retape_autocast(device_type: str) -> Autocast:
    products = "linear matmul __matmul__ mm bmm addmm baddbmm"
    if device_type == "cpu":
        return Autocast(half=products)
    return Autocast(half=f"{products} mv einsum", widest="dot tensordot")


@hookimpl
def retape_samples() -> list[Sample]:
    from retape_matmul.samples import SAMPLES

    return SAMPLES
