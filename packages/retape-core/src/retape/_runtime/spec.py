"""What is known about a tensor without looking at its data."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic, TypeVar

from retape._runtime import device as devices
from retape._runtime import dtypes, layout
from retape._runtime.layout import Shape, Size
from retape._runtime.locks import process_lock

MAX_RANK = 16
ALIGNMENT = 16  # bytes in the widest access that needs an aligned address
_T = TypeVar("_T")
_interning = process_lock()  # a weak dictionary's `setdefault` is not atomic


class _cached(Generic[_T]):
    """`functools.cached_property`, without the lock that a fork could inherit in Python 3.11."""

    def __init__(self, compute: Callable[[Spec], _T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, spec: Any, owner: type) -> _T:
        if spec is None:
            return self  # type: ignore[return-value]
        return vars(spec).setdefault(self._compute.__name__, self._compute(spec))  # type: ignore[no-any-return]


class Spec:
    """Shape, strides, dtype, device, and whether the first element is on a 16-byte boundary.

    Equal specs are one object, so looking up a plan hashes only addresses.
    """

    __slots__ = (
        *("__dict__", "__weakref__"),
        *("aligned", "device", "dtype", "ndim", "numel", "shape", "strides"),
    )
    _interned: ClassVar[weakref.WeakValueDictionary[object, Spec]] = weakref.WeakValueDictionary()
    shape: Size
    strides: Shape
    dtype: dtypes.dtype
    device: devices.device
    aligned: bool
    ndim: int
    numel: int

    def __new__(
        cls,
        shape: Shape,
        strides: Shape,
        dtype: dtypes.dtype,
        device: devices.device,
        aligned: bool = True,
    ) -> Spec:
        key = (shape, strides, dtype, device, aligned)
        if (spec := cls._interned.get(key)) is not None:
            return spec
        if len(shape) > MAX_RANK:
            raise RuntimeError(f"a tensor has at most {MAX_RANK} dimensions, not {len(shape)}")
        if min(shape, default=0) < 0:
            raise RuntimeError(f"shape {list(shape)} has a negative size; sizes start at 0")
        if math.prod(n or 1 for n in shape) * dtype.itemsize >= 2**63:
            raise RuntimeError(f"shape {list(shape)} is too large: its size overflows 64 bits")
        spec = object.__new__(cls)
        spec.shape, spec.strides, spec.dtype = Size(shape), strides, dtype
        spec.device, spec.aligned = device, aligned
        spec.ndim, spec.numel = len(shape), math.prod(shape)
        with _interning():
            return cls._interned.setdefault(key, spec)

    def like(
        self,
        shape: Sequence[int] | None = None,
        *,
        dtype: dtypes.dtype | None = None,
        order: Sequence[int] | None = None,
    ) -> Spec:
        """A fresh tensor on this device; `order` lists its dimensions from outermost inwards."""
        if shape is None and dtype is None and order is None and self._is_plain:
            return self
        sizes = self.shape if shape is None else tuple(shape)
        return Spec(sizes, layout.dense_strides(sizes, order), dtype or self.dtype, self.device)

    @_cached
    def _is_plain(self) -> bool:
        return self.aligned and self.strides == layout.dense_strides(self.shape)

    @_cached
    def single(self) -> Spec:
        """A 0-d tensor of this dtype, on this device."""
        return self.like(())

    @_cached
    def nbytes(self) -> int:
        """Bytes from the first element to just past the last."""
        return layout.extent(self.shape, self.strides) * self.dtype.itemsize

    @_cached
    def order(self) -> Shape:
        """The dimensions from outermost to innermost in memory."""
        return layout.memory_order(self.shape, [self.strides])

    @property
    def image_order(self) -> Shape:
        """Channels-last if this (batch, channel, ...) tensor is laid out so, else row-major."""
        row_major = tuple(range(self.ndim))
        if self.ndim not in (4, 5) or self.strides[1] == 0 or 0 in self.shape:
            return row_major
        order, least = layout.channels_last_order(self.ndim), self.strides[1]
        for dim in reversed(order):
            if self.strides[dim] < least or (dim == 0 and least == self.strides[1]):
                return row_major
            least = self.strides[dim] * self.shape[dim]
        return order

    def is_dense(self, order: Sequence[int] | None = None) -> bool:
        return layout.is_dense(self.shape, self.strides, order)

    def __repr__(self) -> str:
        return f"{self.dtype.name}{list(self.shape)} strides {list(self.strides)} on {self.device}"
