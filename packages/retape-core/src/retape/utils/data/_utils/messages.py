"""A batch on its way from a worker: a pickle whose large buffers travel in shared memory."""

from __future__ import annotations

import io
import os
import pickle
import socket
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from retape._api.functions.conversion import attached
from retape._core import host, primitives
from retape._core.tensor import Tensor, wrap
from retape._runtime.dtypes import dtype
from retape._runtime.layout import Shape
from retape._runtime.spec import Spec
from retape.utils.data._utils.shared_memory import Bytes, ShmReader, ShmSegment, ShmWriter

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

Loan = tuple[ShmSegment, int]
"""A segment, and how many of its bytes are filled."""


class BatchMessage(NamedTuple):
    """A batch as it arrives. With no `pickled`, the last buffer is the pickle."""

    pickled: bytes
    buffers: list[Bytes]

    def open(self) -> Any:
        return pickle.loads(self.pickled or self.buffers[-1].data, buffers=self.buffers)


class _Pickler(pickle.Pickler):
    def reducer_override(self, x: Any) -> Any:
        if type(x) is not Tensor or not x.is_cpu or x.requires_grad or attached(x):
            return NotImplemented
        order = x._spec.order
        values = np.require(host.as_array(x).transpose(order), requirements=["C", "W"])
        return _rebuilt, (values, order, x.dtype)


def _rebuilt(values: NDArray[Any], order: Shape, kind: dtype) -> Tensor:
    array = values.transpose(primitives.inverted(order))
    x = host.borrow("DataLoader", array.view("float16") if array.dtype == "uint16" else array)
    spec = Spec(array.shape, x._spec.strides, kind, x.device, x._spec.aligned)
    return wrap(spec, x._storage)


def pack(make: Callable[[], Any], writer: ShmWriter) -> tuple[bytes, list[Loan]]:
    """Pickle what `make` returns. No reference to it is left here, so that any other shows."""
    loans: list[Loan] = []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        memory = np.frombuffer(buffer.raw(), np.uint8)
        if memory.size >= writer.SMALLEST:
            loans.append((writer.lend(memory), memory.size))
        return memory.size < writer.SMALLEST

    try:
        _Pickler(file := io.BytesIO(), 5, buffer_callback=stays_inside).dump(make())
        for index, (segment, nbytes) in enumerate(loans):
            if (lease := segment.lease()) is not None:  # the worker has kept it, and may write
                loans[index] = writer.lend_copy(np.asarray(lease)[:nbytes]), nbytes
                segment.lent = False
        # A worker that waited for room in the socket could not work ahead.
        inside = stays_inside(pickle.PickleBuffer(file.getbuffer()))
    except Exception:
        writer.take_back((segment.number, True) for segment, _ in loans)
        raise
    return file.getvalue() if inside else b"", loans


def _socket_of(connection: Connection) -> socket.socket:
    found = socket.socket(fileno=os.dup(connection.fileno()))
    found.setblocking(True)  # whatever `socket.setdefaulttimeout` says
    return found


def send(connection: Connection, writer: ShmWriter, pickled: bytes, loans: list[Loan]) -> None:
    fresh = {s.number: s for s, _ in loans if s.descriptor is not None}
    places = [(segment.number, nbytes) for segment, nbytes in loans]
    connection.send((pickled, places, list(fresh), writer.finish_batch()))
    for segment in fresh.values():
        assert segment.descriptor is not None
        with _socket_of(connection) as line:
            socket.send_fds(line, [b"."], [segment.descriptor])
        segment.descriptor = None
        segment.close()


def receive(connection: Connection, reader: ShmReader) -> BatchMessage:
    pickled, places, fresh, retired = connection.recv()
    reader.forget(retired)
    for number in fresh:
        with _socket_of(connection) as line:
            mark, descriptors, _, _ = socket.recv_fds(line, 1, 1)
        if not mark:
            raise EOFError
        if not descriptors:
            raise RuntimeError(
                "DataLoader: too many open files to receive a batch; raise ulimit -n"
            )
        reader.adopt(number, descriptors[0])
    return BatchMessage(pickled, [reader.borrow(number, nbytes) for number, nbytes in places])
