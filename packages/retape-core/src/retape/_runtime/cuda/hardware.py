"""The Driver of a real GPU, on NVIDIA's bindings."""

from __future__ import annotations

import ctypes
import os
import struct
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from cuda.bindings import driver as cu

from retape._runtime.buffer import Buffer
from retape._runtime.cuda.driver import GraphNode, Launcher, Unavailable

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from retape._runtime.cuda.calls import KernelCall, Variant

_OR_EMULATE = "use device 'cpu', or set RETAPE_CUDA=emulate to run CUDA kernels slowly on the CPU"


def _checked(result: tuple[Any, ...]) -> Any:
    """The output of a driver call, which returns its status first."""
    if result[0]:
        _, text = cu.cuGetErrorString(result[0])
        raise RuntimeError(f"{result[0].name}: {text.decode() if text else 'unknown error'}")
    return result[-1]


def device_count() -> int:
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
    count: int = 0 if status else _checked(cu.cuDeviceGetCount())
    if count == 0:
        raise Unavailable(
            "NVIDIA's driver finds no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES, "
            f"{_OR_EMULATE}"
        )
    return count


def open_driver(index: int) -> Gpu:
    return Gpu(index)


class Gpu:
    emulated = False

    def __init__(self, index: int) -> None:
        # Imported late, so that asking whether there is a GPU does not load Numba.
        from retape._runtime.cuda.toolchain import compiler

        device = _checked(cu.cuDeviceGet(index))

        def attribute(name: str) -> int:
            which = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(_checked(cu.cuDeviceGetAttribute(which, device)))

        self.name: str = _checked(cu.cuDeviceGetName(256, device)).partition(b"\0")[0].decode()
        self.workers = attribute("MULTIPROCESSOR_COUNT")
        major, minor = attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR")
        if (major, minor) < compiler.OLDEST_CAPABILITY:
            raise Unavailable(
                f"{self.name} has compute capability {major}.{minor}, and retape needs 8.0 "
                f"(Ampere) or newer; {_OR_EMULATE}"
            )
        self._compiler, self._architecture = compiler, f"sm_{major}{minor}"
        self._process = os.getpid()
        self._functions: dict[Variant, Any] = {}
        self._shared_allowed: dict[Variant, int] = {}
        self._lock = threading.RLock()
        self._context = _checked(cu.cuDevicePrimaryCtxRetain(device))
        self._stream = self._call(cu.cuStreamCreate, int(cu.CUstream_flags.CU_STREAM_NON_BLOCKING))

    def allocate(self, nbytes: int) -> _Block:
        return _Block(self, self._allocated(cu.cuMemAlloc, nbytes))

    def allocate_pinned(self, nbytes: int) -> _Block:
        for_every_gpu = cu.CU_MEMHOSTALLOC_PORTABLE
        return _PinnedBlock(self, self._allocated(cu.cuMemHostAlloc, nbytes, for_every_gpu))

    def _allocated(self, function: Callable[..., Any], *arguments: Any) -> Any:
        self._enter()
        result = function(*arguments)
        if result[0] == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            raise MemoryError
        return _checked(result)

    def is_pinned(self, address: int) -> bool:
        self._enter()
        kind = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE
        return not cu.cuPointerGetAttribute(kind, address)[0]  # it fails for pageable memory

    def hand_out(self, address: int, nbytes: int) -> None:
        raise NotImplementedError("only an emulator tracks what blocks hold")

    def stream(self) -> int:
        self._enter()
        return int(self._stream)

    def upload(self, address: int, array: NDArray[Any]) -> None:
        # From pageable memory, this returns once the driver has taken its own copy.
        self._call(cu.cuMemcpyHtoDAsync, address, array.ctypes.data, array.nbytes, self._stream)
        if self.is_pinned(array.ctypes.data):  # which the GPU reads in place, later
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

    def compile(self, variant: Variant) -> bytes:
        return self._compiler.cubin(variant, self._architecture)

    def load(self, call: KernelCall) -> Launcher:
        parameters, function = _Parameters(call), self._function(call.variant, call.shared)
        geometry = *call.grid, *call.block, call.shared
        arguments = function, *geometry, self._stream, parameters.table, 0
        lock, launch_kernel = threading.Lock(), cu.cuLaunchKernel

        def launch(addresses: Sequence[int]) -> None:
            self._enter()
            with lock:  # the driver reads the words after it has let go of the GIL
                parameters.write_addresses(parameters.words, 0, *addresses)
                result = launch_kernel(*arguments)
            if result[0]:
                _checked(result)

        return launch

    def graph(self, nodes: Sequence[GraphNode]) -> _Graph:
        return _Graph(self, nodes)

    def record(self) -> _Event:
        event = _Event(self, self._call(cu.cuEventCreate, 0))
        self._call(cu.cuEventRecord, event.handle, self._stream)
        return event

    def _enter(self) -> None:
        """Needed before every call: another library may have chosen its own GPU on this thread."""
        _checked(cu.cuCtxSetCurrent(self._context))

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        self._enter()
        return _checked(function(*arguments))

    def _function(self, variant: Variant, shared: int) -> Any:
        with self._lock:
            if variant not in self._functions:
                module = self._call(cu.cuModuleLoadData, self.compile(variant))
                name = self._compiler.symbol(variant).encode()
                self._functions[variant] = self._call(cu.cuModuleGetFunction, module, name)
            function = self._functions[variant]
            # The default limit depends on the kernel's static arrays, so always ask.
            if shared > self._shared_allowed.get(variant, 0):
                most = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                self._call(cu.cuFuncSetAttribute, function, most, shared)
                self._shared_allowed[variant] = shared
            return function


class _Parameters:
    """A call's parameters, a word each. Addresses come first, so that one write sets them all."""

    def __init__(self, call: KernelCall) -> None:
        count, addresses = len(call.parameters), len(call.buffers)
        self.words = (ctypes.c_uint64 * count)()
        self.write_addresses = struct.Struct(f"{addresses}Q").pack_into
        self._pointers = (ctypes.c_void_p * count)()
        self.table = ctypes.addressof(self._pointers)
        address_slots, scalar_slots = iter(range(addresses)), iter(range(addresses, count))
        for index, parameter in enumerate(call.parameters):
            if isinstance(parameter, Buffer):
                slot = next(address_slots)
            else:
                slot = next(scalar_slots)
                self.words[slot] = int.from_bytes(parameter.tobytes(), "little")
            self._pointers[index] = ctypes.addressof(self.words) + 8 * slot


class _Resource:
    """Something of the driver's that is destroyed with this object."""

    def __init__(self, gpu: Gpu, handle: Any) -> None:
        self.gpu, self.handle = gpu, handle

    def destroy(self) -> None:
        raise NotImplementedError

    def __del__(self, process: Callable[[], int] = os.getpid) -> None:
        try:
            if process() == self.gpu._process:  # a forked child must leave the driver alone
                self.gpu._enter()
                self.destroy()
        except Exception:  # the context has failed, which other calls report, or Python is exiting
            pass


class _Block(_Resource):
    def __init__(self, gpu: Gpu, handle: Any) -> None:
        super().__init__(gpu, handle)
        self.address = int(handle)

    def destroy(self) -> None:
        self.gpu.synchronize()  # kernels that use the block may still be queued
        cu.cuMemFree(self.handle)


class _PinnedBlock(_Block):
    def destroy(self) -> None:
        cu.cuMemFreeHost(self.handle)


class _Graph(_Resource):
    """Built node by node, not captured from a stream, so that each node can be changed later."""

    def __init__(self, gpu: Gpu, nodes: Sequence[GraphNode]) -> None:
        super().__init__(gpu, gpu._call(cu.cuGraphCreate, 0))
        self._nodes: list[tuple[Any, Any, _Parameters]] = []
        self._executable = None
        for call, addresses, after in nodes:
            parameters, launch = _Parameters(call), cu.CUDA_KERNEL_NODE_PARAMS()
            parameters.write_addresses(parameters.words, 0, *addresses)
            launch.func = gpu._function(call.variant, call.shared)
            launch.gridDimX, launch.gridDimY, launch.gridDimZ = call.grid
            launch.blockDimX, launch.blockDimY, launch.blockDimZ = call.block
            launch.sharedMemBytes, launch.kernelParams = call.shared, parameters.table
            before = [self._nodes[position][0] for position in after]
            node = gpu._call(cu.cuGraphAddKernelNode, self.handle, before, len(before), launch)
            self._nodes.append((node, launch, parameters))
        self._executable = gpu._call(cu.cuGraphInstantiate, self.handle, 0)

    def rebind(self, index: int, addresses: Sequence[int]) -> None:
        node, launch, parameters = self._nodes[index]
        parameters.write_addresses(parameters.words, 0, *addresses)
        # Launches that are already queued keep the old values.
        self.gpu._call(cu.cuGraphExecKernelNodeSetParams, self._executable, node, launch)

    def launch(self) -> None:
        self.gpu._call(cu.cuGraphLaunch, self._executable, self.gpu._stream)

    def destroy(self) -> None:
        if self._executable is not None:
            cu.cuGraphExecDestroy(self._executable)
        cu.cuGraphDestroy(self.handle)


class _Event(_Resource):
    def milliseconds_since(self, earlier: _Event) -> float:
        self.gpu._call(cu.cuEventSynchronize, self.handle)
        return float(self.gpu._call(cu.cuEventElapsedTime, earlier.handle, self.handle))

    def destroy(self) -> None:
        cu.cuEventDestroy(self.handle)
