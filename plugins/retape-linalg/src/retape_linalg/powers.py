"""Powers and the exponential of a matrix."""

from __future__ import annotations

import retape
from retape import Tensor
from retape.plugin import export, integer
from retape_linalg import ops
from retape_linalg.matrices import SMALL, check_matrices, identity_like
from retape_linalg.small import TAYLOR_DEGREES
from retape_linalg.solves import invert

_MOST_SQUARINGS = 32


@export("linalg", "retape", "Tensor")
def matrix_power(input: Tensor, n: int) -> Tensor:
    """The product of `n` copies of each matrix, or of its inverse if `n` is negative."""
    check_matrices("matrix_power", input, square=True, floating=False)
    if (n := integer("matrix_power", n)) == 0:  # which has a gradient too, of zero
        return input.clone().copy_(identity_like(input))
    result = base = input if n > 0 else invert("matrix_power", input).inverse
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result.clone() if n == 1 else result


@export("linalg", "retape", "Tensor")
def matrix_exp(input: Tensor) -> Tensor:
    """The sum of `matrix_power(input, k) / k!` over all k."""
    check_matrices("matrix_exp", input, square=True)
    return exponential(input)


def exponential(a: Tensor) -> Tensor:
    """cuSOLVER has no exponential, so a GPU composes that of a large matrix."""
    return by_products(a) if a.is_cuda and a.shape[-1] > SMALL else ops.matrix_exp(a)


def by_products(a: Tensor) -> Tensor:
    """Scaling and squaring. To read no value, it squares every time and keeps what is due."""
    norm = a.detach().abs().sum(-1, keepdim=True).amax(-2, keepdim=True)
    squarings = norm.log2().ceil().clamp(min=0)
    scaled = a * retape.where(squarings <= _MOST_SQUARINGS, 0.5**squarings, retape.nan)
    result = identity = identity_like(a)
    for term in range(TAYLOR_DEGREES[a.dtype], 0, -1):
        result = identity + scaled @ result / term
    for done in range(_MOST_SQUARINGS):
        result = retape.where(squarings > done, result @ result, result)
    return result
