"""The product, and its derivatives of every order. None divides, so zeros need no special case.

The derivative along directions v1 ... vk is the coefficient of e1 ... ek in the product of the
numbers x + e1 v1 + ... + ek vk, where each e squares to zero. Such a number has 2**k parts, one
for each subset of the directions, and a part's index is that subset as a bit mask.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import retape
from retape import Tensor
from retape.plugin import Buffer, Over, Plan, Scalar, Spec, filled, op, reduction

_Parts = Sequence[Buffer]


@reduction()
def prod(over: Over, x: Scalar, *, dtype: retape.dtype) -> Scalar:
    return over.prod(x.to(dtype))


@op()
def prod_backward(g: Spec, x: Spec, *directions: Spec, dim: int) -> Spec:
    """`g` times the product of each element's fellows, differentiated along each direction."""
    return x.like(order=x.order)


@reduction()
def prod_double_backward(over: Over, h: Scalar, slope: Scalar) -> Scalar:
    return over.sum(h * slope)


@prod.gradient("x")
def _(grad: Tensor, x: Tensor, dims: tuple[int, ...]) -> Any:
    return prod_backward(grad, x.to(grad.dtype), dim=dims[0]) if dims else grad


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
    terms = [[a[i] * b[whole ^ i] for i in subsets if i & whole == i] for whole in subsets]
    return tuple(functools.reduce(operator.add, products) for products in terms)
