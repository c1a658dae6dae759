"""Shape rules and gradient rules. A call with several tensors is never differentiated.

`label` tells users what a call is for. `orders` has the order of each tensor's dimensions on the
wire, or is empty for row-major. Small tensors share messages of up to `bucket` bytes.
"""

from __future__ import annotations

from typing import Any

import retape
from retape import Tensor
from retape.plugin import Effect, Spec, takes_complex, takes_half
from retape_collectives.world import world

Orders = tuple[tuple[int, ...], ...]


@Effect
def barrier(token: Spec, *, doing: str) -> Spec:
    """Wait until all ranks are `doing` the same. The output holds nothing."""
    return token.like()


def meet(doing: str) -> None:
    barrier(retape.empty((), dtype=retape.uint8, device="cpu"), doing=doing)


class _Collective(Effect):
    def __call__(self, *inputs: Tensor | None, **attributes: Any) -> Any:
        """No plan runs for empty tensors, and yet the other ranks' may not be empty."""
        if not any(x is not None and x.numel() for x in inputs):
            meet(f"calling {self.name} with an empty tensor")
        return super().__call__(*inputs, **attributes)


def _results(tensors: tuple[Spec, ...], orders: Orders) -> tuple[Spec, ...]:
    return tuple(x.like(order=orders[at] if orders else None) for at, x in enumerate(tensors))


@_Collective
def all_reduce(
    *tensors: Spec, how: str, label: str = "", orders: Orders = (), bucket: int = 0
) -> tuple[Spec, ...]:
    """Each tensor's "sum", "product", "min" or "max" over the ranks."""
    for x in tensors:
        if x.dtype.is_complex and how != "sum":
            raise NotImplementedError(f"all_reduce: {x.dtype.name} has no {how}; use the sum")
    return _results(tensors, orders)


@_Collective
def broadcast(
    *tensors: Spec, root: int, label: str = "", orders: Orders = (), bucket: int = 0
) -> tuple[Spec, ...]:
    """The tensors of the rank `root`."""
    return _results(tensors, orders)


@_Collective
def all_gather(x: Spec) -> Spec:
    """Every rank's tensor, along a new first dimension."""
    return x.like((world.size, *x.shape))


# The gradient is that of the sum of all ranks' losses. Each rule makes the same collective calls
# on every rank, and so do its own derivatives.


@all_reduce.gradient("tensors")
def _(grad: Tensor, how: str) -> tuple[Tensor]:
    if how != "sum":
        raise NotImplementedError(f"all_reduce: the {how} has no gradient; use all_gather")
    return (all_reduce(grad, how="sum"),)


@broadcast.gradient("tensors")
def _(grad: Tensor, root: int) -> tuple[Tensor]:
    is_root = retape.full((), world.rank == root, device=grad.device)
    return (retape.where(is_root, all_reduce(grad, how="sum"), 0),)


all_gather.gradients(x=lambda grad: all_reduce(grad, how="sum")[world.rank])
takes_complex(all_reduce, broadcast, all_gather, by_parts=True)
takes_half(broadcast, all_gather)
