"""Arithmetic, comparisons and activations."""

from importlib import import_module
from types import ModuleType

from retape.plugin import Autocast, Sample, hookimpl

_MODULES = (
    *("ops", "elementary_ops", "gamma_ops", "gaussian_ops", "bessel_ops", "activation_ops"),
    *("complexes", "functions", "operators", "activations", "special"),
)


@hookimpl
def retape_modules() -> list[ModuleType]:
    return [import_module(f"{__name__}.{name}") for name in _MODULES]


@hookimpl
def retape_autocast(device_type: str) -> Autocast:
    on_cuda = """
        exp expm1 log log2 log10 log1p pow __pow__ __rpow__ reciprocal rsqrt softplus
        acos asin tan cosh sinh erfinv
    """
    return Autocast(float32="polar" if device_type == "cpu" else on_cuda)


@hookimpl
def retape_samples() -> list[Sample]:
    from retape_elementwise.activation_samples import ACTIVATION_SAMPLES
    from retape_elementwise.samples import SAMPLES
    from retape_elementwise.special_samples import SPECIAL_SAMPLES

    return [*SAMPLES, *ACTIVATION_SAMPLES, *SPECIAL_SAMPLES]
