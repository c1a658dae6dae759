"""Probability distributions, their transforms, and the divergences between them."""

from importlib import import_module
from types import ModuleType

from retape.plugin import Sample, hookimpl, namespace

namespace("distributions", "Probability distributions.")
namespace("distributions.constraints", "The sets that parameters and samples lie in.")
namespace("distributions.transforms", "Maps of samples, with their inverses and Jacobians.")
namespace("distributions.utils", "Helpers for writing a distribution.")

_PARTS = "ops", "utils", "constraints", "transforms", "bijections", "distribution"
_FAMILIES = "location_scale", "positive", "proportions", "discrete", "multivariate", "composite"


@hookimpl
def retape_modules() -> list[ModuleType]:
    return [import_module(f"{__name__}.{name}") for name in (*_PARTS, *_FAMILIES, "divergences")]


@hookimpl
def retape_samples() -> list[Sample]:
    from retape_distributions.samples import SAMPLES

    return SAMPLES
