"""The Driver of a real GPU, on NVIDIA's bindings."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from cuda.bindings import driver as cu

from retape._runtime.cuda import handles
from retape._runtime.cuda.driver import DeviceProperties, GraphNode, Launcher, Unavailable
from retape._runtime.cuda.handles import checked
from retape._runtime.cuda.staging import Staging
from retape._runtime.layout import ceil_div
from retape._runtime.locks import import_lazily

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from retape._runtime.cuda.calls import KernelCall, Variant
    from retape._runtime.memory import Block

_OR_EMULATE = "use device 'cpu', or set RETAPE_CUDA=emulate to run CUDA kernels slowly on the CPU"
_COMPILER = "retape._runtime.cuda.toolchain.compiler"  # slow to import, so not without a GPU
_OLDEST_CAPABILITY = 75
_SLAB_BYTES, _LARGEST_IN_A_SLAB, _BLOCK_ALIGNMENT = 2 << 20, 256 << 10, 256
_LARGEST_QUEUED = 64 << 10  # bytes of pageable memory that the driver takes without waiting


def device_count() -> int:
    """Raises Unavailable unless a kernel can run on the first GPU."""
    try:
        (status,) = cu.cuInit(0)
    except (RuntimeError, OSError) as error:  # the bindings could not load the library
        raise Unavailable(
            f"CUDA needs NVIDIA's driver, and libcuda was not found; install it, {_OR_EMULATE}"
        ) from error
    if status and status != cu.CUresult.CUDA_ERROR_NO_DEVICE:
        raise Unavailable(
            f"NVIDIA's driver failed to start with {status.name}; check it with nvidia-smi, "
            f"{_OR_EMULATE}"
        )
    count: int = 0 if status else checked(cu.cuDeviceGetCount())
    if count == 0:
        raise Unavailable(
            "NVIDIA's driver finds no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES, "
            f"{_OR_EMULATE}"
        )
    _usable(0)
    return count


@functools.cache
def _usable(index: int) -> DeviceProperties:
    """A GPU's properties, once a kernel has been compiled that its driver can load."""
    device = checked(cu.cuDeviceGet(index))

    def attribute(name: str) -> int:
        which = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(checked(cu.cuDeviceGetAttribute(which, device)))

    major, minor = attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR")
    found = DeviceProperties(
        checked(cu.cuDeviceGetName(256, device)).partition(b"\0")[0].decode(),
        10 * major + minor,
        attribute("MULTIPROCESSOR_COUNT"),
        attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        attribute("MAX_SHARED_MEMORY_PER_MULTIPROCESSOR"),
    )
    if found.capability < _OLDEST_CAPABILITY:
        raise Unavailable(
            f"{found.name} has compute capability {major}.{minor}, and retape needs 7.5 (Turing) "
            f"or newer; {_OR_EMULATE}"
        )
    try:
        toolkit = import_lazily(_COMPILER).try_out(found.capability)
    except Exception as error:
        raise Unavailable(
            f"NVIDIA's compilers cannot build a kernel for {found.name} ({error!r}); in retape's "
            f"clone, run: pip install --upgrade '.[cuda]', {_OR_EMULATE}"
        ) from error
    if (driver := checked(cu.cuDriverGetVersion()) // 1000) < toolkit:
        raise Unavailable(
            f"NVIDIA's driver is for CUDA {driver}, but its compilers are for CUDA {toolkit}; "
            f"update the driver, install the `cuda12` extra in place of `cuda`, {_OR_EMULATE}"
        )
    return found


def open_driver(index: int) -> Gpu:
    return Gpu(index)


class _SlabPart:
    """A small block. Its slab goes back to the driver with the last of its parts."""

    def __init__(self, slab: handles.Allocation, offset: int) -> None:
        self._slab, self.address = slab, slab.address + offset


class _Function(NamedTuple):
    handle: Any
    shared_allowed: int


class Gpu:
    emulated = False

    def __init__(self, index: int) -> None:
        self.properties, self._compiler = _usable(index), import_lazily(_COMPILER)
        self._context = handles.Context(checked(cu.cuDeviceGet(index)))
        self._call, self._stream = self._context.call, self._context.new_stream()
        self._functions: dict[Variant, _Function] = {}
        self._lock = threading.RLock()
        self._slab: handles.Allocation | None = None
        self._slab_used = 0
        self._staging = Staging(self._context, self._stream)

    def allocate(self, nbytes: int) -> Block:
        if not 0 < nbytes <= _LARGEST_IN_A_SLAB:
            return handles.Allocation(self._context, nbytes, self._stream)
        with self._lock:
            if self._slab is None or self._slab_used + nbytes > _SLAB_BYTES:
                self._slab = handles.Allocation(self._context, _SLAB_BYTES, self._stream)
                self._slab_used = 0
            part = _SlabPart(self._slab, self._slab_used)
            self._slab_used += ceil_div(nbytes, _BLOCK_ALIGNMENT) * _BLOCK_ALIGNMENT
            return part

    def release(self) -> None:
        self._staging.release()

    def allocate_pinned(self, nbytes: int) -> Block:
        return handles.PinnedAllocation(self._context, nbytes)

    def is_pinned(self, address: int) -> bool:
        # The call for a single attribute fails on pageable memory, which sanitizers report.
        kind = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE
        return bool(self._call(cu.cuPointerGetAttributes, 1, [kind], address)[0])

    def hand_out(self, address: int, nbytes: int) -> None:
        raise NotImplementedError("only an emulator tracks what blocks hold")

    def stream(self) -> int:
        checked(cu.cuCtxSetCurrent(self._context.handle))
        return int(self._stream)

    def in_context(self, function: Callable[..., None], *arguments: Any) -> None:
        self._context.attempt(function, *arguments)

    def upload(self, address: int, array: NDArray[Any]) -> None:
        if array.nbytes in (4, 8) and not address % 4:  # a number travels as an argument
            for at, word in enumerate(memoryview(array.tobytes("A")).cast("I")):
                self._call(cu.cuMemsetD32Async, address + 4 * at, word, 1, self._stream)
        elif array.nbytes <= _LARGEST_QUEUED:
            source = array.copy("A")  # pageable, so the driver takes a copy of its own at once
            self._call(
                cu.cuMemcpyHtoDAsync, address, source.ctypes.data, array.nbytes, self._stream
            )
        else:
            self._upload_large(address, array.ctypes.data, array.nbytes)

    def _upload_large(self, target: int, source: int, nbytes: int) -> None:
        try:
            self._staging.upload(target, source, nbytes)
        except MemoryError:
            self._call(cu.cuMemcpyHtoDAsync, target, source, nbytes, self._stream)
            self.synchronize()

    def download(self, array: NDArray[Any], address: int) -> None:
        self._call(cu.cuMemcpyDtoHAsync, array.ctypes.data, address, array.nbytes, self._stream)
        self.synchronize()

    def synchronize(self) -> None:
        self._call(cu.cuStreamSynchronize, self._stream)

    def synchronize_device(self) -> None:
        self._call(cu.cuCtxSynchronize)

    def device_holding(self, address: int) -> int:
        ordinal = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        return int(self._call(cu.cuPointerGetAttribute, ordinal, address))

    def compile(self, variant: Variant) -> Any:
        return self._compiler.cubin(variant, self.properties.capability)

    def load(self, call: KernelCall) -> Launcher:
        parameters, geometry = handles.Parameters(call), (*call.grid, *call.block, call.shared)
        arguments = self._function(call), *geometry, self._stream, parameters.table, 0
        lock, launch_kernel = threading.Lock(), cu.cuLaunchKernel

        def launch(addresses: Sequence[int]) -> None:
            with lock:  # the driver reads the words after it has let go of the GIL
                parameters.write_addresses(parameters.words, 0, *addresses)
                self._call(launch_kernel, *arguments)

        return launch

    def graph(self, nodes: Sequence[GraphNode]) -> handles.Graph:
        functions = [self._function(node.call) for node in nodes]
        return handles.Graph(self._context, zip(functions, nodes), self._stream)

    def record(self) -> handles.Event:
        return handles.Event(self._context, timed=True).record(self._stream)

    def _function(self, call: KernelCall) -> Any:
        # Not under our lock: a thread that is tuning holds the compilers' and waits for ours.
        image = (variant := call.variant) in self._functions or self.compile(variant)
        with self._lock:
            if (function := self._functions.get(variant)) is None:
                module = self._call(cu.cuModuleLoadData, image)
                name = self._compiler.symbol(variant).encode()
                function = _Function(self._call(cu.cuModuleGetFunction, module, name), 0)
            # The default limit depends on the kernel's static arrays, so always ask.
            if call.shared > function.shared_allowed:
                most = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                self._call(cu.cuFuncSetAttribute, function.handle, most, call.shared)
                function = _Function(function.handle, call.shared)
            self._functions[variant] = function
            return function.handle
