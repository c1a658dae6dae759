"""Host machine code: making it, keeping it on disk, and loading it."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from retape._runtime import cache
from retape_testing.emulator.machine import SWITCH, SWITCH_CONSTRAINTS

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()
llvm.initialize_native_asmparser()
llvm.load_library_permanently("libm.so.6")

compiled = numba.njit(
    _nrt=False, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True
)
inlined = numba.njit(
    _nrt=False,
    error_model="numpy",
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
    forceinline=True,
)


@intrinsic
def switch(typing_context: Any, suspended: Any, resumed: Any) -> Any:
    """Leave one fiber for another. Both are records that begin with a stack pointer."""

    def lower(context: Any, builder: ir.IRBuilder, signature: Any, records: Any) -> None:
        word = ir.IntType(64)
        kind = ir.FunctionType(ir.LiteralStructType([word, word]), [word, word])
        addresses = [builder.ptrtoint(record, word) for record in records]
        builder.asm(kind, SWITCH, SWITCH_CONSTRAINTS, addresses, side_effect=True)

    return types.void(suspended, resumed), lower


@intrinsic
def words_at(typing_context: Any, address: Any) -> Any:
    """An address as a pointer to int32."""

    def lower(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        return builder.inttoptr(values[0], ir.IntType(32).as_pointer())

    return types.CPointer(types.int32)(types.int64), lower


@functools.cache
def _host() -> tuple[str, str]:
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


@functools.cache
def _identity() -> object:
    sources = b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py")))
    return hashlib.sha256(sources).hexdigest(), _host(), numba.__version__, llvmlite.__version__


def cached(name: str, key: object, build: Callable[[], bytes]) -> bytes:
    return cache.cached(name, ("emulated", key, _identity()), build)


def target_machine(level: int = 1) -> Any:
    cpu, features = _host()
    target = llvm.Target.from_default_triple()
    return target.create_target_machine(cpu=cpu, features=features, opt=level, jit=True)


def object_code(module: Any, level: int) -> bytes:
    machine = target_machine(level)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    tuning = llvm.create_pipeline_tuning_options(level)
    # Loops that ask to be unrolled still are.
    tuning.loop_vectorization = tuning.loop_unrolling = False
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return bytes(machine.emit_object(module))


class Loaded:
    """Object code in executable memory, for as long as this object lives."""

    def __init__(self, code: bytes) -> None:
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def address(self, symbol: str) -> int:
        return int(self._engine.get_function_address(symbol))
