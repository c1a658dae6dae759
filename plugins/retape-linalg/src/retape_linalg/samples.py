"""Calls for the conformance kit.

Most need a matrix of some kind, or give factors whose signs are arbitrary. Those are functions of a
framework, which NumPy can stand for, since its `linalg` is much the same.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import retape
from retape.plugin import Sample, Values
from retape_linalg.errors import LinAlgError

_SQUARE, _TALL, _WIDE, _COLUMNS = Values(2, 4, 4), Values(2, 5, 3), Values(3, 5), Values(3, 1, 4, 2)
_SINGULAR = np.array([[[1, 0], [0, 1]], [[1, 2], [2, 4]]], np.float32)


def _transposed(a: Any) -> Any:
    return a.mT if isinstance(a, retape.Tensor) else np.swapaxes(a, -1, -2)


def _regular(framework: Any, a: Any) -> Any:
    """Well-conditioned, with its largest elements off the diagonal, so that rows are exchanged."""
    if a.ndim < 2:
        raise RuntimeError("not a matrix")
    steps = 8 * np.eye(*a.shape[-2:], dtype=np.float32)[::-1]
    return a + (steps if framework is np else a.new_tensor(steps.copy()))


def _definite(framework: Any, a: Any) -> Any:
    return (regular := _regular(framework, a)) @ _transposed(regular) / 16


def _both(function: Callable[..., Any], *operands: Values) -> Sample:
    ours = functools.update_wrapper(functools.partial(function, retape), function)
    return Sample(ours, *operands).against(functools.partial(function, np))


def solve(framework: Any, a: Any, b: Any) -> Any:
    return framework.linalg.solve(_regular(framework, a), b)


def inv(framework: Any, a: Any) -> Any:
    return framework.linalg.inv(_regular(framework, a))


def slogdet(framework: Any, a: Any) -> Any:
    return tuple(framework.linalg.slogdet(_regular(framework, a)))


def det(framework: Any, a: Any) -> Any:
    return framework.linalg.det(_regular(framework, a) / 8)


def cholesky(framework: Any, a: Any) -> Any:
    return framework.linalg.cholesky(_definite(framework, a))


def eigh(framework: Any, a: Any) -> Any:
    values, vectors = framework.linalg.eigh(a + _transposed(a))
    return values, vectors * vectors


def svd(framework: Any, a: Any) -> Any:
    u, values, vh = framework.linalg.svd(a, full_matrices=False)
    return u * u, values, vh * vh


def pinv(framework: Any, a: Any) -> Any:
    return framework.linalg.pinv(_regular(framework, a))


SAMPLES = [
    _both(solve, _SQUARE, _COLUMNS),
    _both(slogdet, _SQUARE),
    _both(cholesky, _SQUARE),
    *(_both(f, x).full_only() for f, x in [(inv, _SQUARE), (eigh, _SQUARE), (pinv, _TALL)]),
    *(_both(det, Values(2, n, n)).full_only() for n in (3, 4)),
    *(_both(svd, x).full_only() for x in (_TALL, _WIDE)),
    *(Sample(f"linalg.{f}", x).full_only() for f in ("lu", "qr") for x in (_TALL, _WIDE)),
    Sample("linalg.solve_triangular", Values(3, 3, low=1), Values(3, 2), upper=True).full_only(),
    Sample("linalg.matrix_exp", Values(2, 3, 3, low=-1, high=1)).full_only(),
    Sample("linalg.inv", _SINGULAR).raises(LinAlgError, "inv: matrix 1 of the batch is singular"),
    Sample("linalg.cholesky", _SINGULAR).raises(LinAlgError, "minor of order 2"),
    Sample("linalg.det", _WIDE).raises(RuntimeError, r"square matrix .* shape \[3, 5\]"),
    Sample("linalg.solve", _SQUARE, _WIDE).raises(RuntimeError, "give B 4 rows"),
    Sample("linalg.qr", Values(2, 2, dtype="int64")).raises(RuntimeError, "floating-point"),
]
