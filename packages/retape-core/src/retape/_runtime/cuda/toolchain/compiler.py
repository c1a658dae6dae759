"""Kernels as LLVM IR, PTX and cubins. None of this needs a GPU or a driver."""

from __future__ import annotations

import contextlib
import functools
import gc
import os
import re
import zlib
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple

import llvmlite
import numba
import numba_cuda
from cuda import pathfinder
from cuda.bindings import nvjitlink
from llvmlite import ir

from retape._codegen.emitter import I64
from retape._runtime import cache, debug
from retape._runtime.cuda.calls import Variant
from retape._runtime.cuda.toolchain import language
from retape._runtime.cuda.toolchain.patching import replaced
from retape._runtime.fingerprints import fingerprint

# isort: split
# These come after `language`, which knows how to import numba.cuda quietly.
from numba.cuda import compiler, dispatcher
from numba.cuda.core.compiler_lock import global_compiler_lock
from numba.cuda.cudadrv import nvvm
from numba.cuda.target import CUDATargetContext

# Three kinds of PTX serve every GPU, so the code that is checked is the code that runs.
_GENERATIONS = 75, 80, 90
_TYPED_FOR = (8, 0)

_make_kernel = compiler.kernel_fixup
_sizes: dict[str, int] = {}


class Cubin(NamedTuple):
    image: bytes
    log: str


def symbol(variant: Variant) -> str:
    """The kernel's name in compiled code, and so in profilers."""
    return "retape_" + re.sub(r"[^A-Za-z0-9]+", "_", variant.name)


def identity(variant: Variant) -> object:
    """A cache key that covers all that `llvm_modules` depends on."""
    versions = numba.__version__, numba_cuda.__version__, llvmlite.__version__
    return variant.name, fingerprint(variant.kernel), variant.signature, versions


@functools.cache
def assembler_identity() -> object:
    """A cache key for NVIDIA's two compilers; libnvvm tells no version finer than its IR's."""
    path = pathfinder.load_nvidia_dynamic_lib("nvvm").abs_path
    return path and os.path.getsize(path), nvjitlink.version()


@contextlib.contextmanager
def _workarounds() -> Iterator[None]:
    device = SimpleNamespace(compute_capability=_TYPED_FOR)
    with (
        global_compiler_lock,
        # Typing a call to a device function would ask the driver for the current GPU.
        replaced(dispatcher, "get_current_device", lambda: device),
        replaced(compiler, "kernel_fixup", _make_haltable),
    ):
        yield


@contextlib.contextmanager
def _shortcuts() -> Iterator[None]:
    """These spare a quarter of the time, and change no code."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        with (
            # Metadata nodes are unique in their module, yet hash the whole tree below them.
            replaced(ir.DIValue, "__hash__", object.__hash__),
            replaced(ir.MDValue, "__hash__", object.__hash__),
            # Each question about a type's size would have LLVM parse a module.
            replaced(CUDATargetContext, "get_abi_sizeof", _cached_size),
        ):
            yield
    finally:
        if collecting:
            gc.enable()


def _cached_size(context: Any, kind: ir.Type) -> int:
    if (name := str(kind)) not in _sizes:
        _sizes[name] = kind.get_abi_size(context.target_data)
    return _sizes[name]


def _make_haltable(kernel: ir.Function, debug: bool) -> None:
    """Add a last parameter, the address of a word. Unless one of them is 0, the kernel returns."""
    halt = ir.Argument(kernel, I64.as_pointer(), "halt")
    kernel.args += (halt,)
    kinds = [argument.type for argument in kernel.args]
    kernel.type = ir.FunctionType(kernel.ftype.return_type, kinds).as_pointer()
    body, start = kernel.entry_basic_block, kernel.insert_basic_block(0, "start")
    # Only the variables of the first block can become registers.
    start.instructions = [step for step in body.instructions if step.opname == "alloca"]
    body.instructions = [step for step in body.instructions if step.opname != "alloca"]
    builder = ir.IRBuilder(start)
    with builder.if_then(builder.icmp_unsigned("!=", halt, halt.type(None))):
        halted = builder.icmp_unsigned("!=", builder.load(halt), I64(0))
        with builder.if_then(halted, likely=False):
            builder.ret_void()
    builder.branch(body)
    _make_kernel(kernel, debug)


def generation(capability: int) -> int:
    """The oldest capability that runs the same PTX."""
    return max(oldest for oldest in _GENERATIONS if oldest <= capability)


def llvm_modules(variant: Variant, capability: int) -> list[str]:
    """The modules that go into NVVM, with line numbers; one of them defines `symbol(variant)`.

    They cost the most to make and serve every GPU and the emulator, so they are cached too.
    """

    def build() -> bytes:
        return zlib.compress("\0".join(_lower(variant)).encode(), 1)

    stored = cache.cached(f"{variant.name} to LLVM IR", ("ir", identity(variant)), build)
    known = f"add i32 0, {generation(capability)}"
    return language.CAPABILITY_CALL.sub(known, zlib.decompress(stored).decode()).split("\0")


def _lower(variant: Variant) -> Iterator[str]:
    with _workarounds(), _shortcuts():
        library, _ = compiler._compile_pyfunc_with_fixup(
            variant.kernel.py_func,
            tuple(map(language.numba_type, variant.signature)),
            device=False,
            abi="numba",
            cc=_TYPED_FOR,
            lineinfo=True,
            launch_bounds=variant.kernel.targetoptions.get("launch_bounds"),
        )
    renamed = (text.replace(library._entry_name, symbol(variant)) for text in library.llvm_strs)
    return map(nvvm.llvm_replace, renamed)


def ptx(variant: Variant, capability: int = 90) -> str:
    modules, architecture = llvm_modules(variant, capability), f"compute_{generation(capability)}"
    # Left free, NVVM and ptxas fuse a product into some of its uses, which then disagree.
    text: str = nvvm.compile_ir(modules, arch=architecture, opt=3, fma=0).decode()
    debug.log(debug.SOURCE, text)
    return text.strip("\0")


def assemble(source: str, architecture: str) -> Cubin:
    """PTX as machine code for, say, "sm_90". The log tells its registers, stack and spills."""
    options = [f"-arch={architecture}", "-verbose", "-Xptxas=-v", "-no-cache"]
    link = nvjitlink.create(len(options), options)
    try:
        text = source.encode()
        nvjitlink.add_data(link, nvjitlink.InputType.PTX, text, len(text), "kernel.ptx")
        nvjitlink.complete(link)
        return Cubin(_fetch(link, "linked_cubin"), _fetch(link, "info_log").decode())
    except nvjitlink.nvJitLinkError as error:
        raise RuntimeError(
            f"nvJitLink cannot assemble a kernel for {architecture}; it must be at least as new "
            f"as libnvvm and the GPU. It says: {_fetch(link, 'error_log').decode()}"
        ) from error
    finally:
        nvjitlink.destroy(link)


def _fetch(link: int, what: str) -> bytes:
    content = bytearray(getattr(nvjitlink, f"get_{what}_size")(link))
    getattr(nvjitlink, f"get_{what}")(link, content)
    return bytes(content)


def cubin(variant: Variant, capability: int) -> bytes:
    def build() -> bytes:
        return assemble(ptx(variant, capability), f"sm_{capability}").image

    key = "cubin", identity(variant), assembler_identity(), capability
    return cache.cached(variant.name, key, build)


@language.jit
def _trial(word: Any) -> None:
    word[0] = 1


def try_out(capability: int) -> int:
    """Build one kernel, and tell the major version of CUDA that it needs of a driver."""
    cubin(Variant(_trial, ("*int64",)), capability)
    return int(nvjitlink.version()[0])
