"""PyTorch's `torch.accelerator`. The only accelerator is CUDA."""

from __future__ import annotations

from retape import cuda
from retape._runtime import device as _device
from retape.cuda import device_count, empty_cache, is_available

__all__ = [
    "current_accelerator",
    "current_device_index",
    "device_count",
    "empty_cache",
    "is_available",
    "memory_allocated",
    "memory_reserved",
    "set_device_index",
    "synchronize",
]


def current_accelerator(check_available: bool = False) -> _device.device | None:
    """Device "cuda", or None if it cannot be used. No build differs, so this always checks."""
    return _device.device("cuda") if is_available() else None


def current_device_index() -> int:
    return cuda.current_device()


def set_device_index(device: _device.DeviceLike, /) -> None:
    cuda.set_device(device)


def synchronize(device: _device.DeviceLike | None = None, /) -> None:
    cuda.synchronize(device)


def memory_allocated(device_index: _device.DeviceLike | None = None, /) -> int:
    return cuda.memory_allocated(device_index)


def memory_reserved(device_index: _device.DeviceLike | None = None, /) -> int:
    return cuda.memory_reserved(device_index)
