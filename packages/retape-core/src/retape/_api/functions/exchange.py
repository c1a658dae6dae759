"""Sharing memory with other libraries, through DLPack and `__cuda_array_interface__`.

On a GPU the host waits whenever memory changes hands: when it is lent, and when it is given back.
That orders the two libraries' work whichever streams the other one uses.
"""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from retape._api.functions import capsules
from retape._api.registry import export
from retape._core import host
from retape._core.state import state
from retape._core.tensor import Tensor, allocate, wrap
from retape._runtime import dtypes, layout
from retape._runtime.device import CPU, DeviceLike, backend_of, device, resolve
from retape._runtime.memory import Borrowed
from retape._runtime.spec import ALIGNMENT, Spec

if TYPE_CHECKING:
    from retape._runtime.cuda.backend import CudaBackend

_DEFAULT_STREAM = 1  # as both protocols number it
_NUMPY_HAS_VERSIONS = np.lib.NumpyVersion(np.__version__) >= "2.1.0"


class _Kind(enum.IntEnum):
    """DLPack's kinds of device."""

    CPU = 1
    CUDA = 2
    PINNED = 3


def _gpu(place: device) -> CudaBackend:
    return cast("CudaBackend", backend_of(place))


class _Loan:
    """Keeps `owner` until this object dies and no work that may use its memory is queued."""

    def __init__(
        self, place: device, owner: object, give_back: Callable[[], object] | None = None
    ) -> None:
        self.owner, self._give_back = owner, give_back
        self._gpu = None if place is CPU else _gpu(place)

    def __del__(self) -> None:
        if self._gpu is not None and not self._gpu.forked:
            with contextlib.suppress(Exception):  # other calls report a context that has failed
                self._gpu.driver.synchronize_device()
        if self._give_back is not None:
            self._give_back()


def _prepare_to_lend(name: str, x: Tensor, refusal: type[Exception]) -> None:
    if x.requires_grad:
        raise refusal(f"{name}: this tensor requires grad; use tensor.detach() instead")
    state.tracer.settle(x._storage)
    backend_of(x.device).synchronize()


def _borrow(
    name: str,
    address: int,
    shape: Sequence[int],
    strides: Sequence[int] | None,
    kind: dtypes.dtype,
    place: device,
    *,
    writable: bool,
) -> Tensor:
    """A tensor on foreign memory. The caller gives its storage an owner."""
    shape = tuple(map(int, shape))
    strides = layout.dense_strides(shape) if strides is None else strides
    backwards = any(step < 0 and size > 1 for size, step in zip(shape, strides))
    if 0 in shape:  # its address may be null
        address = allocate(Spec(shape, layout.dense_strides(shape), kind, place))._storage.address
    elif backwards or not address or address % kind.itemsize:
        raise BufferError(
            f"{name}: cannot share memory with negative strides or unaligned elements (strides "
            f"{list(strides)}, address {address:#x}); pass a contiguous copy"
        )
    spec = Spec(shape, tuple(abs(int(s)) for s in strides), kind, place, address % ALIGNMENT == 0)
    if place is not CPU:
        _gpu(place).refuse_forked()
        _gpu(place).driver.synchronize_device()
    return wrap(spec, Borrowed(address, None, writable=writable))


@export("Tensor.__dlpack_device__")
def _dlpack_device(self: Tensor) -> tuple[int, int]:
    return _Kind.CUDA if self.is_cuda else _Kind.CPU, self.device.index or 0


@export("Tensor.__dlpack__")
def _dlpack(
    self: Tensor,
    *,
    stream: Any = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    if not self.is_cuda and stream not in (None, -1):
        raise ValueError(f"__dlpack__: a CPU tensor has no stream {stream!r}; pass None")
    place = self.device if dl_device is None else _place("__dlpack__", *dl_device)
    x = _moved("__dlpack__", self, place, copy)
    _prepare_to_lend("__dlpack__", x, BufferError)
    # NumPy makes the capsule and its destructors, and never looks at the memory.
    exported = host.Exported(x)
    exported.owner = _Loan(place, exported.owner)
    options: Any = {"max_version": max_version} if _NUMPY_HAS_VERSIONS else {}
    capsule = np.asarray(exported).__dlpack__(**options)
    capsules.relabel(capsule, _dlpack_device(x), x.dtype, copied=x is not self)
    return capsule


@export("retape")
def to_dlpack(tensor: Tensor) -> Any:
    """A DLPack capsule that shares the tensor's memory, and can be consumed once."""
    return _dlpack(tensor.detach())


def _place(name: str, kind: int, index: int) -> device:
    if kind not in set(_Kind):
        raise BufferError(
            f"{name}: DLPack's device type {int(kind)} is not supported; use the CPU or CUDA"
        )
    return resolve(f"cuda:{index}") if kind == _Kind.CUDA else CPU


def _moved(name: str, x: Tensor, place: device, copy: bool | None) -> Tensor:
    if copy is False and place is not x.device:
        refusal = BufferError if name == "__dlpack__" else ValueError  # as the array API has it
        raise refusal(f"{name}: going from {x.device} to {place} needs a copy; omit copy=False")
    return x.to(place, copy=bool(copy))


def _capsule_of(source: Any) -> Any:
    if not hasattr(source, "__dlpack__"):
        return source
    options = {"stream": _DEFAULT_STREAM} if source.__dlpack_device__()[0] == _Kind.CUDA else {}
    try:
        return source.__dlpack__(max_version=capsules.VERSION, **options)
    except TypeError:  # a producer from before DLPack 1.0
        return source.__dlpack__(**options)


@export("retape")
def from_dlpack(
    ext_tensor: Any, *, device: DeviceLike | None = None, copy: bool | None = None
) -> Tensor:
    """A tensor that shares the memory of another library's array, or of a DLPack capsule."""
    capsule = _capsule_of(ext_tensor)
    managed = capsules.contents(capsule)
    found = managed.tensor
    place = _place("from_dlpack", found.device_type, found.device_index)
    address, shape = (found.data or 0) + found.byte_offset, found.shape[: found.ndim]
    strides = found.strides[: found.ndim] if found.strides else None
    kind = capsules.dtype_of(found)
    x = _borrow("from_dlpack", address, shape, strides, kind, place, writable=managed.writable)
    x._storage.owner = _Loan(place, None, capsules.consume(capsule))
    return _moved("from_dlpack", x, place if device is None else resolve(device), copy)


@export("Tensor._cuda_array_interface")
def _cuda_array_interface(self: Tensor) -> dict[str, Any]:
    name = "__cuda_array_interface__"
    if not self.is_cuda or self.dtype is dtypes.bfloat16:  # so that hasattr says no
        raise AttributeError(f"{name}: {self.dtype.name} on {self.device} has none; use DLPack")
    _prepare_to_lend(name, self, RuntimeError)
    exported = host.Exported(self)
    if not any(loan.owner is exported.owner for loan in self._loans):
        self._loans = (*self._loans, _Loan(self.device, exported.owner))  # consumers keep `self`
    interface = exported.__array_interface__
    return interface if self.numel() else interface | {"data": (0, False)}


def from_cuda_array(name: str, source: Any) -> Tensor:
    """A tensor on the memory of an object that has `__cuda_array_interface__`."""
    interface = source.__cuda_array_interface__
    stored, (address, read_only) = np.dtype(interface["typestr"]), interface["data"]
    kind, shape = host.dtype_of(name, np.empty(0, stored)), interface["shape"]
    steps = interface.get("strides")
    ragged = steps and (len(steps) != len(shape) or any(step % kind.itemsize for step in steps))
    if ragged or interface.get("mask") is not None or not stored.isnative:
        raise ValueError(
            f"{name}: cannot share a CUDA array with a mask, foreign byte order or strides of part "
            f"of an element ({interface}); pass a contiguous copy"
        )
    strides = [step // kind.itemsize for step in steps] if steps else None
    place = resolve(_gpu(resolve("cuda")).driver.device_holding(address) if address else "cuda")
    x = _borrow(name, address, shape, strides, kind, place, writable=not read_only)
    x._storage.owner = _Loan(place, source)
    return x
