"""The device on which tensors are made when none is named."""

from __future__ import annotations

from retape._api.registry import export
from retape._runtime import device as devices
from retape._runtime.device import DeviceLike, resolve


@export("retape")
def set_default_device(device: DeviceLike | None) -> None:
    """Make this thread's new tensors on `device` unless they name another; None undoes it."""
    devices.default.device = None if device is None else resolve(device)


@export("retape")
def get_default_device() -> devices.device:
    """Where this thread's new tensors go unless they name a device."""
    return resolve(devices.default.device)


def or_default(device: DeviceLike | None) -> DeviceLike | None:
    return devices.default.device if device is None else device
