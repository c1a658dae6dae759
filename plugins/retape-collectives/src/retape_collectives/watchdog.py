"""A thread that ends the job when a collective on the GPU stalls, as NCCL never times out."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from retape.plugin import import_lazily
from retape_collectives import launch

_NAP_SECONDS = 0.1


class Watchdog:
    """Made and used with the stream's context current. `abandon` stops the stalled kernels."""

    def __init__(self, stream: int, abandon: Callable[[], object]) -> None:
        self._driver = import_lazily("cuda.bindings.driver")
        self._stream, self._abandon = stream, abandon
        self._pending = deque[tuple[Any, float, str]]()  # events, deadlines and complaints
        _, context = self._driver.cuCtxGetCurrent()
        threading.Thread(target=self._watch, args=[context], daemon=True).start()

    def expect(self, doing: str, timeout: float) -> None:
        """What is queued on the stream so far must be done in `timeout` seconds."""
        driver = self._driver
        status, event = driver.cuEventCreate(int(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        if not status:  # a context that has failed is reported by the next kernel
            driver.cuEventRecord(event, self._stream)
            complaint = f"waited {timeout:g} s for NCCL while {doing}"
            self._pending.append((event, time.monotonic() + timeout, complaint))

    def _watch(self, context: Any) -> None:
        driver, pending = self._driver, self._pending
        driver.cuCtxSetCurrent(context)
        while True:
            time.sleep(_NAP_SECONDS)
            while pending:
                event, deadline, complaint = pending[0]
                if driver.cuEventQuery(event)[0] == driver.CUresult.CUDA_ERROR_NOT_READY:
                    if time.monotonic() > deadline:
                        launch.abort(complaint, self._abandon)
                    break
                driver.cuEventDestroy(pending.popleft()[0])
