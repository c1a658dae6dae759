"""Determinants and their logarithms."""

from __future__ import annotations

import math

import retape
from retape import Tensor
from retape.plugin import export
from retape_linalg import ops
from retape_linalg.matrices import check_matrices
from retape_linalg.results import SlogdetResult


def _with_factors(name: str, a: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    check_matrices(name, a, square=True)
    lu, pivots, _ = ops.lu_factor(a.detach(), caller=None)
    return a, lu, pivots


@export("linalg")
def det(A: Tensor) -> Tensor:
    """The determinant of each matrix."""
    return ops.determinant(*_with_factors("det", A))


@export("linalg")
def slogdet(A: Tensor) -> SlogdetResult:
    """The sign of each determinant and the logarithm of its size, which does not overflow."""
    return SlogdetResult(*ops.log_determinant(*_with_factors("slogdet", A)))


@export("retape", "Tensor")
def logdet(input: Tensor) -> Tensor:
    """The logarithm of each determinant, which is NaN for a negative one."""
    sign, logarithm = ops.log_determinant(*_with_factors("logdet", input))
    return retape.where(sign < 0, math.nan, logarithm)
