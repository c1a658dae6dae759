"""The ops' gradient rules. Each is written in those ops and in products, so any order exists."""

from __future__ import annotations

import retape
from retape import Tensor
from retape_linalg import ops
from retape_linalg.matrices import identity_like, lower_factor
from retape_linalg.powers import exponential

_Pair = tuple[Tensor | None, Tensor | None]


def _divide_left(a: Tensor, b: Tensor, *, upper: bool, unit: bool = False) -> Tensor:
    """`a^-1 b` for a triangular `a`."""
    return ops.triangular_solve(a, b, upper=upper, unit=unit)


def _divide_right(b: Tensor, a: Tensor, *, upper: bool) -> Tensor:
    """`b a^-1` for a triangular `a`."""
    return _divide_left(a.mT, b.mT, upper=not upper).mT


def _total(*terms: Tensor | None) -> Tensor:
    first, *others = (term for term in terms if term is not None)
    return sum(others, first)


def _skew(x: Tensor) -> Tensor:
    return x - x.mT


def _gaps(values: Tensor) -> Tensor:
    """`values[j] - values[i]`, with ones on the diagonal, where what they divide is zero."""
    gaps = values.unsqueeze(-2) - values.unsqueeze(-1)
    return gaps + identity_like(gaps)


# Factorisations


@ops.lu_factor.gradient("a")
def _(grad: Tensor, lu: Tensor, pivots: Tensor) -> Tensor:
    m, n = lu.shape[-2:]
    k = min(m, n)
    square = lu[..., :k, :k]
    below = lower_factor(square).mT @ grad[..., :k, :k]
    above = grad[..., :k, :k] @ square.triu().mT
    if n > k:
        below = below - grad[..., k:] @ lu[..., k:].mT
    if m > k:
        above = above - lu[..., k:, :].mT @ grad[..., k:, :]
    result = _divide_right(below.tril(-1) + above.triu(), square.mT, upper=False)
    if n > k:
        result = retape.cat([result, grad[..., k:]], -1)
    result = _divide_left(square.mT, result, upper=True, unit=True)
    if m > k:
        result = retape.cat([result, _divide_right(grad[..., k:, :], square.mT, upper=False)], -2)
    return ops.swap_rows(result, pivots, undo=True)


@ops.cholesky.gradient("a")
def _(grad: Tensor, factor: Tensor) -> Tensor:
    inner = factor.mT @ grad
    symmetric = 0.5 * (inner.tril() + inner.tril(-1).mT)
    return _divide_right(_divide_left(factor.mT, symmetric, upper=True), factor, upper=False)


@ops.qr.gradient("a", zeros=True)
def _(grad_q: Tensor, grad_r: Tensor, q: Tensor, r: Tensor) -> Tensor:
    k, n = r.shape[-2:]
    if k > n:
        raise RuntimeError(
            "qr: a tall matrix has no unique complete factors, and so no gradient; "
            "use mode='reduced'"
        )
    if n > k:  # the further columns of `r` are `q^T` times those of `a`
        grad_q = grad_q + q @ (r[..., k:] @ grad_r[..., k:].mT)
    square = r[..., :k]
    inner = grad_r[..., :k] @ square.mT - q.mT @ grad_q
    result = _divide_right(grad_q + q @ (inner.triu() + inner.triu(1).mT), square.mT, upper=False)
    return retape.cat([result, q @ grad_r[..., k:]], -1) if n > k else result


@ops.eigh.gradient("a")
def _(grad_values: Tensor | None, grad_v: Tensor | None, values: Tensor, v: Tensor) -> Tensor:
    stretch = None if grad_values is None else v * grad_values.unsqueeze(-2)
    turn = None if grad_v is None else v @ (0.5 * _skew(v.mT @ grad_v) / _gaps(values))
    return _total(stretch, turn) @ v.mT


@ops.svd.gradient("a")
def _(
    grad_u: Tensor | None,
    grad_values: Tensor | None,
    grad_vh: Tensor | None,
    u: Tensor,
    values: Tensor,
    vh: Tensor,
) -> Tensor:
    k = values.shape[
        -1
    ]  # the further vectors of complete factors are arbitrary, and count as fixed
    u, v = u[..., :k], vh.mT[..., :k]
    return _total(
        None if grad_values is None else (u * grad_values.unsqueeze(-2)) @ v.mT,
        None if grad_u is None else _through_vectors(grad_u[..., :k], u, values) @ v.mT,
        None if grad_vh is None else u @ _through_vectors(grad_vh.mT[..., :k], v, values).mT,
    )


def _through_vectors(grad: Tensor, vectors: Tensor, values: Tensor) -> Tensor:
    """What one side's singular vectors add to the gradient, in the basis of the other side's."""
    inner, row = vectors.mT @ grad, values.unsqueeze(-2)
    sums = row + row.mT + identity_like(inner)
    result = vectors @ (_skew(inner) / _gaps(values) * (row / sums))
    is_square = vectors.shape[-2] == vectors.shape[-1]
    return result if is_square else result + (grad - vectors @ inner) / row


# Solves

ops.swap_rows.gradients(b=lambda grad, pivots, undo: ops.swap_rows(grad, pivots, undo=not undo))
ops.inverse.gradients(a=lambda grad, out: -(out.mT @ grad @ out.mT))
ops.checked_diagonal.gradients(x=lambda grad: grad)


@ops.triangular_solve.gradient("a", "b")
def _(
    grad: Tensor, a: Tensor, out: Tensor, upper: bool, unit: bool, wanted: tuple[bool, bool]
) -> _Pair:
    for_b = _divide_left(a.mT, grad, upper=not upper, unit=unit)
    if not wanted[0]:
        return None, for_b
    whole = -(for_b @ out.mT)
    return whole.triu(int(unit)) if upper else whole.tril(-int(unit)), for_b


@ops.solve.gradient("a", "b")
def _(
    grad: Tensor,
    a: Tensor,
    lu: Tensor,
    pivots: Tensor,
    out: Tensor,
    transposed: bool,
    wanted: tuple[bool, bool],
) -> _Pair:
    for_b = ops.solve(a, grad, lu, pivots, transposed=not transposed)
    if not wanted[0]:
        return None, for_b
    return -(out @ for_b.mT if transposed else for_b @ out.mT), for_b


def apply_pseudoinverse(a: Tensor, b: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """`pinv(a) @ b`. Multiplying by one factor at a time keeps the residual small."""
    solution = left @ (right @ b.detach())
    return ops.least_squares(a, b.expand(*a.shape[:-1], b.shape[-1]), solution, left, right)


@ops.least_squares.gradient("a", "b")
def _(
    grad: Tensor,
    a: Tensor,
    b: Tensor,
    left: Tensor,
    right: Tensor,
    out: Tensor,
    wanted: tuple[bool, bool],
) -> _Pair:
    """For changes that keep the rank. Unlike the SVD's, it allows equal singular values."""
    for_b = apply_pseudoinverse(a.mT, grad, right.mT, left.mT)
    if not wanted[0]:
        return None, for_b
    by_residual = (b - a @ out) @ apply_pseudoinverse(a, for_b, left, right).mT
    by_null_space = apply_pseudoinverse(a.mT, out, right.mT, left.mT) @ (grad - a.mT @ for_b).mT
    return by_residual + by_null_space - for_b @ out.mT, for_b


# Functions of a matrix


@ops.log_determinant.gradient("a")
def _(grad_logarithm: Tensor | None, a: Tensor, lu: Tensor, pivots: Tensor) -> Tensor | None:
    """Later derivatives are then only products with this inverse."""
    if grad_logarithm is None:
        return None
    return grad_logarithm[..., None, None] * ops.inverse(a, lu, pivots).mT


@ops.determinant.gradient("a")
def _(grad: Tensor, a: Tensor, lu: Tensor, pivots: Tensor) -> Tensor:
    cofactors = _cofactors_by_formula(a) if a.shape[-1] <= 3 else ops.cofactors(a, lu, pivots)
    return grad[..., None, None] * cofactors


def _cofactors_by_formula(a: Tensor) -> Tensor:
    """Polynomials fuse with their neighbours, and have every derivative at a singular matrix."""
    if a.shape[-1] < 2:
        return a**0
    if a.shape[-1] == 2:
        return a.flip(-2, -1) * (2 * identity_like(a) - 1)
    wide = retape.cat([a, a], -1)
    tiled = retape.cat([wide, wide], -2)
    near, far = slice(1, 4), slice(2, 5)
    return (
        tiled[..., near, near] * tiled[..., far, far]
        - tiled[..., near, far] * tiled[..., far, near]
    )


@ops.cofactors.gradient("a")
def _(grad: Tensor, a: Tensor, lu: Tensor, pivots: Tensor, out: Tensor) -> Tensor:
    inverse = ops.inverse(a, lu, pivots).mT
    return (grad * out).sum((-2, -1), keepdim=True) * inverse - out @ grad.mT @ inverse


@ops.matrix_exp.gradient("a")
def _(grad: Tensor, a: Tensor) -> Tensor:
    """A corner of the exponential of `[[a^T, grad], [0, a^T]]`."""
    if not a.numel():
        return grad
    # The corner is linear in `grad`, whose size should not add to the number of squarings.
    size = grad.detach().abs().amax((-2, -1), keepdim=True)
    size = retape.where(size > 0, size, 1)
    top, bottom = retape.cat([a.mT, grad / size], -1), retape.cat([retape.zeros_like(a), a.mT], -1)
    n = a.shape[-1]
    return exponential(retape.cat([top, bottom], -2))[..., :n, n:] * size
