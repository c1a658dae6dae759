"""This process's place among the ranks, and the engine that serves each device."""

from __future__ import annotations

import ctypes
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from retape.plugin import Queue
from retape_collectives import nccl

if TYPE_CHECKING:
    from retape_collectives.mpi import Job


class Message(NamedTuple):
    """The addresses of dense memory, and the elements of a NumPy type that a rank sends."""

    source: int
    target: int
    length: int
    dtype: str


class World:
    """With no job, it is a world of one. There is no `backend` outside a process group."""

    def __init__(self) -> None:
        self.job: Job | None = None
        self.backend: str | None = None
        self.rank, self.size = 0, 1
        self._communicators: dict[object, nccl.Communicator] = {}
        self._warned = False

    def check_open(self, name: str) -> None:
        if self.backend is None:
            raise ValueError(
                f"{name}: the default process group has not been initialized; call "
                "init_process_group first"
            )

    def agree(self, flags: tuple[bool, ...]) -> tuple[bool, ...]:
        """Which flags any rank has set."""
        assert self.job is not None
        found = np.array(flags, np.uint8)
        with self.job.together(f"finding which of {len(flags)} parameters are used"):
            self.job.all_reduce(found, found, "max")
        return tuple(map(bool, found))

    def exchange(
        self, queue: Queue, kind: str, doing: str, messages: Sequence[Message], *options: Any
    ) -> None:
        """Carry out the collective `kind`, which names a method of each engine."""
        self.check_open(kind)
        assert self.job is not None
        stream = queue.stream() if "nccl" in str(self.backend) else None
        engine = "MPI" if stream is None else "NCCL"
        with self.job.together(f"{doing}\n{engine}"):
            if stream is not None:
                with (communicator := self._communicator(queue, stream)).grouped():
                    for message in messages:
                        getattr(communicator, kind)(*message, *options)
                communicator.watchdog.expect(doing.partition("\n")[0], self.job.timeout)
            else:
                for message in messages:
                    self._on_host(queue, kind, message, options)

    def _communicator(self, queue: Queue, stream: int) -> nccl.Communicator:
        if queue.device not in self._communicators:
            shared_id = nccl.new_id() if self.rank == 0 else np.zeros(128, np.uint8)
            assert self.job is not None
            self.job.broadcast(shared_id, shared_id, 0)
            made = nccl.Communicator(shared_id, self.rank, self.size, stream)
            self._communicators[queue.device] = made
        return self._communicators[queue.device]

    def _on_host(self, queue: Queue, kind: str, message: Message, options: Sequence[Any]) -> None:
        source, target, length, dtype = message
        received = length * (self.size if kind == "all_gather" else 1)
        if queue.device.type == "cpu":
            arrays = _array_at(source, length, dtype), _array_at(target, received, dtype)
            getattr(self.job, kind)(*arrays, *options)
            return
        if not self._warned:
            self._warned = True
            warnings.warn(
                f"{kind}: tensors on {queue.device} are copied through the host to MPI, which is "
                "slow; with backend='nccl', real GPUs exchange them directly",
                RuntimeWarning,
                stacklevel=1,
            )
        sent, result = np.empty(length, dtype), np.empty(received, dtype)
        queue.download(sent, source)
        getattr(self.job, kind)(sent, result, *options)
        queue.upload(target, result)


def _array_at(address: int, length: int, dtype: str) -> NDArray[Any]:
    memory = (ctypes.c_char * (length * np.dtype(dtype).itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), dtype)


world = World()
