"""The host's threads, and its page-locked memory."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from retape._api.arguments import integer
from retape._api.registry import export
from retape._core.tensor import Tensor, wrap
from retape._runtime.device import CPU, backend_of, opened_backends, resolve

if TYPE_CHECKING:
    from retape._runtime.cpu.backend import CpuBackend
    from retape._runtime.cuda.backend import CudaBackend


@export("retape")
def get_num_threads() -> int:
    """How many threads share a CPU kernel."""
    return backend_of(CPU).workers


@export("retape")
def set_num_threads(count: int, /) -> None:
    """Spread CPU kernels over `count` threads from now on, whatever `OMP_NUM_THREADS` says."""
    cast("CpuBackend", backend_of(CPU)).set_threads(integer("set_num_threads", count))


@export("Tensor")
def is_pinned(self: Tensor) -> bool:
    """Whether this tensor is in page-locked memory of the host."""
    gpus = [cast("CudaBackend", b) for b in opened_backends() if b.device is not CPU]
    usable = [gpu for gpu in gpus if self.is_cpu and not gpu.forked]
    return any(gpu.driver.is_pinned(self._address - self._offset) for gpu in usable)


@export("Tensor")
def pin_memory(self: Tensor) -> Tensor:
    """This tensor in page-locked memory, from which a GPU copies fastest."""
    if not self.is_cpu:
        raise RuntimeError(f"pin_memory: cannot pin a tensor on {self.device}; only CPU tensors")
    if is_pinned(self):
        return self
    spec = self._spec.like(order=self._spec.order)
    gpu = next((b for b in opened_backends() if b.device is not CPU), None)
    storage = cast("CudaBackend", gpu or backend_of(resolve("cuda"))).pinned(spec.nbytes)
    return wrap(spec, storage).copy_(self)
