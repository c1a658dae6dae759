"""Moving values between NumPy arrays on the host and tensors."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from retape._core.state import state
from retape._core.tensor import Tensor, allocate, wrap
from retape._devices import dtypes, layout
from retape._devices.device import CPU, backend_of, device
from retape._devices.dtypes import Number, dtype
from retape._devices.memory import Borrowed
from retape._devices.spec import ALIGNMENT, Spec


class Constant(Borrowed):
    """The storage of a 0-d tensor that stands for a Python number, and is never written."""

    __slots__ = ("value",)
    value: Number


class Exported:
    """Lends a tensor's memory to NumPy, and keeps it alive for as long as the array."""

    def __init__(self, tensor: Tensor) -> None:
        spec = tensor._spec
        self.owner: object = tensor._storage
        self.__array_interface__: dict[str, Any] = {
            "version": 3,
            "shape": tuple(spec.shape),
            "strides": tuple(stride * spec.dtype.itemsize for stride in spec.strides),
            "typestr": spec.dtype._numpy.str,
            "data": (int(tensor._address), not tensor._storage.writable),
        }


def dtype_of(name: str, array: NDArray[Any]) -> dtype:
    found = dtypes.BY_NAME.get(array.dtype.name)
    if found is None:
        raise TypeError(
            f"{name}: cannot convert values of type {array.dtype}; "
            f"use one of {', '.join(dtypes.BY_NAME)}"
        )
    return found


def borrow(name: str, array: NDArray[Any]) -> Tensor:
    """A CPU tensor on the array's own memory."""
    kind, address = dtype_of(name, array), array.ctypes.data
    backwards = any(step < 0 and size > 1 for size, step in zip(array.shape, array.strides))
    if backwards or not array.flags.aligned or not array.dtype.isnative:
        raise ValueError(
            f"{name}: cannot share an array with negative strides, unaligned elements or foreign "
            f"byte order (strides {array.strides}, dtype {array.dtype.str}); use retape.tensor()"
        )
    strides = tuple(abs(step) // kind.itemsize for step in array.strides)
    spec = Spec(array.shape, strides, kind, CPU, address % ALIGNMENT == 0)
    # A graph cannot tell whether each call would have brought a new array to write to.
    writable = array.flags.writeable and state.observer is None
    return wrap(spec, Borrowed(address, array, writable=writable), address)


def upload(array: NDArray[Any], kind: dtype, place: device) -> Tensor:
    """A new row-major tensor with the array's values, which `kind` can store as they are."""
    tensor = _uploaded(array, kind, place)
    if state.observer is not None:
        state.observer.adopt(tensor)
    return tensor


def _uploaded(array: NDArray[Any], kind: dtype, place: device) -> Tensor:
    tensor = allocate(Spec(array.shape, layout.dense_strides(array.shape), kind, place))
    if array.size:
        backend_of(place).upload(tensor._address, np.ascontiguousarray(array, kind._numpy))
    return tensor


def as_array(tensor: Tensor) -> NDArray[Any]:
    """The tensor's elements as they are stored: shared on the CPU, otherwise a copy."""
    if state.observer is not None:
        state.observer.refuse_reading()
    spec = tensor._spec
    if spec.device is CPU:
        return np.asarray(Exported(tensor))
    span = np.empty(layout.extent(spec.shape, spec.strides), spec.dtype._numpy)
    if span.size:
        backend_of(spec.device).download(span, int(tensor._address))
    strides = [stride * span.itemsize for stride in spec.strides]
    return np.lib.stride_tricks.as_strided(span, spec.shape, strides)


def constant(value: Number, kind: dtype, place: device) -> Tensor:
    """A number as a shared, read-only 0-d tensor, so that kernels need no variant for numbers."""
    return _constant(value, value == 0 and math.copysign(1, value), kind, place)


@functools.lru_cache(maxsize=1024)
def _constant(value: Number, sign_of_zero: float, kind: dtype, place: device) -> Tensor:
    dtypes.check_arithmetic("a Python number", kind)
    if kind._kind is dtypes.Kind.INTEGER and not -(2**63) <= value < 2**63:
        raise OverflowError(f"the number {value} does not fit in {kind.name}; use a float dtype")
    with np.errstate(over="ignore"):
        array = np.array(float(value) if kind.is_floating_point else value).astype(kind._numpy)
    holder = _uploaded(array, kind, place)
    storage = Constant(holder._address, holder._storage, writable=False)
    storage.value = array.item()
    return wrap(holder._spec, storage, holder._address)
