"""PyTorch's sums, statistics, norms and softmax."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import retape
from retape import Tensor
from retape.plugin import (
    Op,
    check_floating,
    check_tensors,
    dimension,
    namespace,
    narrow,
    number,
    promote,
    reshaped,
    warn,
)
from retape_reductions import ops, ordering, products
from retape_reductions.arguments import (
    Axes,
    Dims,
    check_inhabited,
    dropped,
    one_dim,
    public,
    reduce,
    some_dims,
    total_dtype,
)

_FLOATS = retape.float32, retape.float64


def _is_total(x: Tensor, dim: Axes, keepdim: bool, dtype: retape.dtype | None) -> bool:
    return dim is None and keepdim is False and dtype is None and x.dtype in _FLOATS and x.ndim > 0


@public()
def sum(
    input: Tensor, dim: Axes = None, keepdim: bool = False, *, dtype: retape.dtype | None = None
) -> Tensor:
    """The sum along `dim`, or of all elements."""
    if _is_total(input, dim, keepdim, dtype):
        return ops.total(input)
    kind = total_dtype(input, dtype)
    return reduce(ops.sum, input, some_dims("sum", input, dim), keepdim, dtype=kind)


@public()
def mean(
    input: Tensor, dim: Axes = None, keepdim: bool = False, *, dtype: retape.dtype | None = None
) -> Tensor:
    """The mean along `dim`, or of all elements."""
    if _is_total(input, dim, keepdim, dtype):
        return ops.total(input, averages=True)
    kind = total_dtype(input, dtype or input.dtype)
    if not (kind.is_floating_point or kind.is_complex):
        raise RuntimeError(
            f"mean: expected a floating-point dtype, got {kind.name}; convert with .float()"
        )
    return reduce(ops.mean, input, some_dims("mean", input, dim), keepdim, dtype=kind)


@public()
def prod(
    input: Tensor,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    dtype: retape.dtype | None = None,
) -> Tensor:
    """The product along `dim`, or of all elements."""
    kind = total_dtype(input, dtype)
    if dim is None and input.ndim > 1:
        total = prod(input.flatten(), dtype=kind)
        return total.reshape([1] * input.ndim) if keepdim else total
    if kind.is_complex:
        return _complex_product(input.to(kind), one_dim("prod", input, dim), keepdim)
    return reduce(products.prod, input, one_dim("prod", input, dim), keepdim, dtype=kind)


def _complex_product(z: Tensor, dims: Dims, keepdim: bool) -> Tensor:
    if not dims or not z.shape[dims[0]]:
        return sum(z, dims, keepdim) + (1 if dims else 0)
    return dropped(_scan(products.times, z, dims[0]).narrow(dims[0], -1, 1).clone(), dims, keepdim)


@public()
def cumsum(input: Tensor, dim: int, *, dtype: retape.dtype | None = None) -> Tensor:
    """Running sums along `dim`."""
    dim, x = dimension("cumsum", dim, input.ndim), input.to(total_dtype(input, dtype))
    if x.is_complex():
        return retape.complex(cumsum(x.real, dim), cumsum(x.imag, dim))
    if x.dtype is retape.bool:
        raise NotImplementedError("cumsum: dtype=bool is not supported; leave dtype out for int64")
    sums: Tensor = ordering.cumsum(x if x.ndim else x.reshape(1), dim=dim, reverse=False)
    return sums if x.ndim else reshaped(sums, ())


def _scan(combine: Callable[[Tensor, Tensor], Tensor], x: Tensor, dim: int) -> Tensor:
    """Combine neighbours, solve that half-sized problem, and fill in the rest.

    Nothing is undone by a division, so derivatives of every order are right where there are zeros.
    """

    def alternate(of: Tensor, start: int, length: int) -> Tensor:
        return narrow(of, dim=dim, start=start, length=length, step=2)

    out, pairs, rest = x.clone(), x.shape[dim] // 2, (x.shape[dim] - 1) // 2
    if pairs:
        odd = _scan(combine, combine(alternate(x, 0, pairs), alternate(x, 1, pairs)), dim)
        alternate(out, 1, pairs).copy_(odd)
        if rest:
            alternate(out, 2, rest).copy_(combine(odd.narrow(dim, 0, rest), alternate(x, 2, rest)))
    return out


@public()
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    """`log(cumsum(exp(input)))` along `dim`, without overflow."""
    check_floating("logcumsumexp", input)
    dim = dimension("logcumsumexp", dim, input.ndim)
    return _scan(retape.logaddexp, input, dim) if input.ndim else input.clone()


@public()
def cumprod(input: Tensor, dim: int, *, dtype: retape.dtype | None = None) -> Tensor:
    """Running products along `dim`."""
    dim, x = dimension("cumprod", dim, input.ndim), input.to(total_dtype(input, dtype))
    if not x.ndim:
        return x.clone()
    if not x.is_floating_point():
        return _scan(products.times, x, dim)
    check_floating("cumprod", x)
    # A stretch of factors can leave the range of float32 though no running product does.
    running = _scan(products.times, x.double(), dim)
    return products.finish_cumprod(running, x.detach(), dims=(dim,))


def _own_dtype(name: str, x: Tensor, dtype: retape.dtype | None) -> retape.dtype:
    if dtype not in (None, x.dtype):
        raise RuntimeError(f"{name}: cannot write {dtype} in place to {x.dtype}; leave dtype out")
    return x.dtype


@public("Tensor")
def cumsum_(self: Tensor, dim: int, *, dtype: retape.dtype | None = None) -> Tensor:
    """`cumsum`, in place."""
    return self.copy_(cumsum(self, dim, dtype=_own_dtype("cumsum_", self, dtype)))


@public("Tensor")
def cumprod_(self: Tensor, dim: int, *, dtype: retape.dtype | None = None) -> Tensor:
    """`cumprod`, in place."""
    return self.copy_(cumprod(self.clone(), dim, dtype=_own_dtype("cumprod_", self, dtype)))


@public()
def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal."""
    if input.ndim != 2:
        raise RuntimeError(f"trace: expected a matrix, got shape {list(input.shape)}; use diagonal")
    return sum(input.diagonal())


def _logical(name: str, op: Op, x: Tensor, dim: Axes, keepdim: bool) -> Tensor:
    none = isinstance(dim, list | tuple) and not dim
    truth = reduce(op, x, () if none else some_dims(name, x, dim), keepdim)
    return truth.to(retape.uint8) if x.dtype is retape.uint8 else truth


@public()
def any(input: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor:
    """Whether any element is non-zero, along `dim` or anywhere."""
    return _logical("any", ops.any_nonzero, input, dim, keepdim)


@public()
def all(input: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor:
    """Whether every element is non-zero, along `dim` or everywhere."""
    return _logical("all", ops.all_nonzero, input, dim, keepdim)


@public()
def equal(input: Tensor, other: Tensor) -> bool:
    """Whether two tensors have the same shape and elements."""
    check_tensors("equal", other)
    return input.shape == other.shape and bool(all(input == other))


def _closeness(
    name: str, x: Tensor, y: Tensor, rtol: float, atol: float, equal_nan: bool
) -> Tensor:
    check_tensors(name, y)
    if x.dtype is not y.dtype:
        raise RuntimeError(
            f"{name}: {x.dtype.name} did not match {y.dtype.name}; convert with .to()"
        )
    if not (number(name, rtol) >= 0 and number(name, atol) >= 0):
        raise RuntimeError(f"{name}: rtol={rtol} and atol={atol} must both be at least 0")
    if x.is_complex():
        x, y = x.detach(), y.detach()
        gap = (x - y).abs()
        close = (x == y) | (gap.isfinite() & (gap <= atol + rtol * y.abs()))
        return close | (x.isnan() & y.isnan()) if equal_nan else close
    pair = promote(name, *(t.detach() if t.is_floating_point() else t.double() for t in (x, y)))
    return ops.isclose(*pair, rtol=float(rtol), atol=float(atol), equal_nan=equal_nan)


@public()
def isclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Where `|input - other| <= atol + rtol * |other|`."""
    return _closeness("isclose", input, other, rtol, atol, equal_nan)


@public()
def allclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `isclose` holds everywhere."""
    return bool(all(_closeness("allclose", input, other, rtol, atol, equal_nan)))


# Spread


def _variance(
    name: str,
    x: Tensor,
    dim: Axes,
    unbiased: bool | None,
    correction: float | None,
    dtype: retape.dtype,
) -> tuple[Tensor, Dims]:
    if x.is_complex():
        (real, dims), (imag, _) = (
            _variance(name, part, dim, unbiased, correction, dtype.to_real())
            for part in (x.real, x.imag)
        )
        return real + imag, dims
    check_floating(name, x)
    if isinstance(dim, bool) and unbiased is None:  # var(x, False)
        dim, unbiased = None, dim
    if correction is None:
        correction = 1 if unbiased is None or unbiased else 0
    elif unbiased is not None:
        raise TypeError(f"{name}: got both unbiased and correction; pass one")
    dims = some_dims(name, x, dim)
    count = math.prod(x.shape[d] for d in dims)
    if (freedom := float(count - number(name, correction))) <= 0:
        warn(
            f"{name}: degrees of freedom is <= 0; correction={correction} should be less than "
            f"the number of elements reduced, {count}"
        )
    return ops.var(x, freedom=max(freedom, 0.0), dtype=dtype, dims=dims), dims


@public()
def var(
    input: Tensor,
    dim: Axes = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The variance, which divides by the count less `correction`, by default 1."""
    return dropped(*_variance("var", input, dim, unbiased, correction, input.dtype), keepdim)


@public()
def std(
    input: Tensor,
    dim: Axes = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The square root of `var`."""
    variance, dims = _variance("std", input, dim, unbiased, correction, retape.float64)
    return dropped(ops.std(variance, dtype=input.dtype.to_real()), dims, keepdim)


@public("retape")
def var_mean(
    input: Tensor,
    dim: Axes = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """`var` and `mean`."""
    variance, dims = _variance("var_mean", input, dim, unbiased, correction, input.dtype)
    centre = mean(input, dims, keepdim, dtype=retape.promote_types(input.dtype, retape.float64))
    return dropped(variance, dims, keepdim), centre.to(input.dtype)


def _vector_norm(
    name: str, x: Tensor, order: Any, dim: Axes, keepdim: bool, dtype: retape.dtype | None
) -> Tensor:
    x = x if dtype is None else x.to(dtype)
    x = x.abs() if x.is_complex() else x
    check_floating(name, x)
    power, dims = float(number(name, order)), some_dims(name, x, dim)
    if power < 0 or power == math.inf:
        check_inhabited(name, x, None, dims)
    return reduce(ops.vector_norm, x, dims, keepdim, power=power)


@public("linalg")
def vector_norm(
    input: Tensor,
    ord: float = 2,
    dim: Axes = None,
    keepdim: bool = False,
    *,
    dtype: retape.dtype | None = None,
) -> Tensor:
    """The `ord`-norm along `dim`, or of all elements."""
    return _vector_norm("vector_norm", input, ord, dim, keepdim, dtype)


def _spectral_norm(
    x: Tensor, order: float | str, dims: Dims, keepdim: bool, dtype: retape.dtype | None
) -> Tensor:
    """A norm of the singular values, which the plugin retape-linalg finds."""
    x = x if dtype is None else x.to(dtype)
    check_floating("norm", x)
    values = retape.linalg.svdvals(x.movedim(dims, (-2, -1)))
    if order == -2:
        result = values.amin(-1)
    else:
        result = values.amax(-1) if order == 2 and values.shape[-1] else values.sum(-1)
    shape = [1 if dim in dims else size for dim, size in enumerate(x.shape)]
    return dropped(reshaped(result, shape), dims, keepdim)


@public()
def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: Axes = None,
    keepdim: bool = False,
    *,
    dtype: retape.dtype | None = None,
) -> Tensor:
    """The `p`-norm along `dim`, or of all elements."""
    if p == "nuc":
        return linalg_norm(input, p, dim, keepdim, dtype=dtype)
    if isinstance(p, str) and p != "fro":
        raise RuntimeError(f"norm: p={p!r} is unknown; pass a number, 'fro' or 'nuc'")
    return _vector_norm("norm", input, 2 if p in ("fro", None) else p, dim, keepdim, dtype)


@public("linalg.norm")
def linalg_norm(
    input: Tensor,
    ord: float | str | None = None,
    dim: Axes = None,
    keepdim: bool = False,
    *,
    dtype: retape.dtype | None = None,
) -> Tensor:
    """A vector norm along one dimension, or a matrix norm along two."""
    dims = some_dims("norm", input, dim)
    if (ord is None and (dim is None or len(dims) < 3)) or (ord == "fro" and len(dims) == 2):
        return _vector_norm("norm", input, 2, dim, keepdim, dtype)
    if not isinstance(ord, str) and (len(dims) == 1 or (dim is not None and not dims)):
        return _vector_norm("norm", input, ord, dim, keepdim, dtype)
    if len(dims) == 2 and ord in (2, -2, "nuc"):
        return _spectral_norm(input, ord, dims, keepdim, dtype)
    if len(dims) != 2 or ord not in (1, -1, math.inf, -math.inf):
        raise RuntimeError(
            f"norm: ord={ord!r} along {len(dims)} dimensions is neither a vector norm nor a "
            "matrix norm; use linalg.vector_norm"
        )
    rows, columns = dim if isinstance(dim, list | tuple) and dim else dims
    summed, compared = (rows, columns) if ord in (1, -1) else (columns, rows)
    sums = _vector_norm("norm", input, 1, summed, True, dtype)
    extreme = -math.inf if ord in (-1, -math.inf) else math.inf if sums.numel() else 1
    return dropped(_vector_norm("norm", sums, extreme, compared, True, None), dims, keepdim)


# Exponentials


namespace("special")


@public("retape", "Tensor", "special")
def logsumexp(input: Tensor, dim: int | tuple[int, ...], keepdim: bool = False) -> Tensor:
    """`log(sum(exp(input)))` along `dim`, without overflow."""
    (x,) = promote("logsumexp", input, floating=True)
    dims = some_dims("logsumexp", x, dim)
    return dropped(ops.logsumexp(x, dims=dims)[0], dims, keepdim)


def _normalized(op: Op, x: Tensor, dim: int | None, dtype: retape.dtype | None) -> Tensor:
    x = x if dtype is None else x.to(dtype)
    check_floating(op.name, x)
    if dim is None:
        dim = 0 if x.ndim in (0, 1, 3) else 1
        warn(f"{op.name}: choosing dim={dim} is deprecated; pass dim")
    return op(x, dims=(dimension(op.name, dim, x.ndim),)[: x.ndim])


@public("retape", "Tensor", "F", "special")
def softmax(input: Tensor, dim: int | None = None, dtype: retape.dtype | None = None) -> Tensor:
    """`exp(input)`, scaled to sum to 1 along `dim`."""
    return _normalized(ops.softmax, input, dim, dtype)


@public("retape", "Tensor", "F", "special")
def log_softmax(input: Tensor, dim: int | None = None, dtype: retape.dtype | None = None) -> Tensor:
    """The logarithm of `softmax`, without underflow."""
    return _normalized(ops.log_softmax, input, dim, dtype)
