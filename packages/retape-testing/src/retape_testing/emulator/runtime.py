"""The scheduler and the access checks as cached machine code, and the memory they work on."""

from __future__ import annotations

import ctypes
import re
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from numpy.typing import NDArray

from retape_testing.emulator import accesses, native, scheduler
from retape_testing.emulator.machine import MACHINE, MOST_THREADS, SHARED_BYTES, STACK_WORDS

_PAGE = 4096
# Each takes the machine and this many int64. Kernels call them as `emulator.<name>`.
_EXPORTS = {
    scheduler.run_grid: 1,
    accesses.access: 6,
    accesses.start_copy: 5,
    accesses.finish_copies: 1,
    accesses.fail: 2,
}


def aligned_bytes(count: int, alignment: int) -> NDArray[np.uint8]:
    raw = np.zeros(count + alignment, np.uint8)
    return raw[-raw.ctypes.data % alignment :][:count]


def declarations() -> str:
    return "\n".join(
        f"declare void @emulator.{function.__name__}(ptr{', i64' * count})"
        for function, count in _EXPORTS.items()
    )


class Runtime:
    """Its memory is known to kernels by name, so a process has only one."""

    def __init__(self) -> None:
        self._state = aligned_bytes(MACHINE.itemsize, _PAGE)
        self.shared = aligned_bytes(SHARED_BYTES, _PAGE)
        self.stacks = aligned_bytes(8 * STACK_WORDS * MOST_THREADS, _PAGE)
        self.machine: Any = self._state.view(MACHINE)[0]
        self.machine["shared"] = self.shared.ctypes.data
        self.machine["stacks"] = self.stacks.ctypes.data
        self._code = native.Loaded(native.cached("the emulator's runtime", "runtime", _build))
        llvm.add_symbol("emulator.machine", self._state.ctypes.data)
        llvm.add_symbol("emulator.shared", self.shared.ctypes.data)
        for function in _EXPORTS:
            symbol = f"emulator.{function.__name__}"
            llvm.add_symbol(symbol, self._code.address(symbol))
        signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
        self._run_grid = signature(self._code.address("emulator.run_grid"))
        self._address = self._state.ctypes.data

    def run_grid(self, cooperative: bool) -> None:
        if self.machine["clock"] > 2**30:  # start again long before it overflows
            for field in "clock", "cells", "vectors", "threads":
                self.machine[field] = 0
        self._run_grid(self._address, cooperative)


def _build() -> bytes:
    """Compile the exports, each behind a wrapper with C's calling convention."""
    module = None
    for function, count in _EXPORTS.items():
        signature = (numba.from_dtype(MACHINE), *[numba.int64] * count)
        function.compile(signature)
        result = function.overloads[signature]
        inner = result.fndesc.llvm_func_name
        parameters = "ptr %m" + "".join(f", i64 %a{index}" for index in range(count))
        wrapper = f"""
            define void @emulator.{function.__name__}({parameters}) {{
              %unused = alloca ptr
              call i32 @"{inner}"(ptr %unused, ptr %unused, {parameters})
              ret void
            }}"""
        # An export that another one calls is defined in both of their modules.
        text = re.sub(
            r"(?m)^define (?:linkonce_odr )?",
            "define internal ",
            str(result.library.get_llvm_str()),
        )
        part = llvm.parse_assembly(text + wrapper)
        if module is None:
            module = part
        else:
            module.link_in(part)
    return native.object_code(module, 2)
