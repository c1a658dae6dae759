"""Run a planner on NumPy arrays, with nothing above the device layer in between."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
from numpy.typing import NDArray

from retape._runtime import dtypes
from retape._runtime.buffer import Buffer
from retape._runtime.cuda.backend import CudaBackend
from retape._runtime.device import backend_of, resolve
from retape._runtime.plan import Plan

Array = NDArray[Any]
needs_emulator = pytest.mark.skipif(not os.environ.get("RETAPE_CUDA"), reason="needs the emulator")


def cuda_backend() -> CudaBackend:
    backend = backend_of(resolve("cuda"))
    assert isinstance(backend, CudaBackend)
    return backend


def random(*shape: int, dtype: Any = np.float32, seed: int = 0) -> Array:
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def _owner(array: Array) -> Array:
    base: Any = array
    while getattr(base, "base", None) is not None:
        base = base.base
    assert isinstance(base, np.ndarray)
    return base


def make_plan(planner: Callable[..., object], *arrays: Array) -> Plan:
    """Each array's buffer is the same view of its slot as the array is of the one that owns it."""
    plan, buffers = Plan("test", cuda_backend(), len(arrays)), []
    for slot, array in enumerate(arrays):
        offset = (array.ctypes.data - _owner(array).ctypes.data) // array.itemsize
        strides = tuple(stride // array.itemsize for stride in array.strides)
        buffers.append(Buffer(slot, array.shape, strides, dtypes.BY_NAME[array.dtype.name], offset))
    planner(plan, *buffers)
    return plan


def run(planner: Callable[..., object], *arrays: Array) -> Plan:
    """Copy the arrays to the device, run the plan, and copy them all back."""
    backend, plan = cuda_backend(), make_plan(planner, *arrays)
    owners = {id(owner): owner for owner in map(_owner, arrays)}
    storages = {key: backend.constant(owner) for key, owner in owners.items()}
    backend.link(plan)(*(storages[id(_owner(array))].address for array in arrays))
    for key, owner in owners.items():
        backend.download(owner, storages[key].address)
    return plan
