"""Training one model in several processes, each on its share of the batch."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import retape
from retape._api.functions.conversion import to
from retape._api.functions.creation import zeros_like
from retape._core.state import state
from retape._core.tensor import Tensor
from retape._runtime.device import DeviceLike, resolve
from retape._trace import pytree
from retape.autograd._gradients import listeners
from retape.nn._module import Module

_NAME = "DistributedDataParallel"
_serials = itertools.count()


class DistributedDataParallel(Module):
    """Starts `module` from rank 0's state, and has `backward` average its gradients over the ranks.

    Small gradients travel together, in buckets of `bucket_cap_mb`; large ones are reduced where
    they lie. Unless `find_unused_parameters`, all ranks must leave the same parameters unused.
    `gradient_as_bucket_view` and `static_graph` are hints that change no result.
    """

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[DeviceLike] | None = None,
        output_device: DeviceLike | None = None,
        dim: int = 0,
        broadcast_buffers: bool = True,
        init_sync: bool = True,
        process_group: object = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        *,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
    ) -> None:
        super().__init__()
        self._alone = retape.distributed.get_world_size(process_group) == 1
        _check(module, device_ids, output_device, dim, bucket_cap_mb)
        self.module, self.broadcast_buffers = module, broadcast_buffers
        self.find_unused_parameters = find_unused_parameters
        self.require_backward_grad_sync = True
        self._device = resolve(device_ids[0]) if device_ids else None
        self._bucket_bytes = int((25 if bucket_cap_mb is None else bucket_cap_mb) * 2**20)
        self._averages = True  # whether the last forward with gradients was outside no_sync
        self._buffers_differ = True  # whether the last forward of all was such a one
        if init_sync:
            buffers = module.buffers() if broadcast_buffers else ()
            self._broadcast([*module.parameters(), *buffers], "initial state")
        listeners[next(_serials)] = self

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        listeners[next(_serials)] = self

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        state.tracer.watch(lambda: (self.require_backward_grad_sync, self._buffers_differ))
        if self.broadcast_buffers and self._buffers_differ:
            self._broadcast([*self.module.buffers()], "buffers")
        self._buffers_differ = state.grad_enabled and self.require_backward_grad_sync
        if state.grad_enabled:
            self._averages = self.require_backward_grad_sync
        if self._device is not None:
            structure = pytree.flatten((inputs, kwargs), leaves := list[Any]())
            moved = (to(x, self._device) if isinstance(x, Tensor) else x for x in leaves)
            inputs, kwargs = pytree.unflatten(structure, moved)
        return self.module(*inputs, **kwargs)

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Let gradients add up on each rank; the first pass after the block averages the sums."""
        before, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = before

    def _broadcast(self, tensors: list[Tensor], what: str) -> None:
        if not self._alone:
            retape.distributed._broadcast_all(tensors, f"{_NAME}'s {what}", self._bucket_bytes)

    def _after_backward(self, filled: set[int]) -> None:
        parameters = [] if self._alone else list(self.module.parameters())
        if filled.isdisjoint(map(id, parameters)):
            return
        if not (self._averages and self.require_backward_grad_sync):
            return
        used = tuple(p.requires_grad and p.grad is not None for p in parameters)
        if self.find_unused_parameters:
            state.tracer.watch(object)  # other ranks' answers may differ on any call
            used = retape.distributed._agree(used)
        chosen = {at: p for at, p in enumerate(parameters) if used[at]}
        for parameter in chosen.values():
            if parameter.grad is None:
                parameter.grad = zeros_like(parameter)
        retape.distributed._average_all(chosen, f"{_NAME}'s gradients", self._bucket_bytes)


def _check(
    module: Module,
    device_ids: Sequence[DeviceLike] | None,
    output_device: DeviceLike | None,
    dim: int,
    bucket_cap_mb: float | None,
) -> None:
    if not isinstance(module, Module):
        raise TypeError(f"{_NAME}: expected a Module, got {type(module).__name__}")
    if not any(p.requires_grad for p in module.parameters()):
        raise RuntimeError(f"{_NAME}: no parameter requires a gradient; use the module as it is")
    if dim != 0:
        raise NotImplementedError(f"{_NAME}: dim={dim} is unsupported; inputs are never split")
    if bucket_cap_mb is not None and not bucket_cap_mb >= 0:
        raise ValueError(f"{_NAME}: bucket_cap_mb must be at least 0, not {bucket_cap_mb}")
    named = [*(device_ids or ()), *(() if output_device is None else (output_device,))]
    found = {p.device for p in module.parameters()}
    if len(device_ids or ()) > 1 or any({resolve(place)} != found for place in named):
        raise ValueError(
            f"{_NAME}: device_ids={device_ids} and output_device={output_device!r} must be None or "
            f"name the module's one device, but it is on {' and '.join(sorted(map(str, found)))}"
        )
