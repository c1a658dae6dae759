"""One product, closed under differentiation, and `linear`, which adds a bias to it."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import retape
from retape import Tensor
from retape.plugin import (
    Buffer,
    Epilogue,
    Padding,
    Plan,
    Spec,
    broadcast_shapes,
    op,
    permute,
    takes_complex,
    takes_half,
)
from retape_elementwise.ops import mul
from retape_matmul.contraction import Contraction
from retape_matmul.dispatch import contract


@op()
def matmul(a: Spec, b: Spec, *, batch: tuple[bool, ...] | None, tf32: bool) -> Spec:
    """The product of the last two axes.

    The other axes broadcast. If `batch` is given, only so many of them stay, and one that is
    false there is summed to size 1. So the gradient of a broadcast operand is a single product.
    """
    _check("matmul", a, b, b.shape[-2])
    shape = broadcast_shapes("matmul", [a.shape[:-2], b.shape[:-2]])
    if batch is not None:
        kept = zip(reversed(batch), reversed(_padded(shape, len(batch))))
        shape = tuple(size if whole else 1 for whole, size in kept)[::-1]
    return a.like((*shape, a.shape[-2], b.shape[-1]))


@op()
def linear(x: Spec, weight: Spec, bias: Spec | None, *, tf32: bool) -> Spec:
    """`x @ weight.T + bias`"""
    _check("linear", x, weight, weight.shape[1])
    shape = (*x.shape[:-1], weight.shape[0])
    if bias is not None and bias.dtype is not x.dtype:
        raise RuntimeError(
            f"linear: the bias is {bias.dtype.name} but the input is {x.dtype.name}; use .to(dtype)"
        )
    if bias is not None and broadcast_shapes("linear", [shape, bias.shape]) != shape:
        raise RuntimeError(
            f"linear: expected a bias of shape [{shape[-1]}], got {list(bias.shape)}"
        )
    return x.like(shape)


@op()
def stacked_linear(x: Spec, weight: Spec, bias: Spec, *, tf32: bool) -> Spec:
    """A `linear` of a matrix for each index along the first dimension of all three."""
    _check("linear", x, weight, weight.shape[2])
    return x.like((*x.shape[:2], weight.shape[1]))


@stacked_linear.definition
def _(x: Tensor, weight: Tensor, bias: Tensor, *, tf32: bool) -> Any:
    return matmul(x, weight.mT, batch=None, tf32=tf32) + bias.unsqueeze(1)


def _check(name: str, a: Spec, b: Spec, k: int) -> None:
    if a.dtype is not b.dtype or a.dtype is retape.bool:
        raise RuntimeError(
            f"{name}: expected numbers of the same dtype, got {a.dtype.name} and {b.dtype.name}; "
            "convert with .to(dtype)"
        )
    if a.shape[-1] != k:
        raise RuntimeError(
            f"{name}: shapes {list(a.shape)} and {list(b.shape)} cannot be multiplied: "
            f"the inner sizes {a.shape[-1]} and {k} must be equal"
        )


def _product(a: Tensor, b: Tensor, like: Spec, tf32: bool) -> Tensor:
    summed = a.ndim > 2 or b.ndim > 2
    batch = tuple([size != 1 for size in like.shape[:-2]]) if summed else None
    return matmul(a, b, batch=batch, tf32=tf32)


@matmul.gradient("a")
def _(grad: Tensor, b: Tensor, a_spec: Spec, batch: object, tf32: bool) -> Any:
    if b.ndim == 2 and batch is None:  # with no view, which each higher derivative would add to
        return linear(grad, b, None, tf32=tf32)
    return _product(grad, b.mT, a_spec, tf32)


matmul.gradients(b=lambda grad, a, b_spec, tf32: _product(a.mT, grad, b_spec, tf32))
linear.gradients(
    x=lambda grad, weight, tf32: matmul(grad, weight, batch=None, tf32=tf32),
    weight=lambda grad, x, weight_spec, tf32: _product(grad.mT, x, weight_spec, tf32),
    bias=lambda grad: grad,
)
stacked_linear.gradients(
    x=lambda grad, weight, tf32: matmul(grad, weight, batch=None, tf32=tf32),
    weight=lambda grad, x, tf32: matmul(grad.mT, x, batch=None, tf32=tf32),
    bias=lambda grad: grad.sum(1),
)
takes_complex(matmul, linear, stacked_linear)
takes_half(matmul, linear, stacked_linear)


matmul.is_product_if(lambda a, b, batch, tf32: b.ndim == 2 and batch is None)
linear.is_rowwise_if(lambda x, weight, bias, tf32: x.ndim > 1 and (not bias or bias.ndim < x.ndim))


@matmul.padding
def _(padding: Padding, a: Tensor, b: Tensor, *, batch: Any, tf32: bool) -> Any:
    """Both operands are cleared, since zero times NaN is NaN."""
    shape = broadcast_shapes("matmul", [a.shape[:-2], b.shape[:-2]])
    kept = [True] * len(shape) if batch is None else [False] * len(shape) + list(batch)
    summed = [1 if kept[dim] else shape[dim] for dim in range(-len(shape), 0)]
    k = a.shape[-1]
    a, b = padding.fill(a, 0, (*summed, 1, k)), padding.fill(b, 0, (*summed, k, 1))
    return matmul(a, b, batch=batch, tf32=tf32)


@linear.padding
def _(padding: Padding, x: Tensor, weight: Tensor, bias: Tensor | None, *, tf32: bool) -> Any:
    x, weight = (padding.fill(y, 0, x.shape[-1:]) for y in (x, weight))
    return linear(x, weight, bias, tf32=tf32)


@matmul.rewrite
def _outer_product(graph: Any, a: Any, b: Any, *, batch: object, tf32: bool) -> Any:
    """With one term there is no sum, and an elementwise op can fuse with all its neighbours."""
    return graph.call(mul, a, b) if a.spec.shape[-1] == 1 and batch is None else None


@linear.rewrite
def _plain_product(graph: Any, x: Any, weight: Any, bias: Any, *, tf32: bool) -> Any:
    """Graphs know the algebra of `matmul`."""
    if bias is not None or x.spec.ndim < 2:
        return None
    return graph.call(matmul, x, graph.call(permute, weight, order=(1, 0)), batch=None, tf32=tf32)


def _padded(shape: Sequence[int], rank: int) -> tuple[int, ...]:
    return (1,) * (rank - len(shape)) + tuple(shape)


@matmul.planner(epilogue=True)
def plan_matmul(
    plan: Plan, a: Buffer, b: Buffer, epilogue: Epilogue, *, batch: object = None, tf32: bool
) -> None:
    """Each leading axis joins the batch, M, N or K."""
    rank = max(a.ndim, b.ndim, epilogue.outputs[0].ndim)
    shape = _padded(broadcast_shapes("matmul", [a.shape[:-2], b.shape[:-2]]), rank - 2)
    a, b = (x.expand((*shape, *x.shape[-2:])) for x in (a, b))
    groups: dict[str, list[int]] = {"batch": [], "rows": [], "columns": [], "k": []}
    for dim, (size, in_out) in enumerate(zip(shape, _padded(epilogue.outputs[0].shape, rank))):
        same_a, same_b = (size == 1 or x.strides[dim] == 0 for x in (a, b))
        kept = "batch" if same_a == same_b else "rows" if same_b else "columns"
        groups[kept if in_out == size else "k"].append(dim)
    batches, rows, columns, k = groups.values()

    def grouped(x: Buffer, first: list[int], second: list[int]) -> Buffer:
        whole = x.expand((*shape, *x.shape[-2:]))
        return whole.permute([*batches, *first, rank - 2, *second, rank - 1])

    results = epilogue.viewed(lambda x: grouped(x, rows, columns))
    problem = Contraction(
        grouped(a, rows, k), grouped(b, k, columns), results, len(batches), len(rows) + 1
    )
    contract(plan, problem, tf32=tf32)


@linear.planner(epilogue=True)
def _plan_linear(
    plan: Plan, x: Buffer, weight: Buffer, bias: Buffer | None, epilogue: Epilogue, *, tf32: bool
) -> None:
    biased = epilogue if bias is None else epilogue.after(operator.add, bias)
    plan_matmul(plan, x, weight.permute((1, 0)), biased, tf32=tf32)


@stacked_linear.planner(epilogue=True)
def _plan_stacked_linear(
    plan: Plan, x: Buffer, weight: Buffer, bias: Buffer, epilogue: Epilogue, *, tf32: bool
) -> None:
    biased = epilogue.after(operator.add, bias.reshape((bias.shape[0], 1, bias.shape[1])))
    plan_matmul(plan, x, weight.permute((0, 2, 1)), biased, tf32=tf32)
