"""A CUDA driver that runs each kernel's own LLVM IR on the CPU, and checks what it does.

`RETAPE_CUDA=emulate` selects it. It tells nothing about a GPU's speed.
"""

from __future__ import annotations

import platform
from typing import TYPE_CHECKING

from retape._runtime.cuda.driver import Unavailable
from retape_testing.emulator.faults import KernelFault

if TYPE_CHECKING:
    from retape._runtime.cuda.driver import Driver


__all__ = ["KernelFault", "device_count", "open_driver"]


def device_count() -> int:
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise Unavailable("the CUDA emulator runs only on x86-64 Linux; use device 'cpu' or a GPU")
    return 1


def open_driver(index: int) -> Driver:
    from retape_testing.emulator.driver import Emulator  # loads Numba

    return Emulator()
