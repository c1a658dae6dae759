"""Inputs for the conformance kit."""

import numpy as np

from retape.plugin import Sample, Values

_X, _TABLE = Values(3, 4, 5), Values(6, 20)
_ROWS = np.array([2, 0, 2, -1])
_PICKS = Values(3, 7, 5, low=0, high=4, dtype="int64")
_DISTINCT = np.array([[[3, 0, 1], [1, 2, 0]]])
_MASK = np.arange(12).reshape(3, 4) % 3 == 1
_LABELS = Values(2, 9, low=0, high=6, dtype="int64")
_PADDINGS = "reflect", "replicate", "circular"

SAMPLES = [
    Sample("Tensor.__getitem__", _X, (1, None, ..., slice(1, None, 2))),
    Sample("Tensor.__getitem__", _X, _ROWS),
    Sample("Tensor.__getitem__", _X, (_ROWS[:, None], slice(None), _ROWS)).full_only(),
    Sample("Tensor.__getitem__", _X, _MASK),
    Sample("index_put", _X, (_ROWS[:2],), Values(5)),
    Sample("index_put", _X, (_ROWS, _ROWS), Values(4, 5), accumulate=True).full_only(),
    Sample("masked_select", Values(2, 3, 4), _MASK).full_only(),
    Sample("gather", _X, 1, _PICKS),
    Sample("scatter", _X, 1, _DISTINCT, Values(1, 2, 3)).full_only(),
    Sample("scatter", _X, 1, _DISTINCT, 1.5).full_only(),
    Sample("scatter_add", _X, 1, _PICKS, Values(3, 7, 5)),
    Sample("index_select", _X, -1, np.array([4, 0, 4], "int32")).full_only(),
    Sample("index_add", _X, 1, np.array([3, 3]), Values(3, 2, 5), alpha=-2).full_only(),
    Sample("F.embedding", _LABELS, _TABLE).full_only(),
    Sample("F.one_hot", _LABELS),
    Sample("nonzero", Values(3, 900, low=0, high=2, dtype="int64")),
    Sample("cat", [_X, Values(3, 1, 5), _X], 1),
    Sample("stack", [_X, _X], -1).full_only(),
    Sample("flip", _X, (0, 2)),
    Sample("roll", _X, (1, -7), (0, 2)).full_only(),
    Sample("Tensor.repeat", _X, 2, 1, 3, 1).full_only(),
    Sample("F.pad", _X, (2, 1, -1, 3), value=0.5),
    *(Sample("F.pad", _X, (2, 1, -1, 3), mode).full_only() for mode in _PADDINGS),
    Sample("repeat_interleave", _X, 2, 1).full_only(),
    Sample("repeat_interleave", _X, np.array([2, 0, 3]), 0).full_only(),
    Sample("tril", _X, 1).full_only(),
    Sample("triu", _X).full_only(),
    Sample("Tensor.triu_", _X, -1).full_only(),
    Sample("where", _MASK).full_only(),
    Sample("Tensor.__getitem__", _X, np.array([-4])).raises(
        IndexError, "index -4 is out of bounds"
    ),
    Sample("Tensor.__getitem__", _X, (0, 0, 0, 0)).raises(IndexError, "too many indices"),
    Sample("Tensor.__getitem__", _X, _MASK.T).raises(IndexError, r"shape of the mask \[4, 3\]"),
    Sample("Tensor.__getitem__", _X, 0.5).raises(IndexError, "valid indices, got float"),
    Sample("Tensor.__getitem__", _X, slice(None, None, -1)).raises(ValueError, "use flip"),
    Sample("Tensor.__setitem__", _X, _ROWS, Values(3)).raises(RuntimeError, "shape mismatch"),
    Sample("gather", _X, 1, _DISTINCT + 1).raises(IndexError, "4 is out .* 1 with size 4"),
    Sample("gather", _X, 0, _PICKS).raises(RuntimeError, "no larger apart from dimension 0"),
    Sample("gather", _X, 0, _X).raises(RuntimeError, "gather: expected int64 or int32 indices"),
    Sample("scatter", _X, 1, _DISTINCT - 1, 0).raises(RuntimeError, "scatter: index -1 is out"),
    Sample("F.one_hot", np.array([1, 3]), 3).raises(RuntimeError, "one_hot: index 3 is out"),
    Sample("cat", [_X, _TABLE]).raises(RuntimeError, "must match except in dimension 0"),
    Sample("F.pad", _X, (5, 1), "reflect").raises(RuntimeError, "at most 4, got 5"),
    Sample("F.pad", _X, (1, 1), "edge").raises(NotImplementedError, "mode 'edge' is unknown"),
    Sample("repeat_interleave", _X, -1).raises(RuntimeError, "must be at least 0"),
    Sample("tril", Values(3)).raises(RuntimeError, "tril: expected at least 2 dimensions"),
]
