"""Eigenvalues and eigenvectors of general matrices, which are complex."""

from __future__ import annotations

import retape
from retape import Tensor
from retape.plugin import (
    Buffer,
    Plan,
    Spec,
    batch_in_front,
    check_floating,
    export,
    import_lazily,
    op,
    takes_complex,
)
from retape_linalg import errors
from retape_linalg.matrices import check_matrices, identity_like, needs_gradient
from retape_linalg.results import EigResult
from retape_linalg.solves import solve


@op(outputs=["values", "v"])
def general_eig(a: Spec, *, vectors: bool, caller: str) -> tuple[Spec, Spec]:
    """Without `vectors`, `v` is empty and there is no gradient."""
    rows, kind = a.shape[:-1], a.dtype.to_complex()
    return a.like(rows, dtype=kind), a.like((*rows, rows[-1] * vectors), dtype=kind)


@general_eig.planner(dense=True)
def _(plan: Plan, a: Buffer, values: Buffer, v: Buffer, *, vectors: bool, caller: str) -> None:
    library = "lapack" if plan.device_type == "cpu" else "cusolver"
    info = plan.scratch(a.shape[:-2], retape.int32)
    import_lazily(f"retape_linalg.{library}").eig(plan, a, values, v, info)
    errors.report(plan, info, caller, errors.DIVERGED)


@general_eig.gradient("a", zeros=True)
def _(grad_values: Tensor, grad_v: Tensor, values: Tensor, v: Tensor) -> Tensor:
    """`values` and `v` arrive as their conjugates. The vectors' phases count as fixed."""
    adjoint, identity = v.mT, identity_like(v.real)
    inner = adjoint @ grad_v
    inner = inner - (adjoint @ v.conj()) * inner.diagonal(0, -2, -1).real.unsqueeze(-2)
    gaps = values.unsqueeze(-2) - values.unsqueeze(-1)
    turning = inner / gaps.masked_fill((gaps == 0) & ((inner == 0) | (identity == 1)), 1)
    middle = retape.where(identity == 1, grad_values.unsqueeze(-2), turning)
    return solve(adjoint, middle @ adjoint)


takes_complex(general_eig)
batch_in_front(general_eig)


def _eig(name: str, a: Tensor, vectors: bool) -> EigResult:
    check_matrices(name, a, square=True, floating=False)
    check_floating(name, a.real)
    return EigResult(*general_eig(a, vectors=vectors or needs_gradient(a), caller=name))


@export("linalg")
def eig(A: Tensor) -> EigResult:
    """The complex eigenvalues of a square matrix, and its unit eigenvectors as columns."""
    return _eig("eig", A, vectors=True)


@export("linalg")
def eigvals(A: Tensor) -> Tensor:
    """The eigenvalues of `eig`."""
    return _eig("eigvals", A, vectors=False).eigenvalues
