"""Inputs for the conformance kit."""

import numpy as np

from retape.plugin import Sample, Values

_LINES, _IMAGES, _VOLUMES = Values(2, 3, 41), Values(2, 4, 9, 37), Values(2, 3, 5, 6, 7)
_EDGES = np.array([[[np.nan, 1, np.nan, -np.inf, -np.inf, -np.inf, 2, 2, np.inf]]], "float32")

SAMPLES = [
    Sample("F.max_pool2d", _IMAGES, 3, 2, 1),
    Sample("F.max_pool1d", _LINES, 3, 2, dilation=2, return_indices=True).full_only(),
    Sample("F.max_pool1d", _EDGES, 3, 2, 1, return_indices=True).full_only(),
    Sample("F.max_pool3d", _VOLUMES, (2, 3, 2), 2, (1, 1, 0), ceil_mode=True),
    Sample("F.avg_pool1d", _LINES, 4, 2, 1, count_include_pad=False).full_only(),
    Sample("F.avg_pool2d", _IMAGES, 3, 2, 1, ceil_mode=True),
    Sample("F.avg_pool2d", _IMAGES, 2, divisor_override=-5).full_only(),
    Sample("F.avg_pool3d", _VOLUMES, 3, 2, 1, count_include_pad=False).full_only(),
    Sample("F.adaptive_max_pool1d", _LINES, 6).full_only(),
    Sample("F.adaptive_max_pool2d", _IMAGES, (None, 5), return_indices=True).full_only(),
    Sample("F.adaptive_max_pool3d", _VOLUMES, (2, 7, 3)).full_only(),
    Sample("F.adaptive_avg_pool1d", _LINES, 50).full_only(),
    Sample("F.adaptive_avg_pool2d", _IMAGES, 1),
    Sample("F.adaptive_avg_pool3d", _VOLUMES, (2, None, 3)),
    Sample("F.interpolate", _LINES, scale_factor=1.7).full_only(),
    Sample("F.interpolate", _IMAGES, (13, 20), mode="bilinear").full_only(),
    Sample("F.interpolate", _LINES).raises(ValueError, "either size or scale_factor"),
    Sample("F.interpolate", _IMAGES, 3, mode="cubic").raises(NotImplementedError, "'cubic'"),
    Sample("F.max_pool2d", _IMAGES, 2, padding=2).raises(RuntimeError, "at most half of kernel"),
    Sample("F.max_pool2d", _IMAGES, 10).raises(RuntimeError, "output size is too small"),
    Sample("F.max_pool2d", _IMAGES, 2, 0).raises(RuntimeError, "max_pool2d: stride must be from 1"),
    Sample("F.max_pool2d", _IMAGES, (2, 2, 2)).raises(RuntimeError, "kernel_size: expected one"),
    Sample("F.max_pool1d", _IMAGES, 2).raises(RuntimeError, "a 2-D input or a 3-D batch"),
    Sample("F.avg_pool1d", Values(1, 4, dtype="int32"), 2).raises(RuntimeError, "got int32"),
    Sample("F.avg_pool2d", _IMAGES, 2, divisor_override=0).raises(RuntimeError, "not be zero"),
    Sample("F.adaptive_avg_pool2d", _IMAGES, (2, -1)).raises(RuntimeError, "output_size must be"),
]
