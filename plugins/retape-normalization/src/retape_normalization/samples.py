"""Inputs for the conformance kit."""

from typing import Any

import numpy as np

from retape import Tensor
from retape.nn import functional as F
from retape.plugin import Sample, Values

_IMAGES, _ROWS, _PER_CHANNEL = Values(4, 3, 5, 7), Values(6, 3), Values(3)
_POSITIVE, _CHANCES = Values(3, low=0.5), Values(6, 3, low=0, high=1)
_LABELS, _PIXEL_LABELS = (Values(*n, low=0, high=3, dtype="int64") for n in [(6,), (4, 5, 7)])
_UNSURE = Values(6, 3, low=0.1, high=0.9)
_WEIGHTS = np.array([0.5, 2, 1], "float32")


def _training(x: Values, *affine: Values | None) -> Sample:
    return Sample("F.batch_norm", x, None, None, *affine, training=True)


def running_statistics(x: Tensor, mean: Tensor, var: Tensor) -> tuple[Tensor, ...]:
    running = mean.clone(), var.clone()
    F.batch_norm(x, *running, training=True, momentum=0.25)
    return running


def _expected_running_statistics(x: Any, mean: Any, var: Any) -> tuple[Any, ...]:
    return 0.75 * mean + 0.25 * x.mean(0), 0.75 * var + 0.25 * x.var(0, ddof=1)


_NORMALISATIONS = [
    _training(_IMAGES, _PER_CHANNEL, _PER_CHANNEL),
    _training(_ROWS).full_only(),
    _training(Values(1, 3, 9), _PER_CHANNEL).full_only(),
    _training(Values(2, 1, 3, 4, 5), None, Values(1)).full_only(),
    Sample("F.batch_norm", _IMAGES, _PER_CHANNEL, _POSITIVE, _PER_CHANNEL, _PER_CHANNEL),
    Sample("F.batch_norm", _ROWS, _PER_CHANNEL, _POSITIVE, eps=0.1).full_only(),
    Sample(
        running_statistics, np.arange(18, dtype="float32").reshape(6, 3), _WEIGHTS, _WEIGHTS
    ).against(_expected_running_statistics),
    Sample("F.layer_norm", _IMAGES, (5, 7), Values(5, 7), Values(5, 7)),
    Sample("F.layer_norm", Values(70), (70,)).full_only(),
    Sample("F.group_norm", Values(3, 6, 5), 2, Values(6), Values(6)).full_only(),
    Sample("F.instance_norm", _IMAGES, None, None, _PER_CHANNEL, _PER_CHANNEL).full_only(),
    Sample("F.rms_norm", _IMAGES, (7,), Values(7), 1e-3).full_only(),
    Sample("F.normalize", _ROWS).full_only(),
    Sample("F.cosine_similarity", _ROWS, _CHANCES).full_only(),
    Sample("F.group_norm", _ROWS, 2).raises(RuntimeError, "divisible by num_groups=2"),
    _training(Values(1, 3)).raises(ValueError, "more than 1 value per channel"),
    _training(_ROWS, Values(4)).raises(RuntimeError, r"weight has shape \[4\], .* needs \[3\]"),
    _training(Values(3)).raises(ValueError, r"expected \(batch, channel, ...\), got \[3\]"),
    _training(_PIXEL_LABELS).raises(RuntimeError, "expected floating-point tensors"),
    Sample("F.batch_norm", _ROWS, None, None).raises(RuntimeError, "must both be given"),
    Sample("F.layer_norm", _ROWS, (6,)).raises(RuntimeError, r"normalized_shape=\[6\]"),
]

_LOSSES = [
    Sample("F.cross_entropy", _ROWS, _LABELS),
    Sample(
        "F.cross_entropy", _IMAGES, _PIXEL_LABELS, ignore_index=1, label_smoothing=0.2
    ).full_only(),
    Sample("F.cross_entropy", _ROWS, _CHANCES, _POSITIVE, label_smoothing=0.1),
    Sample("F.cross_entropy", _PER_CHANNEL, np.array(2), reduction="none").full_only(),
    Sample("F.nll_loss", _ROWS, _LABELS, ignore_index=0, reduction="sum").full_only(),
    Sample("F.mse_loss", _ROWS, _CHANCES),
    Sample("F.l1_loss", _ROWS, _CHANCES, reduction="sum").full_only(),
    Sample("F.binary_cross_entropy_with_logits", _ROWS, _CHANCES, pos_weight=_POSITIVE),
    Sample("F.binary_cross_entropy", _UNSURE, _CHANCES).full_only(),
    Sample("F.huber_loss", _ROWS, _CHANCES, delta=0.7).full_only(),
    Sample("F.smooth_l1_loss", _ROWS, _CHANCES, beta=0.7).full_only(),
    Sample("F.kl_div", _ROWS, _UNSURE, reduction="batchmean").full_only(),
    Sample("F.binary_cross_entropy", _ROWS, _CHANCES).raises(RuntimeError, "between 0 and 1"),
    *(
        Sample(name, Values(2, 3), np.array([0, label])).raises(
            IndexError, f"{name[2:]}: Target {label} is out of bounds for 3 classes"
        )
        for name, label in [("F.cross_entropy", 3), ("F.nll_loss", -1)]
    ),
    Sample("F.cross_entropy", _ROWS, Values(6)).raises(RuntimeError, "labels must be int64"),
    Sample("F.cross_entropy", Values(5, 3), _LABELS).raises(ValueError, r"labels of shape \[5\]"),
    Sample("F.nll_loss", _ROWS, _LABELS, Values(4)).raises(RuntimeError, "each of 3 classes"),
    Sample("F.mse_loss", _ROWS, _ROWS, reduction="avg").raises(ValueError, "reduction='avg'"),
    Sample("F.binary_cross_entropy_with_logits", _ROWS, _POSITIVE).raises(ValueError, "same as"),
]

_HEADS = Values(2, 3, 5, 4)
_LONG, _KEYS = Values(1, 2, 66, 2), Values(1, 2, 3, 2)
_ATTENTION = [
    Sample("F.scaled_dot_product_attention", _LONG, _KEYS, _KEYS, is_causal=True).full_only(),
    Sample("F.scaled_dot_product_attention", _HEADS, _HEADS, _HEADS, is_causal=True).full_only(),
    Sample("F.scaled_dot_product_attention", _HEADS, _HEADS, _HEADS, _ROWS).raises(
        RuntimeError, r"attn_mask has shape \[6, 3\]"
    ),
]

SAMPLES = [*_NORMALISATIONS, *_LOSSES, *_ATTENTION]
