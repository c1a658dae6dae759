"""Square linear systems, and inverses."""

from __future__ import annotations

from collections.abc import Callable

import retape
from retape import Tensor
from retape.plugin import check_tensors, export
from retape_linalg import ops
from retape_linalg.arranging import diag_embed
from retape_linalg.factorizations import checked_pivots
from retape_linalg.matrices import (
    broadcasting,
    check_matrices,
    check_system,
    holds_vectors,
    identity_like,
)
from retape_linalg.results import InvExResult, SolveExResult


def _on_side(
    name: str, solver: Callable[[Tensor], Tensor], a: Tensor, b: Tensor, left: bool
) -> Tensor:
    """`X A = B` is `A^T X^T = B^T`, so unless `left`, the solver must be that of `A^T`."""
    return broadcasting(name, solver, a, b) if left else broadcasting(name, solver, a, b.mT).mT


def _solve(name: str, a: Tensor, b: Tensor, left: bool, check: bool) -> SolveExResult:
    check_matrices(name, a, square=True)
    if vectors := holds_vectors(name, a, b):
        if not left:
            raise RuntimeError(
                f"{name}: with left=False, B of shape {list(b.shape)} cannot be vectors; "
                "use B.unsqueeze(-2)"
            )
        b = b.unsqueeze(-1)
    check_system(name, a, b, left=left)
    lu, pivots, info = ops.lu_factor(a.detach(), caller=name if check else None)
    x = _on_side(name, lambda b: ops.solve(a, b, lu, pivots, transposed=not left), a, b, left)
    return SolveExResult(x.squeeze(-1) if vectors else x, info)


def _solve_complex(name: str, a: Tensor, b: Tensor, left: bool) -> Tensor:
    """As a real system of twice the size."""
    check_matrices(name, a, square=True, floating=False)
    if b.dtype is not a.dtype:
        raise RuntimeError(
            f"{name}: got {a.dtype.name} and {b.dtype.name}; convert with .to(dtype)"
        )
    real, imag = a.real, a.imag if left else -a.imag
    whole = retape.cat([retape.cat([real, -imag], -1), retape.cat([imag, real], -1)], -2)
    dim = -2 if left and not holds_vectors(name, a, b) else -1
    x = _solve(name, whole, retape.cat([b.real, b.imag], dim), left, check=True).result
    return retape.complex(*x.unflatten(dim, (2, a.shape[-1])).unbind(dim - 1))


@export("linalg")
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """The `X` for which `A @ X = B`, or `X @ A = B` unless `left`. `B` may hold vectors."""
    check_tensors("solve", A, B)
    if A.is_complex():
        return _solve_complex("solve", A, B, left)
    return _solve("solve", A, B, left, check=True).result


@export("linalg")
def solve_ex(
    A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False
) -> SolveExResult:
    """`solve`, and in place of an error the number of the first pivot that is zero."""
    return _solve("solve_ex", A, B, left, check_errors)


def invert(name: str, a: Tensor, *, check: bool = True) -> InvExResult:
    check_matrices(name, a, square=True)
    lu, pivots, info = ops.lu_factor(a.detach(), caller=name if check else None)
    return InvExResult(ops.inverse(a, lu, pivots), info)


@export("linalg")
def inv(A: Tensor) -> Tensor:
    """The inverse of each matrix."""
    check_matrices("inv", A, square=True, floating=False)
    if A.is_complex():
        return _solve_complex("inv", A, identity_like(A).expand(A.shape), left=True)
    return invert("inv", A).inverse


@export("linalg")
def inv_ex(A: Tensor, *, check_errors: bool = False) -> InvExResult:
    """`inv`, and in place of an error the number of the first pivot that is zero."""
    return invert("inv_ex", A, check=check_errors)


@export("linalg")
def solve_triangular(
    A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """`solve` with one triangle of `A`, whose diagonal counts as ones if `unitriangular`."""
    check_matrices("solve_triangular", A, square=True)
    check_system("solve_triangular", A, B, left=left)

    def solver(b: Tensor) -> Tensor:
        a, above = (A, upper) if left else (A.mT, not upper)
        return ops.triangular_solve(a, b, upper=bool(above), unit=bool(unitriangular))

    return _on_side("solve_triangular", solver, A, B, left)


@export("linalg")
def lu_solve(
    LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False
) -> Tensor:
    """`solve`, from the results of `lu_factor`. With `adjoint`, for the transposed matrix."""
    check_matrices("lu_solve", LU, square=True)
    check_system("lu_solve", LU, B, left=left)
    pivots = checked_pivots("lu_solve", LU, pivots)

    def plain(x: Tensor) -> Tensor:
        x = ops.triangular_solve(LU, ops.swap_rows(x, pivots, undo=False), upper=False, unit=True)
        return ops.triangular_solve(LU, x, upper=True, unit=False)

    def transposed(x: Tensor) -> Tensor:
        x = ops.triangular_solve(LU.mT, x, upper=False, unit=False)
        x = ops.triangular_solve(LU.mT, x, upper=True, unit=True)
        return ops.swap_rows(x, pivots, undo=True)

    return _on_side("lu_solve", transposed if adjoint == left else plain, LU, B, left)


def _by_cholesky(lower: Tensor, b: Tensor) -> Tensor:
    halfway = ops.triangular_solve(lower, b, upper=False, unit=False)
    return ops.triangular_solve(lower.mT, halfway, upper=True, unit=False)


@export("retape", "Tensor")
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    """The `X` for which `A @ X = input`, from the Cholesky factor `input2` of `A`."""
    check_matrices("cholesky_solve", input2, square=True)
    check_system("cholesky_solve", input2, input)
    lower = input2.mT if upper else input2
    return broadcasting("cholesky_solve", lambda b: _by_cholesky(lower, b), lower, input)


@export("retape", "Tensor")
def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    """The inverse of a matrix, from its Cholesky factor."""
    check_matrices("cholesky_inverse", input, square=True)
    diagonal = ops.checked_diagonal(retape.diagonal(input, 0, -2, -1), dims=(input.ndim - 2,))
    lower = (input.mT if upper else input).tril(-1) + diag_embed(diagonal)
    identity = identity_like(input).expand(input.shape)
    half = ops.triangular_solve(lower, identity, upper=False, unit=False)
    return half.mT @ half
