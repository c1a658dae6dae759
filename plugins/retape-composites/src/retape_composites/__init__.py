"""Functions and layers that need no kernel of their own, as other plugins' ops make them up."""

from importlib import import_module
from types import ModuleType

from retape.plugin import Sample, hookimpl

_MODULES = (
    *("aliases", "elements", "statistics", "arranging", "products"),
    *("activations", "images", "losses", "bags", "layers"),
    *("packing", "recurrent", "transformer", "parametrize", "weight_norms"),
    *("schedules", "averaging", "testing"),
)


@hookimpl
def retape_modules() -> list[ModuleType]:
    return [import_module(f"{__name__}.{name}") for name in _MODULES]


@hookimpl
def retape_samples() -> list[Sample]:
    from retape_composites.samples import SAMPLES

    return SAMPLES
