"""Inputs for the conformance kit: grids, searches, segments and calculus."""

import numpy as np

from retape.plugin import Sample, Values

_X, _ROW = Values(3, 5), Values(5)
_POINTS = np.array([-1.5, -1, 0.25, 0.5, 2], "float32")
_TARGETS = np.array([[0, 2, 0, 1, 1], [0, 2, 1, 1, 0], [0, 0, 1, 1, 1]])
_STACKS = "hstack", "vstack", "dstack", "column_stack"
_REDUCTIONS = "sum", "prod", "mean", "amax", "amin"

_THOROUGH = [
    *(Sample(f"atleast_{rank}d", _ROW) for rank in (1, 2, 3)),
    *(Sample(name, [_ROW, _ROW]) for name in _STACKS),
    Sample("broadcast_tensors", Values(3, 1), _ROW),
    Sample("cartesian_prod", _ROW, Values(2)),
    Sample("combinations", _ROW, 3),
    Sample("index_copy", _X, 1, np.array([4, 0]), Values(3, 2)),
    Sample("take_along_dim", _X, _TARGETS[:1], 1),
    *(Sample("scatter_reduce", _X, 0, _TARGETS, _X, how) for how in _REDUCTIONS),
    Sample("searchsorted", _POINTS, _X),
    Sample("bucketize", _X, _POINTS, right=True),
    Sample("unique", _TARGETS, return_inverse=True, return_counts=True),
    Sample("unique_consecutive", _TARGETS, return_counts=True, dim=1),
    *(
        Sample("F.grid_sample", Values(2, 2, 3, 4), Values(2, 3, 2, 2), *modes, False)
        for modes in (("bilinear", "zeros"), ("bicubic", "reflection"))
    ),
    Sample("F.affine_grid", Values(2, 2, 3), (2, 1, 3, 4), False),
    Sample("diff", _X, 2),
    Sample("gradient", _X, spacing=0.5, edge_order=2),
    Sample("trapezoid", _X, _ROW),
    Sample("cumulative_trapezoid", _X, dx=0.5),
]

SCIENCE_SAMPLES = [
    Sample("Tensor.unfold", Values(3, 7), 1, 3, 2),
    *(sample.full_only() for sample in _THOROUGH),
    Sample("scatter_reduce", _X, 0, _TARGETS, _X, "max").raises(RuntimeError, "must be one of"),
    Sample("searchsorted", _X, _ROW).raises(RuntimeError, "must be a vector, or match"),
    Sample("trapezoid", _X, Values(4)).raises(RuntimeError, "5 samples but 4 points"),
    Sample("tril_indices", -1, 2).raises(RuntimeError, "sizes must be at least 0"),
]
