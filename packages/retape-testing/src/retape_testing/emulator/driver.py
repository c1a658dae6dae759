"""The Driver interface on host memory and emulated kernels. All work is done when asked for."""

from __future__ import annotations

import bisect
import ctypes
import functools
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from retape._runtime.buffer import Buffer
from retape._runtime.cuda.calls import MOST_PARAMETER_BYTES, KernelCall, Variant
from retape._runtime.cuda.driver import DeviceProperties, GraphNode, Launcher
from retape._runtime.cuda.toolchain import compiler
from retape._runtime.locks import building
from retape_testing.emulator import machine
from retape_testing.emulator.faults import KernelFault
from retape_testing.emulator.runtime import Runtime, aligned_bytes
from retape_testing.emulator.translation import Kernel

_CAPACITY = 16 << 30
_BLOCK_ALIGNMENT = 256
_STATIC_SHARED_LIMIT = 48 << 10
_POISON = 0xFF  # NaN as a float, -1 as an integer

# There is one machine, whose address is linked into every kernel.
_lock = threading.RLock()
_runtime = functools.cache(Runtime)
_kernel = functools.cache(Kernel)


class _Block:
    def __init__(self, nbytes: int, sizes: dict[int, int]) -> None:
        self._memory, self._sizes = aligned_bytes(nbytes, _BLOCK_ALIGNMENT), sizes
        self.address: int = self._memory.ctypes.data
        sizes[self.address] = nbytes

    def __del__(self) -> None:
        if hasattr(self, "address"):
            del self._sizes[self.address]


class _Event(NamedTuple):
    seconds: float

    def milliseconds_since(self, earlier: _Event) -> float:
        return 1e3 * (self.seconds - earlier.seconds)


class _Graph:
    """A GPU may take the nodes in any order that they allow; this takes the least natural."""

    def __init__(
        self, nodes: Sequence[GraphNode], runs: list[Launcher], counts: Counter[str]
    ) -> None:
        self._runs, self._counts = runs, counts
        self._addresses = [node.addresses for node in nodes]
        self._order = list(_latest_first(nodes))

    def rebind(self, index: int, addresses: Sequence[int]) -> None:
        self._counts["rebind"] += 1
        self._addresses[index] = addresses

    def launch(self) -> None:
        with _lock:
            self._counts["graph"] += 1
            for index in self._order:
                self._runs[index](self._addresses[index])


def _latest_first(nodes: Sequence[GraphNode]) -> Iterator[int]:
    sorter, ready = TopologicalSorter(dict(enumerate(node.after for node in nodes))), list[int]()
    sorter.prepare()
    while ready := sorted([*ready, *sorter.get_ready()]):
        yield ready[-1]
        sorter.done(ready.pop())


class Emulator:
    """`counts` tells how many "kernel" and "graph" launches and "rebind"s were asked for."""

    emulated = True

    def __init__(self, properties: DeviceProperties) -> None:
        self.properties, self.counts = properties, Counter[str]()
        self._backwards = True
        self._sizes: dict[int, int] = {}  # the bytes that may be touched, by live block
        self._starts: list[int] = []  # sorted; may hold blocks that have died
        self._pinned: dict[int, int] = {}  # sizes, by live block

    def allocate(self, nbytes: int) -> _Block:
        with _lock:
            if nbytes + sum(list(self._sizes.values())) > _CAPACITY:
                raise MemoryError
            block = _Block(nbytes, self._sizes)
            # Dead blocks may have started inside this one.
            ends = (bisect.bisect_left(self._starts, block.address + n) for n in (0, nbytes))
            self._starts[slice(*ends)] = [block.address]
            return block

    def release(self) -> None:
        """It keeps none."""

    def allocate_pinned(self, nbytes: int) -> _Block:
        if nbytes > _CAPACITY:
            raise MemoryError
        return _Block(nbytes, self._pinned)

    def is_pinned(self, address: int) -> bool:
        return any(0 <= address - start < size for start, size in self._pinned.copy().items())

    def hand_out(self, address: int, nbytes: int) -> None:
        if address not in self._sizes:
            raise KernelFault(f"the block at {address:#x} is used again, but it has been freed")
        self._sizes[address] = nbytes
        ctypes.memset(address, _POISON, nbytes)

    def in_context(self, function: Callable[..., None], *arguments: Any) -> None:
        function(*arguments)

    def upload(self, address: int, array: NDArray[Any]) -> None:
        with _lock:
            self._check_allocated("an upload", address, address + array.nbytes)
            ctypes.memmove(address, array.ctypes.data, array.nbytes)

    def download(self, array: NDArray[Any], address: int) -> None:
        with _lock:
            self._check_allocated("a download", address, address + array.nbytes)
            ctypes.memmove(array.ctypes.data, address, array.nbytes)

    def synchronize(self) -> None:
        with _lock:
            pass

    synchronize_device = synchronize

    def device_holding(self, address: int) -> int:
        with _lock:
            self._check_allocated("another library", address, address + 1)
        return 0

    def compile(self, variant: Variant) -> Kernel:
        with building():  # two threads must not make two machines
            _runtime()  # whose symbols a kernel is linked against
            return _kernel(variant, compiler.generation(self.properties.capability))

    def load(self, call: KernelCall) -> Launcher:
        run = self._prepare(call)

        def launch(addresses: Sequence[int]) -> None:
            with _lock:
                self.counts["kernel"] += 1
                run(addresses)

        return launch

    def graph(self, nodes: Sequence[GraphNode]) -> _Graph:
        return _Graph(nodes, [self._prepare(node.call) for node in nodes], self.counts)

    def record(self) -> _Event:
        return _Event(time.perf_counter())

    def _check_allocated(self, who: str, start: int, stop: int) -> None:
        index = bisect.bisect_right(self._starts, start) - 1
        if index < 0 or stop > self._starts[index] + self._sizes.get(self._starts[index], 0):
            raise KernelFault(
                f"{who} was given {stop - start} bytes at {start:#x}, which are not all inside "
                "one allocation of the device"
            )

    def _prepare(self, call: KernelCall) -> Launcher:
        kernel, runtime = self.compile(call.variant), _runtime()
        outline, m, name = kernel.outline, runtime.machine, call.variant.name
        _check_limits(call, sum(size for _, size in outline.arrays), self.properties)
        shared, stacks = runtime.shared.ctypes.data, runtime.stacks.ctypes.data
        arrays = [*outline.arrays, (outline.dynamic_start, call.shared)]
        shared_regions = [(shared + start, shared + start + size) for start, size in arrays]
        stack_region = stacks, stacks + runtime.stacks.nbytes
        spans = [_span(buffer) for buffer in call.buffers]
        slots = [i for i, parameter in enumerate(call.parameters) if isinstance(parameter, Buffer)]
        words = np.array(list(map(_word, call.parameters)), np.int64)
        settings = {
            "entry": kernel.entry,
            "nctaid": call.grid,
            "ntid": call.block,
            "thread_count": math.prod(call.block),
            "dynamic_bytes": call.shared,
            "cell_shift": outline.cell_shift,
            "region_count": len(arrays) + len(spans) + 1,
        }

        def run(addresses: Sequence[int]) -> None:
            given = [
                (at + low, at + high) for at, (low, high) in zip(addresses, spans, strict=True)
            ]
            for start, stop in given:
                if start < stop:
                    self._check_allocated(name, start, stop)
            regions = [*shared_regions, *given, stack_region]
            words[slots] = addresses
            m["regions"][: len(regions)], m["parameters"][: len(words)] = regions, words
            for field, value in settings.items():
                m[field] = value
            # Taking turns exposes a kernel that depends on the order of its threads or blocks.
            m["backwards"] = self._backwards = not self._backwards
            runtime.run_grid(outline.cooperative)
            if m["fault"]:
                culprit = m["threads"][m["running"]]
                raise KernelFault(
                    f"{machine.FAULTS[m['fault']]} in {name} at {outline.sites[culprit['site']]}, "
                    f"block {m['ctaid'].tolist()}, thread {culprit['tid'].tolist()}"
                )

        return run


def _check_limits(call: KernelCall, static_bytes: int, gpu: DeviceProperties) -> None:
    """Refuse what a driver would."""
    bounds = call.variant.kernel.targetoptions.get("launch_bounds") or machine.MOST_THREADS
    most_threads = bounds[0] if isinstance(bounds, tuple) else bounds
    for what, used, limit in (
        ("threads in a block", math.prod(call.block), most_threads),
        ("bytes of static shared memory", static_bytes, _STATIC_SHARED_LIMIT),
        ("bytes of shared memory", static_bytes + call.shared, gpu.shared_per_block),
        ("bytes of parameters", call.parameter_bytes, MOST_PARAMETER_BYTES),
        ("parameters", len(call.parameters), machine.MOST_PARAMETERS),
    ):
        if used > limit:
            raise ValueError(f"{call.variant.name}: {used} {what} are more than the limit, {limit}")


def _span(buffer: Buffer) -> tuple[int, int]:
    """The bytes that a buffer covers, counted from its first element."""
    low, high = (byte - buffer._offset * buffer.dtype.itemsize for byte in buffer._byte_span)
    return low, high


def _word(parameter: Buffer | np.generic) -> int:
    if isinstance(parameter, Buffer):
        return 0
    return int.from_bytes(parameter.tobytes(), "little", signed=True)
