"""Calls for the conformance kit. Those that are only composed of others are for full runs."""

import numpy as np

from retape.plugin import Sample, Values
from retape_composites.cells import GATES
from retape_composites.recurrence import recurrence

_X, _IMAGES = Values(3, 4), Values(2, 4, 4, 6)
_COUNTS = Values(3, 4, low=-2, high=70, dtype="int64")
_SIGNS = np.array([1, -1, 1], "float32")
_ACTIVATIONS = (
    "celu",
    "glu",
    "hardshrink",
    "hardswish",
    "mish",
    "softshrink",
    "softsign",
    "tanhshrink",
)

_COMPOSED = [
    *(Sample(f"F.{name}", _X) for name in _ACTIVATIONS),
    *(Sample(name, _X) for name in ("deg2rad", "signbit", "nansum", "flipud", "rot90")),
    Sample("fmax", _X, Values(4)),
    Sample("cummax", _X, 1),
    Sample("slice_scatter", _X, Values(3, 2), 1, 0, 4, 2),
    Sample("addr", _X, Values(3), Values(4), beta=0.5),
    Sample("F.threshold", Values(3, 4), 0.1, 2.0),
    Sample("F.prelu", _X, Values(4)),
    Sample("F.pixel_shuffle", _IMAGES, 2),
    Sample("F.unfold", _IMAGES, 2, 2, 1, (1, 2)),
    Sample("F.margin_ranking_loss", Values(3), Values(3), _SIGNS),
]


def _recurrence(mode: str, steps: int, parts: int = 1) -> Sample:
    gates = 2 * GATES[mode]
    given = Values(steps, 2, gates), Values(parts, 2, 2), Values(gates, 2), Values(gates)
    return Sample(recurrence, *given, mode=mode)


SAMPLES = [
    _recurrence("RNN_TANH", 2),
    *(x.full_only() for x in (_recurrence("LSTM", 3, parts=2), _recurrence("GRU", 2))),
    Sample("bitwise_left_shift", Values(3, 4, low=-99, high=99, dtype="int64"), _COUNTS),
    Sample("bitwise_right_shift", Values(3, 4, low=-99, high=99, dtype="int64"), _COUNTS),
    *(sample.full_only() for sample in _COMPOSED),
    Sample("kthvalue", _X, 5).raises(RuntimeError, "must be from 1 to 4"),
]
