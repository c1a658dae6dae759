"""Large matrices on a GPU: host steps that call cuSOLVER, one matrix at a time.

It is column-major, so it sees a row-major matrix as its transpose.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

import retape
from retape.plugin import Buffer, Over, Plan, Queue, Scalar
from retape.plugin import scalar as s
from retape_linalg import nvidia
from retape_linalg.buffers import copy_of, count, diagonal, scratch_for, transpose
from retape_linalg.nvidia import Routines

_LOWER, _UPPER, _RIGHT = 0, 1, 1  # cuBLAS's enums


def _each_matrix(plan: Plan, function: Callable[..., None], *buffers: Buffer) -> None:
    """Call `function(routines, *addresses)` with the addresses of each matrix's parts."""
    matrices, dtype = count(buffers[0]), buffers[0].dtype
    strides = [x.numel // matrices * x.dtype.itemsize for x in buffers]

    def step(queue: Queue, *addresses: int) -> None:
        with nvidia.routines(queue, dtype) as routines:
            for index in range(matrices):
                function(routines, *(at + index * stride for at, stride in zip(addresses, strides)))

    plan.call(step, *buffers)


def _copy_lower(plan: Plan, source: Buffer, target: Buffer) -> None:
    """With zeros above the diagonal."""
    rows, columns = (plan.table(np.arange(size)) for size in source.shape[-2:])
    places = rows.reshape([rows.numel, 1]), columns
    plan.map(lambda x, row, column: s.where(column <= row, x, 0), [source, *places], [target])


def _iterate(plan: Plan, function: Callable[..., None], a: Buffer, *results: Buffer) -> None:
    """As `_each_matrix`, but a matrix that is not finite fails. The last result is `info`."""
    *others, info = results
    flawed, diverged = (plan.scratch((*info.shape, 1, 1), retape.int32) for _ in range(2))

    def find_flaws(over: Over, x: Scalar) -> Scalar:
        return over.max(s.where(x - x == 0, 0, Scalar.of(1, retape.int32)))

    plan.reduce(find_flaws, [a], [flawed], dims=[a.ndim - 2, a.ndim - 1])
    plan.map(lambda x, flaw: s.where(flaw != 0, 0, x), [a, flawed], [a])
    _each_matrix(plan, function, a, *others, diverged)
    plan.map(lambda x, y: x | y, [flawed, diverged], [info.reshape(flawed.shape)])


def lu(plan: Plan, a: Buffer, pivots: Buffer, info: Buffer) -> None:
    m, n = a.shape[-2:]

    def getrf(routines: Routines, a: int, pivots: int, info: int) -> None:
        with routines.workspace("getrf", (m, n, a, m)) as (work, _):
            routines.call("getrf", m, n, a, m, work, pivots, info)

    _each_matrix(plan, getrf, columns := copy_of(plan, transpose(a)), pivots, info)
    plan.copy(transpose(columns), a)


def cholesky(plan: Plan, a: Buffer, info: Buffer) -> None:
    n = a.shape[-1]

    def potrf(routines: Routines, a: int, info: int) -> None:
        with routines.workspace("potrf", matrix := (_UPPER, n, a, n)) as work:
            routines.call("potrf", *matrix, *work, info)

    def or_first_nan(over: Over, x: Scalar, code: Scalar) -> Scalar:
        first = over.min(s.where(s.isnan(x), over.position, n)).to(retape.int32)
        return s.where((code == 0) & (first < n), first + 1, code)

    _each_matrix(plan, potrf, a, codes := plan.scratch((*info.shape, 1), retape.int32))
    plan.reduce(or_first_nan, [diagonal(a), codes], [info.reshape(codes.shape)], dims=[a.ndim - 2])
    _copy_lower(plan, a, a)


def substitute(
    plan: Plan, a: Buffer, x: Buffer, *, upper: bool, unit: bool, transposed: bool
) -> None:
    n, k = x.shape[-2:]
    modes = _RIGHT, _LOWER if upper else _UPPER, transposed, unit

    def trsm(routines: Routines, a: int, x: int) -> None:
        routines.call("trsm", *modes, k, n, routines.one, a, n, x, k)

    _each_matrix(plan, trsm, a, x)


def qr(plan: Plan, a: Buffer, q: Buffer, r: Buffer) -> None:
    (m, n), width = a.shape[-2:], q.shape[-1]

    def geqrf(routines: Routines, a: int, scales: int, info: int) -> None:
        with routines.workspace("geqrf", (m, n, a, m)) as work:
            routines.call("geqrf", m, n, a, m, scales, *work, info)

    def orgqr(routines: Routines, a: int, scales: int, info: int) -> None:
        with routines.workspace(
            "orgqr", reflections := (m, width, min(m, n), a, m, scales)
        ) as work:
            routines.call("orgqr", *reflections, *work, info)

    columns, scales = scratch_for(plan, a, max(n, width), m), scratch_for(plan, a, min(m, n))
    info, matrix = plan.scratch(a.shape[:-2], retape.int32), transpose(columns)
    if width > n:
        plan.fill(columns, 0)
    plan.copy(a, matrix.narrow(-1, 0, n))
    _each_matrix(plan, geqrf, columns, scales, info)
    _copy_lower(plan, columns.narrow(-2, 0, n).narrow(-1, 0, width), transpose(r))
    _each_matrix(plan, orgqr, columns, scales, info)
    plan.copy(matrix.narrow(-1, 0, width), q)


def eigh(plan: Plan, a: Buffer, values: Buffer, v: Buffer, info: Buffer) -> None:
    n, wants_vectors = a.shape[-1], v.numel > 0

    def syevd(routines: Routines, a: int, values: int, info: int) -> None:
        with routines.workspace(
            "syevd", problem := (wants_vectors, _UPPER, n, a, n, values)
        ) as work:
            routines.call("syevd", *problem, *work, info)

    _copy_lower(plan, a, columns := plan.scratch(a.shape, a.dtype))
    _iterate(plan, syevd, columns, values, info)
    if wants_vectors:
        plan.copy(transpose(columns), v)


def eig(plan: Plan, a: Buffer, values: Buffer, v: Buffer, info: Buffer) -> None:
    """A real matrix is made complex, as its vectors would otherwise come packed in pairs."""
    n, wants_vectors = a.shape[-1], v.numel > 0

    def geev(routines: Routines, a: int, values: int, v: int, info: int) -> None:
        routines.geev(wants_vectors, n, a, values, v, info)

    columns, vectors = (plan.scratch(a.shape, values.dtype) for _ in range(2))
    plan.copy(transpose(a), columns)
    _iterate(plan, geev, columns, values, vectors, info)
    if wants_vectors:
        plan.copy(transpose(vectors), v)


def svd(plan: Plan, a: Buffer, u: Buffer, values: Buffer, vh: Buffer, info: Buffer) -> None:
    if a.shape[-2] < a.shape[-1]:  # cuSOLVER takes no wide matrix
        a, u, vh = transpose(a), transpose(vh), transpose(u)
    m, n = a.shape[-2:]
    jobs = b"NN" if not u.numel else b"AA" if u.shape[-1] == m else b"SS"

    def gesvd(routines: Routines, a: int, values: int, u: int, vh: int, info: int) -> None:
        with routines.workspace("gesvd", (m, n)) as work:
            routines.call("gesvd", *jobs, m, n, a, m, values, u, m, vh, n, *work, None, info)

    left, right = scratch_for(plan, a, u.shape[-1], m), scratch_for(plan, a, n, n)
    _iterate(plan, gesvd, copy_of(plan, transpose(a)), values, left, right, info)
    if u.numel:
        plan.copy(transpose(left), u)
        plan.copy(transpose(right), vh)
