"""Large matrices on the CPU: host steps that call LAPACK through SciPy, one matrix at a time."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from retape.plugin import Buffer, Plan, Queue
from retape_linalg.buffers import count

_Array = NDArray[Any]


def _each_matrix(function: Callable[..., None]) -> Callable[..., None]:
    """Make a planner of `function(a, *others, **options)`, which gets one matrix's arrays.

    They are views of the plan's buffers. An `info` is an array of no dimensions.
    """

    @functools.wraps(function)
    def planner(plan: Plan, *buffers: Buffer, **options: bool) -> None:
        matrices, batch_rank = count(buffers[0]), buffers[0].ndim - 2
        layouts = [
            (ctypes.c_char * (x.numel * x.dtype.itemsize), x.dtype.name, x.shape[batch_rank:])
            for x in buffers
        ]

        def step(queue: Queue, *addresses: int) -> None:
            batches = [
                np.ndarray((matrices, *shape), dtype, memoryview(memory.from_address(address)))
                for address, (memory, dtype, shape) in zip(addresses, layouts)
            ]
            with np.errstate(all="ignore"):
                for index in range(matrices):
                    function(*(batch[index, ...] for batch in batches), **options)

        plan.call(step, *buffers)

    return planner


def _routine(name: str, a: _Array, library: Any = scipy.linalg.lapack) -> Any:
    return getattr(library, ("s" if a.dtype == np.float32 else "d") + name)


@_each_matrix
def lu(a: _Array, pivots: _Array, info: _Array) -> None:
    a[...], from_zero, info[...] = _routine("getrf", a)(a)
    pivots[...] = from_zero + 1


@_each_matrix
def cholesky(a: _Array, info: _Array) -> None:
    # LAPACK is column-major, so it works on a transpose with no copy.
    a.T[...], info[...] = _routine("potrf", a)(a.T, lower=False, clean=True, overwrite_a=True)
    if not info and (lost := np.isnan(a.diagonal())).any():  # OpenBLAS does not look for NaN
        info[...] = lost.argmax() + 1


@_each_matrix
def substitute(a: _Array, x: _Array, *, upper: bool, unit: bool, transposed: bool) -> None:
    trsm = _routine("trsm", a, scipy.linalg.blas)
    x.T[...] = trsm(1, a.T, x.T, side=1, lower=upper, trans_a=transposed, diag=unit, overwrite_b=1)


@_each_matrix
def qr(a: _Array, q: _Array, r: _Array) -> None:
    mode = "full" if q.shape[0] == q.shape[1] else "economic"
    q[...], r[...] = scipy.linalg.qr(a, mode=mode, check_finite=False)


@_each_matrix
def eigh(a: _Array, values: _Array, v: _Array, info: _Array) -> None:
    if not np.isfinite(a).all() and not np.isfinite(np.tril(a)).all():
        info[...] = 1
        return
    syevd = _routine("syevd", a)
    values[...], vectors, info[...] = syevd(a, compute_v=v.size > 0, lower=True)
    if v.size:
        v[...] = vectors


@_each_matrix
def eig(a: _Array, values: _Array, v: _Array, info: _Array) -> None:
    info[...] = 0
    try:
        found = scipy.linalg.eig(a, right=v.size > 0)
    except ValueError:  # it is not finite, or LAPACK did not converge
        info[...] = 1
    else:
        values[...], v[...] = found if v.size else (found, 0)


@_each_matrix
def svd(a: _Array, u: _Array, values: _Array, vh: _Array, info: _Array) -> None:
    info[...] = 1
    if not np.isfinite(a).all():  # on which LAPACK may never return
        return
    options = {"compute_uv": u.size > 0, "full_matrices": (u.shape[1], vh.shape[0]) == a.shape}
    for name in "gesdd", "gesvd":  # the slower one converges more often
        work, _ = _routine(f"{name}_lwork", a)(*a.shape, **options)
        size = int(work * (1 + 2**-22))  # it comes as a float, which may have been rounded down
        left, values[...], right, info[...] = _routine(name, a)(a, lwork=size, **options)
        if not info:
            break
    if u.size:
        u[...], vh[...] = left, right


@_each_matrix
def exponential(a: _Array, out: _Array) -> None:
    out[...] = scipy.linalg.expm(a) if np.isfinite(a).all() else np.nan
