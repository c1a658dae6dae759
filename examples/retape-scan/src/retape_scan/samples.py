from typing import Any

import numpy as np

from retape.plugin import Sample, Values


def _reference(a: Any, x: Any, dim: int = 0) -> Any:
    a, h = (np.moveaxis(operand, dim, 0).copy() for operand in np.broadcast_arrays(a, x))
    for t in range(1, len(h)):
        h[t] += a[t] * h[t - 1]
    return np.moveaxis(h, 0, dim)


SAMPLES = [
    Sample("linear_scan", Values(5, 3), Values(5, 3)).against(_reference),
    Sample("linear_scan", Values(150, low=0, high=1), Values(2, 4, 150), dim=1).against(_reference),
    Sample("linear_scan", 1, Values(3, dtype="int64")).raises(RuntimeError, "floating-point"),
]
