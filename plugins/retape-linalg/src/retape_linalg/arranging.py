"""Diagonals, and matrices that are made of them."""

from __future__ import annotations

import functools

import retape
from retape import Tensor
from retape.plugin import check_tensors, dimensions, export, integer


@export("linalg")
def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """`retape.diagonal`, by default of the last two dimensions."""
    return retape.diagonal(A, offset, dim1, dim2)


@export("retape", "Tensor")
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Square matrices in `dim1` and `dim2`, with the input's last dimension on a diagonal."""
    check_tensors("diag_embed", input)
    size = input.size(-1) + abs(integer("diag_embed", offset))
    shape = list(input.shape[:-1])
    for dim in sorted(dimensions("diag_embed", (dim1, dim2), input.ndim + 1)):
        shape.insert(dim, size)
    matrices = input.new_zeros(shape)
    matrices.diagonal(offset, dim1, dim2).copy_(input)
    return matrices


@export("retape")
def block_diag(*tensors: Tensor) -> Tensor:
    """A matrix with these along its diagonal, and zeros elsewhere. A vector counts as a row."""
    check_tensors("block_diag", *tensors)
    if any(x.ndim > 2 for x in tensors):
        raise RuntimeError(
            "block_diag: expected at most 2 dimensions in each block, got shapes "
            f"{[list(x.shape) for x in tensors]}"
        )
    if not tensors:
        return retape.empty(1, 0)
    dtype = functools.reduce(retape.promote_types, [x.dtype for x in tensors])
    blocks = [(x if x.ndim == 2 else x.reshape(1, x.numel())).to(dtype) for x in tensors]
    width, before, rows = sum(x.shape[1] for x in blocks), 0, []
    for block in blocks:
        rows.append(retape.nn.functional.pad(block, (before, width - before - block.shape[1])))
        before += block.shape[1]
    return retape.cat(rows)
