"""Samples for the core, which is no plugin and so has no hook to give its own."""

import numpy as np

import retape
from retape.plugin import Sample, Values

_X = Values(3, 4, 5)


def _ramps(like: retape.Tensor) -> tuple[retape.Tensor, ...]:
    steps = retape.arange(2, 40, 3, device=like.device)
    return steps, retape.linspace(-1, 2, 7, dtype=retape.float64, device=like.device)


_VIEWS = [
    Sample("broadcast_to", Values(4, 1), (3, 4, 5)),
    Sample("Tensor.expand_as", Values(4, 1), _X),
    Sample("Tensor.view_as", Values(60, dtype="float32"), np.zeros((5, 12))),
    Sample("Tensor.view", _X, 3, 2, 2, 5),
    Sample("unflatten", _X, 1, (2, -1)),
    Sample("Tensor.contiguous", _X),
    Sample("t", Values(3, 4)),
    Sample("squeeze", Values(3, 1, 5)),
    *(Sample(name, _X, 1) for name in ("flatten", "unbind", "unsqueeze")),
    *(Sample(name, _X, 2, 1) for name in ("chunk", "movedim", "select", "split", "transpose")),
]

SAMPLES = [
    Sample("Tensor.unfold", Values(7, 3), 0, 2, 3),
    *(sample.full_only() for sample in _VIEWS),
    Sample("clone", _X),
    Sample("Tensor.reshape", _X, (4, -1)),
    Sample("Tensor.permute", _X, (2, 0, 1)),
    Sample("Tensor.expand", Values(3, 1, 5), (2, -1, 4, -1)),
    Sample("Tensor.sum_to_size", _X, (4, 1)),
    Sample("narrow", _X, 1, 1, 2),
    Sample("diagonal", _X, -1, 2, 0).full_only(),
    *(Sample("diag", x, 1).full_only() for x in (Values(4), Values(3, 5))),
    Sample("meshgrid", Values(3), Values(4), indexing="xy").full_only(),
    Sample("Tensor.copy_", _X, Values(4, 1)),
    Sample("Tensor.long", _X).full_only(),
    Sample("Tensor.half", Values(3, 20, dtype="float32")).full_only(),
    Sample("Tensor.float", Values(3, 20, dtype="float16")).full_only(),
    Sample(_ramps, np.zeros(1)).against(lambda _: (np.arange(2, 40, 3), np.linspace(-1, 2, 7))),
    Sample("Tensor.view", _X, 7).raises(RuntimeError, "invalid for input of size 60"),
]
