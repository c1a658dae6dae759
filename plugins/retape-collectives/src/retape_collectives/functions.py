"""Collectives that write into their arguments. As in PyTorch, autograd does not record them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence

import retape
from retape import Tensor
from retape.plugin import export, spec_of
from retape_collectives import ops
from retape_collectives.differentiable import ReduceOp, check_tensor, checked_rank, combined
from retape_collectives.groups import check_group
from retape_collectives.world import world


@export("distributed")
class Work:
    """What `async_op=True` gives. Later ops see the collective's result with no need to wait."""

    def wait(self, timeout: object = None) -> bool:
        return True

    def is_completed(self) -> bool:
        return True


def _work(async_op: bool) -> Work | None:
    return Work() if async_op else None


@export("distributed")
def all_reduce(
    tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: object = None, async_op: bool = False
) -> Work | None:
    """Combine all ranks' tensors, and give each rank the result."""
    check_tensor("all_reduce", tensor, group)
    tensor.detach().copy_(combined(tensor.detach(), op))
    return _work(async_op)


@export("distributed")
def reduce(
    tensor: Tensor,
    dst: int,
    op: ReduceOp = ReduceOp.SUM,
    group: object = None,
    async_op: bool = False,
) -> Work | None:
    """Combine all ranks' tensors, and give the rank `dst` the result."""
    check_tensor("reduce", tensor, group)
    mine = checked_rank("reduce", dst) == world.rank
    return all_reduce(tensor if mine else tensor.clone(), op, group, async_op)


@export("distributed")
def broadcast(
    tensor: Tensor, src: int, group: object = None, async_op: bool = False
) -> Work | None:
    """Give every rank the values of the rank `src`."""
    check_tensor("broadcast", tensor, group)
    values = ops.broadcast(tensor.detach(), root=checked_rank("broadcast", src))
    if world.rank != src:
        tensor.detach().copy_(values)
    return _work(async_op)


@export("distributed")
def all_gather(
    tensor_list: Sequence[Tensor], tensor: Tensor, group: object = None, async_op: bool = False
) -> Work | None:
    """Fill `tensor_list` with each rank's tensor. All must have one shape."""
    check_tensor("all_gather", tensor, group)
    like = spec_of(tensor).like()
    fit = [isinstance(x, Tensor) and spec_of(x).like() is like for x in tensor_list]
    if fit != [True] * world.size:
        found = [spec_of(x) if isinstance(x, Tensor) else x for x in tensor_list]
        raise ValueError(
            f"all_gather: tensor_list must hold {world.size} tensors of {like}, not {found}; pad "
            "tensors whose shapes differ"
        )
    gathered = ops.all_gather(tensor.detach())
    for rank, target in enumerate(tensor_list):
        target.detach().copy_(gathered[rank])
    return _work(async_op)


@export("distributed")
def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: object = None, async_op: bool = False
) -> Work | None:
    """Fill `output_tensor` with the ranks' tensors, stacked or joined along the first dimension."""
    name = "all_gather_into_tensor"
    for tensor in (output_tensor, input_tensor):
        check_tensor(name, tensor, group)
    out, x = spec_of(output_tensor), spec_of(input_tensor)
    shapes = [(world.size, *x.shape), *((world.size * n, *x.shape[1:]) for n in x.shape[:1])]
    if all(x.like(shape) is not out.like() for shape in shapes):
        raise ValueError(
            f"{name}: {world.size} tensors of {x} need {x.like(shapes[-1])}, not {out}"
        )
    output_tensor.detach().copy_(ops.all_gather(input_tensor.detach()).view(out.shape))
    return _work(async_op)


@export("distributed")
def barrier(
    group: object = None, async_op: bool = False, device_ids: Sequence[int] | None = None
) -> Work | None:
    """Wait until every rank has come here. It runs on the host, and so needs no `device_ids`."""
    check_group("barrier", group)
    ops.meet("at a barrier")
    return _work(async_op)


# For DistributedDataParallel


def _by_device(tensors: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    ordered = sorted(tensors, key=lambda x: str(x.device))
    return (list(same) for _, same in itertools.groupby(ordered, lambda x: x.device))


@export("distributed")
def _broadcast_all(tensors: Sequence[Tensor], label: str, bucket: int) -> None:
    for same in _by_device(tensors):
        ops.broadcast.overwrite(same, root=0, label=label, bucket=bucket)


@export("distributed")
def _average_all(parameters: Mapping[int, Tensor], label: str, bucket: int) -> None:
    """Average the `.grad` of these numbered parameters, each of which has one."""
    label = f"{label}\n{list(parameters)}"
    for same in _by_device(list(parameters.values())):
        grads = [grad for p in same if (grad := p.grad) is not None]
        if retape.is_grad_enabled():  # backward(create_graph=True)
            for parameter, grad in zip(same, grads):
                parameter.grad = ops.all_reduce(grad / world.size, how="sum", label=label)
            continue
        for grad in grads:  # first, since a graph does this in the kernel that makes the gradient
            grad.mul_(1 / world.size)
        orders = tuple(spec_of(p).order for p in same)
        ops.all_reduce.overwrite(grads, how="sum", label=label, orders=orders, bucket=bucket)


@export("distributed")
def _agree(flags: tuple[bool, ...]) -> tuple[bool, ...]:
    return world.agree(flags)
