"""Functions, layers and optimizers that are made up of other plugins' ops and kernels."""

from importlib import import_module
from types import ModuleType

from retape.plugin import Autocast, Sample, hookimpl

_MODULES = (
    *("aliases", "elements", "statistics", "arranging", "products"),
    *("activations", "images", "losses", "bags", "layers"),
    *("packing", "recurrence", "recurrent", "transformer", "parametrize", "weight_norms"),
    "parameters",
    *("optimizers", "classic_optimizers", "schedules", "averaging", "scaling", "testing"),
)


@hookimpl
def retape_modules() -> list[ModuleType]:
    return [import_module(f"{__name__}.{name}") for name in _MODULES]


@hookimpl
def retape_autocast(device_type: str) -> Autocast:
    losses = "cosine_embedding_loss margin_ranking_loss poisson_nll_loss triplet_margin_loss"
    if device_type == "cpu":
        others = "max_unpool1d max_unpool2d max_unpool3d quantile nanquantile"
        return Autocast(half="prelu", float32=f"{losses} {others}", widest="addmv addr bilinear")
    return Autocast(half="prelu addmv addr", float32=losses, widest="bilinear")


@hookimpl
def retape_samples() -> list[Sample]:
    from retape_composites.samples import SAMPLES

    return SAMPLES
