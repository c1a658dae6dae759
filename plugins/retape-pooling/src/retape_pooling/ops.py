"""Shape rules and gradient rules. The gradients save a shape and, for a maximum, its indices."""

from __future__ import annotations

import math

import retape
from retape import Tensor
from retape.plugin import Over, Scalar, Spec, elementwise, op, reduction
from retape_pooling.windows import Axes, Divisor

Order = tuple[int, ...] | None


def _order(x: Spec, axes: Axes) -> Order:
    return x.image_order if x.ndim == len(axes) + 2 else None


def _pooled(x: Spec, axes: Axes, dtype: retape.dtype | None = None) -> Spec:
    shape = (*x.shape[: -len(axes)], *(axis.outputs for axis in axes))
    return x.like(shape, dtype=dtype, order=_order(x, axes))


def _unpooled(grad: Spec, axes: Axes, order: Order) -> Spec:
    return grad.like((*grad.shape[: -len(axes)], *(axis.inputs for axis in axes)), order=order)


@op(outputs=("out", "indices"))
def max_pool(x: Spec, *, axes: Axes, index_dtype: retape.dtype) -> tuple[Spec, Spec]:
    """Each window's maximum, and its row-major position within the channel."""
    return _pooled(x, axes), _pooled(x, axes, index_dtype)


@op()
def max_pool_backward(pooled: Spec, indices: Spec, *, axes: Axes, order: Order) -> Spec:
    """For each cell, the sum of `pooled` over the windows that chose it."""
    return _unpooled(pooled, axes, order)


@op()
def max_pool_double_grad(x: Spec, indices: Spec, *, axes: Axes) -> Spec:
    """For each window, the cell of `x` that it chose."""
    return indices.like(dtype=x.dtype, order=indices.order)


@max_pool.gradient("x", depends_on=["x"])
@max_pool_double_grad.gradient("x")
def _(grad: Tensor, indices: Tensor, x_spec: Spec, axes: Axes) -> Tensor:
    return max_pool_backward(grad, indices, axes=axes, order=_order(x_spec, axes))


max_pool_backward.gradients(
    pooled=lambda grad, indices, axes: max_pool_double_grad(grad, indices, axes=axes)
)


@op()
def avg_pool(x: Spec, *, axes: Axes, divisor: Divisor) -> Spec:
    """Each window's sum over its divisor. This is its own double grad."""
    return _pooled(x, axes)


@op()
def avg_pool_backward(pooled: Spec, *, axes: Axes, divisor: Divisor, order: Order) -> Spec:
    """For each cell, the sum over its windows of `pooled` over the divisor."""
    return _unpooled(pooled, axes, order)


@avg_pool.gradient("x", depends_on=["x"])
def _(grad: Tensor, x_spec: Spec, axes: Axes, divisor: Divisor) -> Tensor:
    return avg_pool_backward(grad, axes=axes, divisor=divisor, order=_order(x_spec, axes))


avg_pool_backward.gradients(
    pooled=lambda grad, axes, divisor: avg_pool(grad, axes=axes, divisor=divisor)
)


@reduction()
def global_avg_pool(over: Over, x: Scalar) -> Scalar:
    """One window for each channel. As a reduction it fuses, and its gradient is only broadcast."""
    return over.mean(x)


@elementwise()
def global_avg_pool_backward(pooled: Scalar, *, cells: int) -> Scalar:
    return pooled / cells


global_avg_pool.gradients(
    x=lambda grad, x_spec, dims: global_avg_pool_backward(
        grad, cells=math.prod(x_spec.shape[dim] for dim in dims)
    )
)
global_avg_pool_backward.gradients(
    pooled=lambda grad, cells: global_avg_pool_backward(grad, cells=cells)
)
