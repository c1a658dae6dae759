"""PyTorch's `torch.cuda`: what GPUs there are, waiting for them, and their memory."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from retape._devices import device as _device
from retape._devices.cuda import driver as _driver
from retape._devices.memory import OutOfMemoryError

if TYPE_CHECKING:
    from retape._devices.cuda.backend import CudaBackend
    from retape._devices.device import DeviceLike

__all__ = [
    "OutOfMemoryError",
    "device_count",
    "empty_cache",
    "get_device_name",
    "is_available",
    "memory_reserved",
    "synchronize",
]


def is_available() -> bool:
    """Whether device "cuda" can be used; with RETAPE_CUDA=emulate it is the emulator."""
    return device_count() > 0


def device_count() -> int:
    try:
        return _driver.provider().device_count()
    except _driver.Unavailable:
        return 0


def get_device_name(device: DeviceLike | None = None) -> str:
    return _backend(device).driver.name


def synchronize(device: DeviceLike | None = None) -> None:
    """Wait for all work on the device, and raise any error that a kernel has reported."""
    _backend(device).synchronize()


def memory_reserved(device: DeviceLike | None = None) -> int:
    """The bytes that tensors and the allocator's cache hold on the device."""
    place = _place(device)
    return sum(b.allocator.reserved for b in _device.opened_backends() if b.device is place)


def empty_cache() -> None:
    """Give the blocks that no tensor uses back to the driver."""
    for backend in _device.opened_backends():
        if backend.device.type == "cuda":
            backend.allocator.release()


def _why_unavailable() -> str | None:
    try:
        _driver.provider().device_count()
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
