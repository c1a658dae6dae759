"""The thread pool, whose workers run the native code of `runner`."""

from __future__ import annotations

import ctypes
import functools
import importlib
import os
import threading
from collections.abc import Callable

from llvmlite import ir

from retape._codegen.emitter import I64, declare
from retape._runtime.cpu import builtin, target
from retape._runtime.cpu.pool_layout import NUMBER, POOL, SLOT_WORDS, SLOTS, WAKE_LOCK, WANTED

MOST_THREADS = 4096

_api = ctypes.PyDLL(None)
_api.PyThread_allocate_lock.restype = _api.PyMem_RawMalloc.restype = ctypes.c_void_p


def thread_count() -> int:
    setting = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if not setting:
        return (
            len(os.sched_getaffinity(0))
            if hasattr(os, "sched_getaffinity")
            else os.cpu_count() or 1
        )
    if not setting.isdecimal() or not 1 <= int(setting) <= MOST_THREADS:
        raise ValueError(f"OMP_NUM_THREADS={setting!r} is not a thread count; use 1 to 4096")
    return int(setting)


def _entry(name: str) -> int:
    """A function of `runner`, as a C function of one pointer. `lead` is a built-in instead."""

    def call(builder: ir.IRBuilder, address: ir.Value) -> None:
        arguments = [address, I64(0)]
        if name == "work":
            slot = builder.inttoptr(address, I64.as_pointer())
            arguments = [builder.load(builder.gep(slot, [I64(word)])) for word in (POOL, NUMBER)]
        nothing = I64.as_pointer()(None)
        declare(builder, name, ir.VoidType(), nothing, nothing, *arguments)

    def plain() -> ir.Module:
        entry = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), [I64]), target.ENTRY)
        call(builder := ir.IRBuilder(entry.append_basic_block()), entry.args[0])
        builder.ret_void()
        return builder.module

    def build() -> list[str]:
        jit = importlib.import_module("retape._runtime.cpu.jit")  # Numba loads only to compile
        runner = importlib.import_module("retape._runtime.cpu.runner")
        kernel, body = jit.modules(getattr(runner, name), ())
        entry = builtin.of_words(call) if name == "lead" else plain()
        return [str(entry), kernel.replace(f'@"{target.ENTRY}"', f'@"{name}"'), body]

    return target.load(f"thread pool ({name})", name, build)


class Pool:
    """Workers are native threads, which never take the GIL and last as long as the process."""

    def __init__(self, threads: int) -> None:
        self.threads, size = threads, SLOTS + MOST_THREADS * SLOT_WORDS
        self.address = -(-_api.PyMem_RawMalloc(ctypes.c_size_t(8 * size + 64)) // 64) * 64
        self._state = (ctypes.c_int64 * size).from_address(self.address)
        self._work = ctypes.c_void_p(_entry("work"))
        self.lead = builtin.at(_entry("lead"), "lead")
        self._start()
        os.register_at_fork(after_in_child=self._start)

    def job_functions(self) -> tuple[Callable[[bytes], None], Callable[[], None]]:
        """`runner.post` and `runner.join`, which only graphs need."""
        post = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(_entry("post"))
        join = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(_entry("join"))
        return post, functools.partial(join, self.address)

    def _start(self) -> None:
        ctypes.memset(self.address, 0, 8 * (SLOTS + SLOT_WORDS))
        self._started, self._resizing = 1, threading.Lock()
        self.resize(self.threads)

    def resize(self, threads: int) -> None:
        """Takes effect at the next launch. Threads that are no longer wanted fall asleep."""
        with self._resizing:
            while self._started < threads:
                self._start_worker(self._started)
                self._started += 1
            self.threads = self._state[WANTED] = threads

    def _start_worker(self, number: int) -> None:
        slot, lock = SLOTS + number * SLOT_WORDS, _api.PyThread_allocate_lock()
        ctypes.memset(self.address + 8 * slot, 0, 8 * SLOT_WORDS)
        _api.PyThread_acquire_lock(ctypes.c_void_p(lock), 0)
        for word, value in (WAKE_LOCK, lock), (POOL, self.address), (NUMBER, number):
            self._state[slot + word] = value
        _api.PyThread_start_new_thread(self._work, ctypes.c_void_p(self.address + 8 * slot))
