"""The narrow interface below the CUDA backend, which a GPU and the emulator implement."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from retape._runtime.cuda.calls import KernelCall, Variant
    from retape._runtime.memory import Block

Launcher = Callable[[Sequence[int]], None]
"""Launches one KernelCall, given the addresses of its buffers. Thread-safe."""


class Unavailable(RuntimeError):
    """CUDA cannot be used; the message says what is missing and the remedy."""


class DeviceProperties(NamedTuple):
    """What plans need to know of a GPU. `capability` is 75 for sm_75, and memory is in bytes."""

    name: str
    capability: int
    multiprocessors: int
    shared_per_block: int
    shared_per_multiprocessor: int

    def blocks_with(self, shared: int) -> int:
        """How many blocks with so much shared memory fit on one multiprocessor."""
        reserved = self.shared_per_multiprocessor - self.shared_per_block
        return self.shared_per_multiprocessor // max(shared + reserved, 1)


class Event(Protocol):
    def milliseconds_since(self, earlier: Any) -> float:
        """Wait for this event, and measure the device's time from an earlier one."""


class GraphNode(NamedTuple):
    """A call on these addresses, which starts once the nodes at the positions `after` are done."""

    call: KernelCall
    addresses: Sequence[int]
    after: Sequence[int]


class CudaGraph(Protocol):
    """Many calls that are launched as one. Not thread-safe."""

    def rebind(self, index: int, addresses: Sequence[int]) -> None:
        """Give one call other addresses, from the next launch on."""

    def launch(self) -> None: ...


class Driver(Protocol):
    """One device, with one stream: its work runs in the order in which it was asked for."""

    properties: DeviceProperties
    emulated: bool

    def allocate(self, nbytes: int) -> Block:
        """Raises MemoryError if there is no room."""

    def release(self) -> None:
        """Free the memory that the driver keeps for its own use."""

    def allocate_pinned(self, nbytes: int) -> Block:
        """Page-locked memory of the host. Raises MemoryError if there is no room."""

    def is_pinned(self, address: int) -> bool:
        """Whether an address of the host is page-locked."""

    def hand_out(self, address: int, nbytes: int) -> None:
        """A block, fresh or reused, now holds `nbytes` of nothing. Only emulators are told."""

    def in_context(self, function: Callable[..., None], *arguments: Any) -> None:
        """Call a function with this device's context current, and then restore the caller's."""

    def upload(self, address: int, array: NDArray[Any]) -> None:
        """The caller may change the array as soon as this returns."""

    def download(self, array: NDArray[Any], address: int) -> None: ...

    def synchronize(self) -> None: ...

    def synchronize_device(self) -> None:
        """Wait for the streams of other libraries too."""

    def device_holding(self, address: int) -> int:
        """The index of the device that another library's pointer belongs to."""

    def compile(self, variant: Variant) -> object:
        """Put a kernel into the cache. A forked child may call this."""

    def load(self, call: KernelCall) -> Launcher: ...

    def graph(self, nodes: Sequence[GraphNode]) -> CudaGraph: ...

    def record(self) -> Event: ...
