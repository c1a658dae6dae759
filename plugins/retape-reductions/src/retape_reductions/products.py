"""The product, and its derivatives of every order. None divides, so zeros need no special case.

The derivative along directions v1 ... vk is the coefficient of e1 ... ek in the product of the
numbers x + e1 v1 + ... + ek vk, where each e squares to zero. Such a number has 2**k parts, one
for each subset of the directions, and a part's index is that subset as a bit mask.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import retape
from retape import Tensor
from retape.plugin import (
    Buffer,
    Over,
    Plan,
    Scalar,
    Spec,
    batch_in_front,
    elementwise,
    filled,
    op,
    reduction,
    shifted,
    takes_complex,
)
from retape.plugin import scalar as s
from retape_reductions.ops import first_position

_Parts = Sequence[Buffer]


def _partial_product(x: Scalar, y: Scalar) -> Scalar:
    """`x * y`, where an infinity stands for factors that overflowed, and so yields to a zero."""
    if not x.dtype.is_floating_point:
        return x * y
    finite_x = s.where((y == 0) & (abs(x) == math.inf), s.copysign(1, x), x)
    return finite_x * s.where((x == 0) & (abs(y) == math.inf), s.copysign(1, y), y)


@elementwise()
def times(x: Scalar, y: Scalar) -> Scalar:
    """The product of two partial products."""
    return _partial_product(x, y)


times.gradients(x=lambda grad, y: times(grad, y), y=lambda grad, x: times(grad, x))
takes_complex(times)


@reduction()
def finish_cumprod(over: Over, product: Scalar, x: Scalar) -> Scalar:
    """Running products by `times`, in the dtype of `x`, with NaN where 0 met a true infinity."""
    after_infinity = over.position >= first_position(over, abs(x) == math.inf)
    return s.where(after_infinity & (product == 0), math.nan, product.to(x.dtype))


finish_cumprod.gradients(product=lambda grad: grad)


@reduction()
def prod(over: Over, x: Scalar, *, dtype: retape.dtype) -> Scalar:
    """Floats are multiplied in float64, since some factors can leave a range that all do not."""
    x = x.to(dtype)
    if not dtype.is_floating_point:
        return over.prod(x)
    # Overflow cannot turn the product of a zero and finite numbers into NaN.
    vanishes = over.max(x == 0) & over.min(abs(x) < math.inf)
    product = over.prod(x.to(retape.float64))
    return s.where(vanishes & s.isnan(product), 0, product).to(dtype)


@op()
def prod_backward(g: Spec, x: Spec, *directions: Spec, dim: int) -> Spec:
    """`g` times the product of each element's fellows, differentiated along each direction."""
    return x.like(order=x.order)


@reduction()
def prod_double_backward(over: Over, h: Scalar, slope: Scalar) -> Scalar:
    return over.sum(h * slope)


@prod.gradient("x")
def _(grad: Tensor, x: Tensor, dims: tuple[int, ...]) -> Any:
    return prod_backward(grad.double(), x.to(grad.dtype).double(), dim=dims[0]) if dims else grad


@prod_backward.gradient("g")
def _(grad: Tensor, g_spec: Spec, x: Tensor, directions: Sequence[Tensor], dim: int) -> Any:
    slope = prod_backward(filled(g_spec, 1), x, *directions, dim=dim)
    return prod_double_backward(grad, slope, dims=(dim,))


@prod_backward.gradient("x")
def _(grad: Tensor, g: Tensor, x: Tensor, directions: Sequence[Tensor], dim: int) -> Any:
    return prod_backward(g, x, *directions, grad, dim=dim)


@prod_backward.gradient("directions")
def _(
    grad: Tensor, g: Tensor, x: Tensor, directions: Sequence[Tensor], dim: int, wanted: Any
) -> list[Tensor | None]:
    return [
        prod_backward(g, x, *directions[:i], grad, *directions[i + 1 :], dim=dim) if want else None
        for i, want in enumerate(wanted)
    ]


@prod_backward.planner()
def _plan(plan: Plan, g: Buffer, x: Buffer, *others: Buffer, dim: int) -> None:
    *directions, out = others
    zero = plan.scratch((), x.dtype)
    if directions:
        plan.fill(zero, 0)
    given = {0: x} | {1 << i: direction for i, direction in enumerate(directions)}
    factors = [given.get(part, zero.expand(x.shape)) for part in range(1 << len(directions))]
    scale = [g, *[zero.expand(g.shape)] * (len(factors) - 1)]
    lower = [plan.scratch(x.shape, x.dtype, order=out.order) for _ in factors[1:]]
    _multiply_fellows(plan, scale, factors, [*lower, out], dim)


def _multiply_fellows(plan: Plan, scale: _Parts, factors: _Parts, out: _Parts, dim: int) -> None:
    """Pair the two halves, solve that shorter problem, and give each element its partner back."""
    shape = factors[0].shape
    half, odd = divmod(shape[dim], 2)

    def cut(parts: _Parts, start: int, length: int = half) -> _Parts:
        return [part.narrow(dim, start, length) for part in parts]

    def copy(sources: _Parts, targets: _Parts) -> None:
        for source, target in zip(sources, targets):
            plan.copy(source, target)

    if not half:
        copy(scale, out)
        return
    shorter = (*shape[:dim], half + odd, *shape[dim + 1 :])
    pairs, fellows = (
        [plan.scratch(shorter, part.dtype, order=part.order) for part in out] for _ in range(2)
    )
    left, right = cut(factors, 0), cut(factors, half)
    plan.map(_times, [*left, *right], cut(pairs, 0))
    copy(cut(factors, 2 * half, odd), cut(pairs, half, odd))
    _multiply_fellows(plan, scale, pairs, fellows, dim)
    plan.map(_times, [*cut(fellows, 0), *right], cut(out, 0))
    plan.map(_times, [*cut(fellows, 0), *left], cut(out, half))
    copy(cut(fellows, half, odd), cut(out, 2 * half, odd))


def _times(*parts: Scalar) -> tuple[Scalar, ...]:
    """The parts of a product, from the parts of one factor and then those of the other."""
    subsets = range(len(parts) // 2)
    a, b = parts[: len(subsets)], parts[len(subsets) :]
    terms = [
        [_partial_product(a[i], b[whole ^ i]) for i in subsets if i & whole == i]
        for whole in subsets
    ]
    return tuple(functools.reduce(operator.add, products) for products in terms)


batch_in_front(prod_backward, dim=shifted)
