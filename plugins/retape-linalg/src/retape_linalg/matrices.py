"""What the functions of this plugin do alike with their matrices."""

from __future__ import annotations

import math
from collections.abc import Callable

import retape
from retape import Tensor
from retape.plugin import broadcast_shapes, check_floating, check_tensors

SMALL = 32
"""The most rows and columns of a matrix that our own kernels factorise."""


def check_matrices(name: str, a: Tensor, *, square: bool = False, floating: bool = True) -> None:
    check_tensors(name, a)
    if a.ndim < 2 or (square and a.shape[-1] != a.shape[-2]):
        raise RuntimeError(
            f"{name}: expected a {'square ' * square}matrix or a batch of them, in the last 2 "
            f"dimensions, got shape {list(a.shape)}"
        )
    if floating:
        check_floating(name, a)


def check_system(name: str, a: Tensor, b: Tensor, *, left: bool = True) -> None:
    """Check the operands of `a @ x = b`, or of `x @ a = b`."""
    check_matrices(name, b)
    check_floating(name, a, b)
    if a.shape[-2] != b.shape[-2 if left else -1]:
        raise RuntimeError(
            f"{name}: shapes {list(a.shape)} and {list(b.shape)} do not fit the equation "
            f"{'A X' if left else 'X A'} = B; give B {a.shape[-2]} {'rows' if left else 'columns'}"
        )


def holds_vectors(name: str, a: Tensor, b: Tensor) -> bool:
    """Whether the right-hand side `b` is a vector, or one for each matrix of `a`."""
    check_tensors(name, b)
    return b.ndim == 1 or b.shape == a.shape[:-1]


def broadcasting(name: str, solver: Callable[[Tensor], Tensor], a: Tensor, b: Tensor) -> Tensor:
    """`solver(b)`, which needs the batch shape of `a`, for a `b` that broadcasts against it.

    The systems that share a matrix become further columns, so no matrix is copied.
    """
    if a.shape[:-2] == b.shape[:-2]:
        return solver(b)
    batch = broadcast_shapes(name, [a.shape[:-2], b.shape[:-2]])
    rank = len(batch)
    sizes = (1,) * (rank + 2 - a.ndim) + tuple(a.shape[:-2])
    shared = [dim for dim in range(rank) if sizes[dim] != batch[dim]]
    own = [dim for dim in range(rank) if dim not in shared]
    order = [*own, rank, *shared, rank + 1]
    moved = b.expand(*batch, *b.shape[-2:]).permute(order)
    columns = moved.shape[len(own) + 1 :]
    x = solver(moved.reshape(*a.shape[:-1], math.prod(columns)))
    x = x.reshape(*moved.shape[: len(own)], a.shape[-1], *columns)
    return x.permute([order.index(dim) for dim in range(rank + 2)]).contiguous()


def identity_like(a: Tensor) -> Tensor:
    """One matrix with ones on its diagonal, of the size of those in `a`."""
    return retape.eye(a.shape[-2], a.shape[-1], dtype=a.dtype, device=a.device)


def lower_factor(lu: Tensor) -> Tensor:
    return lu.tril(-1) + identity_like(lu)


def needs_gradient(a: Tensor) -> bool:
    return a.requires_grad and retape.is_grad_enabled()
