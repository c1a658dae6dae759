"""Products of vectors and matrices that are composed of simpler ones."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import retape
from retape import Tensor
from retape.plugin import check_floating, check_tensors, dimension, export


def _check_same_dtype(name: str, a: Tensor, b: Tensor) -> None:
    check_tensors(name, a, b)
    if a.dtype is not b.dtype:
        raise RuntimeError(
            f"{name}: expected one dtype, got {a.dtype.name} and {b.dtype.name}; use .to(dtype)"
        )


@export("linalg")
def cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    """The cross product of the vectors along `dim`. The other dimensions broadcast."""
    _check_same_dtype("cross", input, other)
    if input.ndim != other.ndim or not input.size(dim) == other.size(dim) == 3:
        raise RuntimeError(
            f"cross: expected equally many dimensions and a size of 3 along dim {dim}, got shapes "
            f"{list(input.shape)} and {list(other.shape)}"
        )
    (a, b, c), (x, y, z) = input.unbind(dim), other.unbind(dim)
    return retape.stack([b * z - c * y, c * x - a * z, a * y - b * x], dim)


@export("linalg")
def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    """The dot product of the vectors along `dim`, after broadcasting."""
    _check_same_dtype("vecdot", x, y)
    check_floating("vecdot", x.real)
    return (x.conj() * y).sum(dimension("vecdot", dim, max(x.ndim, y.ndim)))


@export("retape", "Tensor")
def vdot(input: Tensor, other: Tensor) -> Tensor:
    """The dot product of the first vector's conjugate and the second."""
    return retape.dot(retape.conj(input), other)


@export("retape", "Tensor")
def inner(input: Tensor, other: Tensor) -> Tensor:
    """The dot product of each vector along the last dimension of one with each of the other's."""
    check_tensors("inner", input, other)
    if not input.ndim or not other.ndim:
        return input * other
    if input.shape[-1] != other.shape[-1]:
        raise RuntimeError(
            f"inner: the last sizes of shapes {list(input.shape)} and {list(other.shape)} must "
            "be equal"
        )
    return retape.tensordot(input, other, ([-1], [-1]))


@export("retape", "Tensor")
def kron(input: Tensor, other: Tensor) -> Tensor:
    """The Kronecker product: a copy of `other` for each element of `input`, scaled by it."""
    check_tensors("kron", input, other)
    rank = max(input.ndim, other.ndim)
    coarse, fine = ((1,) * (rank - x.ndim) + tuple(x.shape) for x in (input, other))
    scales = input.reshape([size for n in coarse for size in (n, 1)])
    block = other.reshape([size for n in fine for size in (1, n)])
    return (scales * block).reshape([m * n for m, n in zip(coarse, fine)])


@export("linalg")
def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    """The product of matrices, in the cheapest order. The first and the last may be vectors."""
    check_tensors("multi_dot", *tensors)
    ranks = [x.ndim for x in tensors]
    if len(ranks) < 2 or not {ranks[0], ranks[-1]} <= {1, 2} or set(ranks[1:-1]) - {2}:
        raise RuntimeError(
            "multi_dot: expected at least two matrices, of which the first and the last may be "
            f"vectors, got shapes {[list(x.shape) for x in tensors]}"
        )
    first, *others, last = tensors
    sizes = [
        len(first) if first.ndim == 2 else 1,
        *(len(x) for x in (*others, last)),
        last.shape[1] if last.ndim == 2 else 1,
    ]

    @functools.cache
    def cheapest(start: int, stop: int) -> tuple[int, int]:
        """The multiplications that these factors need, and where their last product splits them."""
        outer = sizes[start] * sizes[stop]
        choices = (
            (cheapest(start, at)[0] + cheapest(at, stop)[0] + outer * sizes[at], at)
            for at in range(start + 1, stop)
        )
        return min(choices, default=(0, start))

    def product(start: int, stop: int) -> Tensor:
        _, at = cheapest(start, stop)
        return tensors[start] if at == start else product(start, at) @ product(at, stop)

    return product(0, len(tensors))
