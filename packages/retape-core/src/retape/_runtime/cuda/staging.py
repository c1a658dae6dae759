"""Uploads that overlap the kernels which are queued before them.

Those kernels may still be using the target's memory. So the data cross the bus on a stream of
their own, into a staging buffer, and only a quick copy inside the GPU waits for its turn.
"""

from __future__ import annotations

import threading
from collections import deque
from typing import Any

from cuda.bindings import driver as cu

from retape._runtime.cuda.handles import Allocation, Context, Event

_BUFFER_BYTES, _MOST_BUFFERS = 8 << 20, 32


class _StagingBuffer:
    def __init__(self, context: Context, stream: Any) -> None:
        self.memory = Allocation(context, _BUFFER_BYTES, stream)
        self.filled, self.drained = (Event(context, timed=False) for _ in range(2))


class Staging:
    """It takes one more buffer whenever the oldest has not been drained yet."""

    def __init__(self, context: Context, stream: Any) -> None:
        self._context, self._stream, self._copies = context, stream, context.new_stream()
        self._buffers, self._lock = deque[_StagingBuffer](), threading.Lock()

    def upload(self, target: int, source: int, nbytes: int) -> None:
        """Returns once the source has been read. Raises MemoryError if no buffer fits."""
        call = self._context.call
        with self._lock:
            for start in range(0, nbytes, _BUFFER_BYTES):
                buffer, size = self._next_buffer(), min(_BUFFER_BYTES, nbytes - start)
                staged = buffer.memory.address
                buffer.drained.hold_back(self._copies)
                call(cu.cuMemcpyHtoDAsync, staged, source + start, size, self._copies)
                buffer.filled.record(self._copies).hold_back(self._stream)
                call(cu.cuMemcpyDtoDAsync, target + start, staged, size, self._stream)
                buffer.drained.record(self._stream)
        call(cu.cuStreamSynchronize, self._copies)

    def release(self) -> None:
        with self._lock:
            self._buffers.clear()

    def _next_buffer(self) -> _StagingBuffer:
        buffers = self._buffers
        if not buffers or (len(buffers) < _MOST_BUFFERS and not buffers[0].drained.has_passed):
            try:
                buffers.appendleft(_StagingBuffer(self._context, self._stream))
            except MemoryError:
                if not buffers:
                    raise
        buffers.rotate(-1)
        return buffers[-1]
