"""A CUDA driver that runs each kernel's own LLVM IR on the CPU, and checks what it does.

`RETAPE_CUDA=emulate` selects it, with the limits of an H100; `emulate:sm_75` and the like give it
those of another GPU. It tells nothing about speed.
"""

from __future__ import annotations

import os
import platform
from typing import TYPE_CHECKING

from retape._runtime.cuda.driver import DeviceProperties, Unavailable
from retape_testing.emulator.faults import KernelFault

if TYPE_CHECKING:
    from retape._runtime.cuda.driver import Driver


__all__ = ["GPUS", "KernelFault", "device_count", "open_driver"]

_NAME = "retape CUDA emulator"
GPUS = {
    "sm_75": DeviceProperties(f"{_NAME} (T4)", 75, 40, 64 << 10, 64 << 10),
    "sm_80": DeviceProperties(f"{_NAME} (A100)", 80, 108, 163 << 10, 164 << 10),
    "sm_86": DeviceProperties(f"{_NAME} (RTX 3090)", 86, 82, 99 << 10, 100 << 10),
    "sm_89": DeviceProperties(f"{_NAME} (RTX 4090)", 89, 128, 99 << 10, 100 << 10),
    "sm_90": DeviceProperties(_NAME, 90, 132, 227 << 10, 228 << 10),
    "sm_120": DeviceProperties(f"{_NAME} (RTX 5090)", 120, 170, 99 << 10, 100 << 10),
}


def device_count() -> int:
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise Unavailable("the CUDA emulator runs only on x86-64 Linux; use device 'cpu' or a GPU")
    return 1


def open_driver(index: int) -> Driver:
    from retape_testing.emulator.driver import Emulator  # loads Numba

    architecture = os.environ.get("RETAPE_CUDA", "").partition(":")[2] or "sm_90"
    if architecture not in GPUS:
        raise ValueError(f"the emulator has no GPU {architecture!r}; use one of {', '.join(GPUS)}")
    return Emulator(GPUS[architecture])
