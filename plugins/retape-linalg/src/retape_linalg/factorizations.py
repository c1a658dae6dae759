"""The LU, Cholesky and QR factorisations."""

from __future__ import annotations

import retape
from retape import Tensor
from retape.plugin import check_tensors, export
from retape_linalg import ops
from retape_linalg.matrices import check_matrices, lower_factor
from retape_linalg.results import (
    CholeskyExResult,
    LUFactorExResult,
    LUFactorResult,
    LUResult,
    QRResult,
)


def _cholesky(name: str, a: Tensor, upper: bool, check: bool) -> CholeskyExResult:
    check_matrices(name, a, square=True)
    factor, info = ops.cholesky(a.mT if upper else a, caller=name if check else None)
    return CholeskyExResult(factor.mT if upper else factor, info)


@export("linalg")
def cholesky(A: Tensor, *, upper: bool = False) -> Tensor:
    """The lower triangle `L` for which a positive-definite `A` is `L @ L.mT`, or its transpose."""
    return _cholesky("cholesky", A, upper, check=True).L


@export("linalg")
def cholesky_ex(A: Tensor, *, upper: bool = False, check_errors: bool = False) -> CholeskyExResult:
    """`cholesky`, and in place of an error the order of the first minor that is not positive."""
    return _cholesky("cholesky_ex", A, upper, check_errors)


def _lu_factor(name: str, a: Tensor, pivot: bool, check: bool) -> LUFactorExResult:
    check_matrices(name, a)
    if not pivot:
        raise NotImplementedError(f"{name}: pivot=False is not supported; leave it out")
    return LUFactorExResult(*ops.lu_factor(a, caller=name if check else None))


@export("linalg")
def lu_factor(A: Tensor, *, pivot: bool = True) -> LUFactorResult:
    """The factors of `lu` in one matrix, and the row exchanges, as `lu_solve` takes them."""
    return LUFactorResult(*_lu_factor("lu_factor", A, pivot, check=True)[:2])


@export("linalg")
def lu_factor_ex(A: Tensor, *, pivot: bool = True, check_errors: bool = False) -> LUFactorExResult:
    """`lu_factor`, and in place of an error the number of the first pivot that is zero."""
    return _lu_factor("lu_factor_ex", A, pivot, check_errors)


@export("linalg")
def lu(A: Tensor, *, pivot: bool = True) -> LUResult:
    """A permutation, a lower triangle with a unit diagonal and an upper one: `A = P @ L @ U`."""
    packed, pivots, _ = _lu_factor("lu", A, pivot, check=False)
    return LUResult(_permutation(packed, pivots), *_triangles(packed))


@export("retape")
def lu_unpack(
    LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True
) -> LUResult:
    """The results of `linalg.lu` from those of `linalg.lu_factor`. Unwanted ones are empty."""
    check_matrices("lu_unpack", LU_data)
    lower, upper = _triangles(LU_data) if unpack_data else (LU_data.new_empty(0) for _ in "LU")
    if not unpack_pivots:
        return LUResult(LU_data.new_empty(0), lower, upper)
    pivots = checked_pivots("lu_unpack", LU_data, LU_pivots)
    return LUResult(_permutation(LU_data, pivots), lower, upper)


def checked_pivots(name: str, packed: Tensor, pivots: Tensor) -> Tensor:
    check_tensors(name, pivots)
    shape = [*packed.shape[:-2], min(packed.shape[-2:])]
    if pivots.dtype is not retape.int32 or list(pivots.shape) != shape:
        raise RuntimeError(
            f"{name}: expected int32 pivots of shape {shape}, got {pivots.dtype.name} of shape "
            f"{list(pivots.shape)}; use those of lu_factor"
        )
    return ops.checked_pivots(pivots, rows=packed.shape[-2], caller=name)


def _permutation(packed: Tensor, pivots: Tensor) -> Tensor:
    identity = retape.eye(rows := packed.shape[-2], dtype=packed.dtype, device=packed.device)
    return ops.swap_rows(identity.expand(*packed.shape[:-1], rows), pivots, undo=True)


def _triangles(packed: Tensor) -> tuple[Tensor, Tensor]:
    k = min(packed.shape[-2:])
    return lower_factor(packed[..., :k]), packed[..., :k, :].triu()


@export("linalg")
def qr(A: Tensor, mode: str = "reduced") -> QRResult:
    """Orthonormal columns and an upper triangle: `A = Q @ R`.

    `Q` is square with the mode "complete", and empty with "r".
    """
    check_matrices("qr", A)
    if mode not in ("reduced", "complete", "r"):
        raise RuntimeError(f"qr: mode {mode!r} is unknown; use 'reduced', 'complete' or 'r'")
    q, r = ops.qr(A, complete=mode == "complete")
    return QRResult(A.new_empty(0) if mode == "r" else q, r)
