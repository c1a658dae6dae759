"""PyTorch's matrix products."""

from __future__ import annotations

import retape
from retape import Tensor
from retape.plugin import Number, broadcast_shapes, check_tensors, export, filled, number, spec_of
from retape_matmul import ops


def _tf32(x: Tensor) -> bool:
    return x.is_cuda and retape.backends.cuda.matmul.allow_tf32


def _check_ranks(name: str, *expected: tuple[Tensor, int | None]) -> None:
    """Check that each is a tensor of the given rank, or with None, of at least one dimension."""
    for x, rank in expected:
        check_tensors(name, x)
        if x.ndim == 0 if rank is None else x.ndim != rank:
            raise RuntimeError(
                f"{name}: expected a tensor of {rank or 'at least 1'} dimensions, got shape "
                f"{list(x.shape)}; reshape it, or use {'matmul' if x.ndim else '*'}"
            )


@export("retape", "Tensor", "linalg", "Tensor.__matmul__")
def matmul(input: Tensor, other: Tensor) -> Tensor:
    """The matrix product. Leading dimensions broadcast, and a 1-D operand is a row or a column."""
    _check_ranks("matmul", (input, None), (other, None))
    a = input.unsqueeze(0) if input.ndim == 1 else input
    b = other.unsqueeze(1) if other.ndim == 1 else other
    out: Tensor = ops.matmul(a, b, batch=None, tf32=_tf32(a))
    out = out.squeeze(-2) if input.ndim == 1 else out
    return out.squeeze(-1) if other.ndim == 1 else out


@export("retape", "Tensor")
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """The product of two matrices."""
    _check_ranks("mm", (input, 2), (mat2, 2))
    return matmul(input, mat2)


@export("retape", "Tensor")
def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """The products of two equally long stacks of matrices."""
    _check_ranks("bmm", (input, 3), (mat2, 3))
    if len(input) != len(mat2):
        raise RuntimeError(
            f"bmm: the batch sizes {len(input)} and {len(mat2)} differ; use matmul to broadcast"
        )
    return matmul(input, mat2)


@export("retape", "Tensor")
def mv(input: Tensor, vec: Tensor) -> Tensor:
    """The product of a matrix and a vector."""
    _check_ranks("mv", (input, 2), (vec, 1))
    return matmul(input, vec)


@export("retape", "Tensor")
def dot(input: Tensor, tensor: Tensor) -> Tensor:
    """The inner product of two vectors."""
    _check_ranks("dot", (input, 1), (tensor, 1))
    return matmul(input, tensor)


@export("retape", "Tensor")
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """The product of each element of one vector with each of another."""
    _check_ranks("outer", (input, 1), (vec2, 1))
    return input.unsqueeze(1) * vec2


def _added(name: str, x: Tensor, product: Tensor, beta: Number, alpha: Number) -> Tensor:
    check_tensors(name, x)
    like = spec_of(product)
    if x.dtype is not like.dtype or broadcast_shapes(name, [x.shape, like.shape]) != like.shape:
        raise RuntimeError(
            f"{name}: the input must have the dtype of the product and broadcast to its shape; "
            f"got {spec_of(x)} and {like}"
        )

    def scaled(term: Tensor, factor: Number) -> Tensor:
        factor = number(name, factor, stored_as=like.dtype)
        if factor == 0:  # a term that does not count may hold NaN
            return term.masked_fill(filled(like.like((), dtype=retape.bool), True), 0)
        return term if factor == 1 else term * filled(like.like(()), factor)

    return scaled(product, alpha) + scaled(x, beta)


def _overwritten(name: str, target: Tensor, result: Tensor) -> Tensor:
    if result.shape != target.shape:
        raise RuntimeError(
            f"{name}: a result of shape {list(result.shape)} cannot be written in place to shape "
            f"{list(target.shape)}; use the out-of-place form"
        )
    return target.copy_(result)


@export("retape", "Tensor")
def addmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    """`beta * input + alpha * mm(mat1, mat2)`"""
    _check_ranks("addmm", (mat1, 2), (mat2, 2))
    return _added("addmm", input, matmul(mat1, mat2), beta, alpha)


@export("Tensor")
def addmm_(
    self: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    """`addmm`, in place."""
    return _overwritten("addmm_", self, addmm(self, mat1, mat2, beta=beta, alpha=alpha))


@export("retape", "Tensor")
def baddbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    """`beta * input + alpha * bmm(batch1, batch2)`"""
    _check_ranks("baddbmm", (batch1, 3), (batch2, 3))
    return _added("baddbmm", input, bmm(batch1, batch2), beta, alpha)


@export("Tensor")
def baddbmm_(
    self: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    """`baddbmm`, in place."""
    return _overwritten("baddbmm_", self, baddbmm(self, batch1, batch2, beta=beta, alpha=alpha))


@export("F")
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`"""
    check_tensors("linear", input, weight)
    if weight.ndim == 2 and input.ndim > 1:
        return ops.linear(input, weight, bias, tf32=_tf32(input))
    _check_ranks("linear", (input, None), (weight, None))
    if weight.ndim == 1:
        return linear(input, weight.unsqueeze(0), bias).squeeze(-1)
    _check_ranks("linear", (weight, 2))
    return linear(input.unsqueeze(0), weight, bias).squeeze(0)
