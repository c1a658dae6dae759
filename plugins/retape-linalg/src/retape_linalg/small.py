"""Plans for batches of small matrices, in which each task is one call of a routine."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import retape
from retape.plugin import Buffer, Plan, ceil_div, import_lazily
from retape.plugin import scalar as s
from retape_linalg import routines
from retape_linalg.buffers import copy_of, count, diagonal, scratch_for, transpose

TAYLOR_DEGREES = {retape.float32: 11, retape.float64: 18}
"""How many terms of the exponential's series count, for a matrix whose norm is at most 1."""


def _device(plan: Plan) -> Any:
    return import_lazily(f"retape_linalg.{plan.device_type}")


def _numbers(like: Buffer, *values: float) -> tuple[np.generic, ...]:
    return tuple(np.array(values, like.dtype.name))


def _each_matrix(plan: Plan, routine: Callable[..., None], a: Buffer, *arguments: Any) -> None:
    work = math.prod(a.shape[-2:]) * a.shape[-1]
    _device(plan).launch(plan, routine, (a, *arguments), count(a), work)


def _each_panel(plan: Plan, routine: Callable[..., None], x: Buffer, *arguments: Any) -> None:
    """A panel is as many columns of one matrix as the device gives to a task."""
    (n, k), width = x.shape[-2:], _device(plan).COLUMNS
    panels = ceil_div(k, width)
    whole = x, n, k, width, panels, *arguments
    _device(plan).launch(plan, routine, whole, count(x) * panels, n * n * min(k, width))


def lu(plan: Plan, a: Buffer, pivots: Buffer, info: Buffer) -> None:
    _each_matrix(plan, routines.lu, a, pivots, info, *a.shape[-2:])


def cholesky(plan: Plan, a: Buffer, info: Buffer) -> None:
    _each_matrix(plan, routines.cholesky, a, info, a.shape[-1])


def swap_rows(plan: Plan, x: Buffer, pivots: Buffer, *, undo: bool) -> None:
    """This takes so little work that it serves matrices of any size."""
    _each_panel(plan, routines.swap_rows, x, pivots, pivots.shape[-1], int(undo))


def substitute(
    plan: Plan, a: Buffer, x: Buffer, *, upper: bool, unit: bool, transposed: bool
) -> None:
    strides = (1, a.shape[-1]) if transposed else (a.shape[-1], 1)
    _each_panel(plan, routines.substitute, x, a, *strides, int(upper != transposed), int(unit))


def qr(plan: Plan, a: Buffer, q: Buffer, r: Buffer) -> None:
    m, n = a.shape[-2:]
    scales = scratch_for(plan, a, min(m, n))
    sizes = m, n, q.shape[-1]
    _each_matrix(plan, routines.qr, copy_of(plan, a), q, r, scales, *sizes, *_numbers(a, 0, 1))


def eigh(plan: Plan, a: Buffer, values: Buffer, v: Buffer, info: Buffer) -> None:
    numbers = _numbers(a, 0, 1, retape.finfo(a.dtype).eps)
    sizes = a.shape[-1], v.shape[-1]
    _each_matrix(plan, routines.eigh, copy_of(plan, a), values, v, info, *sizes, *numbers)


def svd(plan: Plan, a: Buffer, u: Buffer, values: Buffer, vh: Buffer, info: Buffer) -> None:
    """Rotations give `a v = u s`. The QR factorisation of that finds `u` even where `s` is 0."""
    if a.shape[-2] < a.shape[-1]:
        a, u, vh = transpose(a), transpose(vh), transpose(u)
    (m, n), eps = a.shape[-2:], retape.finfo(a.dtype).eps
    rotated, v = copy_of(plan, a), scratch_for(plan, a, *vh.shape[-2:])
    settings = m, n, v.shape[-2], *_numbers(a, 0, 1, eps * math.sqrt(m), eps**4)
    _each_matrix(plan, routines.orthogonalize, rotated, values, v, info, *settings)
    if u.numel:
        q, r = scratch_for(plan, a, *u.shape[-2:]), scratch_for(plan, a, u.shape[-1], n)
        qr(plan, rotated, q, r)
        plan.copy(q, u)
        signs = diagonal(r).reshape([*values.shape, 1])
        plan.map(lambda x, sign: s.where(sign < 0, -x, x), [transpose(v), signs], [vh])


def exponential(plan: Plan, a: Buffer, out: Buffer) -> None:
    numbers = _numbers(a, 0, 1, TAYLOR_DEGREES[a.dtype])
    product = plan.scratch(a.shape, a.dtype)
    _each_matrix(plan, routines.exponential, a, out, product, a.shape[-1], *numbers)
