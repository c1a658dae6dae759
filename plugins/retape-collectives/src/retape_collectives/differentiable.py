"""Collectives that return their result. Gradients are those of the sum of all ranks' losses."""

from __future__ import annotations

import enum

from retape import Tensor
from retape.plugin import check_tensors, compute_dtype, export, integer
from retape_collectives import ops
from retape_collectives.groups import check_group
from retape_collectives.world import world


@export("distributed")
class ReduceOp(enum.Enum):
    """How `all_reduce` combines the ranks' values."""

    SUM, AVG, PRODUCT, MIN, MAX = "sum", "avg", "product", "min", "max"


def check_tensor(name: str, tensor: object, group: object) -> None:
    check_group(name, group)
    check_tensors(name, tensor)


def checked_rank(name: str, rank: int) -> int:
    if not 0 <= (rank := integer(name, rank)) < world.size:
        raise ValueError(f"{name}: there is no rank {rank}; ranks go from 0 to {world.size - 1}")
    return rank


def reduction_of(name: str, op: ReduceOp, tensor: Tensor) -> str:
    """What the op computes; an average is then to be divided."""
    if not isinstance(op, ReduceOp):
        raise TypeError(f"{name}: op must be a ReduceOp such as ReduceOp.SUM, not {op!r}")
    if op is ReduceOp.AVG and not tensor.is_floating_point():
        raise TypeError(f"{name}: cannot average {tensor.dtype.name}; convert with .float()")
    return "sum" if op is ReduceOp.AVG else op.value


@export("collectives")
def all_reduce(tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: object = None) -> Tensor:
    """All ranks' tensors, combined. A sum and an average have gradients."""
    check_tensor("all_reduce", tensor, group)
    return combined(tensor, op)


def combined(tensor: Tensor, op: ReduceOp) -> Tensor:
    how, averages = reduction_of("all_reduce", op, tensor), op is ReduceOp.AVG
    terms = tensor.to(compute_dtype(tensor.dtype)) if averages else tensor  # lest the sum overflow
    total: Tensor = ops.all_reduce(terms, how=how)
    return (total / world.size).to(tensor.dtype) if averages else total


@export("collectives")
def broadcast(tensor: Tensor, src: int, group: object = None) -> Tensor:
    """The tensor of the rank `src`."""
    check_tensor("broadcast", tensor, group)
    received: Tensor = ops.broadcast(tensor, root=checked_rank("broadcast", src))
    return received


@export("collectives")
def all_gather(tensor: Tensor, group: object = None) -> tuple[Tensor, ...]:
    """Each rank's tensor."""
    check_tensor("all_gather", tensor, group)
    gathered: Tensor = ops.all_gather(tensor)
    return tuple(gathered[rank] for rank in range(world.size))
