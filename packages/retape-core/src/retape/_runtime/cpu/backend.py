"""The CPU backend: host memory, and plans linked into tables for the thread pool."""

from __future__ import annotations

import atexit
import contextlib
import copy
import ctypes
import functools
import mmap
import struct
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from retape._codegen.cpu import templates
from retape._codegen.loops import Cuts, Loop
from retape._runtime import background, faults, settings, steps
from retape._runtime.buffer import Buffer
from retape._runtime.cpu import pool
from retape._runtime.cpu.available_memory import AvailableMemory
from retape._runtime.cpu.calling import Nested, Routine, encode, kind_of
from retape._runtime.cpu.pool_layout import ABSOLUTE_BASE, FAULTS_BASE, FIRST_OPERAND_BASE
from retape._runtime.layout import ceil_div
from retape._runtime.memory import Allocator, Block, Storage
from retape._runtime.plan import Launch, Plan

if TYPE_CHECKING:
    from retape._runtime.compilers import Job
    from retape._runtime.device import device

_CACHE_LINE = 64
_MIB = 1 << 20
_HUGE_PAGES_PAY = 4 * _MIB


class _Block:
    def __init__(self, nbytes: int) -> None:
        self._array = np.empty(nbytes + _CACHE_LINE, np.uint8)
        self.address = ceil_div(self._array.ctypes.data, _CACHE_LINE) * _CACHE_LINE


class _MappedBlock:
    """Pages of its own. What malloc frees in the middle of its heap stays with the process."""

    def __init__(self, nbytes: int) -> None:
        try:
            self._pages = mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE)
        except (OSError, OverflowError):
            raise MemoryError from None
        if nbytes >= _HUGE_PAGES_PAY:
            with contextlib.suppress(AttributeError, OSError):  # not every system has them
                self._pages.madvise(mmap.MADV_HUGEPAGE)
        self.address = np.frombuffer(self._pages, np.uint8).ctypes.data


class _Table:
    """A plan's launches as `runner.lead` reads them. Owns all the memory they point to."""

    def __init__(self, plan: Plan, pool_address: int) -> None:
        self._owned: list[object] = []
        self._pool_address = pool_address
        self._constants = {slot: self._own(values) for slot, values in plan._tables.items()}
        after_operands = FIRST_OPERAND_BASE + plan._operands
        self._bases = {slot: base for base, slot in enumerate(plan._scratch, after_operands)}
        if plan._faults is not None:
            self._bases[plan._faults._slot] = FAULTS_BASE
        rows = [
            (*self._locate(Routine(kernel, arguments)), *_range(**geometry))
            for kernel, arguments, geometry in plan._launches
            if geometry["count"]
        ]
        self.address = self._own(np.array([(pool_address, len(rows), 0, 0), *rows], np.int64))

    def _own(self, array: NDArray[Any]) -> int:
        self._owned.append(array)
        return array.ctypes.data

    def _locate(self, argument: Buffer | Routine | Nested) -> tuple[int, int]:
        if isinstance(argument, Nested):
            self._owned.append(table := _Table(argument.plan, self._pool_address))
            places = encode((len(argument.places), argument.places), self._locate)
            return table.address, self._own(np.array(places, np.int64))
        if isinstance(argument, Routine):
            words = np.array(encode(argument.arguments, self._locate), np.int64)
            return argument.kernel.address(kind_of(argument.arguments)), self._own(words)
        offset = argument._offset * argument.dtype.itemsize
        if argument._slot in self._constants:
            return ABSOLUTE_BASE, self._constants[argument._slot] + offset
        return self._bases.get(argument._slot, FIRST_OPERAND_BASE + argument._slot), offset


def _range(count: int, grain: int = 1) -> tuple[int, int]:
    return count, max(grain, 1)


class CpuBackend:
    overlap = 0

    def __init__(self, place: device) -> None:
        self.device = place
        self.workers = self.compilers = pool.thread_count()
        self.allocator = Allocator("the CPU", self._reserve)
        self._budget, self._available = settings.megabytes("RETAPE_MEMORY_MB"), AvailableMemory()
        self._pool = pool.Pool(self.workers)
        atexit.register(self._retire)

    def _retire(self) -> None:
        """Leave nothing to the workers from now on, as Python is about to free all memory."""
        self._pool.resize(1)
        background.wait()

    def _reserve(self, nbytes: int) -> Block:
        reserved = self.allocator.reserved
        if self._budget is not None:
            fits = reserved + nbytes <= self._budget
        else:  # asking the system takes time, so ask once for each new MiB
            fits = reserved % _MIB + nbytes < _MIB or nbytes <= self._available.left(reserved)
        if not fits:
            raise MemoryError
        return _Block(nbytes) if nbytes < _MIB else _MappedBlock(nbytes)

    def set_threads(self, count: int) -> None:
        if not 1 <= count <= pool.MOST_THREADS:
            raise RuntimeError(f"set_num_threads: got {count}; use 1 to {pool.MOST_THREADS}")
        background.wait()
        self._pool.resize(count)
        self.workers = self.compilers = count

    @property
    def traits(self) -> object:
        return self.workers

    def supplier(self, nbytes: int) -> Callable[[], Storage]:
        return self.allocator.supplier(nbytes)

    def stream(self) -> int | None:
        return None

    def upload(self, address: int, array: NDArray[Any]) -> None:
        ctypes.memmove(address, array.ctypes.data, array.nbytes)

    def download(self, array: NDArray[Any], address: int) -> None:
        ctypes.memmove(array.ctypes.data, address, array.nbytes)

    def synchronize(self) -> None:
        background.wait()

    def cuts(self, loop: Loop) -> Cuts:
        return Cuts(templates.pieces(loop, self.workers), templates.strands(loop))

    def launch_loop(self, plan: Plan, loop: Loop) -> None:
        templates.launch(plan, loop)

    def compilations(self, plan: Plan) -> list[Job]:
        def compile(launch: Launch) -> None:
            alone = copy.copy(plan)
            alone._launches = [launch]
            _Table(alone, self._pool.address)

        launches = (x for x in plan._launches if not isinstance(x.kernel, steps.HostStep))
        return [functools.partial(compile, launch) for launch in launches]

    def link(self, plan: Plan) -> Callable[..., None]:
        if steps.has_host_steps(plan):
            return steps.link_around_steps(self, plan, self.link)
        linked = LinkedPlan(self, plan)
        return linked.run if plan._scratch or plan._faults else linked.native()

    def link_graph(self, plan: Plan) -> Callable[..., None]:
        return self.link(plan) if steps.has_host_steps(plan) else GraphRunner(self, plan)


class LinkedPlan:
    """A plan with no host steps, as functions of its operands' addresses."""

    def __init__(self, backend: CpuBackend, plan: Plan) -> None:
        self._pool, self._table = backend._pool, _Table(plan, backend._pool.address)
        self._suspects = plan._suspects
        self._scratch = [backend.supplier(nbytes) for nbytes in plan._scratch.values()]

    def native(self) -> Callable[..., None]:
        """`run` with no Python in it, for a plan that has neither scratch memory nor faults."""
        lead = functools.partial(self._pool.lead, self._table.address, 0, 0)
        vars(lead)["table"] = self._table  # which owns the memory at that address
        return lead

    def run(self, *addresses: int) -> None:
        call, words, _ = self._call(addresses)
        self._pool.lead(*call)
        if words[0]:
            raise faults.reported(list(words), [self._suspects])

    def _call(self, addresses: Sequence[int]) -> tuple[Sequence[int], Any, list[Storage]]:
        """What `runner.lead` takes, and the fault words and scratch memory that it points to."""
        scratch, words = [allocate() for allocate in self._scratch], _FaultWords()
        temporary = [storage.address for storage in scratch]
        call = self._table.address, 0, ctypes.addressof(words), *addresses, *temporary
        return call, words, scratch


class GraphRunner(LinkedPlan):
    """A linked plan that can also run in the background."""

    __call__ = LinkedPlan.run

    def __init__(self, backend: CpuBackend, plan: Plan) -> None:
        super().__init__(backend, plan)
        self._post, self._join = self._pool.job_functions()

    def start(self, addresses: Sequence[int], kept: object, uses: background.Footprint) -> None:
        """Leave the run to the workers, if there are any. `kept` owns the operands."""
        if self._pool.threads == 1:
            return self.run(*addresses)
        call, words, scratch = self._call(addresses)

        def join() -> Exception | None:
            self._join()
            return faults.reported(list(words), [self._suspects]) if words[0] else None

        packed = struct.pack(f"{len(call)}q", *call)
        job = background.Job(uses, join, (packed, scratch, kept))
        return background.start(functools.partial(self._post, packed), job)


_FaultWords = ctypes.c_int64 * faults.WORDS
open_backend = CpuBackend
