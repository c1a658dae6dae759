"""Normalisations, and the losses and attention, which normalise logits."""

from importlib import import_module
from types import ModuleType

from retape.plugin import Autocast, Sample, hookimpl


@hookimpl
def retape_modules() -> list[ModuleType]:
    names = ("ops", "functions", "loss_ops", "losses", "attention_ops", "attention")
    return [import_module(f"{__name__}.{name}") for name in names]


@hookimpl
def retape_autocast(device_type: str) -> Autocast:
    losses = """
        mse_loss l1_loss huber_loss smooth_l1_loss kl_div nll_loss cross_entropy
        binary_cross_entropy binary_cross_entropy_with_logits
    """
    norms = "layer_norm group_norm rms_norm cosine_similarity" if device_type == "cuda" else ""
    return Autocast(half="scaled_dot_product_attention", float32=losses + norms)


@hookimpl
def retape_samples() -> list[Sample]:
    from retape_normalization.samples import SAMPLES

    return SAMPLES
