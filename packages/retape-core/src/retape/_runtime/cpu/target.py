"""The host's instruction set, and LLVM modules turned into loaded machine code."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from retape._runtime import debug
from retape._runtime.cache import cached
from retape._runtime.locks import building

ENTRY = "entry"
_addresses: dict[str, int] = {}

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()

# Numba's own switches for compiling as if on another CPU.
NAME = os.environ.get("NUMBA_CPU_NAME") or llvm.get_host_cpu_name()
FEATURES = os.environ.get("NUMBA_CPU_FEATURES", llvm.get_host_cpu_features().flatten())
FEATURES = "" if NAME == "generic" else FEATURES
IS_X86 = llvm.get_process_triple().startswith("x86")

_features = FEATURES.split(",")
_widest = "512" if "+avx512f" in _features else "256" if "+avx" in _features else "128"
_bits = os.environ.get("RETAPE_VECTOR_BITS") or _widest
if _bits not in ("128", "256", "512"):
    raise ValueError(f"RETAPE_VECTOR_BITS={_bits!r} is not a vector width; use 128, 256 or 512")
VECTOR_BYTES = int(_bits) // 8
VECTORS_ARE_NATIVE = int(_bits) <= int(_widest)
VECTOR_REGISTERS = 16 if IS_X86 and VECTOR_BYTES < 64 else 32


def _cache_bytes(level: int, usual: int) -> int:
    """The size of a core's cache for data, where the system tells it."""
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        with contextlib.suppress(OSError, ValueError):
            found, kind, size = (
                (folder / x).read_text().strip() for x in ("level", "type", "size")
            )
            if int(found) == level and kind != "Instruction":
                return int(size.removesuffix("K")) << 10 or usual
    return usual


L1_BYTES, L2_BYTES = _cache_bytes(1, 32 << 10), _cache_bytes(2, 1 << 20)


def _machine() -> Any:
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(cpu=NAME, features=FEATURES, opt=2, jit=True)


@functools.cache
def _engine() -> Any:
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
    # Never freed: worker threads run its code until the process ends.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))
    return engine


def load(name: str, key: object, build: Callable[[], list[str]]) -> int:
    """The address of the function ENTRY in the LLVM modules from `build`, cached under `key`."""
    key = (key, NAME, FEATURES, VECTOR_BYTES, llvmlite.__version__)
    symbol = "retape_" + hashlib.sha256(repr(key).encode()).hexdigest()[:32]
    if symbol not in _addresses:
        with building():
            if symbol not in _addresses:
                _addresses[symbol] = _install(
                    symbol,
                    cached(name, key, lambda: _object_code(name, symbol, build()), backend="cpu"),
                )
    return _addresses[symbol]


def _install(symbol: str, code: bytes) -> int:
    _engine().add_object_file(llvm.ObjectFileRef.from_data(code))
    _engine().finalize_object()
    return int(_engine().get_function_address(symbol))


def _object_code(name: str, symbol: str, sources: list[str]) -> bytes:
    machine = _machine()
    module, *others = modules = [llvm.parse_assembly(source) for source in sources]
    for part in modules:
        part.triple, part.data_layout = machine.triple, str(machine.target_data)
    for other in others:
        module.link_in(other)
    for value in (*module.functions, *module.global_variables):
        if value.name == ENTRY:
            value.name = symbol
        elif not value.is_declaration:
            value.linkage = "internal"
    module.verify()

    # The code arrives vectorised, by hand or by Numba, so a light clean-up is all it needs.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))

    process = ctypes.CDLL(None)
    for function in module.functions:  # an unresolved symbol would crash the loading process
        external = function.is_declaration and not function.name.startswith("llvm.")
        if external and not hasattr(process, function.name):
            raise RuntimeError(
                f"the kernel {name} calls {function.name}, which only exists inside Numba; "
                "keep to arithmetic, pointers and the math module"
            )
    if debug.LEVEL >= debug.SOURCE:
        debug.log(debug.SOURCE, f"{name}:\n{module}")
    return bytes(machine.emit_object(module))
