"""PyTorch's older spellings of functions that are now in `linalg`."""

from __future__ import annotations

from retape import Tensor
from retape.plugin import check_tensors, export
from retape_linalg import determinants, factorizations, products, solves, spectra
from retape_linalg.results import LegacySVDResult, QRResult, SlogdetResult, TriangularSolveResult


@export("retape", "Tensor")
def inverse(input: Tensor) -> Tensor:
    """`linalg.inv`"""
    return solves.invert("inverse", input).inverse


@export("retape", "Tensor")
def det(input: Tensor) -> Tensor:
    """`linalg.det`"""
    return determinants.det(input)


@export("retape", "Tensor")
def slogdet(input: Tensor) -> SlogdetResult:
    """`linalg.slogdet`"""
    return determinants.slogdet(input)


@export("retape", "Tensor")
def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    """`linalg.pinv`, with a tolerance that does not depend on the dtype."""
    return spectra.pinv(input, rcond)


@export("retape", "Tensor")
def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    """`linalg.cholesky`"""
    return factorizations.cholesky(input, upper=upper)


@export("retape", "Tensor")
def qr(input: Tensor, some: bool = True) -> QRResult:
    """`linalg.qr`, which is reduced if `some`."""
    return factorizations.qr(input, "reduced" if some else "complete")


@export("retape", "Tensor")
def svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> LegacySVDResult:
    """`linalg.svd` with `V` in place of `Vh`. Without `compute_uv`, `U` and `V` are zeros."""
    if compute_uv:
        u, values, vh = spectra.svd(input, full_matrices=not some)
        return LegacySVDResult(u, values, vh.mT)
    values = spectra.svdvals(input)
    u, v = (input.new_zeros(*input.shape[:-2], size, size) for size in input.shape[-2:])
    return LegacySVDResult(u, values, v)


@export("retape", "Tensor")
def triangular_solve(
    input: Tensor,
    A: Tensor,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
) -> TriangularSolveResult:
    """`linalg.solve_triangular` with the right-hand side first, and a copy of `A`."""
    check_tensors("triangular_solve", input, A)
    a, above = (A.mT, not upper) if transpose else (A, upper)
    x = solves.solve_triangular(a, input, upper=above, unitriangular=unitriangular)
    return TriangularSolveResult(x, A.expand(*x.shape[:-2], -1, -1).clone())


@export("retape", "Tensor")
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """`linalg.cross`, by default along the first dimension of size 3."""
    check_tensors("cross", input, other)
    if dim is None and 3 not in input.shape:
        raise RuntimeError(f"cross: shape {list(input.shape)} needs a dimension of size 3")
    return products.cross(input, other, dim=input.shape.index(3) if dim is None else dim)
