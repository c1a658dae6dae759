"""The ops that everything else is composed of.

Their operands are matrices in the last two dimensions, with equal batch dimensions. `pivots` and
`info` are LAPACK's, and count from 1. Given a `caller`, an op raises in that name for a bad `info`.

The ops that take `a` with its factors compute from the factors alone. They are differentiated by
`a`, which is cheaper than through the factors, and is defined for more matrices.
"""

from __future__ import annotations

import retape
from retape.plugin import Over, Scalar, Spec, batch_in_front, elementwise, op, reduction
from retape.plugin import scalar as s
from retape_linalg.errors import LinAlgError


def _each(a: Spec, *shape: int, dtype: retape.dtype | None = None) -> Spec:
    """A result of this shape for each matrix."""
    return a.like((*a.shape[:-2], *shape), dtype=dtype)


def _info(a: Spec) -> Spec:
    return _each(a, dtype=retape.int32)


# Factorisations


@op(outputs=["lu", "pivots", "info"])
def lu_factor(a: Spec, *, caller: str | None) -> tuple[Spec, Spec, Spec]:
    """`a = P L U`, with L below the diagonal of `lu`."""
    return a.like(), _each(a, min(a.shape[-2:]), dtype=retape.int32), _info(a)


@op(outputs=["factor", "info"])
def cholesky(a: Spec, *, caller: str | None) -> tuple[Spec, Spec]:
    """`a = L L^T`, from the lower triangle."""
    return a.like(), _info(a)


@op(outputs=["q", "r"])
def qr(a: Spec, *, complete: bool) -> tuple[Spec, Spec]:
    m, n = a.shape[-2:]
    k = m if complete else min(m, n)
    return _each(a, m, k), _each(a, k, n)


@op(outputs=["values", "v"])
def eigh(a: Spec, *, vectors: bool, caller: str) -> tuple[Spec, Spec]:
    """From the lower triangle. Without `vectors`, `v` is empty and there is no gradient."""
    n = a.shape[-1]
    return _each(a, n), _each(a, n, n * vectors)


@op(outputs=["u", "values", "vh"])
def svd(a: Spec, *, vectors: bool, complete: bool, caller: str) -> tuple[Spec, Spec, Spec]:
    """Without `vectors`, `u` and `vh` are empty and there is no gradient."""
    m, n = a.shape[-2:]
    k = min(m, n)
    columns, rows = (0, 0) if not vectors else (m, n) if complete else (k, k)
    return _each(a, m, columns), _each(a, k), _each(a, rows, n)


# Solves


@op()
def swap_rows(b: Spec, pivots: Spec, *, undo: bool) -> Spec:
    """`P^T b`, or with `undo`, `P b`."""
    return b.like()


@op()
def triangular_solve(a: Spec, b: Spec, *, upper: bool, unit: bool) -> Spec:
    """`a^-1 b`, from one triangle of `a`. With `unit`, its diagonal counts as ones."""
    return b.like()


@op()
def solve(a: Spec, b: Spec, lu: Spec, pivots: Spec, *, transposed: bool) -> Spec:
    """`a^-1 b`, or `a^-T b`."""
    return b.like()


@op()
def inverse(a: Spec, lu: Spec, pivots: Spec) -> Spec:
    return a.like()


@op()
def least_squares(a: Spec, b: Spec, solution: Spec, left: Spec, right: Spec) -> Spec:
    """The given `solution`, as a function of `a` and `b`. The pseudoinverse is `left @ right`."""
    return solution.like()


# Functions of a matrix


@op(outputs=["sign", "logarithm"])
def log_determinant(a: Spec, lu: Spec, pivots: Spec) -> tuple[Spec, Spec]:
    return _each(a), _each(a)


@op()
def determinant(a: Spec, lu: Spec, pivots: Spec) -> Spec:
    return _each(a)


@op()
def cofactors(a: Spec, lu: Spec, pivots: Spec) -> Spec:
    """The determinant's gradient, which a singular matrix has too."""
    return a.like()


@op()
def matrix_exp(a: Spec) -> Spec:
    return a.like()


batch_in_front(lu_factor, cholesky, qr, eigh, svd, swap_rows, triangular_solve, solve, inverse)
batch_in_front(least_squares, log_determinant, determinant, cofactors, matrix_exp)

# Checks of factors that come from the user


@elementwise()
def checked_pivots(pivot: Scalar, *, rows: int, caller: str) -> Scalar:
    message = f"{caller}: pivot {{value}} is not from 1 to {{limit}}; use those of lu_factor"
    valid = (pivot >= 1) & (pivot <= rows)
    return s.checked(pivot, valid, error=RuntimeError, message=message, limit=rows)


@reduction()
def checked_diagonal(over: Over, x: Scalar) -> Scalar:
    message = "cholesky_inverse: diagonal element {value} of the factor is zero, so it is singular"
    place = s.checked(over.position + 1, x != 0, error=LinAlgError, message=message)
    return s.where(place > 0, x, 0)
