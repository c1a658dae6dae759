"""NumPy's ways to bring tensors to one rank or shape, and to join them then."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import retape
from retape import Tensor, plugin
from retape.plugin import check_tensors, export, integers
from retape_indexing.arranging import cat
from retape_indexing.checks import check_sequence


def _raised(x: Tensor, rank: int) -> Tensor:
    """Dimensions are added in front up to a matrix, and then behind."""
    while x.ndim < rank:
        x = x.unsqueeze(0 if x.ndim < 2 else -1)
    return x


def _at_least(rank: int) -> Any:
    name = f"atleast_{rank}d"

    def function(*tensors: Tensor | Sequence[Tensor]) -> Any:
        given: Any = tensors[0] if len(tensors) == 1 else tensors
        if isinstance(given, list | tuple):
            check_tensors(name, *given)
            return tuple(_raised(x, rank) for x in given)
        check_tensors(name, given)
        return _raised(given, rank)

    function.__name__, function.__doc__ = name, f"Each tensor, viewed as at least {rank}-d."
    return export("retape")(function)


atleast_1d, atleast_2d, atleast_3d = map(_at_least, (1, 2, 3))


@export("retape")
def broadcast_shapes(*shapes: int | Sequence[int]) -> retape.Size:
    """The shape that all of these broadcast to."""
    given = [integers("broadcast_shapes", shape) for shape in shapes]
    if any(size < 0 for shape in given for size in shape):
        raise RuntimeError(f"broadcast_shapes: a size is negative in {given}")
    return retape.Size(plugin.broadcast_shapes("broadcast_shapes", [(), *given]))


@export("retape")
def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """The tensors, expanded to the shape that they all broadcast to."""
    check_tensors("broadcast_tensors", *tensors)
    shape = plugin.broadcast_shapes("broadcast_tensors", [(), *(x.shape for x in tensors)])
    return tuple(x if x.shape == shape else x.expand(shape) for x in tensors)


@export("retape")
def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """The tensors side by side: vectors end to end, and others along dimension 1."""
    check_sequence("hstack", tensors)
    return cat([_raised(x, 1) for x in tensors], int(tensors[0].ndim > 1))


@export("retape", "retape.row_stack")
def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """The tensors joined along dimension 0, with each vector as a row."""
    check_sequence("vstack", tensors)
    return cat([_raised(x, 2) for x in tensors])


@export("retape")
def dstack(tensors: Sequence[Tensor]) -> Tensor:
    """The tensors joined along dimension 2, after `atleast_3d`."""
    check_sequence("dstack", tensors)
    return cat([_raised(x, 3) for x in tensors], 2)


@export("retape")
def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    """The tensors joined along dimension 1, with each vector as a column."""
    check_sequence("column_stack", tensors)
    return cat([x if x.ndim > 1 else x.reshape(x.numel(), 1) for x in tensors], 1)
