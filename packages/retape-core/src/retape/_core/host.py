"""Moving values between NumPy arrays on the host and tensors."""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from retape._core.tensor import Tensor, allocate, owner_of, wrap
from retape._runtime import background, dtypes, layout
from retape._runtime.device import CPU, backend_of, device
from retape._runtime.dtypes import Number, dtype
from retape._runtime.memory import Borrowed, Storage
from retape._runtime.spec import ALIGNMENT, Spec


class Constant(Borrowed):
    """The storage of a 0-d tensor that stands for a Python number, and is never written."""

    __slots__ = ("name", "value")
    exposed = False
    value: Number
    name: str  # of 0 or 1, which change what a graph can leave out; otherwise empty


class _Option(Borrowed):
    """The same for a number that is expected to change."""

    __slots__ = ()
    exposed = False


class _Exposure:
    """Lives for as long as another library can see the memory of `storage`."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage


lent = dict[Hashable, "weakref.ref[_Exposure]"]()  # by the memory's owner


def lend(storage: Storage) -> object:
    """An object that keeps the memory alive and exposed."""
    memory = storage.owner
    if (held := lent.get(memory)) is None or (exposure := held()) is None:
        lent[memory] = weakref.ref(
            exposure := _Exposure(storage), functools.partial(lent.pop, memory)
        )
    return exposure


def is_exposed(storage: Storage) -> bool:
    """Whether another library may read or write the memory at any time."""
    return storage.exposed or storage.owner in lent


def any_exposed(tensors: Sequence[Tensor]) -> bool:
    if lent and not lent.keys().isdisjoint(map(owner_of, tensors)):
        return True
    return True in [x._storage.exposed for x in tensors]


class Exported:
    """Lends a tensor's memory to NumPy, and keeps it alive for as long as the array."""

    def __init__(self, tensor: Tensor, address: int | None = None) -> None:
        """An `address` that is known already is for a brief look, which exposes nothing."""
        spec = tensor._spec
        self.owner: object = lend(tensor._storage) if address is None else tensor._storage
        self.__array_interface__: dict[str, Any] = {
            "version": 3,
            "shape": tuple(spec.shape),
            "strides": tuple(stride * spec.dtype.itemsize for stride in spec.strides),
            "typestr": spec.dtype._numpy.str,
            "data": (tensor._address if address is None else address, not tensor._storage.writable),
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
    return wrap(spec, Borrowed(address, array, writable=array.flags.writeable))


def upload(array: NDArray[Any], kind: dtype, place: device) -> Tensor:
    """A new row-major tensor with the array's values, which `kind` can store as they are."""
    tensor = allocate(Spec(array.shape, layout.dense_strides(array.shape), kind, place))
    if array.size:
        backend_of(place).upload(tensor._storage.address, np.ascontiguousarray(array, kind._numpy))
    return tensor


def as_array(tensor: Tensor, *, briefly: bool = False) -> NDArray[Any]:
    """The tensor's elements as they are stored: shared on the CPU, otherwise a copy.

    `briefly` promises that the array is dropped before the next op.
    """
    if tensor._spec.device is CPU and not briefly:
        return np.asarray(Exported(tensor))
    return _glance(tensor, tensor._address)


def peek(tensor: Tensor) -> NDArray[Any]:
    """A brief look at values that no deferred call is going to write."""
    background.wait_for(tensor._storage.owner, only_to_read=True)
    return _glance(tensor, tensor._storage.address + tensor._offset)


def _glance(tensor: Tensor, address: int) -> NDArray[Any]:
    spec = tensor._spec
    if spec.device is CPU:
        return np.asarray(Exported(tensor, address))
    span = np.empty(layout.extent(spec.shape, spec.strides), spec.dtype._numpy)
    if span.size:
        backend_of(spec.device).download(span, address)
    strides = [stride * span.itemsize for stride in spec.strides]
    return np.lib.stride_tricks.as_strided(span, spec.shape, strides)


def constant(value: Number, kind: dtype, place: device) -> Tensor:
    """A number as a shared, read-only 0-d tensor, so that kernels need no variant for numbers."""
    signs = repr(value) if kind.is_complex else value == 0 and math.copysign(1, value)
    return _constant(value, signs, kind, place)


@functools.lru_cache(maxsize=1024)
def _constant(value: Number, signs_of_zero: object, kind: dtype, place: device) -> Tensor:
    if kind._kind is dtypes.Kind.INTEGER and not -(2**63) <= value < 2**63:
        raise OverflowError(f"the number {value} does not fit in {kind.name}; use a float dtype")
    exact = complex(value) if kind.is_complex else float(value) if kind.is_floating_point else value
    with np.errstate(over="ignore"):
        array, value = _rounded(exact, kind)
    holder = upload(array, kind, place)
    storage = Constant(holder._storage.address, holder._storage, writable=False)
    storage.value = value
    storage.name = repr(value) if value in (0, 1) else ""
    return wrap(holder._spec, storage)


def _rounded(value: Any, kind: dtype) -> tuple[NDArray[Any], Number]:
    """A number as `kind` stores it, and the value that this has."""
    if kind is not dtypes.bfloat16:
        return (array := np.array(value).astype(kind._numpy)), array.item()
    bits = int(np.float32(value).view(np.uint32))
    upper = 0x7FC0 if math.isnan(value) else (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    return np.array(upper, np.uint16), np.uint32(upper << 16).view(np.float32).item()


def option(value: Number, like: Spec, name: Hashable) -> Tensor:
    """A `constant` that no graph compiles in, with memory that only those of one `name` share."""
    return _option(value, value == 0 and math.copysign(1, value), like, name)


@functools.lru_cache(maxsize=256)
def _option(value: Number, sign_of_zero: float, like: Spec, name: Hashable) -> Tensor:
    number = constant(value, like.dtype, like.device)
    lender = [number]  # a new object, and so a new owner
    return wrap(number._spec, _Option(number._storage.address, lender, writable=False))
