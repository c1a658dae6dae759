"""The three transforms: `y = RESULTS.T @ ((FILTERS @ w) * (INPUTS @ x))` correlates x with w."""

from __future__ import annotations

import numpy as np
from numpy.polynomial.polynomial import polyfromroots

Matrix = tuple[tuple[float, ...], ...]

TILE, TAPS = 4, 3
SIDE = TILE + TAPS - 1
POINTS = SIDE * SIDE + 1  # the last one bounds the error; see accuracy.py
# With infinity, where polynomials are evaluated. These lose fewer bits than 0, ±1 and ±2 do.
# The transforms count on opposite points being neighbours.
_NODES = np.array([0, 0.625, -0.625, 1.5, -1.5])


def _evaluating(coefficients: int, scales: np.ndarray | float = 1) -> Matrix:
    finite = (np.vander(_NODES, coefficients, increasing=True).T * scales).T
    return tuple(map(tuple, [*finite.tolist(), np.eye(coefficients)[-1].tolist()]))


_OTHERS = [np.delete(_NODES, i) for i in range(len(_NODES))]

RESULTS = _evaluating(TILE)
FILTERS = _evaluating(TAPS, 1 / np.prod(_NODES[:, None] - _OTHERS, axis=1))
INPUTS: Matrix = tuple((*polyfromroots(roots).tolist(), 0.0)[:SIDE] for roots in (*_OTHERS, _NODES))
