"""Lists of tuples: the points of a grid, and the pairs of a triangle."""

from __future__ import annotations

from typing import Any

import retape
from retape import Tensor
from retape.plugin import check_tensors, export, integer


def _check_vectors(name: str, *tensors: Tensor) -> None:
    check_tensors(name, *tensors)
    if not tensors or any(x.ndim != 1 for x in tensors):
        shapes = [list(x.shape) for x in tensors]
        raise RuntimeError(f"{name}: expected 1-d tensors, got shapes {shapes}; flatten them")


@export("retape")
def cartesian_prod(*tensors: Tensor) -> Tensor:
    """A row for each way to take an element from every vector, as `itertools.product` has them."""
    _check_vectors("cartesian_prod", *tensors)
    if len(tensors) == 1:
        return tensors[0]
    return retape.stack(retape.meshgrid(*tensors, indexing="ij"), -1).flatten(0, -2)


@export("retape")
def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """A row for each choice of `r` elements, as `itertools.combinations` has them."""
    _check_vectors("combinations", input)
    if integer("combinations", r) < 0:
        raise RuntimeError(f"combinations: r must be at least 0, not {r}")
    if not r:
        return input.new_empty(0)
    positions = retape.arange(len(input), device=input.device)
    chosen = positions[:, None]
    for _ in range(r - 1):
        last = chosen[:, -1:]
        row, next = (positions >= last if with_replacement else positions > last).nonzero().T
        chosen = retape.cat([chosen[row], next[:, None]], 1)
        if not len(chosen):
            return input[:0, None].expand(0, r).clone()
    return input[chosen]


def _triangle_indices(triangle: str, side: str) -> Any:
    name = f"{triangle}_indices"

    def function(
        row: int,
        col: int,
        offset: int = 0,
        *,
        dtype: retape.dtype | None = None,
        device: retape.device | str | int | None = None,
    ) -> Tensor:
        if min(integer(name, row), integer(name, col)) < 0:
            raise RuntimeError(f"{name}: the sizes must be at least 0, got {row} and {col}")
        matrix = retape.ones((), dtype=retape.bool, device=device).expand(row, col)
        found: Tensor = getattr(matrix, triangle)(integer(name, offset)).nonzero()
        return found.T.contiguous().to(dtype or retape.int64)

    function.__name__ = name
    function.__doc__ = f"The rows and the columns of the elements on and {side} a diagonal."
    return export("retape")(function)


tril_indices, triu_indices = _triangle_indices("tril", "below"), _triangle_indices("triu", "above")
