"""The native half of the thread pool: runs a table of launches in one call.

Each launch is cut into chunks, and each thread owns the same share of every launch, so data tends
to stay in its core's cache. A thread that runs out takes other threads' chunks, so the caller
never waits for a worker that is asleep or has no core.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from retape._codegen.emitter import I32, I64, declare
from retape._runtime.buffer import Pointer
from retape._runtime.cpu import pool_layout as p
from retape._runtime.cpu.jit import call, inline
from retape._runtime.cpu.target import IS_X86

_WORDS, _WORD = types.CPointer(types.int64), types.int64
_SPINS = 30_000  # about a millisecond: longer than Python takes between two ops


def _instruction(signature: Any, emit: Callable[..., Any]) -> Any:
    def lower(context: Any, builder: Any, _: Any, args: Any) -> Any:
        result = emit(builder, *args)
        return context.get_dummy_value() if signature.return_type is types.void else result

    typers = (
        lambda _: (signature, lower),
        lambda _, a: (signature, lower),
        lambda _, a, b: (signature, lower),
        lambda _, a, b, c: (signature, lower),
    )
    return intrinsic(typers[len(signature.args)])


words_at = _instruction(_WORDS(_WORD), lambda b, address: b.inttoptr(address, I64.as_pointer()))
address_of = _instruction(_WORD(_WORDS), lambda b, words: b.ptrtoint(words, I64))
_load = _instruction(_WORD(_WORDS), lambda b, at: b.load_atomic(at, "acquire", 8))
_store = _instruction(
    types.void(_WORDS, _WORD), lambda b, at, x: b.store_atomic(x, at, "release", 8)
)
fetch_add = _instruction(
    _WORD(_WORDS, _WORD), lambda b, at, x: b.atomic_rmw("add", at, x, "acq_rel")
)
_swap = _instruction(
    types.boolean(_WORDS, _WORD, _WORD),
    lambda b, at, old, new: b.extract_value(b.cmpxchg(at, old, new, "acq_rel", "acquire"), 1),
)
_pause = _instruction(
    types.void(),
    lambda b: (
        declare(b, "llvm.x86.sse2.pause", ir.VoidType())
        if IS_X86
        else declare(b, "llvm.aarch64.hint", ir.VoidType(), I32(1))
    ),
)
# CPython's locks work without the GIL, on every platform that it runs on.
_wait_for = _instruction(
    types.void(_WORD), lambda b, lock: declare(b, "PyThread_acquire_lock", I32, lock, I32(1))
)
_wake = _instruction(
    types.void(_WORD), lambda b, lock: declare(b, "PyThread_release_lock", ir.VoidType(), lock)
)


@inline
def _run_chunks(state: Pointer, me: int) -> None:
    threads = state[p.THREADS]
    for turn in range(threads):
        owner = (me + turn) % threads
        unclaimed = state + (p.SLOTS + owner * p.SLOT_WORDS + p.UNCLAIMED)
        while True:
            left = _load(unclaimed)
            if left == 0:
                break
            if _swap(unclaimed, left, left - 1):  # the launch stays until this chunk is done
                row = words_at(state[p.ROW])  # perhaps a later launch, with other THREADS
                start = ((owner + 1) * state[p.CHUNKS] // state[p.THREADS] - left) * row[3]
                call((row[0], row[1], state[p.BASES]), start, min(start + row[3], row[2]))
                fetch_add(state + p.DONE, 1)


@inline
def _rouse(slot: Pointer) -> None:
    if _load(slot + p.ASLEEP) and _swap(slot + p.ASLEEP, 1, 0):
        _wake(slot[p.WAKE_LOCK])


@inline
def _share(state: Pointer, row: int, bases: int, chunks: int, me: int) -> None:
    threads = state[p.WANTED]
    if state[p.THREADS] != threads:
        state[p.THREADS] = threads
    state[p.ROW], state[p.BASES], state[p.CHUNKS], state[p.DONE] = row, bases, chunks, 0
    for thread in range(threads):
        slot = state + (p.SLOTS + thread * p.SLOT_WORDS)
        _store(slot + p.UNCLAIMED, (thread + 1) * chunks // threads - thread * chunks // threads)
        _rouse(slot)
    _run_chunks(state, me)
    while _load(state + p.DONE) < chunks:
        _pause()


@inline
def _run_table(address: int, me: int) -> None:
    table, bases = words_at(address)[0], address + 8
    state, rows = words_at(words_at(table)[0]), words_at(table)[1]
    faults = words_at(bases)[p.FAULTS_BASE]
    for index in range(1, rows + 1):
        row = words_at(table + 32 * index)
        # If another Python thread has the pool, this one works alone.
        if row[2] > row[3] and _swap(state + p.BUSY, 0, 1):
            _share(state, table + 32 * index, bases, (row[2] + row[3] - 1) // row[3], me)
            _store(state + p.BUSY, 0)
        else:
            call((row[0], row[1], bases), 0, row[2])
        if faults and words_at(faults)[0]:
            return


@inline
def _helps(state: Pointer, me: int) -> bool:
    """Run this thread's share of a launch, or else the job; tell whether there was either."""
    if _load(state + (p.SLOTS + me * p.SLOT_WORDS + p.UNCLAIMED)):
        _run_chunks(state, me)
        return True
    job = _load(state + p.JOB)
    if job and _swap(state + p.JOB, job, 0):
        _run_table(job, me)
        _store(state + p.UNFINISHED, 0)
    return bool(job)


def work(address: int, me: int) -> None:
    """A worker's life: spin for a launch, help with it, and sleep when none comes."""
    state = words_at(address)
    slot, idle = state + (p.SLOTS + me * p.SLOT_WORDS), _SPINS
    while True:
        if _helps(state, me):
            idle = 0
        elif idle < _SPINS:
            idle += 1
            _pause()
        else:
            _store(slot + p.ASLEEP, 1)
            _wait_for(slot[p.WAKE_LOCK])
            idle = 0


def lead(address: int, unused: int) -> None:
    """Run a table. At `address` are the table's address and then the bases."""
    _run_table(address, 0)


def post(address: int, unused: int) -> None:
    """Leave a call of `lead` to a worker. The last such job must have been joined."""
    state = words_at(words_at(words_at(address)[0])[0])
    _store(state + p.UNFINISHED, 1)
    _store(state + p.JOB, address)
    _rouse(state + (p.SLOTS + p.SLOT_WORDS))


def join(address: int, unused: int) -> None:
    """Help with the job of the pool at `address` until it is finished."""
    state = words_at(address)
    while _load(state + p.UNFINISHED):
        if not _helps(state, 0):
            _pause()
