"""Self-tests, which try a kernel on the GPU at hand before it is trusted."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

from numpy.typing import NDArray

from retape._runtime import dtypes, layout
from retape._runtime.buffer import Buffer
from retape._runtime.plan import Plan

if TYPE_CHECKING:
    from retape._runtime.cuda.backend import CudaBackend

SelfTest = Callable[[Callable[..., None]], bool]


def passes_trial(plan: Plan, trial: SelfTest) -> bool:
    """What `trial(run)` answers on the plan's GPU. It is asked once, and never in the emulator.

    `run(planner, *arrays)` plans on copies of C-contiguous arrays, runs, and copies them back.
    """
    backend = cast("CudaBackend", plan._backend)
    return backend.driver.emulated or verdict(backend, trial)


@functools.cache
def verdict(backend: CudaBackend, trial: SelfTest) -> bool:
    return trial(functools.partial(_run, backend))


def _run(backend: CudaBackend, planner: Callable[..., None], *arrays: NDArray[Any]) -> None:
    plan, storages = Plan("selftest", backend, len(arrays)), list(map(backend.constant, arrays))
    buffers = [
        Buffer(slot, x.shape, layout.dense_strides(x.shape), dtypes.BY_NAME[x.dtype.name])
        for slot, x in enumerate(arrays)
    ]
    planner(plan, *buffers)
    backend.link(plan)(*(storage.address for storage in storages))
    for array, storage in zip(arrays, storages):
        backend.driver.download(array, storage.address)  # leaves earlier faults to their owner
