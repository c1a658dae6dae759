"""Shared memory that a worker lends to its loader, and gets back when a batch dies.

A segment is a file with no name, so it vanishes with its last user however that ends. Segments are
reused, because faulting in fresh pages costs several times as much as filling them.
"""

from __future__ import annotations

import collections
import ctypes
import itertools
import mmap
import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Return = tuple[int, bool]
"""A segment's number, and whether it may be written again."""

_MOST_HELD = 2048  # by a caller that hoards batches; Linux allows a process 65,530 mappings
_PATIENCE = 16  # batches for which an unused segment is kept

# Python's mmap would hold a file descriptor for each batch that is alive.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64)
_libc.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)


def _nameless_file(nbytes: int) -> int:
    if hasattr(os, "memfd_create"):  # Linux; it does not count against /dev/shm
        descriptor, reserve = os.memfd_create("retape-batch"), os.posix_fallocate
    else:
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
        reserve = lambda file, start, length: os.ftruncate(file, length)  # noqa: E731
    try:
        reserve(descriptor, 0, nbytes)  # an error now, not SIGBUS at the first write
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


class _Mapping:
    def __init__(self, descriptor: int, nbytes: int, flags: int = 0) -> None:
        access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | flags
        self.address, self.nbytes = _libc.mmap(None, nbytes, access, flags, descriptor, 0), nbytes
        if self.address == -1:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        weakref.finalize(self, _libc.munmap, self.address, nbytes).atexit = False


class _Lease:
    """Lives for as long as any array or tensor on the segment."""

    def __init__(self, mapping: _Mapping, nbytes: int) -> None:
        self._mapping = mapping
        place = {"data": (mapping.address, False), "shape": (nbytes,)}
        self.__array_interface__ = {"version": 3, "typestr": "|u1", **place}


class ShmSegment(_Mapping):
    """A segment as its worker sees it. `descriptor` is open until the caller has been given it."""

    def __init__(self, number: int, nbytes: int) -> None:
        self.number, self.lent, self.last_used = number, False, 0
        self.lease: Callable[[], _Lease | None] = lambda: None
        self.descriptor: int | None = _nameless_file(nbytes)
        self.close = weakref.finalize(self, os.close, self.descriptor)
        super().__init__(self.descriptor, nbytes, getattr(mmap, "MAP_POPULATE", 0))

    @property
    def free(self) -> bool:
        return not self.lent and self.lease() is None

    def memory(self, nbytes: int) -> Bytes:
        lease = _Lease(self, nbytes)
        self.lease = weakref.ref(lease)
        return np.asarray(lease)


class ShmWriter:
    """A worker's segments."""

    SMALLEST = 32 << 10  # below this, a copy through the socket is as quick

    def __init__(self) -> None:
        self._segments: dict[int, ShmSegment] = {}
        self._numbers, self._batches = itertools.count(), 0
        self._retired: list[int] = []
        self._lock = threading.RLock()

    def allocate(self, nbytes: int) -> Bytes:
        with self._lock:
            fitting = (s for s in self._segments.values() if nbytes <= s.nbytes <= 2 * nbytes)
            segment = next((s for s in fitting if s.free), None) or self._grow(nbytes)
            segment.last_used = self._batches
            return segment.memory(nbytes)

    def _grow(self, nbytes: int) -> ShmSegment:
        step = 1 << (nbytes.bit_length() - 4)  # room for the next batch to be a little larger
        try:
            segment = ShmSegment(next(self._numbers), -(-nbytes // step) * step)
        except OSError as error:
            raise OSError(
                error.errno,
                f"DataLoader: cannot get {nbytes / 2**20:,.1f} MiB of shared memory for a batch "
                f"({error.strerror}); lower batch_size, prefetch_factor or num_workers, or use "
                "num_workers=0",
            ) from None
        self._segments[segment.number] = segment
        return segment

    def lend(self, memory: Bytes) -> ShmSegment:
        """The segment that starts with `memory`, or else a copy of it, now marked as lent."""
        with self._lock:
            address = memory.ctypes.data
            segment = next((s for s in self._segments.values() if s.address == address), None)
            if segment is None or segment.lent:
                return self.lend_copy(memory)
            segment.lent = True
            return segment

    def lend_copy(self, memory: Bytes) -> ShmSegment:
        copy = self.allocate(memory.size)
        copy[:] = memory
        return self.lend(copy)

    def take_back(self, returns: Iterable[Return]) -> None:
        with self._lock:
            for number, reusable in returns:
                self._segments[number].lent = False
                if not reusable:
                    self._retire(number)

    def finish_batch(self) -> list[int]:
        """The segments that the caller should forget."""
        with self._lock:
            self._batches += 1
            for segment in list(self._segments.values()):
                if segment.last_used + _PATIENCE < self._batches and segment.free:
                    self._retire(segment.number)
            retired, self._retired = self._retired, []
            return retired

    def _retire(self, number: int) -> None:
        del self._segments[number]
        self._retired.append(number)


class ShmReader:
    """The caller's side of one worker's segments."""

    _held: ClassVar[weakref.WeakSet[_Lease]] = weakref.WeakSet()
    _forks = 0

    def __init__(self) -> None:
        self._mappings: dict[int, _Mapping] = {}
        self._returns = collections.deque[Return]()

    def adopt(self, number: int, descriptor: int) -> None:
        try:
            self._mappings[number] = _Mapping(descriptor, os.fstat(descriptor).st_size)
        finally:
            os.close(descriptor)

    def borrow(self, number: int, nbytes: int) -> Bytes:
        lease, returns, forks = _Lease(self._mappings[number], nbytes), self._returns, self._forks
        # A process that was forked meanwhile may still be reading the batch.
        weakref.finalize(lease, lambda: returns.append((number, forks == ShmReader._forks)))
        self._held.add(lease)
        return np.array(lease) if len(self._held) > _MOST_HELD else np.asarray(lease)

    def returns(self) -> list[Return]:
        return [self._returns.popleft() for _ in range(len(self._returns))]

    def forget(self, numbers: Iterable[int] | None = None) -> None:
        """Unmap these segments, or all, as soon as no batch uses them."""
        for number in list(self._mappings) if numbers is None else numbers:
            self._mappings.pop(number, None)


os.register_at_fork(before=lambda: setattr(ShmReader, "_forks", ShmReader._forks + 1))
