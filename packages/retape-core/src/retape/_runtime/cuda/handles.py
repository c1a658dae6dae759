"""The driver's objects: a context, and the memory, events and graphs that belong to it."""

from __future__ import annotations

import ctypes
import os
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from cuda.bindings import driver as cu

from retape._runtime.buffer import Buffer

if TYPE_CHECKING:
    from retape._runtime.cuda.calls import KernelCall
    from retape._runtime.cuda.driver import GraphNode

_push, _pop = cu.cuCtxPushCurrent, cu.cuCtxPopCurrent


def checked(result: tuple[Any, ...]) -> Any:
    """The output of a driver call, which returns its status first."""
    if result[0]:
        _, text = cu.cuGetErrorString(result[0])
        raise RuntimeError(f"{result[0].name}: {text.decode() if text else 'unknown error'}")
    return result[-1]


class Context:
    """A GPU's primary context. It is current only during our calls: others choose their own."""

    def __init__(self, device: Any) -> None:
        self.handle, self.process = checked(cu.cuDevicePrimaryCtxRetain(device)), os.getpid()

    def attempt(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if (pushed := _push(self.handle))[0]:
            checked(pushed)
        try:
            return function(*arguments)
        finally:
            _pop()

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """A function of the driver's, whose failure is raised."""
        return checked(self.attempt(function, *arguments))

    def allocate(self, function: Callable[..., Any], *arguments: Any) -> Any:
        result = self.attempt(function, *arguments)
        if result[0] == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            raise MemoryError
        return checked(result)

    def new_stream(self) -> Any:
        return self.call(cu.cuStreamCreate, int(cu.CUstream_flags.CU_STREAM_NON_BLOCKING))


class _Resource:
    """Something of the driver's that is destroyed with this object."""

    def __init__(self, context: Context, handle: Any) -> None:
        self.context, self.handle = context, handle

    def destroy(self) -> None:
        raise NotImplementedError

    def __del__(self, process: Callable[[], int] = os.getpid) -> None:
        try:
            if process() == self.context.process:  # a forked child must leave the driver alone
                self.context.attempt(self.destroy)
        except Exception:  # the context has failed, which other calls report, or Python is exiting
            pass


class Allocation(_Resource):
    """Memory of the GPU, for the work of one stream."""

    def __init__(self, context: Context, nbytes: int, stream: Any) -> None:
        super().__init__(context, context.allocate(cu.cuMemAlloc, nbytes))
        self.address, self._stream = int(self.handle), stream

    def destroy(self) -> None:
        cu.cuStreamSynchronize(self._stream)  # kernels that use it may still be queued
        cu.cuMemFree(self.handle)


class PinnedAllocation(_Resource):
    def __init__(self, context: Context, nbytes: int) -> None:
        for_every_gpu = cu.CU_MEMHOSTALLOC_PORTABLE
        super().__init__(context, context.allocate(cu.cuMemHostAlloc, nbytes, for_every_gpu))
        self.address = int(self.handle)

    def destroy(self) -> None:
        cu.cuMemFreeHost(self.handle)


class Event(_Resource):
    def __init__(self, context: Context, *, timed: bool) -> None:
        flags = 0 if timed else int(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING)
        super().__init__(context, context.call(cu.cuEventCreate, flags))

    def record(self, stream: Any) -> Event:
        self.context.call(cu.cuEventRecord, self.handle, stream)
        return self

    def hold_back(self, stream: Any) -> None:
        """The stream's later work waits for this event, if it has been recorded."""
        self.context.call(cu.cuStreamWaitEvent, stream, self.handle, 0)

    @property
    def has_passed(self) -> bool:
        return not self.context.attempt(cu.cuEventQuery, self.handle)[0]

    def milliseconds_since(self, earlier: Event) -> float:
        self.context.call(cu.cuEventSynchronize, self.handle)
        return float(self.context.call(cu.cuEventElapsedTime, earlier.handle, self.handle))

    def destroy(self) -> None:
        cu.cuEventDestroy(self.handle)


class Parameters:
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


class Graph(_Resource):
    """Built node by node, not captured from a stream, so that each node can be changed later."""

    def __init__(
        self, context: Context, nodes: Iterable[tuple[Any, GraphNode]], stream: Any
    ) -> None:
        """Each node comes with its kernel's function."""
        super().__init__(context, context.call(cu.cuGraphCreate, 0))
        self._nodes: list[tuple[Any, Any, Parameters]] = []
        self._executable, self._stream = None, stream
        for function, (call, addresses, after) in nodes:
            parameters, launch = Parameters(call), cu.CUDA_KERNEL_NODE_PARAMS()
            parameters.write_addresses(parameters.words, 0, *addresses)
            launch.func = function
            launch.gridDimX, launch.gridDimY, launch.gridDimZ = call.grid
            launch.blockDimX, launch.blockDimY, launch.blockDimZ = call.block
            launch.sharedMemBytes, launch.kernelParams = call.shared, parameters.table
            before = [self._nodes[position][0] for position in after]
            node = context.call(cu.cuGraphAddKernelNode, self.handle, before, len(before), launch)
            self._nodes.append((node, launch, parameters))
        self._executable = context.call(cu.cuGraphInstantiate, self.handle, 0)

    def rebind(self, index: int, addresses: Sequence[int]) -> None:
        node, launch, parameters = self._nodes[index]
        parameters.write_addresses(parameters.words, 0, *addresses)
        # Launches that are already queued keep the old values.
        self.context.call(cu.cuGraphExecKernelNodeSetParams, self._executable, node, launch)

    def launch(self) -> None:
        self.context.call(cu.cuGraphLaunch, self._executable, self._stream)

    def destroy(self) -> None:
        if self._executable is not None:
            cu.cuGraphExecDestroy(self._executable)
        cu.cuGraphDestroy(self.handle)
