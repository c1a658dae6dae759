"""Inputs for the conformance kit."""

import math

import numpy as np

from retape.plugin import Sample, Values

_ROWS, _BLOCK, _LONG = Values(3, 21), Values(3, 4, 5), Values(2, 1100)
_NEAR_ONE = Values(3, 7, low=0.5, high=1.5)
_WHOLE = Values(3, 15, low=-3, high=4, dtype="int64")
_BYTES = Values(3, 15, low=0, high=250, dtype="uint8")
_MASK = Values(3, 4, low=0, high=2, dtype="bool")
_EDGES = np.array(
    [
        [1, np.nan, -2, np.nan],
        [np.inf, 0, -np.inf, 3],
        [-np.inf] * 4,
        [2, 7, 7, 2],
        [0, -0.0, 0, -0.0],
    ],
    "float32",
)
_PAIRS = [(_EDGES[3], _EDGES[3]), (_EDGES[3], _EDGES[4])]

_TOTALS = ["sum", "mean", "amax", "amin", "var", "std", "logsumexp", "any", "all"]
_CHOICES = ["max", "min", "argmax", "argmin", "median", "mode", "sort", "argsort"]
_ONE_DIM = [*_CHOICES, "prod", "cumsum", "softmax", "log_softmax"]
_ON_INTEGERS = [*_CHOICES, "sum", "prod", "amax", "cumsum", "any", "logsumexp"]

_QUICK = [
    *(Sample(name, _ROWS, 1) for name in ("sum", "mean", "amax", "std", "logsumexp", "max")),
    *(Sample(name, _ROWS, 1) for name in ("softmax", "log_softmax", "median", "cumsum")),
    Sample("prod", Values(3, 2), 1),
    Sample("norm", _ROWS, dim=1),
    Sample("topk", _LONG, 5),
    Sample("sort", Values(3, 70)),
    Sample("mode", _WHOLE),
    Sample("any", _MASK, 1),
]
_THOROUGH = [
    # PyTorch takes the logarithm of the seed, and so has second derivatives by it, all zero.
    Sample("logcumsumexp", _BLOCK, -1).against(
        lambda x, dim: np.logaddexp.accumulate(x, dim) if x.ndim else x
    ),
    *(Sample(name, _BLOCK, (0, 2), keepdim=True) for name in _TOTALS),
    *(Sample(name, _BLOCK, -2) for name in _ONE_DIM),
    *(Sample(name, _ROWS) for name in ("sum", "mean", "var", "max", "min", "median", "argmax")),
    *(Sample(name, _EDGES, 1) for name in (*_TOTALS, *_ONE_DIM) if name != "mode"),
    *(Sample(name, _WHOLE, 1) for name in _ON_INTEGERS),
    *(Sample(name, x, 1) for name in ("sum", "max", "sort", "cumsum") for x in (_BYTES, _MASK)),
    *(Sample("linalg.vector_norm", _ROWS, p, 1) for p in (0, 1, 3, -1.5, math.inf, -math.inf)),
    *(Sample("linalg.norm", _ROWS, p) for p in (None, "fro", 1, -math.inf)),
    Sample("all", _BYTES, ()),
    Sample("prod", _NEAR_ONE),
    Sample("sum", _WHOLE, axis=0, keepdims=True, dtype=float),
    Sample("var", _ROWS, False),
    Sample("var_mean", _ROWS, 1, correction=2),
    Sample("max", _ROWS, Values(21)),
    Sample("argmin", _BLOCK, keepdim=True),
    Sample("sort", _LONG, descending=True),
    Sample("sort", _EDGES, descending=True, stable=True),
    Sample("topk", _BLOCK, 3, 1, largest=False),
    Sample("topk", _ROWS, 0),
    *(Sample("cumprod", x, 1) for x in (_NEAR_ONE, _WHOLE, _EDGES)),
    Sample("Tensor.cumprod_", Values(4, 3), 0),
    Sample("Tensor.cumsum_", _ROWS, axis=1),
    Sample("trace", _ROWS),
    *(Sample(name, x, y) for name in ("equal", "allclose") for x, y in _PAIRS),
    Sample("isclose", _EDGES, _EDGES[1], atol=1, equal_nan=True),
]
_REFUSED = [
    Sample("sum", _ROWS, 2).raises(IndexError, "sum: dimension out of range"),
    Sample("sum", _ROWS, (1, -1)).raises(RuntimeError, "sum: a dimension appears multiple times"),
    Sample("sum", _ROWS, 0, 1).raises(TypeError, "keepdim must be a bool"),
    Sample("sum", _ROWS, dim=0, axis=1).raises(TypeError, "sum: got both axis and dim"),
    Sample("sum", [1, 2]).raises(TypeError, "sum: expected a Tensor, got list"),
    Sample("mean", _WHOLE).raises(RuntimeError, "mean: expected a floating-point dtype, got int64"),
    Sample("var", _WHOLE).raises(RuntimeError, "var: expected floating-point tensors"),
    Sample("var", _ROWS, 0, True, correction=0).raises(TypeError, "both unbiased and correction"),
    Sample("softmax", _WHOLE, 0).raises(RuntimeError, "softmax: expected floating-point tensors"),
    Sample("max", Values(0, 3)).raises(RuntimeError, r"max: dimension 0 of shape \[0, 3\] has no"),
    Sample("median", Values(3, 0), 1).raises(IndexError, "median: dimension 1 .* has no element"),
    Sample("max", _ROWS, (0, 1)).raises(TypeError, "max: expected an integer"),
    Sample("topk", _ROWS, 22).raises(RuntimeError, "topk: k=22 is out of range"),
    Sample("linalg.norm", _BLOCK, 1).raises(RuntimeError, "neither a vector norm nor a matrix"),
    Sample("trace", _BLOCK).raises(RuntimeError, "trace: expected a matrix"),
    Sample("allclose", _ROWS, _WHOLE).raises(RuntimeError, "float32 did not match int64"),
]

SAMPLES = [*_QUICK, *(sample.full_only() for sample in _THOROUGH), *_REFUSED]
