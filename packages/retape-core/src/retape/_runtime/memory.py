"""Storage, and the caching allocator that both devices use."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from types import MethodType
from typing import Protocol

from retape._runtime.layout import ceil_div
from retape._runtime.locks import process_lock
from retape._runtime.spec import ALIGNMENT

_ALWAYS_CACHED = 256 << 20


class OutOfMemoryError(RuntimeError):
    """A device has no room for a tensor, even after giving back its cached blocks."""


class Block(Protocol):
    """Device memory that goes back to the system when this object dies."""

    address: int

    def __hash__(self) -> int: ...


class Storage:
    """The memory behind a tensor and its views. `version` counts the writes through it.

    Storages that have one `owner` may overlap.
    """

    __slots__ = ("__weakref__", "address", "owner", "version")
    address: int
    owner: Hashable
    version: int
    writable = True
    exposed = False  # whether another library may read or write it at any time
    phase = 0  # bytes past a vector boundary

    @property
    def source(self) -> Storage:
        return self

    def holds(self, other: Storage) -> bool:
        """Whether both stand for the same memory."""
        if self.owner != other.owner or self.writable != other.writable:
            return False
        return self.source is other.source or self.address == other.address


class Borrowed(Storage):
    """Memory that belongs to another object, such as a NumPy array."""

    __slots__ = ("_lender", "phase", "writable")
    exposed = True

    def __init__(self, address: int, lender: object, *, writable: bool = True) -> None:
        self.address, self.owner, self.version, self.writable = address, id(lender), 0, writable
        self._lender, self.phase = lender, address % ALIGNMENT


class Shared(Storage):
    """Another storage's memory under a version of its own, as `Tensor.data` gives it."""

    __slots__ = ("exposed", "phase", "source")
    source: Storage

    def __init__(self, other: Storage) -> None:
        self.source, self.owner, self.version = other.source, other.owner, 0
        self.exposed, self.phase = other.exposed, other.phase

    @property
    def address(self) -> int:  # type: ignore[override]
        return self.source.address

    @staticmethod
    def of(source: Storage) -> Storage:
        """Read-only memory has no writes to tell apart."""
        return Shared(source) if source.writable else source


class _Pooled(Storage):
    """Its finalizer is a built-in: Ctrl-C would be lost if it landed in a Python function."""

    __slots__ = ("__del__",)
    __del__: Callable[[], None]


class Allocator:
    """Keeps freed blocks by size class, up to as many bytes as were ever in use at once.

    `reserve` gets a block from the system or raises MemoryError.
    """

    def __init__(self, name: str, reserve: Callable[[int], Block]) -> None:
        self._name, self._reserve = name, reserve
        self._free: dict[int, list[Block]] = {}
        # The collector would otherwise finalize a block along with a storage in a cycle.
        self._blocks: set[Block] = set()
        self._lock = process_lock()
        self.reserved = self._peak = 0

    def supplier(self, nbytes: int) -> Callable[[], Storage]:
        """A function that allocates `nbytes`; plans keep it, so a call does no arithmetic."""
        step = max(64, 1 << max(nbytes.bit_length() - 4, 0))  # eight classes per doubling
        size = max(ceil_div(nbytes, step), 1) * step
        free = self._free.setdefault(size, [])
        give_back = free.append

        def allocate() -> Storage:
            try:
                block = free.pop()
            except IndexError:
                block = self._grow(size)
            storage = _Pooled()
            storage.address, storage.owner, storage.version = block.address, block, 0
            storage.__del__ = MethodType(give_back, block)
            return storage

        return allocate

    @property
    def cached(self) -> int:
        return sum(size * len(blocks) for size, blocks in list(self._free.items()))

    def release(self) -> None:
        """Give every cached block back to the system."""
        with self._lock():
            for size, blocks in list(self._free.items()):
                for _ in range(len(blocks)):
                    try:
                        self._blocks.remove(blocks.pop())
                    except IndexError:  # another thread took it
                        break
                    self.reserved -= size

    def _grow(self, size: int) -> Block:
        with self._lock():
            if self.cached > max(self._peak, _ALWAYS_CACHED):
                self.release()
            try:
                block = self._reserve(size)
            except MemoryError:
                block = self._reserve_after_release(size)
            self._blocks.add(block)
            self.reserved += size
            self._peak = max(self._peak, self.reserved - self.cached)
            return block

    def _reserve_after_release(self, size: int) -> Block:
        self.release()
        try:
            return self._reserve(size)
        except MemoryError:
            raise OutOfMemoryError(
                f"{self._name} is out of memory: cannot allocate {size / 2**20:,.0f} MiB with "
                f"{self.reserved / 2**20:,.0f} MiB in use; use smaller tensors or a smaller batch"
            ) from None
