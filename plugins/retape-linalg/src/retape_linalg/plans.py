"""The ops' planners, for all devices.

Three modules can factorise, through functions of the same names: `small`, `lapack` and `cusolver`.
They get row-major buffers, and work in place where a result has its operand's shape.
"""

from __future__ import annotations

from typing import Any

import retape
from retape.plugin import Buffer, Over, Plan, Scalar, import_lazily
from retape.plugin import scalar as s
from retape_linalg import errors, ops, small
from retape_linalg.buffers import diagonal, transpose
from retape_linalg.matrices import SMALL

_SMALL_TO_ITERATE = 8  # on the CPU, where LAPACK then needs so few operations that it wins


def _solver(plan: Plan, a: Buffer, *, iterative: bool = False) -> Any:
    on_cpu = plan.device_type == "cpu"
    if not a.numel or max(a.shape[-2:]) <= (_SMALL_TO_ITERATE if iterative and on_cpu else SMALL):
        return small
    return import_lazily("retape_linalg.lapack" if on_cpu else "retape_linalg.cusolver")


# Factorisations


@ops.lu_factor.planner(dense=True)
def _(
    plan: Plan, a: Buffer, lu: Buffer, pivots: Buffer, info: Buffer, *, caller: str | None
) -> None:
    plan.copy(a, lu)
    _solver(plan, a).lu(plan, lu, pivots, info)
    errors.report(plan, info, caller, errors.SINGULAR)


@ops.cholesky.planner(dense=True)
def _(plan: Plan, a: Buffer, factor: Buffer, info: Buffer, *, caller: str | None) -> None:
    plan.copy(a, factor)
    _solver(plan, a).cholesky(plan, factor, info)
    errors.report(plan, info, caller, errors.INDEFINITE)


@ops.qr.planner(dense=True)
def _(plan: Plan, a: Buffer, q: Buffer, r: Buffer, *, complete: bool) -> None:
    _solver(plan, a).qr(plan, a, q, r)


@ops.eigh.planner(dense=True)
def _(plan: Plan, a: Buffer, values: Buffer, v: Buffer, *, vectors: bool, caller: str) -> None:
    info = plan.scratch(a.shape[:-2], retape.int32)
    _solver(plan, a, iterative=True).eigh(plan, a, values, v, info)
    errors.report(plan, info, caller, errors.DIVERGED)


@ops.svd.planner(dense=True)
def _(plan: Plan, a: Buffer, u: Buffer, values: Buffer, vh: Buffer, caller: str, **_: bool) -> None:
    info = plan.scratch(a.shape[:-2], retape.int32)
    _solver(plan, a, iterative=True).svd(plan, a, u, values, vh, info)
    errors.report(plan, info, caller, errors.DIVERGED)


# Solves


@ops.swap_rows.planner(dense=True)
def _(plan: Plan, b: Buffer, pivots: Buffer, out: Buffer, *, undo: bool) -> None:
    plan.copy(b, out)
    small.swap_rows(plan, out, pivots, undo=undo)


@ops.triangular_solve.planner(dense=True)
def _(plan: Plan, a: Buffer, b: Buffer, out: Buffer, *, upper: bool, unit: bool) -> None:
    plan.copy(b, out)
    _solver(plan, a).substitute(plan, a, out, upper=upper, unit=unit, transposed=False)


def _solve_in_place(plan: Plan, lu: Buffer, pivots: Buffer, x: Buffer, transposed: bool) -> None:
    if not transposed:
        small.swap_rows(plan, x, pivots, undo=False)
    for upper in transposed, not transposed:
        _solver(plan, lu).substitute(
            plan, lu, x, upper=upper, unit=not upper, transposed=transposed
        )
    if transposed:
        small.swap_rows(plan, x, pivots, undo=True)


@ops.solve.planner(dense=True)
def _(
    plan: Plan, a: Buffer, b: Buffer, lu: Buffer, pivots: Buffer, out: Buffer, *, transposed: bool
) -> None:
    plan.copy(b, out)
    _solve_in_place(plan, lu, pivots, out, transposed)


@ops.inverse.planner(dense=True)
def _invert(plan: Plan, a: Buffer, lu: Buffer, pivots: Buffer, out: Buffer) -> None:
    plan.fill(out, 0)
    plan.fill(diagonal(out), 1)
    _solve_in_place(plan, lu, pivots, out, transposed=False)


@ops.least_squares.planner()
def _(
    plan: Plan, a: Buffer, b: Buffer, solution: Buffer, left: Buffer, right: Buffer, out: Buffer
) -> None:
    plan.copy(solution, out)


# Functions of a matrix


def _reduce_pivots(plan: Plan, function: Any, lu: Buffer, pivots: Buffer, *outputs: Buffer) -> None:
    """Store `function(over, factor)`, where the factors' product is the determinant."""

    def signed(over: Over, x: Scalar, pivot: Scalar) -> Any:
        return function(over, s.where(pivot.to(retape.int64) == over.position + 1, x, -x))

    results = [out.strided((*out.shape, 1), (*out.strides, 0)) for out in outputs]
    plan.reduce(signed, [diagonal(lu), pivots], results, dims=[lu.ndim - 2])


@ops.log_determinant.planner()
def _(plan: Plan, a: Buffer, lu: Buffer, pivots: Buffer, sign: Buffer, logarithm: Buffer) -> None:
    def both(over: Over, x: Scalar) -> tuple[Scalar, Scalar]:
        signs = (x > 0).to(x.dtype) - (x < 0).to(x.dtype)
        return over.prod(signs), over.sum(s.log(abs(x)))

    _reduce_pivots(plan, both, lu, pivots, sign, logarithm)


@ops.determinant.planner()
def _multiply_pivots(plan: Plan, a: Buffer, lu: Buffer, pivots: Buffer, out: Buffer) -> None:
    _reduce_pivots(plan, Over.prod, lu, pivots, out)


@ops.cofactors.planner(dense=True)
def _(plan: Plan, a: Buffer, lu: Buffer, pivots: Buffer, out: Buffer) -> None:
    """`det(a) a^-T`, after a pivot of zero has been replaced by one of a rounding error's size."""

    def nudge(over: Over, x: Scalar) -> Scalar:
        limits = retape.finfo(x.dtype)
        error = s.maximum(over.max(abs(x)) * limits.eps, limits.tiny)
        return s.where(x == 0, error, x)

    whole, nudged, inverse = (plan.scratch(lu.shape, lu.dtype) for _ in range(3))
    determinant = plan.scratch(lu.shape[:-2], lu.dtype)
    plan.reduce(nudge, [lu], [whole], dims=[lu.ndim - 2, lu.ndim - 1])
    plan.copy(lu, nudged)
    plan.copy(diagonal(whole), diagonal(nudged))
    _multiply_pivots(plan, a, nudged, pivots, determinant)
    _invert(plan, a, nudged, pivots, inverse)
    scale = determinant.reshape([*determinant.shape, 1, 1])
    plan.map(lambda x, y: x * y, [scale, transpose(inverse)], [out])


@ops.matrix_exp.planner(dense=True)
def _(plan: Plan, a: Buffer, out: Buffer) -> None:
    _solver(plan, a, iterative=True).exponential(plan, a, out)
