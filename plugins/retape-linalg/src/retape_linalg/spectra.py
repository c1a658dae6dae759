"""Eigenvalues and singular values, and the norms, ranks and least squares that they give."""

from __future__ import annotations

import math
from collections.abc import Sequence

import retape
from retape import Tensor
from retape.plugin import check_tensors, dimensions, export, number
from retape_linalg import ops
from retape_linalg.gradients import apply_pseudoinverse
from retape_linalg.matrices import (
    broadcasting,
    check_matrices,
    check_system,
    holds_vectors,
    needs_gradient,
)
from retape_linalg.results import EighResult, LstsqResult, SVDResult

_Tolerance = Tensor | float | None


def _eigh(name: str, a: Tensor, triangle: str, vectors: bool) -> EighResult:
    check_matrices(name, a, square=True)
    if triangle not in ("L", "U", "l", "u"):
        raise RuntimeError(f"{name}: UPLO={triangle!r} is unknown; use 'L' or 'U'")
    lower = a if triangle in "Ll" else a.mT
    return EighResult(*ops.eigh(lower, vectors=vectors or needs_gradient(a), caller=name))


@export("linalg")
def eigh(A: Tensor, UPLO: str = "L") -> EighResult:
    """The ascending eigenvalues of a symmetric matrix, and its eigenvectors as columns.

    Only the triangle `UPLO` is read.
    """
    return _eigh("eigh", A, UPLO, vectors=True)


@export("linalg")
def eigvalsh(A: Tensor, UPLO: str = "L") -> Tensor:
    """The eigenvalues of `eigh`."""
    return _eigh("eigvalsh", A, UPLO, vectors=False).eigenvalues


def _svd(name: str, a: Tensor, *, vectors: bool, complete: bool = False) -> SVDResult:
    check_matrices(name, a)
    vectors = vectors or needs_gradient(a)
    return SVDResult(*ops.svd(a, vectors=vectors, complete=complete, caller=name))


def _refuse_driver(name: str, driver: str | None) -> None:
    if driver is not None:
        raise NotImplementedError(f"{name}: driver={driver!r} cannot be chosen; leave it out")


@export("linalg")
def svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None) -> SVDResult:
    """The singular value decomposition `A = U @ diag(S) @ Vh`, with `S` descending."""
    _refuse_driver("svd", driver)
    return _svd("svd", A, vectors=True, complete=bool(full_matrices))


@export("linalg")
def svdvals(A: Tensor, *, driver: str | None = None) -> Tensor:
    """The singular values, in descending order."""
    _refuse_driver("svdvals", driver)
    return _svd("svdvals", A, vectors=False).S


@export("linalg")
def matrix_norm(
    A: Tensor,
    ord: float | str = "fro",
    dim: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: retape.dtype | None = None,
) -> Tensor:
    """The norm "fro", "nuc", ±1, ±2 or ±inf of the matrices in the two dimensions `dim`."""
    check_matrices("matrix_norm", A, floating=False)
    if len(dimensions("matrix_norm", dim, A.ndim)) != 2:
        raise RuntimeError(f"matrix_norm: dim={dim} must name two dimensions")
    if ord not in ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf):
        raise RuntimeError(f"matrix_norm: ord={ord!r} is unknown; use 'fro', 'nuc', ±1, ±2 or ±inf")
    return retape.linalg.norm(A, ord, dim, keepdim, dtype=dtype)


def _significant(name: str, a: Tensor, sizes: Tensor, atol: _Tolerance, rtol: _Tolerance) -> Tensor:
    """Which of the singular values `sizes` count as nonzero."""

    def column(x: Tensor | float) -> Tensor:
        if isinstance(x, Tensor):
            return x.detach().to(a.device, a.dtype).unsqueeze(-1)
        return a.new_full((1,), number(name, x))

    floor = column(0 if atol is None else atol)
    if rtol is None:
        rounding = retape.finfo(a.dtype).eps * max(a.shape[-2:])
        share = retape.where(floor > 0, 0, column(rounding))
    else:
        share = column(rtol)
    largest = sizes.amax(-1, keepdim=True) if sizes.shape[-1] else sizes
    return sizes > retape.maximum(floor, share * largest)


def _check_one_spelling(name: str, old: str, value: object, atol: object, rtol: object) -> None:
    if value is not None and (atol is not None or rtol is not None):
        raise TypeError(f"{name}: got both {old} and atol or rtol; pass one kind")


@export("linalg")
def matrix_rank(
    A: Tensor,
    tol: _Tolerance = None,
    hermitian: bool = False,
    *,
    atol: _Tolerance = None,
    rtol: _Tolerance = None,
) -> Tensor:
    """How many singular values exceed both `atol` and `rtol` times the largest."""
    check_tensors("matrix_rank", A)
    _check_one_spelling("matrix_rank", "tol", tol, atol, rtol)
    if hermitian:
        sizes = _eigh("matrix_rank", A.detach(), "L", vectors=False).eigenvalues.abs()
    else:
        sizes = _svd("matrix_rank", A.detach(), vectors=False).S
    tolerances = (atol, rtol) if tol is None else (tol, 0)
    return _significant("matrix_rank", A, sizes, *tolerances).sum(-1)


def _factor_pseudoinverse(factors: SVDResult, kept: Tensor) -> tuple[Tensor, Tensor]:
    """Two matrices whose product is the pseudoinverse."""
    u, values, vh = factors
    return vh.mT * retape.where(kept, 1 / values, 0).unsqueeze(-2), u.mT


@export("linalg")
def pinv(
    A: Tensor,
    rcond: _Tolerance = None,
    hermitian: bool = False,
    *,
    atol: _Tolerance = None,
    rtol: _Tolerance = None,
) -> Tensor:
    """The Moore-Penrose pseudoinverse, from the singular values that `matrix_rank` would count."""
    check_matrices("pinv", A)
    _check_one_spelling("pinv", "rcond", rcond, atol, rtol)
    if A.shape[-2] > A.shape[-1] and not hermitian:  # so that the identity below is the smaller one
        return pinv(A.mT, rcond, atol=atol, rtol=rtol).mT
    if hermitian:
        values, v = _eigh("pinv", A.detach(), "L", vectors=True)
        factors = SVDResult(v, values, v.mT)
    else:
        factors = _svd("pinv", A.detach(), vectors=True)
    kept = _significant("pinv", A, factors.S.abs(), atol, rtol if rcond is None else rcond)
    identity = retape.eye(A.shape[-2], dtype=A.dtype, device=A.device)
    return apply_pseudoinverse(A, identity, *_factor_pseudoinverse(factors, kept))


@export("linalg")
def lstsq(
    A: Tensor, B: Tensor, rcond: float | None = None, *, driver: str | None = None
) -> LstsqResult:
    """The shortest `X` that minimises the norm of `A @ X - B`.

    Every `driver` uses the SVD. As in PyTorch, it decides which other results are not empty, and
    "gels", the default on CUDA, takes `A` to have full rank.
    """
    check_matrices("lstsq", A)
    if vectors := holds_vectors("lstsq", A, B):
        B = B.unsqueeze(-1)
    check_system("lstsq", A, B)
    driver = ("gels" if A.is_cuda else "gelsy") if driver is None else driver.lower()
    if driver not in ("gels", "gelsy", "gelsd", "gelss"):
        raise RuntimeError(f"lstsq: driver {driver!r} is unknown; use gels, gelsy, gelsd or gelss")
    if rcond is not None and rcond < 0:  # LAPACK's way to ask for the machine's precision
        rcond = retape.finfo(A.dtype).eps
    factors = _svd("lstsq", A.detach(), vectors=True)
    kept = _significant("lstsq", A, factors.S, None, 0 if driver == "gels" else rcond)
    left, right = _factor_pseudoinverse(factors, kept)
    x = broadcasting("lstsq", lambda b: apply_pseudoinverse(A, b, left, right), A, B)

    batch, is_tall = x.shape[:-2], A.shape[-2] > A.shape[-1]
    has_residuals = is_tall and driver != "gelsy" and (driver == "gels" or bool(kept.all()))
    values = factors.S.expand(*batch, -1).contiguous()
    return LstsqResult(
        x.squeeze(-1) if vectors else x,
        (A @ x - B).square().sum(-2) if has_residuals else A.new_empty(0),
        kept.expand(*batch, -1).sum(-1) if driver != "gels" else A.new_empty(0, dtype=retape.int64),
        values if driver in ("gelsd", "gelss") else A.new_empty(0),
    )
