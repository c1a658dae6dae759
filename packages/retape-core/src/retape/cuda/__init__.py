"""PyTorch's `torch.cuda`: what GPUs there are, waiting for them, and their memory."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from retape._api.functions.legacy import tensor_type as _tensor_type
from retape._core.state import state as _state
from retape._runtime import device as _device
from retape._runtime import dtypes as _dtypes
from retape._runtime.cuda import driver as _driver
from retape._runtime.cuda.providers import provider as _provider
from retape._runtime.memory import OutOfMemoryError as OutOfMemoryError
from retape.cuda import amp as amp

if TYPE_CHECKING:
    from retape._exported.cuda import *
    from retape._runtime.cuda.backend import CudaBackend
    from retape._runtime.device import DeviceLike

BoolTensor = _tensor_type("BoolTensor", _dtypes.bool, is_cuda=True)
ByteTensor = _tensor_type("ByteTensor", _dtypes.uint8, is_cuda=True)
CharTensor = _tensor_type("CharTensor", _dtypes.int8, is_cuda=True)
ShortTensor = _tensor_type("ShortTensor", _dtypes.int16, is_cuda=True)
IntTensor = _tensor_type("IntTensor", _dtypes.int32, is_cuda=True)
LongTensor = _tensor_type("LongTensor", _dtypes.int64, is_cuda=True)
HalfTensor = _tensor_type("HalfTensor", _dtypes.float16, is_cuda=True)
BFloat16Tensor = _tensor_type("BFloat16Tensor", _dtypes.bfloat16, is_cuda=True)
FloatTensor = _tensor_type("FloatTensor", _dtypes.float32, is_cuda=True)
DoubleTensor = _tensor_type("DoubleTensor", _dtypes.float64, is_cuda=True)


def is_available() -> bool:
    """Whether a kernel can run on device "cuda"; with RETAPE_CUDA=emulate it is the emulator."""
    return device_count() > 0


def device_count() -> int:
    try:
        return _provider().device_count()
    except _driver.Unavailable:
        return 0


def is_initialized() -> bool:
    """Whether this process has opened a GPU."""
    return any(backend.device.type == "cuda" for backend in _device.opened_backends())


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Whether the GPU has tensor cores for bfloat16, or `including_emulation` computes in it."""
    return is_available() and (including_emulation or get_device_capability() >= (8, 0))


def get_device_capability(device: DeviceLike | None = None) -> tuple[int, int]:
    return divmod(_backend(device).driver.properties.capability, 10)


def current_device() -> int:
    """The GPU that "cuda" stands for, which is the first, or under mpiexec the rank's."""
    return _backend(None).device.index or 0


def set_device(device: DeviceLike) -> None:
    """Accepts the current GPU, and a negative index, which leaves the device as it is."""
    if isinstance(device, int) and device < 0:
        return
    if _place(device).index != current_device():
        raise NotImplementedError(
            f"set_device: 'cuda' always means cuda:{current_device()}, and cannot be set to "
            f"{device!r}; name the device in .to(), use retape.set_default_device, or set "
            "CUDA_VISIBLE_DEVICES"
        )


def get_device_name(device: DeviceLike | None = None) -> str:
    return _backend(device).driver.properties.name


def synchronize(device: DeviceLike | None = None) -> None:
    """Wait for all work on the device, and raise any error that a kernel has reported."""
    _state.tracer.settle(None)
    _backend(device).synchronize()


def memory_allocated(device: DeviceLike | None = None) -> int:
    """The bytes that tensors and graphs hold on the device, rounded up to whole blocks."""
    _state.tracer.settle(None)
    place = _place(device)
    allocators = [b.allocator for b in _device.opened_backends() if b.device is place]
    return sum(allocator.reserved - allocator.cached for allocator in allocators)


def memory_reserved(device: DeviceLike | None = None) -> int:
    """The bytes that tensors and the allocator's cache hold on the device."""
    place = _place(device)
    return sum(b.allocator.reserved for b in _device.opened_backends() if b.device is place)


def empty_cache() -> None:
    """Give the blocks that no tensor uses back to the driver."""
    _state.tracer.settle(None)
    for backend in _device.opened_backends():
        if backend.device.type == "cuda":
            backend.allocator.release()
            cast("CudaBackend", backend).driver.release()


def _why_unavailable() -> str | None:
    try:
        _provider().device_count()
    except _driver.Unavailable as error:
        return str(error)
    return None


def _place(device: DeviceLike | None) -> _device.device:
    place = _device.resolve("cuda" if device is None else device)
    if place.type != "cuda":
        raise ValueError(f"expected a CUDA device, such as 'cuda' or 0, but got {device!r}")
    return place


def _backend(device: DeviceLike | None) -> CudaBackend:
    return cast("CudaBackend", _device.backend_of(_place(device)))
