"""Linear algebra: solves, factorisations, eigenvalues and functions of matrices."""

from importlib import import_module
from types import ModuleType

from retape.plugin import Autocast, Sample, hookimpl

_OPS = "errors", "ops", "gradients", "plans"
_FUNCTIONS = (
    "factorizations",
    "solves",
    "determinants",
    "spectra",
    "eigen",
    "powers",
    "products",
    "arranging",
)


@hookimpl
def retape_modules() -> list[ModuleType]:
    names = *_OPS, *_FUNCTIONS, "statistics", "legacy"
    return [import_module(f"{__name__}.{name}") for name in names]


@hookimpl
def retape_autocast(device_type: str) -> Autocast:
    return Autocast(half="vecdot multi_dot", float32="*", widest="cross vdot")


@hookimpl
def retape_samples() -> list[Sample]:
    from retape_linalg.samples import SAMPLES

    return SAMPLES
