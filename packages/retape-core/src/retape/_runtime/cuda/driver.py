"""The narrow interface below the CUDA backend, and the choice between a GPU and the emulator."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, cast

from retape._runtime.locks import building, import_lazily

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from retape._runtime.cuda.calls import KernelCall
    from retape._runtime.memory import Block

Launcher = Callable[[Sequence[int]], None]
"""Launches one KernelCall, given the addresses of its buffers. Thread-safe."""

_HARDWARE, _EMULATOR = "retape._runtime.cuda.hardware", "retape_testing.emulator"


class Unavailable(RuntimeError):
    """CUDA cannot be used; the message says what is missing and the remedy."""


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

    name: str
    workers: int
    emulated: bool

    def allocate(self, nbytes: int) -> Block:
        """Raises MemoryError if there is no room."""

    def allocate_pinned(self, nbytes: int) -> Block:
        """Page-locked memory of the host. Raises MemoryError if there is no room."""

    def is_pinned(self, address: int) -> bool:
        """Whether an address of the host is page-locked."""

    def hand_out(self, address: int, nbytes: int) -> None:
        """A block, fresh or reused, now holds `nbytes` of nothing. Only emulators are told."""

    def upload(self, address: int, array: NDArray[Any]) -> None:
        """The caller may change the array as soon as this returns."""

    def download(self, array: NDArray[Any], address: int) -> None: ...

    def synchronize(self) -> None: ...

    def synchronize_device(self) -> None:
        """Wait for the streams of other libraries too."""

    def device_holding(self, address: int) -> int:
        """The index of the device that another library's pointer belongs to."""

    def load(self, call: KernelCall) -> Launcher: ...

    def graph(self, nodes: Sequence[GraphNode]) -> CudaGraph: ...

    def record(self) -> Event: ...


class Provider(Protocol):
    """A module that implements Driver."""

    def device_count(self) -> int:
        """At least 1, or raises Unavailable."""

    def open_driver(self, index: int) -> Driver: ...


def provider() -> Provider:
    setting = os.environ.get("RETAPE_CUDA", "")
    if setting not in ("", "emulate"):
        raise ValueError(
            f"RETAPE_CUDA={setting!r} is unknown; set it to 'emulate', or unset it to use a GPU"
        )
    if missing := [name for name in ("numba_cuda", "cuda.bindings") if not _installed(name)]:
        raise Unavailable(
            f"CUDA needs the `cuda` extra, but {' and '.join(missing)} cannot be imported; "
            "in retape's clone, run: pip install '.[cuda]'"
        )
    if setting and not _installed(_EMULATOR):
        raise Unavailable("RETAPE_CUDA=emulate needs the emulator; install retape-testing")
    return cast(Provider, import_lazily(_EMULATOR if setting else _HARDWARE))


def _installed(module: str) -> bool:
    try:
        with building():  # this imports its parent
            return importlib.util.find_spec(module) is not None
    except ImportError:  # its parent is missing too
        return False
